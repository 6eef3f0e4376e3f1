// Loops over rows of float or double, for sources that Highway compiles once per target.
#if defined(ASSAY_CORE_KERNELS_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ASSAY_CORE_KERNELS_VECTOR_INL_H
#undef ASSAY_CORE_KERNELS_VECTOR_INL_H
#else
#define ASSAY_CORE_KERNELS_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE::simd {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Vector = hn::Vec<hn::ScalableTag<T>>;
template <class V>
using Lane = hn::TFromV<V>;
template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class V>
HWY_INLINE V splat(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<Lane<V>>(value));
}

/// The part of a row that one vector covers: all its lanes, or the first `count`. A tail thus runs the same
/// arithmetic as the rest of its row, so an element's bits do not depend on where it lies.
template <class T>
struct Whole {
  HWY_INLINE Vector<T> load(const T* from) const { return hn::LoadU(hn::ScalableTag<T>(), from); }
  HWY_INLINE void store(Vector<T> v, T* to) const { hn::StoreU(v, hn::ScalableTag<T>(), to); }
  HWY_INLINE Vector<T> padded(Vector<T> v, Vector<T> /*padding*/) const { return v; }
};

template <class T>
struct Partial {
  HWY_INLINE explicit Partial(int64_t count) : mask(hn::FirstN(hn::ScalableTag<T>(), count)) {}
  HWY_INLINE Vector<T> load(const T* from) const { return hn::MaskedLoad(mask, hn::ScalableTag<T>(), from); }
  HWY_INLINE void store(Vector<T> v, T* to) const { hn::BlendedStore(v, mask, hn::ScalableTag<T>(), to); }
  HWY_INLINE Vector<T> padded(Vector<T> v, Vector<T> padding) const { return hn::IfThenElse(mask, v, padding); }

  hn::Mask<hn::ScalableTag<T>> mask;
};

/// Calls `work(i, part)` for each vector of the positions [begin, end), with a `Whole` or a `Partial`.
template <class T, class Work>
HWY_INLINE void for_vectors(int64_t begin, int64_t end, const Work& work) {
  int64_t i = begin;
  for (; i + kLanes<T> <= end; i += kLanes<T>) work(i, Whole<T>());
  if constexpr (kLanes<T> != 1) {
    if (i < end) work(i, Partial<T>(end - i));
  }
}

template <class V>
HWY_INLINE V sum_of_lanes(V v) {
  return hn::SumOfLanes(hn::DFromV<V>(), v);
}

/// The sum of `term(i, part)` over a row. Only short runs are summed in `T`, so the error does not grow with the
/// length.
template <class T, class Term>
HWY_INLINE double sum_over(int64_t length, const Term& term) {
  constexpr int64_t kRun = 16 * kLanes<T>;
  const auto zero = splat<Vector<T>>(0);
  double total = 0;
  for (int64_t begin = 0; begin < length; begin += kRun) {
    Vector<T> sum = zero;
    for_vectors<T>(begin, std::min(length, begin + kRun),
                   [&](int64_t i, auto part) HWY_ATTR { sum += part.padded(term(i, part), zero); });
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

/// These two keep a NaN in `x`, which Highway's Min and Max do not promise.
template <class V>
HWY_INLINE V at_least(V x, V low) {
  return hn::IfThenElse(x < low, low, x);
}

template <class V>
HWY_INLINE V at_most(V x, V high) {
  return hn::IfThenElse(x > high, high, x);
}

}  // namespace assay::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
