#include "formats/onnx/lowering.h"

namespace assay::onnx {
namespace {

Bindings bindings_of(const Values& values) {
  Bindings bindings;
  for (Value* value : values) bindings.push_back({value});
  return bindings;
}

Values values_of(std::span<const Binding> bindings) {
  Values values;
  for (const Binding& binding : bindings) values.push_back(binding.value);
  return values;
}

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The node's outputs are optionals where these results of its subgraph are.
void wrap_outputs_like(Call& call, std::span<const Binding> results) {
  call.output_wrappings.resize(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].wrapping != Wrapping::none) call.output_wrappings[i] = results[i].wrapping;
  }
}

/// Splits a body's results into the first `carried` and the scans.
LoopResults loop_results(std::span<const Binding> results, size_t carried) {
  if (results.size() < carried) fail("the body gives {} values, but {} are carried", results.size(), carried);
  return {.carried = values_of(results.first(carried)), .scans = values_of(results.subspan(carried))};
}

Values import_if(Call& call) {
  const auto branch = [&](std::string_view name) {
    return [&call, graph = call.graph(name)](Builder& builder) {
      const Bindings results = call.import_graph(builder, graph, {});
      wrap_outputs_like(call, results);
      return values_of(results);
    };
  };
  return call.b.branch(call.input(0), branch("then_branch"), branch("else_branch"));
}

/// A body may declare its counter and its condition as vectors of one element.
Value* at_declared_rank(Builder& b, Value* scalar, std::string_view port) {
  const std::string_view type = PortView(port).type;
  return !type.empty() && parse_type(type).type.shape.has_rank(1) ? b.reshape(scalar, {1}) : scalar;
}

/// With no initial condition the body's is still obeyed, as ONNX Runtime does; the specification would ignore it.
Values import_loop(Call& call) {
  const GraphView body = call.graph("body");
  if (body.inputs.size() < 2 || body.outputs.empty()) fail("the body lacks the counter or the condition");
  const LoopInputs inputs{call.optional_input(0), call.optional_input(1), call.inputs(2)};
  return call.b.loop(inputs, [&](Builder& b, const LoopArguments& arguments) {
    // While the body runs, the condition that it is given is true.
    Bindings given = {{at_declared_rank(b, arguments.iteration, body.inputs[0])},
                      {at_declared_rank(b, b.scalar(true), body.inputs[1])}};
    for (size_t i = 0; i < arguments.carried.size(); ++i) given.push_back({arguments.carried[i], call.wrapping(i + 2)});
    const Bindings outputs = call.import_graph(b, body, given);
    wrap_outputs_like(call, std::span(outputs).subspan(1));
    LoopResults results = loop_results(std::span(outputs).subspan(1), arguments.carried.size());
    results.condition = outputs[0].value;
    return results;
  });
}

/// How the scanned inputs, or the scan outputs, are walked. Entries that are left out are 0.
struct Walk {
  int64_t axis(size_t i) const { return i < axes.size() ? axes[i] : 0; }
  Value* oriented(Builder& b, Value* steps, size_t i) const {
    return i < directions.size() && directions[i] != 0 ? b.reverse(steps, {0}) : steps;
  }

  Dims axes, directions;
};

/// `operands` are the states, then the scanned inputs.
Values scan(Call& call, Builder& b, const Values& operands, const Walk& inward, const Walk& outward) {
  const GraphView body = call.graph("body");
  const int64_t scanned = call.positive("num_scan_inputs"), states = std::ssize(operands) - scanned;
  if (states < 0) fail("there are fewer inputs than num_scan_inputs");
  LoopInputs inputs{.carried = Values(operands.begin(), operands.begin() + states)};
  for (int64_t i = 0; i < scanned; ++i) {
    inputs.sliced.push_back(inward.oriented(b, composite::move_axis(b, operands[states + i], inward.axis(i), 0), i));
    const Expr length = Expr(b, inputs.sliced.back()).dim(0);
    if (i == 0) inputs.trip_count = length;
    if (i > 0) check(length.equals(inputs.trip_count), "the scanned inputs differ in length");
  }
  Values results = b.loop(inputs, [&](Builder& inner, const LoopArguments& arguments) {
    return loop_results(call.import_graph(inner, body, bindings_of(joined(arguments.carried, arguments.slices))),
                        states);
  });
  for (size_t i = 0; states + i < results.size(); ++i) {
    results[states + i] = composite::move_axis(b, outward.oriented(b, results[states + i], i), 0, outward.axis(i));
  }
  return results;
}

Values import_scan(Call& call) {
  if (call.opset >= 9) {
    const Walk inward{call.integers("scan_input_axes", {}), call.integers("scan_input_directions", {})};
    const Walk outward{call.integers("scan_output_axes", {}), call.integers("scan_output_directions", {})};
    return scan(call, call.b, call.inputs(), inward, outward);
  }
  // Opset 8 has a batch axis in front of everything.
  const Walk inward{.directions = call.integers("directions", {})};
  return call.b.loop({.trip_count = call.input(1).dim(0), .sliced = call.inputs(1)},
                     [&](Builder& b, const LoopArguments& arguments) {
                       return LoopResults{.scans = scan(call, b, arguments.slices, inward, {})};
                     });
}

Value* list_of(Builder& b, DType dtype, const Values& elements) {
  Value* list = b.add(op::kListReserve, {b.i64(0)}, {{"dtype", dtype}});
  for (Value* element : elements) list = b.add(op::kListInsert, {list, element});
  return list;
}

Value* import_sequence_empty(Call& call) { return list_of(call.b, call.dtype("dtype", DType::f32), {}); }

Value* import_sequence_construct(Call& call) { return list_of(call.b, call.input(0)->dtype(), call.inputs()); }

Value* import_split_to_sequence(Call& call) {
  Builder& b = call.b;
  const Expr x = call.input(0);
  const int64_t axis = call.integer("axis", 0);
  if (!call.flag("keepdims", true) && !call.has_input(1)) {
    return b.add(op::kListUnstack, {composite::move_axis(b, x, axis, 0)});
  }
  Expr sizes = call.has_input(1) ? call.input(1).cast(DType::i64) : call(b.i64(1));
  if (sizes->rank() == 0) {
    // Parts of that size, and what is left.
    const Expr length = x.dim(axis), starts = call(b.add(op::kRange, {b.i64(0), length, sizes}));
    sizes = (length - starts).apply(op::kMin, {sizes});
  }
  return x.apply(op::kListSplit, {sizes}, {{"axis", axis}});
}

/// A list that began empty does not know its elements' rank, but joining them needs that to be the same for all. So
/// this looks at the last insertion, and gives the `shape` input of a list op.
Value* common_element_shape(Builder& b, const Value* list) {
  constexpr int kMaxSteps = 64;
  for (int step = 0; step < kMaxSteps && !list->shape().has_rank() && list->producer() != nullptr; ++step) {
    const Node& maker = *list->producer();
    if (maker.is(op::kListInsert)) {
      if (maker.input(1)->shape().has_rank()) return b.i64s(Dims(maker.input(1)->rank(), -1));
      break;
    }
    if (maker.regions.empty() && !maker.input(0)->type().is_list) break;
    list = maker.regions.empty() ? maker.input(0) : maker.regions[0]->outputs()[list->position() + maker.is(op::kLoop)];
  }
  return b.i64(-1);
}

Value* import_concat_from_sequence(Call& call) {
  const Expr list = call.input(0);
  Value* shape = common_element_shape(call.b, list);
  const int64_t axis = call.integer("axis");
  if (!call.flag("new_axis")) return list.apply(op::kListConcat, {shape}, {{"axis", axis}});
  return composite::move_axis(call.b, list.apply(op::kListStack, {shape}), 0, axis);
}

Values import_sequence_map(Call& call) {
  const GraphView body = call.graph("body");
  const Values operands = call.inputs();
  LoopInputs inputs{.trip_count = call.input(0).apply(op::kListLength)};
  for (const std::string_view output : body.outputs) {
    inputs.carried.push_back(list_of(call.b, parse_type(PortView(output).type).type.dtype, {}));
  }
  return call.b.loop(inputs, [&](Builder& b, const LoopArguments& arguments) {
    Values elements = operands;
    for (Value*& element : elements) {
      if (element->type().is_list) element = b.add(op::kListGet, {element, arguments.iteration});
    }
    Values results = values_of(call.import_graph(b, body, bindings_of(elements)));
    for (size_t i = 0; i < results.size(); ++i) results[i] = b.add(op::kListInsert, {arguments.carried[i], results[i]});
    return LoopResults{.carried = results};
  });
}

Value* import_optional(Call& call) {
  Value* content = call.optional_input(0);
  const Type type = content ? content->type() : call.type("type").type;
  call.ignore({"type"});
  call.output_wrappings = {type.is_list ? Wrapping::optional_sequence : Wrapping::optional_tensor};
  if (content == nullptr || !type.is_list) return list_of(call.b, type.dtype, content ? Values{content} : Values{});
  check(call(content).apply(op::kListLength) > 0, "an optional that holds an empty sequence is not supported");
  return content;
}

Value* import_optional_has_element(Call& call) {
  const bool is_given = call.optional_input(0) != nullptr;
  if (call.wrapping(0) == Wrapping::none) return call.b.scalar(is_given);
  return call.input(0).apply(op::kListLength) > 0;
}

Value* import_optional_get_element(Call& call) {
  if (call.wrapping(0) != Wrapping::optional_tensor) return call.input(0);
  return call.input(0).apply(op::kListGet, {call.b.i64(0)});
}

Value* import_identity(Call& call) {
  if (call.wrapping(0) != Wrapping::none) call.output_wrappings = {call.wrapping(0)};
  return call.input(0).apply(op::kIdentity);
}

constexpr Import kImports[] = {
    custom("Identity", import_identity),
    custom("If", import_if),
    custom("Loop", import_loop),
    custom("Scan", import_scan),

    direct("SequenceAt", op::kListGet),
    direct("SequenceErase", op::kListErase),
    direct("SequenceInsert", op::kListInsert),
    direct("SequenceLength", op::kListLength),
    custom("ConcatFromSequence", import_concat_from_sequence),
    custom("SequenceConstruct", import_sequence_construct),
    custom("SequenceEmpty", import_sequence_empty),
    custom("SequenceMap", import_sequence_map),
    custom("SplitToSequence", import_split_to_sequence),

    custom("Optional", import_optional),
    custom("OptionalGetElement", import_optional_get_element),
    custom("OptionalHasElement", import_optional_has_element),
};

}  // namespace

constinit const ImportTable kControlImports = kImports;

}  // namespace assay::onnx
