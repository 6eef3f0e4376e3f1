#include "validate/verdict/disturb.h"

#include <cmath>

#include "core/parallel.h"
#include "validate/verdict/each_isa.h"

namespace assay {
namespace {

/// The last eight bits of an f32, the same in an f64 that it was widened to, and the last five of a widened f16.
constexpr uint64_t kLastBits = (1U << 8) - 1, kLastBitsOfDouble = (uint64_t{1} << 37) - 1,
                   kLastBitsOfHalf = (1U << 18) - 1;

/// Most jitter is only relative, and then there is no scale to read and no range to keep.
template <class T, class Bits, bool kIsRelative>
[[gnu::always_inline]] inline void disturb_elements(const T* x, const T* scale, T* y, int64_t begin, int64_t end,
                                                    const Disturbance& how, uint64_t last_bits_mask) {
  const T relative = how.relative, low = how.low, high = how.high;
  const T scaled = how.scale ? how.absolute : 0, unscaled = how.scale ? 0 : how.absolute;
  const uint32_t seed = how.seed * 0x9e3779b1U, stride = how.by_position ? 0x9e3779b1U : 0;
  const Bits spared = how.spares_exact ? last_bits_mask : 0, spares_none = spared == 0;
  // No element depends on another, even where `y` is `x`.
#pragma GCC ivdep
  for (int64_t i = begin; i < end; ++i) {
    const T value = x[i];
    const Bits bits = __builtin_bit_cast(Bits, value);
    uint32_t hash = static_cast<uint32_t>(bits ^ bits >> 16) + seed + static_cast<uint32_t>(i) * stride;
    hash = (hash ^ hash >> 15) * 0x85ebca6bU;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
    const T r = static_cast<T>(static_cast<int32_t>(hash)) * T{0x1p-31};
    T moved = value + r * (relative * std::abs(value));
    if constexpr (!kIsRelative) {
      moved = value + r * (relative * std::abs(value) + scaled * std::abs(scale[i]) + unscaled);
      moved = moved < low ? 2 * low - moved : moved;
      moved = moved > high ? 2 * high - moved : moved;
    }
    moved = std::abs(moved) <= std::numeric_limits<T>::max() ? moved : value;
    y[i] = ((bits & spared) | spares_none) != 0 ? moved : value;
  }
}

ASSAY_FOR_EACH_ISA void disturb_floats(const float* x, const float* scale, float* y, int64_t begin, int64_t end,
                                       const Disturbance& how, uint64_t last_bits_mask) {
  if (how.absolute == 0 && std::isinf(how.low) && std::isinf(how.high)) {
    disturb_elements<float, uint32_t, true>(x, scale, y, begin, end, how, last_bits_mask);
  } else {
    disturb_elements<float, uint32_t, false>(x, scale, y, begin, end, how, last_bits_mask);
  }
}

void disturb_into(const Tensor& x, Tensor& y, const Disturbance& how, uint64_t last_bits_mask = kLastBits) {
  const Tensor scale = how.scale ? how.scale.cast(x.dtype()) : x;
  parallel_for(x.size(), 0.3, [&](int64_t begin, int64_t end) {
    if (x.dtype() == DType::f32) {
      disturb_floats(x.data<float>(), scale.data<float>(), y.mutable_data<float>(), begin, end, how, last_bits_mask);
    } else {
      disturb_elements<double, uint64_t, false>(x.data<double>(), scale.data<double>(), y.mutable_data<double>(), begin,
                                                end, how, kLastBitsOfDouble);
    }
  });
}

bool has_effect(const Tensor& tensor, const Disturbance& how) {
  return holds_floats(tensor) && (how.relative != 0 || how.absolute != 0);
}

}  // namespace

Tensor disturbed(const Tensor& tensor, const Disturbance& how) {
  if (!has_effect(tensor, how)) return tensor;
  if (size_of(tensor.dtype()) > 2) {
    Tensor result(tensor.dtype(), tensor.dims());
    disturb_into(tensor, result, how);
    return result;
  }
  Tensor result = tensor.cast(DType::f32);
  disturb_into(result, result, how, kLastBitsOfHalf);
  return result.cast(tensor.dtype());
}

void disturb_in_place(Tensor& tensor, const Disturbance& how) {
  if (has_effect(tensor, how) && size_of(tensor.dtype()) > 2) {
    disturb_into(tensor, tensor, how);
  } else {
    tensor = disturbed(tensor, how);
  }
}

}  // namespace assay
