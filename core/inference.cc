#include "core/inference.h"

#include <algorithm>

#include "core/limits.h"
#include "core/ops/ops.h"
#include "core/signature.h"

namespace assay {
namespace {

bool is_small(const Type& type) {
  if (!type.is_static()) return false;
  const Dim count = type.shape.element_count();
  return count.is_known() && count.value() <= kMaxTrackedElements;
}

bool tracks_elements(const Type& type) { return !is_float(type.dtype) && is_small(type); }

bool all_known(std::span<const Fact* const> facts) {
  return std::all_of(facts.begin(), facts.end(), [](const Fact* fact) { return static_cast<bool>(fact->known); });
}

// Whether a tensor of type `dtype` surely holds `element` without wrapping. Lengths are taken to fit in an i32.
bool holds(DType dtype, Dim element) {
  if (!element.is_known()) return dtype == DType::i32 || dtype == DType::i64;
  const int64_t value = element.value();
  if (dtype == DType::boolean) return value == 0 || value == 1;
  const int bits = static_cast<int>(size_of(dtype)) * 8;
  if (is_unsigned(dtype)) return value >= 0 && (bits == 64 || value >> bits == 0);
  return value >> (bits - 1) == 0 || value >> (bits - 1) == -1;
}

void assign_elements(Fact& fact, std::vector<Dim> elements) {
  if (!fact.shape().element_count().is(static_cast<int64_t>(elements.size()))) return;
  Dims numbers;
  bool informative = false;
  for (Dim& element : elements) {
    if (!holds(fact.dtype(), element)) element = Dim::unknown();
    if (element.is_known()) numbers.push_back(element.value());
    informative |= !element.is_unknown();
  }
  if (numbers.size() == elements.size()) {
    fact.known = Tensor::of(fact.shape().static_dims(), numbers, fact.dtype());
  } else if (informative) {
    fact.partial = std::move(elements);
  }
}

// The flat position in `from` that the flat position `index` of `to` is broadcast from.
int64_t broadcast_source(int64_t index, const std::vector<Dim>& to, const std::vector<Dim>& from) {
  int64_t source = 0, stride = 1;
  auto outer = to.rbegin();
  for (auto inner = from.rbegin(); inner != from.rend(); ++inner, ++outer) {
    source += index % outer->value() % inner->value() * stride;
    stride *= inner->value();
    index /= outer->value();
  }
  return source;
}

void check_operands(const Inference& node) {
  const OpDef& op = node.op;
  if (!op.accepts_input_count(node.inputs().size())) {
    fail("{} takes the inputs ({}), but was given {}", op.name, op.inputs, node.input_count());
  }
  for (const Attribute& attribute : node.attrs) {
    if (op.find_attribute(attribute.name).empty()) fail("{} has no attribute '{}'", op.name, attribute.name);
  }
  if (&op == &op::kLoop || &op == &op::kIf || &op == &op::kIdentity) return;
  if (!node.regions.empty()) fail("{} takes no regions", op.name);
  const bool takes_lists = op.inputs.find("list") != std::string_view::npos;
  for (int i = 0; i < node.input_count(); ++i) {
    const bool wants_list = takes_lists && op.input_name(i).starts_with("list");
    if (node.input(i).type.is_list != wants_list) {
      fail("{} must be a {}", node.describe(i), wants_list ? "list" : "tensor");
    }
  }
}

void check_result(const Shape& shape) {
  if (shape.dims().size() > limits::kRank) {
    fail("the result has {} axes, above the limit of {}", shape.rank(), limits::kRank);
  }
  int64_t count = 1;
  for (const Dim dim : shape.dims()) {
    if (!dim.is_known()) continue;
    if (dim.value() < 0) fail("the result would have the shape {}, with a negative length", shape);
    if (__builtin_mul_overflow(count, std::max<int64_t>(dim.value(), 1), &count)) {
      fail("the result would have the shape {}, with too many elements", shape);
    }
  }
}

}  // namespace

std::string Application::describe(int i) const { return fmt::format("{} ({})", op.input_name(i), input(i).type); }

void Inference::require_dtype(int i, DType dtype) const {
  if (this->dtype(i) != dtype) fail("{} must have the element type {}", describe(i), dtype);
}

void Inference::require_float(int i) const {
  if (!is_float(dtype(i))) fail("{} must have a floating-point type", describe(i));
}

void Inference::require_integer(int i) const {
  if (!is_integer(dtype(i))) fail("{} must have an integer type", describe(i));
}

void Inference::require_rank(int i, int rank) const {
  if (shape(i).has_rank() && shape(i).rank() != rank) fail("{} must have rank {}", describe(i), rank);
}

void Inference::require_min_rank(int i, int rank) const {
  if (shape(i).has_rank() && shape(i).rank() < rank) fail("{} must have rank {} or more", describe(i), rank);
}

DType Inference::common_dtype(std::initializer_list<int> positions) const {
  const int first = *positions.begin();
  for (const int i : positions) {
    if (has_input(i) && dtype(i) != dtype(first)) {
      fail("{} and {} must have the same element type", describe(first), describe(i));
    }
  }
  return dtype(first);
}

Shape Inference::broadcast_inputs() const {
  if (input_count() == 1) return shape(0);
  Shape result = broadcast(shape(0), shape(1));
  for (int i = 2; i < input_count(); ++i) result = broadcast(result, shape(i));
  return result;
}

void Inference::set_elements(std::vector<Dim> elements) {
  if (tracks_elements(outputs.back().type)) assign_elements(outputs.back(), std::move(elements));
}

void Inference::propagate_elementwise(FunctionRef<Dim(std::span<const Dim>)> rule) {
  const Type& type = outputs.back().type;
  const auto has_news = [](const Fact* fact) { return fact->known || !fact->partial.empty(); };
  if (!tracks_elements(type) || all_known(inputs()) || std::none_of(inputs().begin(), inputs().end(), has_news)) return;
  std::vector<std::optional<std::vector<Dim>>> sources;
  for (const Fact* fact : inputs()) sources.push_back(fact->elements());

  std::vector<Dim> result(type.shape.element_count().value()), arguments(sources.size());
  for (int64_t index = 0; index < std::ssize(result); ++index) {
    for (int i = 0; i < input_count(); ++i) {
      const std::optional<std::vector<Dim>>& source = sources[i];
      if (source) arguments[i] = (*source)[broadcast_source(index, type.shape.dims(), shape(i).dims())];
    }
    result[index] = rule(arguments);
  }
  set_elements(std::move(result));
}

void Inference::propagate_moved(OperandSet moved) {
  const auto is_tracked = [](const Fact& fact) { return tracks_elements(fact.type); };
  if (all_known(inputs()) || !std::all_of(outputs.begin(), outputs.end(), is_tracked)) return;
  bool informative = false;
  for (int i = 0; i < input_count(); ++i) {
    if (contains(moved, i) ? !is_tracked(input(i)) : !input(i).known) return;
    informative |= contains(moved, i) && (input(i).known || !input(i).partial.empty());
  }
  if (!informative) return;

  // The kernel moves positions in `pool` in place of the elements. Position 0 is for zeros that it fills in.
  std::vector<Dim> pool = {0};
  std::vector<Tensor> arguments;
  for (int i = 0; i < input_count(); ++i) {
    if (!contains(moved, i)) {
      arguments.push_back(input(i).known);
      continue;
    }
    Dims positions;
    for (const Dim element : input(i).elements().value_or(std::vector<Dim>())) {
      positions.push_back(std::ssize(pool));
      pool.push_back(element);
    }
    arguments.push_back(Tensor::of(shape(i).static_dims(), positions));
  }
  try {
    const std::vector<Tensor> results = evaluate(op, attrs, arguments);
    for (size_t i = 0; i < results.size(); ++i) {
      std::vector<Dim> elements;
      for (const int64_t position : results[i].to_vector<int64_t>()) elements.push_back(pool.at(position));
      assign_elements(outputs[i], std::move(elements));
    }
  } catch (const Error&) {
    // A bad index is an error only if the node is reached.
  }
}

std::vector<Fact> infer_types(const OpDef& op, const Attributes& attrs, std::span<const Fact* const> inputs,
                              std::span<const std::unique_ptr<Graph>> regions) {
  Inference node(op, attrs, inputs, regions);
  check_operands(node);
  op.infer(node);
  for (const Fact& output : node.outputs) check_result(output.shape());
  return std::move(node.outputs);
}

std::vector<Fact> infer_facts(const OpDef& op, const Attributes& attrs, std::span<const Fact* const> inputs,
                              std::span<const std::unique_ptr<Graph>> regions) {
  std::vector<Fact> outputs = infer_types(op, attrs, inputs, regions);
  const auto small_input = [](const Fact* fact) { return fact->known && is_small(fact->type); };
  const auto small_output = [](const Fact& fact) { return is_small(fact.type); };
  if (outputs.empty() || !regions.empty() || op.has(Trait::random) ||
      !std::all_of(inputs.begin(), inputs.end(), small_input) ||
      !std::all_of(outputs.begin(), outputs.end(), small_output)) {
    return outputs;
  }
  std::vector<const Tensor*> arguments;
  arguments.reserve(inputs.size());
  for (const Fact* input : inputs) arguments.push_back(&input->known);
  try {
    std::vector<Tensor> results = run_once(Signature(op, attrs, inputs, outputs), arguments);
    for (size_t i = 0; i < results.size(); ++i) {
      outputs[i].known = std::move(results[i]);
      outputs[i].partial.clear();
    }
  } catch (const Error&) {
    // As above: a division by zero, say, in a branch that is never taken.
  }
  return outputs;
}

}  // namespace assay
