#include "core/kernels/gemm_panels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/gemm_panels.cc"
#include <hwy/foreach_target.h>

#include "core/kernels/dispatch.h"
#include "core/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE {
namespace {

// Each round moves one bit of the lane index into the vector index.
template <class T>
HWY_INLINE void transpose([[maybe_unused]] Vector<T> (&square)[kLanes<T>]) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int kHalf = kLanes<T> / 2;
  HWY_UNROLL(4) for (int round = 1; round < kLanes<T>; round *= 2) {
    Vector<T> next[kLanes<T>];
    HWY_UNROLL(8) for (int i = 0; i < kHalf; ++i) {
      next[i] = hn::ConcatEven(Tag<T>(), square[2 * i + 1], square[2 * i]);
      next[i + kHalf] = hn::ConcatOdd(Tag<T>(), square[2 * i + 1], square[2 * i]);
    }
    HWY_UNROLL(16) for (int i = 0; i < kLanes<T>; ++i) square[i] = next[i];
  }
#endif
}

// Walks the places that successive rows of a matrix take in its panel.
class PackedRow {
 public:
  PackedRow(const MatrixView& matrix, int64_t row)
      : taps_(matrix.taps), channels_(matrix.rows / taps_), tap_(row % taps_), channel_(row / taps_) {}

  int64_t next() {
    const int64_t place = tap_ * channels_ + channel_;
    if (++tap_ == taps_) tap_ = 0, ++channel_;
    return place;
  }

 private:
  int64_t taps_, channels_, tap_, channel_;
};

template <class T>
bool pack_rows(const MatrixView& matrix, int64_t column, int64_t columns, int64_t begin, int64_t end, T* panel) {
  const Tag<T> d;
  constexpr int kStep = kLanes<T>;
  const int64_t width = hwy::RoundUpTo(columns, kStep);
  const int64_t row_stride = matrix.row_stride, column_stride = matrix.column_stride;
  const T* source = static_cast<const T*>(matrix.data) + column * column_stride;
  Vector<T> residue = hn::Zero(d);  // An infinity or a NaN less itself is a NaN.
  const auto store = [&](Vector<T> elements, T* to) HWY_ATTR {
    hn::Store(elements, d, to);
    residue = hn::Or(residue, hn::Sub(elements, elements));
  };
  const auto is_finite = [&]() HWY_ATTR { return hn::AllTrue(d, hn::Eq(residue, hn::Zero(d))); };

  if (row_stride == 1 && column_stride != 1) {
    for (int64_t first = 0; first < width; first += kStep) {
      PackedRow place(matrix, begin);
      for (int64_t row = begin; row < end; row += kStep) {
        Vector<T> square[kStep];
        HWY_UNROLL(16) for (int i = 0; i < kStep; ++i) {
          square[i] =
              first + i < columns ? load_first(source + (first + i) * column_stride + row, end - row) : hn::Zero(d);
        }
        transpose<T>(square);
        HWY_UNROLL(16) for (int i = 0; i < kStep; ++i) {
          if (row + i < end) store(square[i], panel + place.next() * width + first);
        }
      }
    }
    return is_finite();
  }
  PackedRow place(matrix, begin);
  for (int64_t row = begin; row < end; ++row) {
    const T* from = source + row * row_stride;
    T* to = panel + place.next() * width;
    if (column_stride == 1) {
      for (int64_t i = 0; i < width; i += kStep) store(load_first(from + i, columns - i), to + i);
    } else {
      for (int64_t i = 0; i < columns; ++i) std::memcpy(to + i, from + i * column_stride, sizeof(T));
      std::fill(to + columns, to + width, T{0});
      for (int64_t i = 0; i < width; i += kStep) store(hn::Load(d, to + i), to + i);
    }
  }
  return is_finite();
}

}  // namespace
}  // namespace assay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <atomic>

#include "core/kernels/blocking.h"

namespace assay {

template <class T>
bool pack_panels(const MatrixView& matrix, int64_t width, T* panels) {
  std::atomic<bool> is_finite = true;
  const auto pack_part = [&, pack = ASSAY_DISPATCH(pack_rows<T>)](int64_t panel, int64_t begin, int64_t end) {
    const int64_t column = panel * width, columns = std::min(width, matrix.columns - column);
    if (!pack(matrix, column, columns, begin, end, panels + column * matrix.rows)) is_finite = false;
  };
  // Either way the source is read in sequence.
  const int64_t panel_count = ceil_div(matrix.columns, width);
  if (matrix.column_stride != 1) {
    parallel_for(panel_count, copy_nanoseconds(matrix.rows * width * sizeof(T)), [&](int64_t begin, int64_t end) {
      for (int64_t panel = begin; panel < end; ++panel) pack_part(panel, 0, matrix.rows);
    });
    return is_finite;
  }
  constexpr int64_t kRowsAtOnce = 16;
  parallel_for(matrix.rows, copy_nanoseconds(matrix.columns * sizeof(T)), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += kRowsAtOnce) {
      for (int64_t panel = 0; panel < panel_count; ++panel) pack_part(panel, row, std::min(row + kRowsAtOnce, end));
    }
  });
  return is_finite;
}

template bool pack_panels(const MatrixView&, int64_t, float*);
template bool pack_panels(const MatrixView&, int64_t, double*);
template bool pack_panels(const MatrixView&, int64_t, SmallIntegers*);

}  // namespace assay
#endif
