// Elementwise ops that take both floats and integers.
#include <algorithm>
#include <cmath>

#include "core/ops/elementwise.h"

namespace assay {
namespace {

/// Floats have a vector kernel under the op's name; `Function` serves the integers.
template <int kInputs, class Function>
RowKernel number_row(const Signature& signature) {
  if (is_float(signature.dtype(0))) return float_row(signature.op.name, signature.dtype(0));
  return integer_row<kInputs, Function>(signature);
}

template <int kInputs, class Function>
constexpr OpDef number_op(std::string_view name, Trait traits, Function /*on_integers*/,
                          void (*infer)(Inference&) = infer_number_map) {
  return elementwise_op(name, kInputs == 1 ? "x" : "a b", traits, infer, number_row<kInputs, Function>);
}

template <class Function>
RowKernel remainder_row(const Signature& signature) {
  return with_number(signature.dtype(0), []<class T>() { return uniform_row<T, 2>(Function(), 5); });
}

template <class T>
constexpr bool is_negative(T value) {
  return std::is_signed_v<T> && value < T{0};
}

template <class T>
T negated(T value) {
  return static_cast<T>(-wrapping(value));
}

// The processor traps on a zero divisor, and on the lowest integer divided by -1.
template <class T>
bool divides_safely(T divisor) {
  if (divisor == 0) fail("integer division by zero");
  return std::is_unsigned_v<T> || divisor != static_cast<T>(-1);
}

constexpr auto kQuotient = []<class T>(T a, T b) -> T { return divides_safely(b) ? a / b : negated(a); };

constexpr auto kRemainder = []<class T>(T a, T b) -> T {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fmod(a, b);
  } else {
    return divides_safely(b) ? a % b : 0;
  }
};

// Whether truncating the quotient rounded it up.
template <class T>
bool overshoots(T remainder, T divisor) {
  return remainder != 0 && is_negative(remainder) != is_negative(divisor);
}

constexpr auto kFloorQuotient = []<class T>(T a, T b) -> T {
  return kQuotient(a, b) - overshoots(kRemainder(a, b), b);
};

constexpr auto kFloorRemainder = []<class T>(T a, T b) -> T {
  const T remainder = kRemainder(a, b);
  if constexpr (std::is_floating_point_v<T>) {
    if (remainder == 0) return std::copysign(T{0}, b);
  }
  return overshoots(remainder, b) ? remainder + b : remainder;
};

constexpr auto kIntegerPower = []<class T>(T base, T exponent) -> T {
  if (is_negative(exponent)) return kQuotient(T{1}, base) * (exponent % 2 == 0 ? base : 1);
  auto result = wrapping(T{1});
  for (auto square = wrapping(base); exponent != 0; exponent /= 2, square *= square) {
    if (exponent % 2 != 0) result *= square;
  }
  return result;
};

constexpr auto kUnchanged = [](auto x) { return x; };

using Elements = std::span<const Dim>;

template <Dim (*kRule)(Elements)>
void infer_with_elements(Inference& node) {
  infer_number_map(node);
  // Elements are followed as i64, which misreads the upper half of u64.
  if (node.dtype(0) != DType::u64) node.propagate_elementwise([](Elements x) { return kRule(x); });
}

Dim negative_of(Elements x) { return Dim(0) - x[0]; }
Dim absolute_of(Elements x) { return x[0].is_non_negative() ? x[0] : x[0].is_known() ? negative_of(x) : Dim(); }
Dim sum_of(Elements x) { return x[0] + x[1]; }
Dim difference_of(Elements x) { return x[0] - x[1]; }
Dim product_of(Elements x) { return x[0] * x[1]; }

// A symbolic divisor may be zero, which must stay an error.
template <class Divide>
Dim quotient_of(Elements x) {
  if (!x[1].is_known() || x[1].value() <= 0) return Dim::unknown();
  return x[0].is_known() ? Dim(Divide()(x[0].value(), x[1].value())) : divide_exactly(x[0], x[1]);
}

template <class Divide>
Dim remainder_of(Elements x) {
  const Dim quotient = quotient_of<Divide>(x);
  return quotient.is_unknown() ? quotient : x[0] - quotient * x[1];
}

template <bool kLarger>
Dim extreme_of(Elements x) {
  if ((x[0] - x[1]).is_non_negative()) return x[kLarger ? 0 : 1];
  return (x[1] - x[0]).is_non_negative() ? x[kLarger ? 1 : 0] : Dim::unknown();
}

using Truncating = decltype(kQuotient);
using Flooring = decltype(kFloorQuotient);

constexpr auto kClamp = [](auto x, auto low, auto high) { return std::min(std::max(x, low), high); };
constexpr auto kLeak = []<class T>(T x, T slope) { return wrapping(x) * wrapping(is_negative(x) ? slope : T{1}); };

}  // namespace

constinit const OpDef op::kAbs = number_op<1>(
    "Abs", Trait::none, [](auto x) { return is_negative(x) ? negated(x) : x; }, infer_with_elements<absolute_of>);
constinit const OpDef op::kNeg = number_op<1>(
    "Neg", Trait::none, [](auto x) { return negated(x); }, infer_with_elements<negative_of>);
constinit const OpDef op::kSign = number_op<1>("Sign", Trait::decides, [](auto x) { return (x > 0) - is_negative(x); });
constinit const OpDef op::kRelu = number_op<1>("Relu", Trait::none, [](auto x) { return x > 0 ? x : 0; });
constinit const OpDef op::kFloor = number_op<1>("Floor", Trait::decides, kUnchanged);
constinit const OpDef op::kCeil = number_op<1>("Ceil", Trait::decides, kUnchanged);
constinit const OpDef op::kRound = number_op<1>("Round", Trait::decides, kUnchanged);

constinit const OpDef op::kAdd = number_op<2>(
    "Add", Trait::rounds | Trait::commutative, [](auto a, auto b) { return wrapping(a) + wrapping(b); },
    infer_with_elements<sum_of>);
constinit const OpDef op::kSub = number_op<2>(
    "Sub", Trait::rounds, [](auto a, auto b) { return wrapping(a) - wrapping(b); }, infer_with_elements<difference_of>);
constinit const OpDef op::kMul = number_op<2>(
    "Mul", Trait::rounds | Trait::commutative, [](auto a, auto b) { return wrapping(a) * wrapping(b); },
    infer_with_elements<product_of>);
constinit const OpDef op::kDiv =
    number_op<2>("Div", Trait::rounds, kQuotient, infer_with_elements<quotient_of<Truncating>>);
constinit const OpDef op::kFloorDiv =
    number_op<2>("FloorDiv", Trait::decides, kFloorQuotient, infer_with_elements<quotient_of<Flooring>>);
constinit const OpDef op::kMod = elementwise_op(
    "Mod", "a b", Trait::decides, infer_with_elements<remainder_of<Truncating>>, remainder_row<decltype(kRemainder)>);
constinit const OpDef op::kFloorMod =
    elementwise_op("FloorMod", "a b", Trait::rounds | Trait::decides, infer_with_elements<remainder_of<Flooring>>,
                   remainder_row<decltype(kFloorRemainder)>);
constinit const OpDef op::kPow = number_op<2>("Pow", Trait::rounds, kIntegerPower);
constinit const OpDef op::kMax = number_op<2>(
    "Max", Trait::commutative, [](auto a, auto b) { return a < b ? b : a; }, infer_with_elements<extreme_of<true>>);
constinit const OpDef op::kMin = number_op<2>(
    "Min", Trait::commutative, [](auto a, auto b) { return b < a ? b : a; }, infer_with_elements<extreme_of<false>>);
constinit const OpDef op::kPRelu =
    elementwise_op("PRelu", "x slope", Trait::rounds, infer_number_map, number_row<2, decltype(kLeak)>);
constinit const OpDef op::kClip =
    elementwise_op("Clip", "x low high", Trait::none, infer_number_map, number_row<3, decltype(kClamp)>);

}  // namespace assay
