#include <algorithm>

#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

Outcome bypass_if(bool is_no_op, const Node& node, Patch& patch) {
  return is_no_op ? patch.replace(node.output(), node.input(0)) : declined("the node may change its input");
}

bool keeps_shape(const Node& node) { return provably_equal(node.input(0)->shape(), node.output()->shape()); }

Outcome remove_identity(const Node& node, Patch& patch) { return patch.replace(node.output(), node.input(0)); }

Outcome remove_if_same_shape(const Node& node, Patch& patch) {
  return bypass_if(node.outputs().size() == 1 && keeps_shape(node), node, patch);
}

Outcome remove_full_slice(const Node& node, Patch& patch) {
  if (!is_all(node.input(4), 1)) return declined("the slice strides or reverses");
  const bool has_open_bounds = is_all(node.input(1), 0) && is_all(node.input(2), 0x1p63);
  return bypass_if(keeps_shape(node) || (has_open_bounds && node.output()->shape().has_rank()), node, patch);
}

Outcome remove_empty_pad(const Node& node, Patch& patch) { return bypass_if(is_all(node.input(1), 0), node, patch); }

Outcome remove_empty_parts(const Node& node, Patch& patch) {
  if (node.inputs().size() == 1) return remove_identity(node, patch);
  const int64_t axis = node.attrs.integer("axis");
  Values parts;
  for (Value* part : node.inputs()) {
    if (!part->shape()[axis].is(0)) parts.push_back(part);
  }
  if (parts.empty() || parts.size() == node.inputs().size()) return declined("no part is empty, or all are");
  return patch.replace(node.output(), patch.concat(parts, axis));
}

/// Whether `wide` holds every value of `narrow`, and converts it onwards in the same way.
bool is_exact_widening(DType narrow, DType wide) {
  if (narrow == DType::boolean) return true;
  if (wide == DType::boolean || is_float(narrow) != is_float(wide)) return false;
  return size_of(wide) > size_of(narrow) && !(is_signed_integer(narrow) && is_unsigned(wide));
}

Outcome remove_cast(const Node& node, Patch& patch) {
  const DType to = node.output()->dtype();
  if (node.input(0)->dtype() == to) return remove_identity(node, patch);
  const Node* first = node.input(0)->producer_if(op::kCast);
  if (first == nullptr || !is_exact_widening(first->input(0)->dtype(), first->output()->dtype())) {
    return declined("no exact widening comes first");
  }
  return patch.replace(node.output(), patch.cast(first->input(0), to));
}

/// For floats, adding +0 is no identity: it turns -0 into +0.
double neutral_element(const Node& node) {
  if (node.is(op::kAdd) && is_float(node.output()->dtype())) return -0.0;
  return node.is(op::kMul) || node.is(op::kDiv) || node.is(op::kAnd) ? 1 : 0;
}

Outcome remove_neutral_operand(const Node& node, Patch& patch) {
  const bool either_side = !node.is(op::kSub) && !node.is(op::kDiv);
  for (int side = either_side ? 0 : 1; side < 2; ++side) {
    Value *neutral = node.input(side), *x = node.input(1 - side);
    if (is_all(neutral, neutral_element(node)) && broadcasts_into(neutral->shape(), x->shape())) {
      return patch.replace(node.output(), x);
    }
  }
  return declined("no operand is neutral, or it widens the result");
}

Outcome remove_decided_select(const Node& node, Patch& patch) {
  const std::optional<double> condition = uniform_number(node.input(0));
  if (!condition && node.input(1) != node.input(2)) return declined("the condition matters");
  Value* taken = node.input(condition == 0 ? 2 : 1);
  const auto fits = [&](const Value* input) {
    return input == taken || broadcasts_into(input->shape(), taken->shape());
  };
  if (!std::ranges::all_of(node.inputs(), fits)) return declined("another operand may widen the result");
  return patch.replace(node.output(), taken);
}

Outcome remove_with_itself(const Node& node, Patch& patch) {
  return bypass_if(node.input(0) == node.input(1), node, patch);
}

Outcome cancel_twice_applied(const Node& node, Patch& patch) {
  const Node* first = node.input(0)->producer_if(node.op());
  return first ? patch.replace(node.output(), first->input(0)) : declined("the op is applied once");
}

Outcome remove_repeated(const Node& node, Patch& patch) {
  return bypass_if(node.input(0)->producer_if(node.op()) != nullptr, node, patch);
}

Outcome remove_true_check(const Node& node, Patch& patch) {
  const bool holds = is_all(node.input(0), 1) || node.input(0)->shape().element_count().is(0);
  return holds ? patch.replace(node, {}) : declined("the check may fail");
}

constexpr Rule kRules[] = {
    {.name = "remove-identity", .root = &op::kIdentity, .apply = remove_identity},
    {.name = "remove-same-shape", .root = &op::kReshape, .apply = remove_if_same_shape},
    {.name = "remove-same-shape", .root = &op::kSqueeze, .apply = remove_if_same_shape},
    {.name = "remove-same-shape", .root = &op::kUnsqueeze, .apply = remove_if_same_shape},
    {.name = "remove-same-shape", .root = &op::kBroadcast, .apply = remove_if_same_shape},
    {.name = "remove-same-shape", .root = &op::kTile, .apply = remove_if_same_shape},
    {.name = "remove-same-shape", .root = &op::kSplit, .apply = remove_if_same_shape},
    {.name = "remove-full-slice", .root = &op::kSlice, .apply = remove_full_slice},
    {.name = "remove-empty-pad", .root = &op::kPad, .apply = remove_empty_pad},
    {.name = "remove-empty-parts", .root = &op::kConcat, .apply = remove_empty_parts},
    {.name = "remove-cast", .root = &op::kCast, .apply = remove_cast},
    {.name = "remove-neutral-operand", .root = &op::kAdd, .apply = remove_neutral_operand},
    {.name = "remove-neutral-operand", .root = &op::kSub, .apply = remove_neutral_operand},
    {.name = "remove-neutral-operand", .root = &op::kMul, .apply = remove_neutral_operand},
    {.name = "remove-neutral-operand", .root = &op::kDiv, .apply = remove_neutral_operand},
    {.name = "remove-neutral-operand", .root = &op::kAnd, .apply = remove_neutral_operand},
    {.name = "remove-neutral-operand", .root = &op::kOr, .apply = remove_neutral_operand},
    {.name = "remove-decided-select", .root = &op::kSelect, .apply = remove_decided_select},
    {.name = "remove-with-itself", .root = &op::kMin, .apply = remove_with_itself},
    {.name = "remove-with-itself", .root = &op::kMax, .apply = remove_with_itself},
    {.name = "remove-with-itself", .root = &op::kAnd, .apply = remove_with_itself},
    {.name = "cancel-twice-applied", .root = &op::kNeg, .apply = cancel_twice_applied},
    {.name = "cancel-twice-applied", .root = &op::kNot, .apply = cancel_twice_applied},
    {.name = "remove-repeated", .root = &op::kRelu, .apply = remove_repeated},
    {.name = "remove-repeated", .root = &op::kAbs, .apply = remove_repeated},
    {.name = "remove-true-check", .root = &op::kCheck, .apply = remove_true_check},
};

}  // namespace

constinit rules::List rules::kNoOps = kRules;

}  // namespace assay
