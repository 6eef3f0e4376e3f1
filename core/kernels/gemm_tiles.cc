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
HWY_INLINE Vector<SmallIntegers> add_product(Vector<SmallIntegers> a, Vector<SmallIntegers> b,
                                             Vector<SmallIntegers> sum) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}
#elif HWY_TARGET == HWY_AVX2
// From intrinsics, GCC puts the products first and runs out of registers.
HWY_INLINE Vector<SmallIntegers> add_product(Vector<SmallIntegers> a, Vector<SmallIntegers> b,
                                             Vector<SmallIntegers> sum) {
  __m256i product;
  asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum.raw), "=&x"(product) : "x"(a.raw), "x"(b.raw));
  return sum;
}
#endif

#define ASSAY_FOR_TILE(r, v) \
  HWY_UNROLL(8) for (int r = 0; r < kRows; ++r) HWY_UNROLL(12) for (int v = 0; v < kVectors; ++v)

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
HWY_INLINE void finish_tile(const Strip<T>& strip, int64_t row, Vector<T> (&sums)[kRows][kVectors],
                            int64_t last_lanes) {
  const Tag<T> d;
  constexpr int kStep = kLanes<T>;
  const FirstLanes<T> last(last_lanes);
  const auto load = [&](const T* from, int v) HWY_ATTR {
    return v + 1 < kVectors ? hn::LoadU(d, from + v * kStep) : last.load(from + v * kStep);
  };

  if (strip.earlier_sums) {
    const T* earlier = strip.earlier_sums + row * kVectors * kStep;
    ASSAY_FOR_TILE(r, v) sums[r][v] = hn::Add(hn::Load(d, earlier + (r * kVectors + v) * kStep), sums[r][v]);
  } else {
    // A sum that underflowed to -0 would otherwise tell whether zeros were added after it.
    ASSAY_FOR_TILE(r, v) sums[r][v] = hn::Add(hn::Zero(d), sums[r][v]);
  }
  if (strip.bias) {
    ASSAY_FOR_TILE(r, v) sums[r][v] = hn::Add(sums[r][v], load(strip.bias, v));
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
    HWY_UNROLL(8) for (int r = 0; r < kRows; ++r) a[r] = strip.row(row + r);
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
    if (HWY_TARGET == HWY_AVX2 && strip.last_lanes == kLanes<T>) {
      finish_tile<T, kRows, kVectors>(strip, row, sums, kLanes<T>);
    } else {
      finish_tile<T, kRows, kVectors>(strip, row, sums, strip.last_lanes);
    }
  }
}

template <class T, int kPanels>
void multiply_sparse_rows(const SparseStrip<T>& strip) {
  const Tag<T> d;
  constexpr int kRows = 1, kVectors = kPanels * kPanelVectors, kWidth = kPanelVectors * kLanes<T>;
  const T* panels[kPanels];
  HWY_UNROLL(6) for (int panel = 0; panel < kPanels; ++panel) panels[panel] = strip.b + panel * strip.panel_stride;
  const std::byte* prefetch = strip.prefetch;
  T* running = strip.running_sums;
  for (int64_t row = 0; row < strip.rows; ++row, running += kVectors * kLanes<T>) {
    for (const std::byte* end = prefetch + strip.prefetch_step; prefetch < end; prefetch += kCacheLine) {
      HWY_UNROLL(6) for (int panel = 0; panel < kPanels; ++panel) {
        __builtin_prefetch(prefetch + panel * strip.panel_stride * sizeof(T), 0, 2);
      }
    }
    Vector<T> sums[kRows][kVectors];
    ASSAY_FOR_TILE(r, v) sums[r][v] = strip.starts_block ? hn::Zero(d) : hn::Load(d, running + v * kLanes<T>);
    const T* a = strip.row(row);
    for (uint64_t mask = strip.masks[row]; mask != 0; mask &= mask - 1) {
      const size_t k = hwy::Num0BitsBelowLS1Bit_Nonzero64(mask);
      const Vector<T> factor = hn::Set(d, a[k]);
      ASSAY_FOR_TILE(r, v) {
        const T* weights = panels[v / kPanelVectors] + k * kWidth + v % kPanelVectors * kLanes<T>;
        sums[r][v] = hn::MulAdd(factor, hn::Load(d, weights), sums[r][v]);
      }
    }
    if (strip.ends_block) {
      finish_tile<T, kRows, kVectors>(strip, row, sums, kLanes<T>);
    } else {
      ASSAY_FOR_TILE(r, v) hn::Store(sums[r][v], d, running + v * kLanes<T>);
    }
  }
}

#undef ASSAY_FOR_TILE

// The widest strip then reads 24 KB of B.
constexpr int kStretch = kHas32Registers ? kLongestStretch / 2 : kLongestStretch;

template <class T>
int64_t find_nonzeros(const T* row, const int64_t* column_offsets, int64_t depth, uint64_t* masks, int64_t stride) {
  const Tag<T> d;
  const auto nonzeros = [&](const T* from, int64_t count) HWY_ATTR {
    uint64_t mask = 0;
    HWY_UNROLL(8) for (int64_t i = 0; i < count; i += kLanes<T>) {
      uint8_t bits[8] = {};
      hn::StoreMaskBits(d, hn::Not(hn::Eq(load_first(from + i, count - i), hn::Zero(d))), bits);
      mask |= uint64_t{bits[0] + 256U * bits[1]} << i;
    }
    return mask;
  };
  int64_t total = 0;
  for (int64_t k = 0; k < depth; k += kStretch, masks += stride) {
    const T* from = row + (column_offsets ? column_offsets[k] : k);
    *masks = k + kStretch <= depth ? nonzeros(from, kStretch) : nonzeros(from, depth - k);
    total += hwy::PopCount(*masks);
  }
  return total;
}

template <class T, int kVectors, int... kRowsLessOne>
constexpr void add_tiles(TileKernels<T>& kernels, std::integer_sequence<int, kRowsLessOne...>) {
  kernels.tile_rows[kVectors - 1] = sizeof...(kRowsLessOne);
  kernels.tiles[kVectors - 1] = {multiply_tiles<T, kRowsLessOne + 1, kVectors>...};
  if constexpr (kVectors < kPanelVectors) {
    add_tiles<T, kVectors + 1>(kernels, std::make_integer_sequence<int, tile_rows(kVectors + 1)>());
  }
}

template <class T, int... kPanelsLessOne>
constexpr void add_sparse_rows(TileKernels<T>& kernels, std::integer_sequence<int, kPanelsLessOne...>) {
  kernels.stretch = kStretch;
  kernels.find_nonzeros = find_nonzeros<T>;
  kernels.sparse_rows = {multiply_sparse_rows<T, kPanelsLessOne + 1>...};
}

template <class T>
constexpr TileKernels<T> kKernels = [] {
  TileKernels<T> kernels{.lanes = kLanes<T>, .panel_width = kPanelVectors * kLanes<T>};
  add_tiles<T, 1>(kernels, std::make_integer_sequence<int, tile_rows(1)>());
  if constexpr (std::is_floating_point_v<T>) {
    add_sparse_rows(kernels, std::make_integer_sequence<int, kMaxSparseVectors / kPanelVectors>());
  }
  return kernels;
}();

template <class T>
const TileKernels<T>& target_kernels() {
  return kKernels<T>;
}

const TileKernels<SmallIntegers>& integer_kernels() {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  return kKernels<SmallIntegers>;
#else
  fail("this instruction set has no products of small integers");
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
const TileKernels<SmallIntegers>& tile_kernels() {
  return ASSAY_DISPATCH(integer_kernels)();
}

template const TileKernels<float>& tile_kernels();
template const TileKernels<double>& tile_kernels();

}  // namespace assay
#endif
