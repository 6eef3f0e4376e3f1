#include "core/builder.h"
#include "core/control_flow.h"
#include "formats/onnx/export_table.h"

namespace assay::onnx {
namespace {

Refs export_check(Exporter& e) {
  e.note(fmt::format("the run-time check '{}' is left out, since ONNX has none", e.node().name()));
  return {};
}

Refs export_if(Exporter& e) {
  const Refs captured = e.inputs(1);
  std::vector<Draft::GraphRecord> branches;
  branches.push_back(e.draft.subgraph("then_branch", [&] { return e.write_region(0, captured); }));
  branches.push_back(e.draft.subgraph("else_branch", [&] { return e.write_region(1, captured); }));
  std::vector<DType> results;
  for (const Value* output : e.node().outputs()) results.push_back(output->dtype());
  return e.draft.add_exactly("If", Refs{e.input(0)}, {}, results, std::move(branches));
}

Refs export_loop(Exporter& e) {
  const LoopLayout layout(e.node());
  const Refs operands = e.inputs(1);  // In the places of the body's inputs.
  Declarations carried;
  for (int i = 0; i < layout.carried; ++i) carried.push_back({operands[layout.carried_input(i)], e.result(i).type()});
  const bool counted = is_counted(e.node());
  const Ref trips = !counted && e.value(0).fact.element().is(kUnlimitedTrips) ? Ref() : e.input(0);

  return e.draft.loop(trips, counted ? Ref() : operands[0], carried, [&](Ref counter, const Refs& current) {
    Refs arguments = operands;
    arguments[0] = counter;
    for (int i = 0; i < layout.carried; ++i) arguments[layout.carried_input(i)] = current[i];
    for (int i = 0; i < layout.sliced; ++i) {
      arguments[layout.slice_input(i)] = operands[layout.slice_input(i)].apply("Gather", {counter});
    }
    Declarations results = e.write_region(0, arguments);
    if (counted) results[0].ref = {};
    return results;
  });
}

// Sequences have no unset slots. Those hold zeros of the element shape, as far as that is known when they are made.

Ref length_of(Ref list) { return list.apply("SequenceLength", {}, {}, DType::i64); }

Ref unstacked(Ref x) { return x.apply("SplitToSequence", {}, {{"keepdims", 0}}); }

/// A Loop that changes a list `trips` times.
Ref edit_list(Exporter& e, Ref list, Ref trips, FunctionRef<Ref(Ref, Ref)> edit) {
  const Type type{list.dtype, {}, true};
  return e.draft.loop(trips, {}, {{list, type}}, [&](Ref counter, const Refs& current) {
    return Declarations{{}, {edit(current[0], counter), type}};
  })[0];
}

Ref export_list_reserve(Exporter& e) {
  const DType dtype = e.result().dtype();
  const Ref list = e.draft.add_exactly("SequenceEmpty", {}, {{"dtype", dtype}}, {dtype})[0];
  if (e.value(0).fact.element().is(0)) return list;
  if (!e.result().shape().is_static()) {
    e.note(fmt::format("slots of the list '{}' that are never set hold empty tensors, not zeros", e.node().name()));
  }
  Ref shape = e.draft.i64s({0});
  if (e.has_input(1) && e.value(1).shape().has_rank(1)) shape = e.vector(1).apply("Max", {shape.like(0)});
  const Ref zeros = list.like(0).apply("Expand", {shape});
  return edit_list(e, list, e.scalar(0), [&](Ref shorter, Ref) { return shorter.apply("SequenceInsert", {zeros}); });
}

Ref with_element(Exporter& e, Ref list, Ref index, Ref element) {
  if (e.attrs().flag("grow")) {
    const Ref zeros = element.like(0).apply("Expand", {element.shape()});
    list = edit_list(e, list, index + index.like(1) - length_of(list),
                     [&](Ref shorter, Ref) { return shorter.apply("SequenceInsert", {zeros}); });
  }
  return list.apply("SequenceErase", {index}).apply("SequenceInsert", {element, index});
}

Ref export_list_scatter(Exporter& e) {
  const Ref indices = e.vector(1), rows = e.input(2);
  return edit_list(e, e.input(0), indices.dim(0), [&](Ref list, Ref i) {
    return with_element(e, list, indices.apply("Gather", {i}), rows.apply("Gather", {i}));
  });
}

/// A Loop that stacks what `step` gives. Unlike ConcatFromSequence, it copes with having nothing to stack.
Ref stack_steps(Exporter& e, Ref trips, const Type& whole, FunctionRef<Ref(Ref)> step) {
  return e.draft.loop(trips, {}, {}, [&](Ref i, const Refs&) {
    return Declarations{{}, {step(i), slice_type(whole)}};
  })[0];
}

Ref export_list_stack(Exporter& e) {
  const Ref list = e.input(0);
  return stack_steps(e, length_of(list), e.result().type(), [&](Ref i) { return list.apply("SequenceAt", {i}); });
}

Ref export_list_gather(Exporter& e) {
  const Ref list = e.input(0), indices = e.vector(1);
  return stack_steps(e, indices.dim(0), e.result().type(),
                     [&](Ref i) { return list.apply("SequenceAt", {indices.apply("Gather", {i})}); });
}

Refs export_list_concat(Exporter& e) {
  const Ref list = e.input(0);
  const int64_t axis = e.attrs().integer("axis", 0);
  return {list.apply("ConcatFromSequence", {}, {{"axis", axis}}),
          stack_steps(e, length_of(list), e.result(1).type(),
                      [&](Ref i) { return list.apply("SequenceAt", {i}).dim(axis); })};
}

Ref export_list_split(Exporter& e) {
  return e.input(0).apply("SplitToSequence", {e.vector(1)}, {{"axis", e.attrs().integer("axis", 0)}});
}

Ref optional_scalar(Exporter& e, size_t i) { return e.has_input(i) ? e.scalar(i) : Ref(); }

constexpr Export kExports[] = {
    {op::kCheck, export_check},
    {op::kIf, export_if},
    {op::kLoop, export_loop},

    {op::kListConcat, export_list_concat},
    {op::kListErase, [](Exporter& e) { return e.input(0).apply("SequenceErase", {optional_scalar(e, 1)}); }},
    {op::kListGather, export_list_gather},
    {op::kListGet, [](Exporter& e) { return e.input(0).apply("SequenceAt", {e.scalar(1)}); }},
    {op::kListInsert,
     [](Exporter& e) {
       return e.input(0).apply("SequenceInsert", {e.input(1), optional_scalar(e, 2)});
     }},
    {op::kListLength, [](Exporter& e) { return length_of(e.input(0)); }},
    {op::kListReserve, export_list_reserve},
    {op::kListScatter, export_list_scatter},
    {op::kListSet, [](Exporter& e) { return with_element(e, e.input(0), e.scalar(1), e.input(2)); }},
    {op::kListSplit, export_list_split},
    {op::kListStack, export_list_stack},
    {op::kListUnstack, [](Exporter& e) { return unstacked(e.input(0)); }},
};

}  // namespace

constinit const ExportTable kControlExports = kExports;

}  // namespace assay::onnx
