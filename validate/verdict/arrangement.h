#pragma once

#include "core/tensor.h"

namespace assay {

/// Another order of a tensor's elements: it is reshaped to `view`, transposed, and reshaped again.
struct Arrangement {
  /// Of those that could turn `from` into a tensor like `to`, the one that brings a sample of their elements closest.
  /// The two must have one size. It tries the axes of both, so that NHWC meets NCHW even across a reshape.
  static Arrangement between(const Tensor& from, const Tensor& to);

  bool keeps_order() const { return permutation.empty(); }
  Tensor apply(const Tensor& from, const Dims& dims) const;

  Dims view, permutation;
};

}  // namespace assay
