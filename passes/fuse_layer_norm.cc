#include <algorithm>

#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

/// If `mean` averages `x` over all its axes from one on, and keeps them, the first of those.
std::optional<int64_t> first_averaged_axis(const Value* mean, const Value* x) {
  const Node* node = mean->producer_if(op::kReduceMean);
  if (node == nullptr || node->input(0) != x || !node->attrs.flag("keep_dims") || !x->shape().has_rank())
    return std::nullopt;
  std::optional<Dims> axes = known_axes(node->input(1), x->rank());
  if (!axes || axes->empty()) return std::nullopt;
  std::ranges::sort(*axes);
  const bool is_tail =
      std::ranges::adjacent_find(*axes) == axes->end() && axes->front() + std::ssize(*axes) == x->rank();
  return is_tail ? std::optional(axes->front()) : std::nullopt;
}

const Value* base_of_power(const Value* value, double exponent) {
  const Node* power = value->producer_if(op::kPow);
  return power && scalar_operand(*power, 1) == exponent ? power->input(0) : nullptr;
}

const Value* base_of_square(const Value* value) {
  const Node* product = value->producer_if(op::kMul);
  return product && product->input(0) == product->input(1) ? product->input(0) : base_of_power(value, 2);
}

const Value* base_of_root(const Value* value) {
  const Node* root = value->producer_if(op::kSqrt);
  return root ? root->input(0) : base_of_power(value, 0.5);
}

const Value* base_of_inverse_root(const Value* value) {
  if (const Node* inverse = value->producer_if(op::kReciprocal)) return base_of_root(inverse->input(0));
  const Node* quotient = value->producer_if(op::kDiv);
  return quotient && scalar_operand(*quotient, 0) == 1 ? base_of_root(quotient->input(1)) : base_of_power(value, -0.5);
}

/// The parts of `mean((x - mean(x))^2) + epsilon`.
struct Moments {
  Value *x, *mean;
  const Value* centered;
  Attributes attrs;
};

std::optional<Moments> as_moments(const Value* value) {
  const Node* sum = value ? value->producer_if(op::kAdd) : nullptr;
  if (sum == nullptr || !is_wide_float(value->dtype())) return std::nullopt;
  const int side = sum->input(0)->known() ? 1 : 0;
  const std::optional<double> epsilon = scalar_operand(*sum, 1 - side);
  const Node* variance = sum->input(side)->producer_if(op::kReduceMean);
  const Value* centered = epsilon && variance ? base_of_square(variance->input(0)) : nullptr;
  const Node* difference = centered ? centered->producer_if(op::kSub) : nullptr;
  if (difference == nullptr) return std::nullopt;
  Value *x = difference->input(0), *mean = difference->input(1);
  const std::optional<int64_t> axis = first_averaged_axis(mean, x);
  if (!axis || axis != first_averaged_axis(variance->output(), variance->input(0))) return std::nullopt;
  // ONNX Runtime refuses a LayerNorm over no elements.
  const auto may_be_zero = [](Dim length) { return !(length - 1).is_non_negative(); };
  if (std::any_of(x->shape().dims().begin() + *axis, x->shape().dims().end(), may_be_zero)) return std::nullopt;
  return Moments{x, mean, centered, {{"axis", *axis}, {"epsilon", *epsilon}}};
}

Outcome fuse_normalization(const Node& node, Patch& patch) {
  for (int side = 0; side < (node.is(op::kMul) ? 2 : 1); ++side) {
    const Value* spread = node.input(1 - side);
    const auto moments = as_moments(node.is(op::kMul) ? base_of_inverse_root(spread) : base_of_root(spread));
    if (moments && moments->centered == node.input(side)) {
      return patch.replace(node.output(), patch.add(op::kLayerNorm, {moments->x}, moments->attrs));
    }
  }
  return declined("it does not divide a centered tensor by its deviation");
}

bool is_parameter_of(const Value* parameter, const Value* x) {
  return parameter->known() && broadcasts_into(parameter->shape(), x->shape());
}

Outcome fuse_parameter(const Node& node, Patch& patch) {
  for (const Value* normalized : node.inputs()) {
    const Node* norm = normalized->producer_if(op::kLayerNorm);
    if (norm == nullptr || !normalized->only_user() || norm->inputs().size() != (node.is(op::kMul) ? 1 : 2)) continue;
    Values inputs = norm->inputs();
    inputs.push_back(other_input(node, normalized));
    if (!is_wide_float(normalized->dtype()) || !is_parameter_of(inputs.back(), normalized)) continue;
    return patch.replace(node.output(), patch.add(op::kLayerNorm, std::move(inputs), norm->attrs));
  }
  return declined("no operand is a LayerNorm that lacks this parameter");
}

/// The factor of a product that is not `known_factor`; null if that is none of its factors.
Value* cofactor(const Value* value, const Value* known_factor) {
  const Node* product = value->producer_if(op::kMul);
  return product && std::ranges::count(product->inputs(), known_factor) == 1 ? other_input(*product, known_factor)
                                                                             : nullptr;
}

/// The bias in `bias - mean * gain`, or in `-mean * gain + bias`.
Value* bias_of_offset(const Value* offset, const Value* mean, const Value* gain) {
  if (const Node* difference = offset->producer_if(op::kSub)) {
    return cofactor(difference->input(1), gain) == mean ? difference->input(0) : nullptr;
  }
  const Node* sum = offset->producer_if(op::kAdd);
  const Value* negated = sum ? cofactor(sum->input(0), gain) : nullptr;
  const Node* negation = negated ? negated->producer_if(op::kNeg) : nullptr;
  return negation && negation->input(0) == mean ? sum->input(1) : nullptr;
}

/// Keras writes `x * gain + (bias - mean * gain)`, with `gain = rsqrt(variance + epsilon) * scale`.
Outcome fuse_gain_and_offset(const Node& sum, Patch& patch) {
  const Node* scaled = sum.input(0)->producer_if(op::kMul);
  const Node* gain = scaled ? scaled->input(1)->producer_if(op::kMul) : nullptr;
  const std::optional<Moments> moments = gain ? as_moments(base_of_inverse_root(gain->input(0))) : std::nullopt;
  if (!moments || moments->x != scaled->input(0)) return declined("it does not scale a tensor by its deviation");
  Value *scale = gain->input(1), *bias = bias_of_offset(sum.input(1), moments->mean, gain->output());
  if (!bias || !is_parameter_of(scale, moments->x) || !is_parameter_of(bias, moments->x)) {
    return declined("the offset is not that of a LayerNorm");
  }
  return patch.replace(sum.output(), patch.add(op::kLayerNorm, {moments->x, scale, bias}, moments->attrs));
}

constexpr Rule kRules[] = {
    rules::inexact("fuse-layer-norm", op::kDiv, fuse_normalization),
    rules::inexact("fuse-layer-norm", op::kMul, fuse_normalization),
    rules::inexact("fuse-layer-norm", op::kAdd, fuse_gain_and_offset),
    rules::inexact("fuse-layer-norm-parameter", op::kMul, fuse_parameter),
    rules::inexact("fuse-layer-norm-parameter", op::kAdd, fuse_parameter),
};

}  // namespace

constinit rules::List rules::kFuseLayerNorm = kRules;

}  // namespace assay
