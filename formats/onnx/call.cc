#include "formats/onnx/call.h"

#include <fmt/format.h>

#include <algorithm>

#include "formats/onnx/scope.h"

namespace assay::onnx {
namespace {

/// An OperandSet tells this many positions apart. Only variadic ops have more inputs, and they read them all at once.
constexpr size_t kTrackedPositions = 31;

}  // namespace

Call::Call(Scope& scope, const NodeView& node, std::span<const Binding> inputs, int64_t opset)
    : b(scope.builder()), opset(opset), scope_(scope), node_(node), inputs_(inputs) {
  if (node.attributes.size() > kTrackedPositions) fail("the node has {} attributes", node.attributes.size());
  while (!inputs_.empty() && inputs_.back().value == nullptr) inputs_ = inputs_.first(inputs_.size() - 1);
}

Expr Call::input(int i) {
  if (!has_input(i)) fail("input {} is missing", i);
  if (i < kTrackedPositions) read_inputs_ |= operands(i);
  return {b, inputs_[i].value};
}

Values Call::inputs(int first) {
  Values values;
  values.reserve(inputs_.size());
  for (int i = first; i < input_count(); ++i) values.push_back(input(i));
  return values;
}

Value* Call::input_or_integers(int i, std::string_view name) {
  return has(name) ? b.i64s(integers(name)) : optional_input(i);
}

bool Call::has(std::string_view name) const {
  return std::any_of(node_.attributes.begin(), node_.attributes.end(),
                     [&](const AttributeView& attribute) { return attribute.name == name; });
}

const AttributeView& Call::get(std::string_view name, AttributeKind kind) {
  for (size_t i = 0; i < node_.attributes.size(); ++i) {
    const AttributeView& attribute = node_.attributes[i];
    if (attribute.name != name) continue;
    if (attribute.kind != kind) fail("the attribute '{}' has the wrong type", name);
    read_attributes_ |= operands(i);
    return attribute;
  }
  fail("the attribute '{}' is missing", name);
}

int64_t Call::positive(std::string_view name) {
  const int64_t value = integer(name);
  if (value < 1 || value > std::numeric_limits<int32_t>::max()) fail("the attribute '{}' cannot be {}", name, value);
  return value;
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string_view chosen = text(name, *choices.begin());
  if (std::find(choices.begin(), choices.end(), chosen) == choices.end()) {
    fail("the attribute '{}' is '{}', not one of {}", name, chosen, fmt::to_string(fmt::join(choices, ", ")));
  }
  return chosen;
}

std::vector<float> Call::reals(std::string_view name) {
  return has(name) ? get(name, AttributeKind::reals).reals() : std::vector<float>();
}

Texts Call::texts(std::string_view name) { return has(name) ? get(name, AttributeKind::texts).texts() : Texts(); }

Tensor Call::tensor(std::string_view name) {
  return scope_.tensors().read(get(name, AttributeKind::tensor).bytes).tensor;
}

Tensor Call::sparse_tensor(std::string_view name) {
  return scope_.tensors().read_sparse(get(name, AttributeKind::sparse_tensor).bytes).tensor;
}

void Call::ignore(std::initializer_list<std::string_view> names) {
  for (size_t i = 0; i < node_.attributes.size(); ++i) {
    if (std::find(names.begin(), names.end(), node_.attributes[i].name) != names.end()) read_attributes_ |= operands(i);
  }
}

Bindings Call::import_graph(Builder& builder, const GraphView& graph, const Bindings& arguments) const {
  return scope_.import_subgraph(builder, graph, arguments);
}

void Call::require_all_read() const {
  for (size_t i = 0; i < node_.attributes.size(); ++i) {
    if (!contains(read_attributes_, i)) fail("unsupported attribute '{}'", node_.attributes[i].name);
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const bool is_read = contains(read_inputs_, std::min(i, kTrackedPositions - 1));
    if (has_input(i) && !is_read) fail("unsupported input {} ('{}')", i, node_.inputs[i]);
  }
}

}  // namespace assay::onnx
