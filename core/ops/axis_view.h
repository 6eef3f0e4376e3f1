#pragma once

#include <algorithm>

#include "core/kernels/reductions.h"
#include "core/ops/shape_rules.h"
#include "core/parallel.h"

namespace assay {

/// A tensor seen as [outer, length, inner], for ops that work along the middle axis.
struct AxisView {
  static AxisView of(const Dims& dims, int64_t axis) {
    const size_t middle = normalize_axis(axis, static_cast<int>(dims.size()));
    return {count_between(dims, 0, middle), dims[middle], count_between(dims, middle + 1, dims.size())};
  }

  /// Calls `work(first_row, rows)` on ranges of the outer axis, in parallel if that pays.
  template <class Work>
  void for_rows(double nanoseconds_per_element, const Work& work) const {
    constexpr double kNanosecondsPerRow = 5;
    parallel_for(outer, kNanosecondsPerRow + nanoseconds_per_element * static_cast<double>(length * inner),
                 [&](int64_t begin, int64_t end) { work(begin, end - begin); });
  }

  /// Likewise `work(offset, reduced_offset, columns)` on runs of at most `kMaxReducedColumns` of the inner axis.
  /// The offsets are those of the run's first element, with and without the middle axis.
  template <class Work>
  void for_columns(double nanoseconds_per_element, const Work& work) const {
    const int64_t width = std::min(inner, kMaxReducedColumns), runs = (inner + width - 1) / width;
    parallel_for(outer * runs, nanoseconds_per_element * static_cast<double>(length * width),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t slab = begin / runs, run = begin % runs; begin < end; ++begin) {
                     const int64_t column = run * width;
                     work(slab * length * inner + column, slab * inner + column, std::min(width, inner - column));
                     if (++run == runs) run = 0, ++slab;
                   }
                 });
  }

  int64_t outer, length, inner;
};

}  // namespace assay
