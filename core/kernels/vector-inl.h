// Loops over rows of float or double, for sources that Highway compiles once per target.
#if defined(ASSAY_CORE_KERNELS_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ASSAY_CORE_KERNELS_VECTOR_INL_H
#undef ASSAY_CORE_KERNELS_VECTOR_INL_H
#else
#define ASSAY_CORE_KERNELS_VECTOR_INL_H
#endif

#include <algorithm>
#include <cstdint>
#include <limits>

#include "core/kernels/lanes-inl.h"

/// For the lambdas that these loops call.
#define ASSAY_INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE::simd {

template <class V>
using Lane = hn::TFromV<V>;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class V>
HWY_INLINE V splat(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<Lane<V>>(value));
}

/// The first `count` lanes of `v`, and then those of `padding`.
template <class V>
HWY_INLINE V padded(V v, int64_t count, V padding) {
  return count >= kLanes<Lane<V>> ? v : hn::IfThenElse(hn::FirstN(hn::DFromV<V>(), count), v, padding);
}

/// Calls `work(i, count)` for each vector of the positions [begin, end), with the number of lanes that it fills.
/// A tail thus runs the same arithmetic as the rest of its row, so an element's bits do not depend on where it lies.
template <class T, class Work>
HWY_INLINE void for_vectors(int64_t begin, int64_t end, const Work& work) {
  int64_t i = begin;
  for (; i + kLanes<T> <= end; i += kLanes<T>) work(i, kLanes<T>);
  if (kLanes<T> != 1 && i < end) work(i, (end - i) & (kLanes<T> - 1));
}

template <class V>
HWY_INLINE V sum_of_lanes(V v) {
  return hn::SumOfLanes(hn::DFromV<V>(), v);
}

/// The sum of `term(i, count)` over a row. Only short runs are summed in `T`, so the error does not grow with the
/// length.
template <class T, class Term>
HWY_INLINE double sum_over(int64_t length, const Term& term) {
  constexpr int64_t kRun = 16 * kLanes<T>;
  const auto zero = splat<Vector<T>>(0);
  double total = 0;
  for (int64_t begin = 0; begin < length; begin += kRun) {
    Vector<T> sum = zero;
    for_vectors<T>(begin, std::min(length, begin + kRun),
                   [&](int64_t i, int64_t count) ASSAY_INLINED { sum += padded(term(i, count), count, zero); });
    total += hn::GetLane(sum_of_lanes(sum));
  }
  return total;
}

/// These two pass a NaN on, and put -0 below +0, so that the order of the operands does not matter.
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(a == b, hn::And(a, b), hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b));
}

template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(a == b, hn::Or(a, b), hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b));
}

/// A NaN in `x` passes through.
template <class V>
HWY_INLINE V at_most(V x, V high) {
  return kIsX86Vector ? hn::Min(high, x) : hn::IfThenElse(x > high, high, x);
}

}  // namespace assay::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
