#include <cstring>
#include <type_traits>

#include "core/kernels/row_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/float_rows.cc"
#include <hwy/foreach_target.h>

#include "core/kernels/dispatch.h"
#include "core/kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE {
namespace simd {
namespace {

/// A scalar operand is spread over one vector that is read again and again, so one loop serves every mix of operands.
template <class T>
class Operand {
 public:
  HWY_INLINE Operand(const void* data, bool is_scalar) : data_(static_cast<const T*>(data)), step_(!is_scalar) {
    if (!is_scalar) return;
    T value;
    std::memcpy(&value, data, sizeof(T));
    hn::Store(hn::Set(Tag<T>(), value), Tag<T>(), spread_);
    data_ = spread_;
  }

  HWY_INLINE Vector<T> at(int64_t i, int64_t count) const { return load_first(data_ + i * step_, count); }

 private:
  const T* data_;
  int64_t step_;
  HWY_ALIGN T spread_[kLanes<T>];
};

/// `kFunction` takes the row's `kInputs` operands, and then alpha and beta if it has room for them.
template <class T, int kInputs, auto kFunction>
void row_loop(const RowKernel& kernel, const void* const* inputs, OperandSet scalars, void* output, int64_t count) {
  using V = Vector<T>;
  const Operand<T> first(inputs[0], kInputs > 1 && (scalars & 1) != 0);
  const Operand<T> second(kInputs > 1 ? inputs[1] : nullptr, kInputs > 1 && (scalars & 2) != 0);
  const Operand<T> third(kInputs > 2 ? inputs[2] : nullptr, kInputs > 2 && (scalars & 4) != 0);
  const V alpha = splat<V>(kernel.alpha), beta = splat<V>(kernel.beta);
  T* const results = static_cast<T*>(output);
  for_vectors<T>(0, count, [&](int64_t i, int64_t lanes) ASSAY_INLINED {
    const V a = first.at(i, lanes), b = kInputs > 1 ? second.at(i, lanes) : alpha;
    if constexpr (requires { kFunction(a); }) {
      store_first(kFunction(a), results + i, lanes);
    } else if constexpr (requires { kFunction(a, b); }) {
      store_first(kFunction(a, b), results + i, lanes);
    } else {
      store_first(kFunction(a, b, kInputs > 2 ? third.at(i, lanes) : beta), results + i, lanes);
    }
  });
}

/// x^y in double, for operands that were floats: the error of the logarithm is then far below a float's ulp.
HWY_INLINE Vector<double> power_of_floats(Vector<double> x, Vector<double> y) {
  using V = Vector<double>;
  const V zero = splat<V>(0), one = splat<V>(1), size = hn::Abs(x), half = y * splat<V>(0.5);
  const V magnitude = hn::IfThenElse(hn::And(size == one, hn::IsInf(y)), one, exp(y * log(size)));
  const auto is_fraction = round(y) != y;
  const V signed_power =
      hn::IfThenElse(hn::AndNot(is_fraction, round(half) != half), hn::CopySign(magnitude, x), magnitude);
  const auto is_complex = hn::And(is_fraction, hn::And(x < zero, hn::IsFinite(x)));
  const V result = hn::IfThenElse(is_complex, splat<V>(std::numeric_limits<double>::quiet_NaN()), signed_power);
  return hn::IfThenElse(hn::Or(y == zero, x == one), one, result);
}

HWY_NOINLINE Vector<float> general_power(Vector<float> x, Vector<float> y) {
  // Highway's portable narrowing saturates where it should overflow.
  if (!kIsX86Vector) return each_lane(x, y, [](double base, double exponent) { return std::pow(base, exponent); });
  const Tag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  HWY_ALIGN float bases[kLanes<float>], exponents[kLanes<float>];
  hn::Store(x, Tag<float>(), bases);
  hn::Store(y, Tag<float>(), exponents);
  for (int64_t i = 0; i < kLanes<float>; i += kLanes<double>) {
    const Vector<double> power = power_of_floats(hn::PromoteTo(wide, hn::Load(narrow, bases + i)),
                                                 hn::PromoteTo(wide, hn::Load(narrow, exponents + i)));
    hn::Store(hn::DemoteTo(narrow, power), narrow, bases + i);
  }
  return hn::Load(Tag<float>(), bases);
}

HWY_INLINE Vector<double> general_power(Vector<double> x, Vector<double> y) {
  return each_lane(x, y, [](double base, double exponent) { return std::pow(base, exponent); });
}

/// The common exponents have formulas of their own. They apply lane by lane, whatever the other lanes hold.
template <class V>
HWY_INLINE V power(V x, V y) {
  const hn::DFromV<V> d;
  const auto is_square = y == splat<V>(2), is_cube = y == splat<V>(3), is_root = y == splat<V>(0.5);
  const V product = hn::IfThenElse(is_square, x * x, x * x * x);
  const auto is_product = hn::Or(is_square, is_cube);
  if (hn::AllTrue(d, is_product)) return product;
  const V root = hn::IfThenElse(hn::IsInf(x), hn::Abs(x), hn::Sqrt(x) + splat<V>(0));
  if (hn::AllTrue(d, is_root)) return root;
  return hn::IfThenElse(is_product, product, hn::IfThenElse(is_root, root, general_power(x, y)));
}

// clang-format off
template <class V> HWY_INLINE V absolute(V x) { return hn::Abs(x); }
template <class V> HWY_INLINE V negate(V x) { return hn::Neg(x); }
template <class V> HWY_INLINE V relu(V x) { return at_least(x, splat<V>(0)); }
template <class V> HWY_INLINE V ceiling(V x) { return hn::Neg(floor(hn::Neg(x))); }
template <class V> HWY_INLINE V square_root(V x) { return hn::Sqrt(x); }
template <class V> HWY_INLINE V reciprocal(V x) { return splat<V>(1) / x; }
template <class V> HWY_INLINE V sin(V x) { return sine<0>(x); }
template <class V> HWY_INLINE V cos(V x) { return sine<1>(x); }
template <class V> HWY_INLINE V add(V a, V b) { return a + b; }
template <class V> HWY_INLINE V subtract(V a, V b) { return a - b; }
template <class V> HWY_INLINE V multiply(V a, V b) { return a * b; }
template <class V> HWY_INLINE V divide(V a, V b) { return a / b; }
template <class V> HWY_INLINE V floor_divide(V a, V b) { return floor(a / b); }
template <class V> HWY_INLINE V multiply_add(V a, V b, V c) { return hn::MulAdd(a, b, c); }
template <class V> HWY_INLINE V leaky_relu(V x, V slope) { return hn::IfThenElse(x < splat<V>(0), x * slope, x); }
// clang-format on

template <class V>
HWY_INLINE V sign(V x) {
  return hn::IfThenElse(hn::Abs(x) > splat<V>(0), hn::CopySign(splat<V>(1), x), x + splat<V>(0));
}

template <class V>
HWY_INLINE V elu(V x, V alpha) {
  const auto is_negative = x < splat<V>(0);
  return hn::IfThenElse(is_negative, alpha * expm1(hn::IfThenElseZero(is_negative, x)), x);
}

template <class V>
HWY_INLINE V hard_sigmoid(V x, V alpha, V beta) {
  return clamp(hn::MulAdd(x, alpha, beta), splat<V>(0), splat<V>(1));
}

template <class V>
HWY_INLINE V hard_swish(V x) {
  return x * (clamp(x + splat<V>(3), splat<V>(0), splat<V>(6)) * splat<V>(1.0 / 6));
}

struct Entry {
  std::string_view name;
  RowKernel::Loop f32;
  RowKernel::Loop f64;
  double nanoseconds;
};

#define ASSAY_ROW(name, inputs, function, nanoseconds)                                                          \
  {                                                                                                             \
    name, row_loop<float, inputs, function<Vector<float>>>, row_loop<double, inputs, function<Vector<double>>>, \
        nanoseconds                                                                                             \
  }

constexpr Entry kRows[] = {
    ASSAY_ROW("Add", 2, add, 0.1),
    ASSAY_ROW("Sub", 2, subtract, 0.1),
    ASSAY_ROW("Mul", 2, multiply, 0.1),
    ASSAY_ROW("Div", 2, divide, 0.15),
    ASSAY_ROW("FloorDiv", 2, floor_divide, 0.2),
    ASSAY_ROW("Pow", 2, power, 0.3),
    ASSAY_ROW("Max", 2, maximum, 0.1),
    ASSAY_ROW("Min", 2, minimum, 0.1),
    ASSAY_ROW("PRelu", 2, leaky_relu, 0.1),
    ASSAY_ROW("Clip", 3, clamp, 0.1),
    ASSAY_ROW("MultiplyAdd", 3, multiply_add, 0.1),
    ASSAY_ROW("Abs", 1, absolute, 0.1),
    ASSAY_ROW("Neg", 1, negate, 0.1),
    ASSAY_ROW("Sign", 1, sign, 0.1),
    ASSAY_ROW("Relu", 1, relu, 0.1),
    ASSAY_ROW("Floor", 1, floor, 0.1),
    ASSAY_ROW("Ceil", 1, ceiling, 0.1),
    ASSAY_ROW("Round", 1, round, 0.1),
    ASSAY_ROW("Sqrt", 1, square_root, 0.15),
    ASSAY_ROW("Reciprocal", 1, reciprocal, 0.15),
    ASSAY_ROW("Exp", 1, exp, 0.2),
    ASSAY_ROW("Expm1", 1, expm1, 0.2),
    ASSAY_ROW("Log", 1, log, 0.3),
    ASSAY_ROW("Log1p", 1, log1p, 0.3),
    ASSAY_ROW("Sin", 1, sin, 0.3),
    ASSAY_ROW("Cos", 1, cos, 0.3),
    ASSAY_ROW("Tanh", 1, tanh, 0.25),
    ASSAY_ROW("Erf", 1, erf, 0.5),
    ASSAY_ROW("Erfc", 1, erfc, 0.4),
    ASSAY_ROW("Sigmoid", 1, sigmoid, 0.25),
    ASSAY_ROW("Softplus", 1, softplus, 0.5),
    ASSAY_ROW("Swish", 1, swish, 0.25),
    ASSAY_ROW("HardSwish", 1, hard_swish, 0.1),
    ASSAY_ROW("Gelu", 1, gelu, 0.4),
    ASSAY_ROW("GeluTanh", 1, gelu_tanh, 0.3),
    ASSAY_ROW("HardSigmoid", 1, hard_sigmoid, 0.1),
    ASSAY_ROW("Elu", 1, elu, 0.25),
    ASSAY_ROW("LeakyRelu", 1, leaky_relu, 0.1),
};
#undef ASSAY_ROW

}  // namespace
}  // namespace simd

RowKernel find_row(std::string_view name, DType dtype) {
  for (const simd::Entry& entry : simd::kRows) {
    if (entry.name != name) continue;
    if (dtype == DType::f32) return {entry.f32, entry.nanoseconds};
    if (dtype == DType::f64) return {entry.f64, 2.5 * entry.nanoseconds};
  }
  fail("{} does not support elements of type {}", name, dtype);
}

}  // namespace assay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace assay {

RowKernel float_row(std::string_view name, DType dtype) { return ASSAY_DISPATCH(find_row)(name, dtype); }

}  // namespace assay
#endif
