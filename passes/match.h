#pragma once

#include <cmath>
#include <optional>

#include "core/ops/ops.h"
#include "passes/rewrite.h"

/// What rules ask about values.
namespace assay {

/// The number that every element of a known, non-empty tensor has. The sign of a zero counts.
std::optional<double> uniform_number(const Value* value);
/// Whether that is exactly `number`.
bool is_all(const Value* value, double number);

/// The number at an input of an elementwise node, if that is one constant element that adds no axis to the result.
std::optional<double> scalar_operand(const Node& node, int position);

/// Fusions leave f16 and bf16 alone: there each step's rounding is part of what the model computes.
constexpr bool is_wide_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }

/// Whether a number is too near 1 in size to overflow, underflow or swamp an ordinary one.
inline bool is_moderate(double number) { return std::abs(number) > 0x1p-8 && std::abs(number) < 0x1p8; }

/// Whether two values provably hold the same elements.
bool same_value(const Value* a, const Value* b);

/// Whether broadcasting with `operand` provably leaves a tensor of this shape as it is.
bool broadcasts_into(const Shape& operand, const Shape& shape);

/// The input of a binary node that is not `operand`.
Value* other_input(const Node& node, const Value* operand);

/// The known axes in `value`, made non-negative.
std::optional<Dims> known_axes(const Value* value, int rank);

/// A Reshape of `x` to `lengths` with a constant target; null if none means the same for every length of the symbols,
/// zero included. The caller must know that the number of elements stays. One length may be -1.
Value* reshape_by_constant(Builder& builder, Value* x, std::span<const Dim> lengths);

}  // namespace assay
