#pragma once

#include <optional>

#include "core/kernels/row_kernel.h"

namespace assay {

/// An elementwise function that a kernel applies to its results while they are still in cache.
struct Activation {
  struct Bounds {
    double low;
    double high;
  };

  /// For Relu and Clip, which are applied in registers. A NaN passes through.
  std::optional<Bounds> clamp;
  /// For the rest; without a loop otherwise.
  RowKernel row;

  void apply_row(void* data, int64_t count) const {
    if (row.loop != nullptr) row(data, data, count);
  }
};

}  // namespace assay
