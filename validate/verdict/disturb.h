#pragma once

#include <cstdint>
#include <limits>

#include "core/tensor.h"

namespace assay {

/// Each finite element x becomes x + r * (relative * |x| + absolute * |scale|), for a seeded r in [-1, 1].
struct Disturbance {
  uint32_t seed = 0;
  /// Otherwise r depends on the value alone, as rounding does, so that equal elements stay equal.
  bool by_position = false;
  double relative = 0, absolute = 0;
  Tensor scale;  ///< Of the same shape; none for 1.
  /// Leaves alone the elements whose last bits are zero: rounding hardly ever gives such a value.
  bool spares_exact = false;
  /// An element that would leave this range is reflected back into it.
  double low = -std::numeric_limits<double>::infinity(), high = std::numeric_limits<double>::infinity();
};

inline bool holds_floats(const Tensor& tensor) { return !tensor.is_list() && is_float(tensor.dtype()); }

/// Anything but a tensor of floats stays as it is.
Tensor disturbed(const Tensor& tensor, const Disturbance& how);
/// The same for a tensor that no one else has seen yet.
void disturb_in_place(Tensor& tensor, const Disturbance& how);

}  // namespace assay
