#pragma once

#include <cstdint>
#include <string_view>

#include "core/op.h"

namespace assay {

/// The innermost loop of an elementwise op, with its types erased. An element's bits follow from its operands alone:
/// not from its position, the length of the row, or which operands are scalars.
struct RowKernel {
  static constexpr int kMaxInputs = 3;
  using Loop = void (*)(const RowKernel&, const void* const* inputs, OperandSet scalars, void* output, int64_t count);

  /// Each input holds `count` elements at any alignment, or one if it is in `scalars`. At least one must not be a
  /// scalar. The output may be an input of the same element type, but must not otherwise overlap one.
  void operator()(const void* const* inputs, OperandSet scalars, void* output, int64_t count) const {
    loop(*this, inputs, scalars, output, count);
  }
  /// For ops with one input.
  void operator()(const void* input, void* output, int64_t count) const { loop(*this, &input, 0, output, count); }

  Loop loop = nullptr;
  double nanoseconds = 0.1;  ///< Per element, roughly.
  double alpha = 0;          ///< The attributes of activations.
  double beta = 0;
  DType from = DType::f32;  ///< For Cast.
  DType to = DType::f32;
};

/// The vectorised f32 or f64 loop for the op of this name, or for "GeluTanh" or "MultiplyAdd".
RowKernel float_row(std::string_view name, DType dtype);

/// The loop that converts as `convert_elements` does, vectorised for the common pairs of types.
RowKernel cast_row(DType from, DType to);

}  // namespace assay
