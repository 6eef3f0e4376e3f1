#pragma once

#include <optional>
#include <vector>

#include "core/kernels/gemm.h"

namespace assay {

/// The right operand of a product of 32-bit integers, as a quantized model has it: bytes, less a zero point.
/// Its products are exact, or wrap as those of integers do, and take a half to a quarter of the time of floats.
class ByteMatrix {
 public:
  /// Of a dense, aligned matrix or its transpose. Nothing if a column spans over 256 values, or the processor has no
  /// products of small integers.
  static std::optional<ByteMatrix> of(const MatrixView& integers);

  /// `c = a * this + bias`, for dense `a` and `c`; `bias` may be null. False, with nothing done, if `a` spans over 256
  /// values.
  bool multiply(const int32_t* a, int64_t rows, const int32_t* bias, int32_t* c) const;

 private:
  ByteMatrix(int64_t depth, PackedMatrix<SmallIntegers> bytes) : depth_(depth), bytes_(std::move(bytes)) {}

  int64_t depth_;
  PackedMatrix<SmallIntegers> bytes_;
  std::vector<uint32_t> sums_;     // Of each column, as given.
  std::vector<uint32_t> offsets_;  // What was taken off each column to make it fit; empty if nothing was.
};

}  // namespace assay
