// Loads and stores of the first lanes of a vector. Highway includes this once per target.
#if defined(ASSAY_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ASSAY_LANES_INL_H
#undef ASSAY_LANES_INL_H
#else
#define ASSAY_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int kLanes = hn::MaxLanes(Tag<T>());

inline constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;
inline constexpr bool kIsX86Vector = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

/// The other lanes are zero, and their memory is not touched.
template <class T>
HWY_INLINE Vector<T> load_first(const T* from, int64_t count) {
  const Tag<T> d;
  if (count >= kLanes<T>) return hn::LoadU(d, from);
  if constexpr (kIsX86Vector) return hn::MaskedLoad(hn::FirstN(d, count), d, from);
  T lanes[kLanes<T>] = {};
  std::memcpy(lanes, from, count * sizeof(T));
  return hn::LoadU(d, lanes);
}

/// AVX2 has a masked store too, which is several times slower than this on AMD's processors.
template <class D, class T>
HWY_INLINE void store_halves(D /*lanes*/, [[maybe_unused]] hn::Vec<D> value, [[maybe_unused]] T* to,
                             [[maybe_unused]] int64_t count) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (constexpr int kHalf = hn::MaxLanes(D()) / 2; kHalf > 0) {
    const hn::Half<D> half;
    auto rest = hn::LowerHalf(half, value);
    if (count & kHalf) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, value);
      to += kHalf;
    }
    store_halves(half, rest, to, count);
  }
#endif
}

template <class T>
HWY_INLINE void store_first(Vector<T> value, T* to, int64_t count) {
  const Tag<T> d;
  if (count >= kLanes<T>) return hn::StoreU(value, d, to);
  if constexpr (HWY_TARGET == HWY_AVX3) return hn::BlendedStore(value, hn::FirstN(d, count), d, to);
  store_halves(d, value, to, count);
}

/// In these, a NaN in `x` passes through. The instructions of x86 do that with the operands in this order.
template <class V>
HWY_INLINE V at_least(V x, V low) {
  return kIsX86Vector ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
}

template <class V>
HWY_INLINE V clamp(V x, V low, V high) {
  x = at_least(x, low);
  return kIsX86Vector ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
}

}  // namespace assay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
