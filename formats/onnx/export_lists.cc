// Lists become sequences, which have no unset slots. Where the element shape is known when a list is made, such a slot
// holds the zeros that it reads as. Elsewhere it holds a mark, and each read puts zeros in its place.
#include <algorithm>

#include "core/control_flow.h"
#include "formats/onnx/export_table.h"

namespace assay::onnx {
namespace {

/// The mark is an empty tensor of this rank. A lower one could be an element of a ragged list.
constexpr int64_t kMarkRank = 16;

Ref is_mark(Ref element) { return element.shape().dim(0).compare("Equal", element.draft->i64(kMarkRank)); }
Ref length_of(Ref list) { return list.apply("SequenceLength", {}, {}, DType::i64); }
Ref zeros_like(Ref like, Ref shape) { return like.like(0).apply("Expand", {shape}); }
Ref empty_list(Draft& draft, DType dtype) {
  return draft.add_exactly("SequenceEmpty", {}, {{"dtype", dtype}}, {dtype})[0];
}

Ref choose(Ref condition, FunctionRef<Ref()> on_true, FunctionRef<Ref()> on_false) {
  const auto declared = [](Ref result) { return Declarations{{result, {result.dtype}}}; };
  return condition.draft->branch(
      condition, [&] { return declared(on_true()); }, [&] { return declared(on_false()); })[0];
}

/// Whether a `shape` input leaves a length, or the rank, unknown.
Ref is_open(Ref shape) {
  return shape.apply("Min", {shape.like(0)}).apply("ReduceSum", {}, {{"keepdims", 0}}).compare("Less", shape.like(0));
}

/// A Loop that changes a list `trips` times.
Ref edit_list(Ref list, Ref trips, FunctionRef<Ref(Ref, Ref)> edit) {
  const Type type{list.dtype, {}, true};
  return list.draft->loop(trips, {}, {{list, type}}, [&](Ref counter, const Refs& current) {
    return Declarations{{}, {edit(current[0], counter), type}};
  })[0];
}

Ref with_copies(Ref list, Ref count, Ref element) {
  return edit_list(list, count, [&](Ref shorter, Ref) { return shorter.apply("SequenceInsert", {element}); });
}

/// A Loop that stacks what `step` gives. Unlike ConcatFromSequence, it copes with having nothing to stack.
Ref stack_steps(Ref trips, const Type& whole, FunctionRef<Ref(Ref)> step) {
  return trips.draft->loop(trips, {}, {}, [&](Ref i, const Refs&) {
    return Declarations{{}, {step(i), slice_type(whole)}};
  })[0];
}

Ref unset_slot(Exporter& e, Ref list) {
  const Shape& shape = e.result().shape();
  if (shape.is_static()) return zeros_like(list, e.draft.i64s(shape.static_dims()));
  const Ref mark = zeros_like(list, e.draft.i64s(Dims(kMarkRank, 0)));
  if (!e.has_input(1) || e.value(1).known()) return mark;
  const Ref given = e.vector(1);
  return choose(
      is_open(given), [&] { return mark; }, [&] { return zeros_like(list, given); });
}

/// Reads the elements of the node's first input.
class ElementReader {
 public:
  /// `shape` is what is known of the elements, and the input at `shape_input`, if there is one, may tell more.
  ElementReader(Exporter& e, Shape shape, size_t shape_input)
      : e_(e), list_(e.input(0)), shape_(std::move(shape)), shape_input_(shape_input) {}

  Ref at(Ref index) const {
    const Ref element = list_.apply("SequenceAt", {index});
    if (!e_.draft.has_unset_slots) return element;
    return with_known_lengths(choose(
        is_mark(element), [&] { return zeros_like(element, shape_of_unset()); }, [&] { return element; }));
  }

 private:
  /// The one that the node gives, or else that of the first element that is set.
  Ref shape_of_unset() const {
    if (shape_.is_static()) return e_.draft.i64s(shape_.static_dims());
    const Ref given = e_.has_input(shape_input_) ? e_.vector(shape_input_) : e_.draft.i64s({-1});
    const Type type{DType::i64, Shape::of_rank(1)};
    return e_.draft.loop(length_of(list_), is_open(given), {{given, type}}, [&](Ref i, const Refs&) {
      const Ref element = list_.apply("SequenceAt", {i});
      return Declarations{{is_mark(element)}, {element.shape(), type}};
    })[0];
  }

  /// The mark hides the elements' shape from whoever reads the file; this shows it again.
  Ref with_known_lengths(Ref element) const {
    if (!shape_.has_rank()) return element;
    Dims lengths;
    for (const Dim length : shape_.dims()) lengths.push_back(length.is_known() ? length.value() : -1);
    const Ref known = e_.draft.i64s(lengths);
    if (shape_.is_static()) return element.apply("Reshape", {known}, {{"allowzero", 1}});
    const Ref actual = element.shape().reshape({shape_.rank()});
    return element.apply("Reshape", {actual.where(known.compare("Less", known.like(0)), known)}, {{"allowzero", 1}});
  }

  Exporter& e_;
  Ref list_;
  Shape shape_;
  size_t shape_input_;
};

Ref export_reserve(Exporter& e) {
  const Ref list = empty_list(e.draft, e.result().dtype());
  return e.value(0).fact.element().is(0) ? list : with_copies(list, e.scalar(0), unset_slot(e, list));
}

Ref with_element(Exporter& e, Ref list, Ref index, Ref element) {
  if (e.attrs().flag("grow")) {
    list = with_copies(list, index + index.like(1) - length_of(list), zeros_like(element, element.shape()));
  }
  return list.apply("SequenceErase", {index}).apply("SequenceInsert", {element, index});
}

Ref export_scatter(Exporter& e) {
  const Ref indices = e.vector(1), rows = e.input(2);
  return edit_list(e.input(0), indices.dim(0), [&](Ref list, Ref i) {
    return with_element(e, list, indices.apply("Gather", {i}), rows.apply("Gather", {i}));
  });
}

Ref export_stack(Exporter& e) {
  const ElementReader elements(e, slice_type(e.result().type()).shape, 1);
  return stack_steps(length_of(e.input(0)), e.result().type(), [&](Ref i) { return elements.at(i); });
}

Ref export_gather(Exporter& e) {
  const ElementReader elements(e, slice_type(e.result().type()).shape, 2);
  const Ref indices = e.vector(1);
  return stack_steps(indices.dim(0), e.result().type(),
                     [&](Ref i) { return elements.at(indices.apply("Gather", {i})); });
}

Refs export_concat(Exporter& e) {
  const ElementReader elements(e, e.result().shape(), 1);
  const int64_t axis = e.attrs().integer("axis", 0);
  Ref list = e.input(0);
  const Ref length = length_of(list);
  if (e.draft.has_unset_slots) {
    list = edit_list(empty_list(e.draft, list.dtype), length,
                     [&](Ref shorter, Ref i) { return shorter.apply("SequenceInsert", {elements.at(i)}); });
  }
  return {list.apply("ConcatFromSequence", {}, {{"axis", axis}}),
          stack_steps(length, e.result(1).type(), [&](Ref i) { return list.apply("SequenceAt", {i}).dim(axis); })};
}

Ref export_split(Exporter& e) {
  return e.input(0).apply("SplitToSequence", {e.vector(1)}, {{"axis", e.attrs().integer("axis", 0)}});
}

Ref optional_scalar(Exporter& e, size_t i) { return e.has_input(i) ? e.scalar(i) : Ref(); }
Ref export_erase(Exporter& e) { return e.input(0).apply("SequenceErase", {optional_scalar(e, 1)}); }
Ref export_insert(Exporter& e) { return e.input(0).apply("SequenceInsert", {e.input(1), optional_scalar(e, 2)}); }
Ref export_unstack(Exporter& e) { return e.input(0).apply("SplitToSequence", {}, {{"keepdims", 0}}); }

constexpr Export kExports[] = {
    {op::kListConcat, export_concat},
    {op::kListErase, export_erase},
    {op::kListGather, export_gather},
    {op::kListGet, [](Exporter& e) { return ElementReader(e, e.result().shape(), 2).at(e.scalar(1)); }},
    {op::kListInsert, export_insert},
    {op::kListLength, [](Exporter& e) { return length_of(e.input(0)); }},
    {op::kListReserve, export_reserve},
    {op::kListScatter, export_scatter},
    {op::kListSet, [](Exporter& e) { return with_element(e, e.input(0), e.scalar(1), e.input(2)); }},
    {op::kListSplit, export_split},
    {op::kListStack, export_stack},
    {op::kListUnstack, export_unstack},
};

}  // namespace

constinit const ExportTable kListExports = kExports;

bool needs_unset_slots(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    if (node->is(op::kListReserve))
      return !node->input(0)->fact.element().is(0) && !node->output()->shape().is_static();
    return std::ranges::any_of(node->regions, [](const auto& region) { return needs_unset_slots(*region); });
  });
}

}  // namespace assay::onnx
