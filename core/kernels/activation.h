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

  /// Applies `row`, if there is one, in place.
  template <class T>
  void apply_rows(T* data, int64_t rows, int64_t columns, int64_t stride) const {
    if (row.loop == nullptr) return;
    if (columns == stride) return row(data, data, rows * columns);
    for (; rows > 0; --rows, data += stride) row(data, data, columns);
  }
};

}  // namespace assay
