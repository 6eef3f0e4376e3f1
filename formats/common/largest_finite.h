#pragma once

#include <limits>

#include "core/dtype.h"

namespace assay {

/// Of a floating-point type.
constexpr double largest_finite(DType dtype) {
  if (dtype == DType::f16) return 0x1.ffcp15;
  if (dtype == DType::bf16) return 0x1.fep127;
  return dtype == DType::f32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

}  // namespace assay
