#include "core/kernels/gemm_tiles.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/kernels/blocking.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/gemm_tiles.cc"
#include <hwy/foreach_target.h>

#include "core/kernels/dispatch.h"
#include "core/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE {
namespace {

// The sums of a tile, one row of the panel and one element of A must fit in the 32 or 16 vector registers.
// Eight independent sums are enough to hide the latency of two FMA units.
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;
constexpr int tile_rows(int vectors) {
  if (HWY_TARGET == HWY_SCALAR) return 4;
  return vectors == kPanelVectors ? 6 : kMaxTileRows;
}

template <class V>
HWY_INLINE V add_product(V a, V b, V sum) {
  return hn::MulAdd(a, b, sum);
}

#if HWY_TARGET == HWY_AVX3
// Highway has no such op yet, and the intrinsic would need a target of its own.
HWY_INLINE Vector<ByteQuad> add_product(Vector<ByteQuad> a, Vector<ByteQuad> b, Vector<ByteQuad> sum) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}
#endif

#define ASSAY_FOR_TILE(r, v) \
  HWY_UNROLL(8) for (int r = 0; r < kRows; ++r) HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v)

/// `load_first` and `store_first` for one count. AVX-512 needs no branch for it, and its mask is made once.
template <class T>
class FirstLanes {
 public:
  HWY_INLINE explicit FirstLanes(int64_t count) : count_(count), mask_(hn::FirstN(Tag<T>(), count)) {}

  HWY_INLINE Vector<T> load(const T* from) const {
    return HWY_TARGET == HWY_AVX3 ? hn::MaskedLoad(mask_, Tag<T>(), from) : load_first(from, count_);
  }
  HWY_INLINE void store(Vector<T> value, T* to) const {
    HWY_TARGET == HWY_AVX3 ? hn::BlendedStore(value, mask_, Tag<T>(), to) : store_first(value, to, count_);
  }

 private:
  int64_t count_;
  hn::Mask<Tag<T>> mask_;
};

template <class T, int kRows, int kVectors>
HWY_INLINE void finish_tile(const Strip<T>& strip, int64_t row, Vector<T> (&sums)[kRows][kVectors]) {
  const Tag<T> d;
  constexpr int kStep = kLanes<T>;
  const FirstLanes<T> last(strip.last_lanes);
  const auto load = [&](const T* from, int v) HWY_ATTR {
    return v + 1 < kVectors ? hn::LoadU(d, from + v * kStep) : last.load(from + v * kStep);
  };

  if (strip.earlier_sums) {
    const T* earlier = strip.earlier_sums + row * kVectors * kStep;
    ASSAY_FOR_TILE(r, v) sums[r][v] = hn::Add(hn::Load(d, earlier + (r * kVectors + v) * kStep), sums[r][v]);
  }
  if (strip.bias) {
    Vector<T> bias[kVectors];
    HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v) bias[v] = load(strip.bias, v);
    ASSAY_FOR_TILE(r, v) sums[r][v] = hn::Add(sums[r][v], bias[v]);
  }
  if (strip.residual) {
    const int64_t stride = strip.residual_stride;
    const T* residual = strip.residual + row * stride;
    ASSAY_FOR_TILE(r, v) sums[r][v] = hn::Add(sums[r][v], load(residual + r * stride, v));
  }
  if (strip.clamp) {
    const auto low = hn::Set(d, static_cast<T>(strip.clamp->low)), high = hn::Set(d, static_cast<T>(strip.clamp->high));
    ASSAY_FOR_TILE(r, v) sums[r][v] = clamp(sums[r][v], low, high);
  }
  const int64_t stride = strip.c_stride;
  T* c = strip.c + row * stride;
  ASSAY_FOR_TILE(r, v) {
    T* to = c + r * stride + v * kStep;
    v + 1 < kVectors ? hn::StoreU(sums[r][v], d, to) : last.store(sums[r][v], to);
  }
}

template <class T, int kRows, int kVectors>
void multiply_tiles(Strip<T>& strip, int64_t row, int64_t tiles) {
  const Tag<T> d;
  constexpr int kPrefetches = prefetches_per_step(kVectors);
  const int64_t prefetch_step = strip.prefetch_step / kPrefetches;
  for (; tiles > 0; --tiles, row += kRows) {
    const T* a[kRows];
    HWY_UNROLL(8) for (int r = 0; r < kRows; ++r) {
      a[r] = strip.a + (strip.row_offsets ? strip.row_offsets[row + r] : (row + r) * strip.a_stride);
    }
    Vector<T> sums[kRows][kVectors];
    ASSAY_FOR_TILE(r, v) sums[r][v] = hn::Zero(d);

    const T* b = strip.b;
    const std::byte* prefetch = strip.prefetch;
    for (const int64_t *offset = strip.column_offsets, *end = offset + strip.depth; offset != end; ++offset) {
      HWY_UNROLL(2) for (int i = 0; i < kPrefetches; ++i, prefetch += prefetch_step) __builtin_prefetch(prefetch, 0, 2);
      Vector<T> weights[kVectors];
      HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v) weights[v] = hn::Load(d, b + v * kLanes<T>);
      b += kVectors * kLanes<T>;
      ASSAY_FOR_TILE(r, v) sums[r][v] = add_product(hn::Set(d, a[r][*offset]), weights[v], sums[r][v]);
    }
    strip.prefetch = prefetch;
    finish_tile<T, kRows, kVectors>(strip, row, sums);
  }
}

#undef ASSAY_FOR_TILE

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
void pack_panel(const MatrixView& matrix, int64_t column, int64_t begin, int64_t end, T* panel) {
  const Tag<T> d;
  constexpr int kStep = kLanes<T>;
  const int64_t columns = std::min<int64_t>(matrix.columns - column, kPanelVectors * kStep);
  const int64_t width = hwy::RoundUpTo(columns, kStep);
  const int64_t row_stride = matrix.row_stride, column_stride = matrix.column_stride;
  const T* source = static_cast<const T*>(matrix.data) + column * column_stride;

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
          if (row + i < end) hn::Store(square[i], d, panel + place.next() * width + first);
        }
      }
    }
    return;
  }
  PackedRow place(matrix, begin);
  for (int64_t row = begin; row < end; ++row) {
    const T* from = source + row * row_stride;
    T* to = panel + place.next() * width;
    if (column_stride == 1) {
      for (int64_t i = 0; i < width; i += kStep) hn::Store(load_first(from + i, columns - i), d, to + i);
    } else {
      for (int64_t i = 0; i < columns; ++i) std::memcpy(to + i, from + i * column_stride, sizeof(T));
      std::fill(to + columns, to + width, T{0});
    }
  }
}

template <class T, int kVectors, int... kRowsLessOne>
constexpr void add_tiles(TileKernels<T>& kernels, std::integer_sequence<int, kRowsLessOne...>) {
  kernels.tile_rows[kVectors - 1] = sizeof...(kRowsLessOne);
  kernels.tiles[kVectors - 1] = {multiply_tiles<T, kRowsLessOne + 1, kVectors>...};
  if constexpr (kVectors < kPanelVectors) {
    add_tiles<T, kVectors + 1>(kernels, std::make_integer_sequence<int, tile_rows(kVectors + 1)>());
  }
}

template <class T>
constexpr TileKernels<T> kKernels = [] {
  TileKernels<T> kernels{.lanes = kLanes<T>, .panel_width = kPanelVectors * kLanes<T>, .pack = pack_panel<T>};
  add_tiles<T, 1>(kernels, std::make_integer_sequence<int, tile_rows(1)>());
  return kernels;
}();

template <class T>
const TileKernels<T>& target_kernels() {
  return kKernels<T>;
}

const TileKernels<ByteQuad>& byte_kernels() {
#if HWY_TARGET == HWY_AVX3
  return kKernels<ByteQuad>;
#else
  fail("this instruction set has no products of bytes");
#endif
}

}  // namespace
}  // namespace assay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace assay {

template <class T>
const TileKernels<T>& tile_kernels() {
  return ASSAY_DISPATCH(target_kernels<T>)();
}

template <>
const TileKernels<ByteQuad>& tile_kernels() {
  return ASSAY_DISPATCH(byte_kernels)();
}

template const TileKernels<float>& tile_kernels();
template const TileKernels<double>& tile_kernels();

}  // namespace assay
#endif
