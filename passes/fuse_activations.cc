// Activations that a file spells out. A constant must be the right one to within two ulps, so that a fusion never
// mends a faulty conversion.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

constexpr int kMaxDepth = 5;

bool is_near(double found, double wanted, DType dtype) {
  const double ulp = dtype == DType::f32 ? 0x1p-23 : 0x1p-52;
  return std::abs(found - wanted) <= 2 * ulp * std::abs(wanted);
}

std::optional<double> coefficient_at(const Node& node, int position) {
  const std::optional<double> number = scalar_operand(node, position);
  return number && is_moderate(*number) ? number : std::nullopt;
}

bool is_product(const Node& node) { return node.is(op::kMul) || (node.is(op::kDiv) && coefficient_at(node, 1)); }

/// A tree of Mul and Div as a number times its other factors.
struct Product {
  explicit Product(const Node& root) { gather(root, 0); }

  double coefficient = 1;
  Values factors;

 private:
  void gather(const Node& node, int depth) {
    for (const int position : {0, 1}) {
      Value* operand = node.input(position);
      const Node* inner = operand->producer();
      if (const std::optional<double> number = coefficient_at(node, position)) {
        coefficient *= node.is(op::kDiv) && position == 1 ? 1 / *number : *number;
      } else if (inner && is_product(*inner) && operand->only_user() && depth < 2) {
        gather(*inner, depth + 1);
      } else {
        factors.push_back(operand);
      }
    }
  }
};

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiply(const Cubic& a, const Cubic& b) {
  Cubic product = {};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= product.size() || product[i + j] != 0) return std::nullopt;
      product[i + j] = a[i] * b[j];
    }
  }
  return product;
}

/// Like terms are never joined, here or in `multiply`: they may cancel, and that is a fault to keep.
std::optional<Cubic> add(Cubic a, const Cubic& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != 0 && b[i] != 0) return std::nullopt;
    a[i] += b[i];
  }
  return a;
}

std::optional<Cubic> as_cubic(const Value* value, const Value* x, int depth = 0) {
  if (value == x) return Cubic{0, 1};
  const Node* node = value->producer();
  if (node == nullptr || depth == kMaxDepth) return std::nullopt;
  const auto operand = [&](int position) {
    const std::optional<double> number = coefficient_at(*node, position);
    return number ? Cubic{*number} : as_cubic(node->input(position), x, depth + 1);
  };
  if (node->is(op::kPow))
    return node->input(0) == x && coefficient_at(*node, 1) == 3 ? std::optional(Cubic{0, 0, 0, 1}) : std::nullopt;
  if (node->is(op::kNeg)) {
    const std::optional<Cubic> inner = as_cubic(node->input(0), x, depth + 1);
    return inner ? multiply(*inner, {-1}) : inner;
  }
  if (!node->is(op::kAdd) && !is_product(*node)) return std::nullopt;
  const std::optional<Cubic> a = operand(0), b = a ? operand(1) : a;
  if (!a || !b) return std::nullopt;
  if (node->is(op::kDiv)) return multiply(*a, {1 / (*b)[0]});
  return node->is(op::kAdd) ? add(*a, *b) : multiply(*a, *b);
}

/// Whether `value` is `function` of that cubic in `x`.
bool is_function_of(const Value* value, const OpDef& function, const Cubic& wanted, const Value* x) {
  const Node* node = value->producer_if(function);
  const std::optional<Cubic> found = node ? as_cubic(node->input(0), x) : std::nullopt;
  return found && std::ranges::equal(*found, wanted, [&](double a, double b) { return is_near(a, b, x->dtype()); });
}

/// `value - 1`, if `value` adds 1 to something.
const Value* less_one(const Value* value) {
  const Node* sum = value->producer_if(op::kAdd);
  if (sum == nullptr) return nullptr;
  return scalar_operand(*sum, 0) == 1 ? sum->input(1) : scalar_operand(*sum, 1) == 1 ? sum->input(0) : nullptr;
}

/// The activation that `coefficient * x * gate` is; else null.
Value* gated_activation(Builder& builder, double coefficient, Value* x, const Value* gate) {
  constexpr double kErfScale = std::numbers::sqrt2 / 2, kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const DType dtype = x->dtype();
  const Node* node = gate->producer();
  if (node == nullptr) return nullptr;
  if (coefficient == 0.5) {
    if (is_function_of(gate, op::kErfc, {0, -kErfScale}, x)) return builder.add(op::kGelu, {x});
    const Value* odd = less_one(gate);
    if (odd && is_function_of(odd, op::kErf, {0, kErfScale}, x)) return builder.add(op::kGelu, {x});
    if (odd && is_function_of(odd, op::kTanh, {0, kTanhScale, 0, kTanhScale * 0.044715}, x)) {
      return builder.add(op::kGelu, {x}, {{"tanh", true}});
    }
  }
  if (coefficient == 1 && node->is(op::kSigmoid) && node->input(0) == x) return builder.add(op::kSwish, {x});
  const bool is_hard_sigmoid = coefficient == 1 && node->is(op::kHardSigmoid) && node->input(0) == x &&
                               is_near(node->attrs.real("alpha"), 1.0 / 6, dtype) && node->attrs.real("beta") == 0.5;
  const bool is_clipped = is_near(coefficient, 1.0 / 6, dtype) && is_function_of(gate, op::kClip, {3, 1}, x) &&
                          scalar_operand(*node, 1) == 0 && scalar_operand(*node, 2) == 6;
  return is_hard_sigmoid || is_clipped ? builder.add(op::kHardSwish, {x}) : nullptr;
}

Outcome fuse_gated(const Node& node, Patch& patch) {
  if (!is_wide_float(node.output()->dtype()) || !is_product(node)) return declined("it is no product of floats");
  const Product product(node);
  if (product.factors.size() != 2) return declined("the product has not two factors");
  for (const int side : {0, 1}) {
    Value* fused = gated_activation(patch, product.coefficient, product.factors[side], product.factors[1 - side]);
    if (fused != nullptr) return patch.replace(node.output(), fused);
  }
  return declined("neither factor is a known gate of the other");
}

/// A Relu, or a Max or Min with a number.
struct Limit {
  Value* x;
  double bound;
  bool is_lower;
};

std::optional<Limit> as_limit(const Node* node) {
  if (node == nullptr) return std::nullopt;
  if (node->is(op::kRelu)) return Limit{node->input(0), 0, true};
  if (!node->is(op::kMax) && !node->is(op::kMin)) return std::nullopt;
  for (const int side : {0, 1}) {
    if (const auto bound = scalar_operand(*node, side)) return Limit{node->input(1 - side), *bound, node->is(op::kMax)};
  }
  return std::nullopt;
}

Outcome fuse_clip(const Node& node, Patch& patch) {
  const DType dtype = node.output()->dtype();
  const std::optional<Limit> outer = is_float(dtype) ? as_limit(&node) : std::nullopt;
  const std::optional<Limit> inner = outer && outer->x->only_user() ? as_limit(outer->x->producer()) : std::nullopt;
  if (!inner || inner->is_lower == outer->is_lower) return declined("there is not one limit on each side");
  const double low = (inner->is_lower ? inner : outer)->bound, high = (inner->is_lower ? outer : inner)->bound;
  if (!(low < high)) return declined("the limits cross");
  return patch.replace(node.output(),
                       patch.add(op::kClip, {inner->x, patch.scalar(low, dtype), patch.scalar(high, dtype)}));
}

constexpr Rule kRules[] = {
    rules::inexact("fuse-gated-activation", op::kMul, fuse_gated),
    rules::inexact("fuse-gated-activation", op::kDiv, fuse_gated),
    rules::inexact("fuse-clip", op::kMin, fuse_clip),
    rules::inexact("fuse-clip", op::kMax, fuse_clip),
    rules::inexact("fuse-clip", op::kRelu, fuse_clip),
};

}  // namespace

constinit rules::List rules::kFuseActivations = kRules;

}  // namespace assay
