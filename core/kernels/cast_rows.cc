// The conversions that quantized and mixed-precision models spend time in.
#include <array>
#include <cstring>
#include <type_traits>

#include "core/kernels/row_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/cast_rows.cc"
#include <hwy/foreach_target.h>

#include "core/kernels/dispatch.h"
#include "core/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
namespace {

template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

/// Bytes and integers go through i32, which holds them all.
template <class To, class From, class D>
HWY_INLINE auto convert_vector(D d, hn::Vec<hn::Rebind<Stored<From>, D>> v) {
  const hn::Rebind<To, D> target;
  const hn::Rebind<int32_t, D> integers;
  if constexpr (std::is_same_v<From, To>) {
    return v;
  } else if constexpr (std::is_same_v<From, bool>) {
    return convert_vector<To, int32_t>(d, hn::Min(hn::PromoteTo(integers, v), hn::Set(integers, 1)));
  } else if constexpr (sizeof(From) == 1) {
    return convert_vector<To, int32_t>(d, hn::PromoteTo(integers, v));
  } else if constexpr (sizeof(From) == 2 && sizeof(To) == 8) {
    return convert_vector<To, float>(d, hn::PromoteTo(hn::Rebind<float, D>(), v));
  } else if constexpr (std::is_same_v<From, float> && std::is_integral_v<To>) {
    return convert_vector<To, int32_t>(d, hn::ConvertTo(integers, hn::IfThenZeroElse(hn::IsNaN(v), v)));
  } else if constexpr (sizeof(To) == 1) {
    return hn::BitCast(target, hn::TruncateTo(hn::Rebind<uint8_t, D>(), hn::BitCast(hn::Rebind<uint32_t, D>(), v)));
  } else if constexpr (sizeof(To) == sizeof(From)) {
    return hn::ConvertTo(target, v);
  } else if constexpr (sizeof(To) > sizeof(From)) {
    return hn::PromoteTo(target, v);
  } else {
    return hn::DemoteTo(target, v);
  }
}

template <class From, class To>
void cast_loop(const RowKernel& /*kernel*/, const void* const* inputs, OperandSet /*scalars*/, void* output,
               int64_t count) {
  using Widest = std::conditional_t<sizeof(From) == 8 || sizeof(To) == 8, double, float>;
  constexpr int64_t kStep = kLanes<Widest>;
  const auto convert = [](const Stored<From>* from, To* to) HWY_ATTR {
    const Tag<Widest> d;
    hn::StoreU(convert_vector<To, From>(d, hn::LoadU(hn::Rebind<Stored<From>, Tag<Widest>>(), from)),
               hn::Rebind<To, Tag<Widest>>(), to);
  };
  const auto* from = static_cast<const Stored<From>*>(inputs[0]);
  auto* to = static_cast<To*>(output);
  for (; count >= kStep; count -= kStep, from += kStep, to += kStep) convert(from, to);
  if (count == 0) return;
  std::array<Stored<From>, kStep> tail = {};
  std::array<To, kStep> converted;
  std::memcpy(tail.data(), static_cast<const void*>(from), count * sizeof(From));
  convert(tail.data(), converted.data());
  std::memcpy(to, converted.data(), count * sizeof(To));
}

template <class T>
constexpr DType kDType = std::is_same_v<T, hwy::float16_t> ? DType::f16 : dtype_of<T>();

template <class From, class... To>
RowKernel::Loop loop_among(DType to) {
  RowKernel::Loop found = nullptr;
  ((found = to == kDType<To> ? cast_loop<From, To> : found), ...);
  return found;
}

}  // namespace

RowKernel::Loop find_cast_loop(DType from, DType to) {
  if (from == DType::boolean) return loop_among<bool, int32_t, float>(to);
  if (from == DType::i8) return loop_among<int8_t, int32_t, float>(to);
  if (from == DType::u8) return loop_among<uint8_t, int32_t, float>(to);
  if (from == DType::i32) return loop_among<int32_t, int8_t, uint8_t, float, double>(to);
  if (from == DType::f16) return loop_among<hwy::float16_t, float, double>(to);
  if (from == DType::f32) return loop_among<float, int8_t, uint8_t, int32_t, hwy::float16_t, double>(to);
  return from == DType::f64 ? loop_among<double, float>(to) : nullptr;
}
#else
// Highway's portable conversions saturate and round in ways of their own.
RowKernel::Loop find_cast_loop(DType /*from*/, DType /*to*/) { return nullptr; }
#endif

}  // namespace assay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace assay {

RowKernel cast_row(DType from, DType to) {
  if (const RowKernel::Loop loop = ASSAY_DISPATCH(find_cast_loop)(from, to)) return {loop};
  const auto scalar = [](const RowKernel& kernel, const void* const* inputs, OperandSet, void* output, int64_t count) {
    convert_elements(inputs[0], kernel.from, output, kernel.to, count);
  };
  return {.loop = scalar, .nanoseconds = 0.5, .from = from, .to = to};
}

}  // namespace assay
#endif
