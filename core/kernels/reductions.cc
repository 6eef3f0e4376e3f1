#include "core/kernels/reductions.h"

#include <array>
#include <functional>
#include <numeric>

#include "core/kernels/transpose.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/reductions.cc"
#include <hwy/foreach_target.h>

#include "core/kernels/dispatch.h"
#include "core/kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE {
namespace simd {
namespace {

constexpr double identity_of(Reduction reduction) {
  if (reduction == Reduction::max) return -kInfinity;
  if (reduction == Reduction::min) return kInfinity;
  return reduction == Reduction::product ? 1 : 0;
}

template <Reduction kReduction, class V>
HWY_INLINE V combine(V a, V b) {
  if constexpr (kReduction == Reduction::sum) return a + b;
  if constexpr (kReduction == Reduction::product) return a * b;
  return kReduction == Reduction::max ? maximum(a, b) : minimum(a, b);
}

template <class T>
HWY_INLINE double sum_of_row(const T* x, int64_t length) {
  return sum_over<T>(length, [&](int64_t i, int64_t count) ASSAY_INLINED { return load_first(x + i, count); });
}

/// The largest or smallest element in every lane. With a NaN in the row it is unspecified.
template <Reduction kReduction, class T>
HWY_INLINE Vector<T> extreme_of_row(const T* x, int64_t length) {
  const auto identity = splat<Vector<T>>(identity_of(kReduction));
  Vector<T> best = identity;
  for_vectors<T>(0, length, [&](int64_t i, int64_t count) ASSAY_INLINED {
    const Vector<T> next = padded(load_first(x + i, count), count, identity);
    best = kReduction == Reduction::max ? hn::Max(best, next) : hn::Min(best, next);
  });
  return kReduction == Reduction::max ? hn::MaxOfLanes(Tag<T>(), best) : hn::MinOfLanes(Tag<T>(), best);
}

template <class T>
HWY_INLINE bool has_nan(const T* x, int64_t length) {
  auto found = hn::FirstN(Tag<T>(), 0);
  for_vectors<T>(0, length, [&](int64_t i, int64_t count) ASSAY_INLINED {
    found = hn::Or(found, hn::IsNaN(load_first(x + i, count)));
  });
  return !hn::AllFalse(Tag<T>(), found);
}

template <Reduction kReduction, class T>
HWY_INLINE T reduce_row(const T* x, int64_t length, double divisor) {
  if constexpr (kReduction == Reduction::sum) {
    return static_cast<T>(sum_of_row(x, length) / divisor);
  } else if constexpr (kReduction == Reduction::product) {
    // In order, since products of shuffled terms overflow at other places.
    return static_cast<T>(std::accumulate(x, x + length, 1.0, std::multiplies<>()));
  } else {
    return has_nan(x, length) ? std::numeric_limits<T>::quiet_NaN()
                              : hn::GetLane(extreme_of_row<kReduction>(x, length));
  }
}

/// Pairwise, so that the error of a sum grows with the logarithm of its length.
template <Reduction kReduction, class T>
void fold_columns(const T* x, T* y, int64_t columns, int64_t length, int64_t stride) {
  constexpr int64_t kRun = 16;
  if (length <= kRun) {
    return for_vectors<T>(0, columns, [&](int64_t i, int64_t count) ASSAY_INLINED {
      Vector<T> result = load_first(x + i, count);
      for (int64_t k = 1; k < length; ++k) result = combine<kReduction>(result, load_first(x + k * stride + i, count));
      store_first(result, y + i, count);
    });
  }
  const int64_t half = (length / 2 + kRun - 1) / kRun * kRun;
  HWY_ALIGN T rest[kMaxReducedColumns];
  fold_columns<kReduction>(x, y, columns, half, stride);
  fold_columns<kReduction>(x + half * stride, rest, columns, length - half, stride);
  for_vectors<T>(0, columns, [&](int64_t i, int64_t count) ASSAY_INLINED {
    store_first(combine<kReduction>(load_first(y + i, count), load_first(rest + i, count)), y + i, count);
  });
}

template <class Work>
HWY_INLINE void with_reduction(Reduction reduction, const Work& work) {
  if (reduction == Reduction::sum) return work(std::integral_constant<Reduction, Reduction::sum>());
  if (reduction == Reduction::product) return work(std::integral_constant<Reduction, Reduction::product>());
  if (reduction == Reduction::max) return work(std::integral_constant<Reduction, Reduction::max>());
  work(std::integral_constant<Reduction, Reduction::min>());
}

template <bool kLogarithm, class T>
HWY_INLINE void softmax_of_row(const T* x, T* y, int64_t length) {
  using V = Vector<T>;
  const V largest = extreme_of_row<Reduction::max>(x, length);
  const double sum = sum_over<T>(length, [&](int64_t i, int64_t count) ASSAY_INLINED {
    const V power = bounded_exp(padded(load_first(x + i, count), count, largest) - largest);
    if constexpr (!kLogarithm) store_first(power, y + i, count);
    return power;
  });
  const V correction = splat<V>(kLogarithm ? std::log(sum) : 1 / sum);
  for_vectors<T>(0, length, [&](int64_t i, int64_t count) ASSAY_INLINED {
    const V result =
        kLogarithm ? load_first(x + i, count) - largest - correction : load_first(y + i, count) * correction;
    store_first(result, y + i, count);
  });
}

template <class T>
HWY_INLINE void softmax_of_columns(const T* x, T* y, int64_t count, int64_t length, int64_t stride, bool logarithm) {
  using V = Vector<T>;
  const int64_t end = length * stride;
  V largest = load_first(x, count);
  for (int64_t i = stride; i < end; i += stride) largest = hn::Max(largest, load_first(x + i, count));

  // Compensated, as each lane sums a whole column.
  V sum = splat<V>(0), excess = sum;
  for (int64_t i = 0; i < end; i += stride) {
    const V shifted = load_first(x + i, count) - largest, power = bounded_exp(shifted);
    store_first(logarithm ? shifted : power, y + i, count);
    const V term = power - excess, next = sum + term;
    excess = next - sum - term;
    sum = next;
  }
  const V correction = logarithm ? log(sum) : splat<V>(1) / sum;
  for (int64_t i = 0; i < end; i += stride) {
    const V stored = load_first(y + i, count);
    store_first(logarithm ? stored - correction : stored * correction, y + i, count);
  }
}

template <class T>
HWY_INLINE void normalize_row(const T* x, T* y, int64_t length, double epsilon, const T* scale, const T* bias) {
  using V = Vector<T>;
  const double share = 1 / static_cast<double>(length);
  const V mean = splat<V>(sum_of_row(x, length) / static_cast<double>(length));
  const double squares = sum_over<T>(length, [&](int64_t i, int64_t count) ASSAY_INLINED {
    const V centred = load_first(x + i, count) - mean;
    return centred * centred;
  });
  const V inverse = splat<V>(1 / std::sqrt(squares * share + epsilon));
  for_vectors<T>(0, length, [&](int64_t i, int64_t count) ASSAY_INLINED {
    V result = (load_first(x + i, count) - mean) * inverse;
    if (scale != nullptr) {
      const V factor = load_first(scale + i, count);
      result = bias != nullptr ? hn::MulAdd(result, factor, load_first(bias + i, count)) : result * factor;
    }
    store_first(result, y + i, count);
  });
}

}  // namespace
}  // namespace simd

template <class T>
void reduce_rows(Reduction reduction, const T* x, T* y, int64_t rows, int64_t length, double divisor) {
  simd::with_reduction(reduction, [&](auto kind) ASSAY_INLINED {
    for (int64_t row = 0; row < rows; ++row) y[row] = simd::reduce_row<kind()>(x + row * length, length, divisor);
  });
}

template <class T>
void reduce_columns(Reduction reduction, const T* x, T* y, int64_t columns, int64_t length, int64_t stride,
                    double divisor) {
  simd::with_reduction(reduction,
                       [&](auto kind) ASSAY_INLINED { simd::fold_columns<kind()>(x, y, columns, length, stride); });
  if (divisor == 1) return;
  for (int64_t i = 0; i < columns; ++i) y[i] /= static_cast<T>(divisor);
}

template <class T>
void softmax_rows(const T* x, T* y, int64_t rows, int64_t length, bool logarithm) {
  for (int64_t i = 0; i < rows * length; i += length) {
    logarithm ? simd::softmax_of_row<true>(x + i, y + i, length) : simd::softmax_of_row<false>(x + i, y + i, length);
  }
}

template <class T>
void softmax_columns(const T* x, T* y, int64_t columns, int64_t length, int64_t stride, bool logarithm) {
  simd::for_vectors<T>(0, columns, [&](int64_t i, int64_t count) ASSAY_INLINED {
    simd::softmax_of_columns(x + i, y + i, count, length, stride, logarithm);
  });
}

template <class T>
void normalize_rows(const T* x, T* y, int64_t rows, int64_t length, double epsilon, const T* scale, const T* bias) {
  for (int64_t i = 0; i < rows * length; i += length) simd::normalize_row(x + i, y + i, length, epsilon, scale, bias);
}

}  // namespace assay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace assay {

template <class T>
void reduce_rows(Reduction reduction, const T* x, T* y, int64_t rows, int64_t length, double divisor) {
  ASSAY_DISPATCH(reduce_rows<T>)(reduction, x, y, rows, length, divisor);
}

template <class T>
void reduce_columns(Reduction reduction, const T* x, T* y, int64_t columns, int64_t length, int64_t stride,
                    double divisor) {
  ASSAY_DISPATCH(reduce_columns<T>)(reduction, x, y, columns, length, stride, divisor);
}

template <class T>
void softmax_rows(const T* x, T* y, int64_t rows, int64_t length, bool logarithm) {
  // Short rows would waste lanes, and wait for sums across them. Each takes one lane instead.
  constexpr int64_t kShortRow = 16, kRowsAtOnce = 64, kPitch = kRowsAtOnce * sizeof(T);
  if (sizeof(T) != 4 || length > kShortRow) return ASSAY_DISPATCH(softmax_rows<T>)(x, y, rows, length, logarithm);
  std::array<T, kShortRow * kRowsAtOnce> columns;
  for (int64_t row = 0; row < rows; row += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows - row);
    transpose_words(x + row * length, length * sizeof(T), columns.data(), kPitch, length, count);
    softmax_columns(columns.data(), columns.data(), count, length, kRowsAtOnce, logarithm);
    transpose_words(columns.data(), kPitch, y + row * length, length * sizeof(T), count, length);
  }
}

template <class T>
void softmax_columns(const T* x, T* y, int64_t columns, int64_t length, int64_t stride, bool logarithm) {
  ASSAY_DISPATCH(softmax_columns<T>)(x, y, columns, length, stride, logarithm);
}

template <class T>
void normalize_rows(const T* x, T* y, int64_t rows, int64_t length, double epsilon, const T* scale, const T* bias) {
  ASSAY_DISPATCH(normalize_rows<T>)(x, y, rows, length, epsilon, scale, bias);
}

#define ASSAY_INSTANTIATE(T)                                                                \
  template void reduce_rows(Reduction, const T*, T*, int64_t, int64_t, double);             \
  template void reduce_columns(Reduction, const T*, T*, int64_t, int64_t, int64_t, double); \
  template void softmax_rows(const T*, T*, int64_t, int64_t, bool);                         \
  template void softmax_columns(const T*, T*, int64_t, int64_t, int64_t, bool);             \
  template void normalize_rows(const T*, T*, int64_t, int64_t, double, const T*, const T*);
ASSAY_INSTANTIATE(float)
ASSAY_INSTANTIATE(double)
#undef ASSAY_INSTANTIATE

}  // namespace assay
#endif
