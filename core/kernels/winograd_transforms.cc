#include "core/kernels/winograd_transforms.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/winograd_transforms.cc"
#include <hwy/foreach_target.h>

#include "core/kernels/dispatch.h"
#include "core/kernels/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE {
namespace {

using V = Vector<float>;

// Sums of squares below this leave no product near overflow.
constexpr float kMaxEnergy = 1e30F;
// How far a patch's mean square may exceed that of its faintest central pixel.
constexpr float kMaxContrast = 8 * 8;

HWY_INLINE V all(float value) { return hn::Set(Tag<float>(), value); }
HWY_INLINE V plus(V x, float factor, V y) { return hn::MulAdd(all(factor), y, x); }
HWY_INLINE V minus(V x, float factor, V y) { return hn::NegMulAdd(all(factor), y, x); }
HWY_INLINE float total(V x) { return hn::GetLane(hn::SumOfLanes(Tag<float>(), x)); }

/// F(2, 3), at the points 0, 1, -1 and infinity.
struct SmallTile {
  static constexpr int kTile = 2, kPatch = 4;

  static HWY_INLINE void spread_filter(const V (&g)[3], V (&u)[kPatch]) {
    const V even = (g[0] + g[2]) * all(0.5F);
    u[0] = g[0];
    u[1] = plus(even, 0.5F, g[1]);
    u[2] = minus(even, 0.5F, g[1]);
    u[3] = g[2];
  }

  static HWY_INLINE void spread_input(const V (&d)[kPatch], V (&v)[kPatch]) {
    v[0] = d[0] - d[2];
    v[1] = d[1] + d[2];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }

  static HWY_INLINE void gather_output(const V (&m)[kPatch], V (&y)[kTile]) {
    y[0] = m[0] + (m[1] + m[2]);
    y[1] = m[3] + (m[1] - m[2]);
  }
};

/// F(4, 3), at the points 0, a, -a, b, -b and infinity. Points on both sides of 1 round less than the usual 1 and 2,
/// and with these every constant of the input and output transforms is exact.
struct LargeTile {
  static constexpr int kTile = 4, kPatch = 6;
  static constexpr float kA = 0.625F, kB = 1.5F, kA2 = kA * kA, kB2 = kB * kB;

  static HWY_INLINE void spread_filter(const V (&g)[3], V (&u)[kPatch]) {
    const V scale_a = all(1 / (2 * kA2 * (kA2 - kB2))), scale_b = all(1 / (2 * kB2 * (kB2 - kA2)));
    const V even_a = plus(g[0], kA2, g[2]), even_b = plus(g[0], kB2, g[2]);
    u[0] = g[0] * all(1 / (kA2 * kB2));
    u[1] = plus(even_a, kA, g[1]) * scale_a;
    u[2] = minus(even_a, kA, g[1]) * scale_a;
    u[3] = plus(even_b, kB, g[1]) * scale_b;
    u[4] = minus(even_b, kB, g[1]) * scale_b;
    u[5] = g[2];
  }

  static HWY_INLINE void spread_input(const V (&d)[kPatch], V (&v)[kPatch]) {
    const V even_a = minus(d[4], kB2, d[2]), odd_a = minus(d[3], kB2, d[1]);
    const V even_b = minus(d[4], kA2, d[2]), odd_b = minus(d[3], kA2, d[1]);
    v[0] = minus(even_a, kA2, minus(d[2], kB2, d[0]));
    v[1] = plus(even_a, kA, odd_a);
    v[2] = minus(even_a, kA, odd_a);
    v[3] = plus(even_b, kB, odd_b);
    v[4] = minus(even_b, kB, odd_b);
    v[5] = minus(minus(d[5], kB2, d[3]), kA2, odd_a);
  }

  static HWY_INLINE void gather_output(const V (&m)[kPatch], V (&y)[kTile]) {
    const V even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    y[0] = m[0] + (even_a + even_b);
    y[1] = plus(odd_a * all(kA), kB, odd_b);
    y[2] = plus(even_a * all(kA2), kB2, even_b);
    y[3] = plus(plus(m[5], kA2 * kA, odd_a), kB2 * kB, odd_b);
  }
};

/// Applies a transform of `kIn` values to `kOut` down the columns of a square, and then along its rows.
template <int kIn, int kOut, void (*kTransform)(const V (&)[kIn], V (&)[kOut]), class Load, class Store>
HWY_INLINE void transform_square(const Load& load, const Store& store) {
  V rows[kOut][kIn], in[kIn], out[kOut];
  HWY_UNROLL(6) for (int column = 0; column < kIn; ++column) {
    HWY_UNROLL(6) for (int row = 0; row < kIn; ++row) in[row] = load(row * kIn + column);
    kTransform(in, out);
    HWY_UNROLL(6) for (int row = 0; row < kOut; ++row) rows[row][column] = out[row];
  }
  HWY_UNROLL(6) for (int row = 0; row < kOut; ++row) {
    kTransform(rows[row], out);
    HWY_UNROLL(6) for (int column = 0; column < kOut; ++column) store(row, column, out[column]);
  }
}

template <class F>
int64_t filters_to_products(const float* filters, int64_t count, float* transformed, int64_t stride) {
  const Tag<float> d;
  V energy = hn::Zero(d);
  int64_t non_zero = 0;
  for (int64_t i = 0; i < count; i += kLanes<float>) {
    V squares = hn::Zero(d);
    transform_square<3, F::kPatch, F::spread_filter>(
        [&](int tap) HWY_ATTR {
          const V weight = hn::Load(d, filters + tap * count + i);
          squares = hn::MulAdd(weight, weight, squares);
          non_zero += kLanes<float> - hn::CountTrue(d, weight == hn::Zero(d));
          return weight;
        },
        [&](int row, int column, V u)
            HWY_ATTR { hn::Store(u, d, transformed + (row * F::kPatch + column) * stride + i); });
    energy += squares;
  }
  return total(energy) < kMaxEnergy ? non_zero : 0;
}

template <class F>
bool patch_to_products(const winograd::Patch& patch, int64_t channels, float* transformed, int64_t stride) {
  const Tag<float> d;
  V energy[4], central[4];
  for (int i = 0; i < 4; ++i) energy[i] = central[i] = hn::Zero(d);
  for (int64_t next = 0; next < channels; next += kLanes<float>) {
    const int64_t channel = std::min<int64_t>(next, channels - kLanes<float>);
    float* to = transformed + channel;
    transform_square<F::kPatch, F::kPatch, F::spread_input>(
        [&](int pixel) HWY_ATTR {
          const V x = hn::LoadU(d, patch.pixels[pixel] + channel);
          energy[pixel % 4] = hn::MulAdd(x, x, energy[pixel % 4]);
          return x;
        },
        [&](int, int, V v) HWY_ATTR {
          hn::StoreU(v, d, to);
          to += stride;
        });
    HWY_UNROLL(4) for (int i = 0; i < 4; ++i) {
      const V x = hn::LoadU(d, patch.centre[i] + channel);
      central[i] = hn::MulAdd(x, x, central[i]);
    }
  }
  const float whole = total(energy[0] + energy[1] + energy[2] + energy[3]);
  const float faintest = std::min({total(central[0]), total(central[1]), total(central[2]), total(central[3])});
  return whole < kMaxEnergy && whole <= faintest * (kMaxContrast * F::kPatch * F::kPatch);
}

template <class F>
void products_to_tile(const float* products, int64_t stride, int64_t filters, const winograd::OutputTile& output,
                      const Epilogue<float>& epilogue) {
  const winograd::OutputTile tile = output;
  const float* residual = epilogue.residual;
  for (int64_t filter = 0; filter < filters; filter += kLanes<float>) {
    const int64_t lanes = filters - filter;
    const Finisher<float> finish(epilogue, filter, lanes);
    transform_square<F::kPatch, F::kTile, F::gather_output>(
        [&](int product) HWY_ATTR { return hn::Load(Tag<float>(), products + product * stride + filter); },
        [&](int row, int column, V sum) HWY_ATTR {
          if (row >= tile.rows || column >= tile.columns) return;
          const int64_t offset = row * tile.line_step + column * tile.pixel_step + filter;
          sum = finish.add_bias(sum);
          if (residual) sum += load_first(residual + offset, lanes);
          store_first(finish.clamp(sum), tile.y + offset, lanes);
        });
  }
}

template <class F>
winograd::Transforms transforms_of() {
  return {filters_to_products<F>, patch_to_products<F>, products_to_tile<F>};
}

winograd::Transforms target_transforms(int64_t tile) {
  return tile == SmallTile::kTile ? transforms_of<SmallTile>() : transforms_of<LargeTile>();
}

}  // namespace
}  // namespace assay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace assay::winograd {

Transforms transforms(int64_t tile) { return ASSAY_DISPATCH(target_transforms)(tile); }

}  // namespace assay::winograd
#endif
