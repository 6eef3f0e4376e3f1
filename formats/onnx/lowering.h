#pragma once

#include <limits>

#include "formats/common/composites.h"
#include "formats/onnx/import_table.h"

/// What the importers of several op families share.
namespace assay::onnx {

using composite::along_axis;
using composite::as_real;
using composite::axis_range;
using composite::iota;
using composite::join_dims;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline Expr filled(Builder& b, Value* shape, double value, DType dtype) {
  return Expr(b, b.scalar(value, dtype)).apply(op::kBroadcast, {shape});
}

/// Fails the run with `message` unless every element is true.
inline void check(Expr condition, const char* message) {
  if (!condition->fact.element().is(1)) condition.builder().add_node(op::kCheck, {condition}, {{"message", message}});
}

/// Maps [-length, 0) onto [0, length).
inline Expr wrap_negative(Expr indices, const Expr::Operand& length) {
  return (indices + length).where(indices < 0, indices);
}

inline Expr gather(Expr data, Value* indices, int64_t axis = 0) {
  return data.apply(op::kGather, {indices}, {{"axis", axis}});
}

// import_math.cc

/// x * sigmoid(alpha * x)
Expr swish(Expr x, double alpha);
/// alpha * a b + beta * c, from the inputs and attributes of a Gemm.
Value* import_gemm(Call& call);

// import_norm.cc

/// Softmax as `opset` defines it, along the node's `axis`.
Value* softmax_of_opset(Call& call, Expr x, int64_t opset);

// import_window.cc

/// These two take the window from the node's attributes. The bias may be null.
Expr average_pool(Call& call, Expr x);
Expr convolve(Call& call, Value* x, Value* weights, Value* bias);

// import_attention.cc

/// [B, S, H * D] to [B, H, S, D], and back.
Expr split_heads(Expr x, int64_t heads);
Expr merge_heads(Expr x);

// import_quantized.cc

/// Scale and zero point broadcast to x. A null zero point is 0, and in `quantize` a null scale is 1.
Expr quantize(Expr x, Value* scale, Value* zero_point, DType dtype);
Expr dequantize(Expr x, Value* scale, Value* zero_point);
struct Quantized {
  Value *values, *scale, *zero_point;
};
/// To u8, over the range of x widened to hold 0.
Quantized quantize_dynamically(Expr x);
/// The exact i32 product. A zero point is a scalar, or has one entry for each row of `a` or column of `b`.
Expr integer_product(Expr a, Value* a_zero_point, Expr b, Value* b_zero_point);

}  // namespace assay::onnx
