// The parts of an epilogue that are applied in registers. Highway includes this once per target.
#if defined(ASSAY_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ASSAY_EPILOGUE_INL_H
#undef ASSAY_EPILOGUE_INL_H
#else
#define ASSAY_EPILOGUE_INL_H
#endif

#include <cmath>

#include "core/kernels/activation.h"
#include "core/kernels/gemm.h"
#include "core/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE {

/// For one vector of channels. What the epilogue lacks is stood in for by values that change no bit.
template <class T>
class Finisher {
 public:
  HWY_INLINE Finisher(const Epilogue<T>& epilogue, int64_t channel, int64_t lanes) {
    const Tag<T> d;
    constexpr Activation::Bounds kNone{-HUGE_VAL, HUGE_VAL};
    const Activation::Bounds bounds = epilogue.activation ? epilogue.activation->clamp.value_or(kNone) : kNone;
    bias_ = epilogue.bias ? load_first(epilogue.bias + channel, lanes) : hn::Set(d, T{-0.0});
    low_ = hn::Set(d, static_cast<T>(bounds.low));
    high_ = hn::Set(d, static_cast<T>(bounds.high));
  }

  HWY_INLINE Vector<T> add_bias(Vector<T> sum) const { return hn::Add(sum, bias_); }
  HWY_INLINE Vector<T> clamp(Vector<T> sum) const { return HWY_NAMESPACE::clamp(sum, low_, high_); }
  HWY_INLINE Vector<T> operator()(Vector<T> sum) const { return clamp(add_bias(sum)); }

 private:
  Vector<T> bias_, low_, high_;
};

}  // namespace assay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
