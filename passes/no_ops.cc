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
    rules::exact("remove-identity", op::kIdentity, remove_identity),
    rules::exact("remove-same-shape", op::kReshape, remove_if_same_shape),
    rules::exact("remove-same-shape", op::kSqueeze, remove_if_same_shape),
    rules::exact("remove-same-shape", op::kUnsqueeze, remove_if_same_shape),
    rules::exact("remove-same-shape", op::kBroadcast, remove_if_same_shape),
    rules::exact("remove-same-shape", op::kTile, remove_if_same_shape),
    rules::exact("remove-same-shape", op::kSplit, remove_if_same_shape),
    rules::exact("remove-full-slice", op::kSlice, remove_full_slice),
    rules::exact("remove-empty-pad", op::kPad, remove_empty_pad),
    rules::exact("remove-empty-parts", op::kConcat, remove_empty_parts),
    rules::exact("remove-cast", op::kCast, remove_cast),
    rules::exact("remove-neutral-operand", op::kAdd, remove_neutral_operand),
    rules::exact("remove-neutral-operand", op::kSub, remove_neutral_operand),
    rules::exact("remove-neutral-operand", op::kMul, remove_neutral_operand),
    rules::exact("remove-neutral-operand", op::kDiv, remove_neutral_operand),
    rules::exact("remove-neutral-operand", op::kAnd, remove_neutral_operand),
    rules::exact("remove-neutral-operand", op::kOr, remove_neutral_operand),
    rules::exact("remove-decided-select", op::kSelect, remove_decided_select),
    rules::exact("remove-with-itself", op::kMin, remove_with_itself),
    rules::exact("remove-with-itself", op::kMax, remove_with_itself),
    rules::exact("remove-with-itself", op::kAnd, remove_with_itself),
    rules::exact("cancel-twice-applied", op::kNeg, cancel_twice_applied),
    rules::exact("cancel-twice-applied", op::kNot, cancel_twice_applied),
    rules::exact("remove-repeated", op::kRelu, remove_repeated),
    rules::exact("remove-repeated", op::kAbs, remove_repeated),
    rules::exact("remove-true-check", op::kCheck, remove_true_check),
};

}  // namespace

constinit rules::List rules::kNoOps = kRules;

}  // namespace assay
