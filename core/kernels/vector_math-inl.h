// Elementary functions on vectors of float or double, within a few ulps down to the denormals, and with the C
// library's results for NaN, infinities and signed zeros. The polynomials are Chebyshev fits on the stated intervals.
#if defined(ASSAY_CORE_KERNELS_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ASSAY_CORE_KERNELS_VECTOR_MATH_INL_H
#undef ASSAY_CORE_KERNELS_VECTOR_MATH_INL_H
#else
#define ASSAY_CORE_KERNELS_VECTOR_MATH_INL_H
#endif

#include <cmath>
#include <numbers>

#include "core/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE::simd {

template <class V>
inline constexpr bool kIsSingle = sizeof(Lane<V>) == 4;
template <class V>
inline constexpr int kMantissaBits = kIsSingle<V> ? 23 : 52;
template <class V>
inline constexpr int kExponentBias = kIsSingle<V> ? 127 : 1023;
/// Adding this to a small number rounds it to an integer, and leaves that integer in the low bits.
template <class V>
inline constexpr double kRounder = kIsSingle<V> ? 0x1.8p23 : 0x1.8p52;
/// ln 2 in two parts. The first is short enough that its product with any exponent is exact.
template <class V>
inline constexpr double kLn2High = kIsSingle<V> ? 0x1.62e4p-1 : 0x1.62e42feep-1;
template <class V>
inline constexpr double kLn2Low = kIsSingle<V> ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;

template <class V>
HWY_INLINE auto bits_of(V v) {
  return hn::BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), v);
}

/// Coefficients from the highest power down.
template <class V, class... Rest>
HWY_INLINE V polynomial(V x, double leading, Rest... rest) {
  V sum = splat<V>(leading);
  ((sum = hn::MulAdd(sum, x, splat<V>(rest))), ...);
  return sum;
}

/// For what has no vector form: `function` of each lane.
template <class V, class Function>
HWY_NOINLINE V each_lane(V a, V b, Function function) {
  const hn::DFromV<V> d;
  HWY_ALIGN Lane<V> left[hn::MaxLanes(d)], right[hn::MaxLanes(d)];
  hn::Store(a, d, left);
  hn::Store(b, d, right);
  for (size_t i = 0; i < hn::MaxLanes(d); ++i) left[i] = function(left[i], right[i]);
  return hn::Load(d, left);
}

/// What rounding took from `product = a * b`.
template <class V>
HWY_INLINE V product_error(V a, V b, V product) {
  if constexpr (HWY_NATIVE_FMA) return hn::MulSub(a, b, product);
  return each_lane(a, b, [](Lane<V> x, Lane<V> y) { return std::fma(x, y, -(x * y)); });
}

/// Halves go to the even neighbour. Highway's own Round is off by one near halves on its portable target.
template <class V>
HWY_INLINE V round(V x) {
  const V limit = splat<V>(kRounder<V> / 1.5), size = hn::Abs(x);
  return hn::IfThenElse(size < limit, hn::CopySign(size + limit - limit, x), x);
}

template <class V>
HWY_INLINE V floor(V x) {
  const V nearest = round(x);
  return hn::IfThenElse(nearest > x, nearest - splat<V>(1), nearest);
}

/// 2^(n + more), for integers in the range of normal exponents.
template <class V>
HWY_INLINE V power_of_two(V n, int more = 0) {
  const V biased = n + splat<V>(kRounder<V> + kExponentBias<V> + more);
  return hn::BitCast(hn::DFromV<V>(), hn::ShiftLeft<kMantissaBits<V>>(bits_of(biased)));
}

/// x * 2^n, where the result may be denormal or overflow.
template <class V>
HWY_INLINE V scale(V x, V n) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (kIsSingle<V>) {
    return V{_mm512_scalef_ps(x.raw, n.raw)};
  } else {
    return V{_mm512_scalef_pd(x.raw, n.raw)};
  }
#else
  const V half = hn::MulAdd(n, splat<V>(0.5), splat<V>(kRounder<V>)) - splat<V>(kRounder<V>);
  return x * power_of_two(half) * power_of_two(n - half);
#endif
}

/// The same with less work, for an x near 1 and an n that is not positive.
template <class V>
HWY_INLINE V scale_down(V x, V n) {
  if constexpr (HWY_TARGET == HWY_AVX3) return scale(x, n);
  return x * power_of_two(n, kIsSingle<V> ? 64 : 256) * splat<V>(kIsSingle<V> ? 0x1p-64 : 0x1p-256);
}

/// exp(x) = 2^n * exp(r), with |r| <= ln(2) / 2.
template <class V>
struct Exponential {
  HWY_INLINE explicit Exponential(V x)
      : n(hn::MulAdd(x, splat<V>(std::numbers::log2e), splat<V>(kRounder<V>)) - splat<V>(kRounder<V>)),
        r(hn::NegMulAdd(n, splat<V>(kLn2Low<V>), hn::NegMulAdd(n, splat<V>(kLn2High<V>), x))) {}

  /// (exp(r) - 1 - r) / r^2.
  HWY_INLINE V curve() const {
    if constexpr (kIsSingle<V>) return polynomial(r, 0.00139262248, 0.00836321246, 0.0416665561, 0.166665763, 0.5);
    return polynomial(r, 2.510043897623718e-08, 2.762015799025116e-07, 2.7557268347499137e-06, 2.4801521149665677e-05,
                      0.0001984126986312606, 0.0013888888917307917, 0.008333333333330048, 0.04166666666662394,
                      0.16666666666666669, 0.5000000000000001);
  }
  HWY_INLINE V mantissa() const { return hn::MulAdd(hn::MulAdd(curve(), r, splat<V>(1)), r, splat<V>(1)); }
  HWY_INLINE V minus_one() const {
    const V power = power_of_two(n);
    return hn::MulAdd(hn::MulAdd(r * r, curve(), r), power, power - splat<V>(1));
  }

  /// exp(r) as a Pade quotient, which costs less than the polynomial where the caller divides anyway.
  HWY_INLINE V numerator() const { return hn::MulAdd(odd(), r, even()); }
  HWY_INLINE V denominator() const { return hn::NegMulAdd(odd(), r, even()); }
  HWY_INLINE V even() const {
    return kIsSingle<V> ? polynomial(r * r, 0.1, 1) : polynomial(r * r, 1.0 / 665280, 1.0 / 792, 5.0 / 44, 1);
  }
  HWY_INLINE V odd() const {
    return kIsSingle<V> ? polynomial(r * r, 1.0 / 120, 0.5) : polynomial(r * r, 1.0 / 15840, 1.0 / 66, 0.5);
  }

  V n, r;
};

/// Below this, exp(x) rounds to zero.
template <class V>
inline constexpr double kVanishing = kIsSingle<V> ? -105 : -746;

/// exp(x) for x that is not positive; or with `kGrows`, not above about 100 (700 in double).
template <bool kGrows = false, class V>
HWY_INLINE V bounded_exp(V x) {
  // Lanes that give zero are kept from underflowing, which is slow on some processors and common in masked attention.
  const auto vanishes = x < splat<V>(kVanishing<V>);
  const Exponential<V> parts(hn::IfThenZeroElse(vanishes, x));
  return hn::IfThenZeroElse(vanishes,
                            kGrows ? scale(parts.mantissa(), parts.n) : scale_down(parts.mantissa(), parts.n));
}

template <class V>
HWY_INLINE V exp(V x) {
  return bounded_exp<true>(at_most(x, splat<V>(kIsSingle<V> ? 89 : 710)));
}

/// Beyond this, either way, 1 or exp(x) is lost in the rounding of the other.
inline constexpr double kSaturation = 40;

template <class V>
HWY_INLINE V expm1(V x) {
  const auto is_large = x > splat<V>(kSaturation);
  const V result = hn::CopySign(Exponential<V>(at_least(x, splat<V>(-kSaturation))).minus_one(), x);
  return hn::AllFalse(hn::DFromV<V>(), is_large) ? result : hn::IfThenElse(is_large, exp(x), result);
}

/// log(x) + `addend` for a positive, normal, finite x whose exponent is taken to be `shift` more than it is.
template <class V>
HWY_INLINE V normal_log(V x, V shift, V addend) {
  const hn::DFromV<V> d;
  // Splits x into 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const auto to_one = bits_of(splat<V>(1)) - bits_of(splat<V>(std::numbers::sqrt2 / 2));
  const auto biased = hn::ShiftRight<kMantissaBits<V>>(bits_of(x) + to_one);
  const V rounder = splat<V>(kRounder<V>);
  const V n = hn::BitCast(d, bits_of(rounder) + biased) - splat<V>(kRounder<V> + kExponentBias<V>) + shift;
  const V f = hn::BitCast(d, bits_of(x) - hn::ShiftLeft<kMantissaBits<V>>(biased) + bits_of(splat<V>(1))) - splat<V>(1);

  // log(1 + f) = 2 atanh(s) = f - s * (f - s^2 * curve).
  const V s = f / (f + splat<V>(2)), z = s * s;
  const V curve = kIsSingle<V>
                      ? polynomial(z, 0.295800447, 0.39988777, 0.666666865)
                      : polynomial(z, 0.14616576421644387, 0.15331711346672997, 0.18182889433757515,
                                   0.22222211130560726, 0.28571428626001427, 0.3999999999989945, 0.666666666666667);
  const V small = hn::NegMulAdd(s, hn::NegMulAdd(z, curve, f), hn::MulAdd(n, splat<V>(kLn2Low<V>), addend));
  return hn::MulAdd(n, splat<V>(kLn2High<V>), f + small);
}

/// `ordinary` where x is positive and finite, and elsewhere the logarithm of x.
template <class V>
HWY_INLINE V with_log_limits(V x, V ordinary) {
  const V zero = splat<V>(0), infinity = splat<V>(kInfinity);
  const V below = hn::IfThenElse(x == zero, hn::Neg(infinity), splat<V>(std::numeric_limits<double>::quiet_NaN()));
  return hn::IfThenElse(x > zero, hn::IfThenElse(x == infinity, x, ordinary), below);
}

template <class V>
HWY_INLINE V log(V x) {
  const auto is_denormal = x < splat<V>(std::numeric_limits<Lane<V>>::min());
  const V normal = hn::IfThenElse(is_denormal, x * splat<V>(0x1p64), x);
  return with_log_limits(x, normal_log(normal, hn::IfThenElseZero(is_denormal, splat<V>(-64)), splat<V>(0)));
}

template <class V>
HWY_INLINE V log1p(V x) {
  const V one = splat<V>(1), sum = x + one, lost = x - (sum - one);
  return hn::IfThenElse(sum == one, x, with_log_limits(sum, normal_log(sum, splat<V>(0), lost / sum)));
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V size = hn::Abs(x);
  const V rise = Exponential<V>(at_most(size + size, splat<V>(kSaturation))).minus_one();
  return hn::CopySign(rise / (rise + splat<V>(2)), x);
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  // exp(-|x|) is decay / one.
  const Exponential<V> parts(at_least(hn::Or(x, splat<V>(-0.0)), splat<V>(kVanishing<V>)));
  const V decay = scale_down(parts.numerator(), parts.n), one = parts.denominator();
  return hn::IfThenElse(x < splat<V>(0), decay, one) / (one + decay);
}

template <class V>
HWY_INLINE V swish(V x) {
  return x * sigmoid(x);
}

template <class V>
HWY_INLINE V softplus(V x) {
  return at_least(x, splat<V>(0)) + log1p(bounded_exp(hn::Neg(hn::Abs(x))));
}

/// erfc(x * sqrt(rate)) * 2^doublings, for x >= 0 and a rate that is a power of two. The square is carried in two
/// parts, since the exponential would magnify its rounding a hundredfold.
template <class V>
HWY_INLINE V gaussian_tail(V x, double rate, int doublings) {
  const double root = std::sqrt(rate);
  x = at_most(x, splat<V>((kIsSingle<V> ? 10.5 : 28) / root));
  const V scaled = x * splat<V>(-rate), exponent = scaled * x;
  const Exponential<V> parts(exponent);

  // erfc(a) * exp(a^2) is above / below, fitted by least squares.
  const V a = x * splat<V>(root);
  const V above = kIsSingle<V> ? polynomial(a, 0.0327799655, 0.229251653, 0.731793106, 1.23872495, 1)
                               : polynomial(a, 6.216902568032487e-05, 0.0011838823100159556, 0.011034604049028002,
                                            0.06513243973447672, 0.26629262969018247, 0.7794092701978576,
                                            1.6333380083961435, 2.372910520319276, 2.190111734198628, 1);
  const V below = kIsSingle<V>
                      ? polynomial(a, 0.0581003092, 0.406363606, 1.32569659, 2.40277672, 2.36710453, 1)
                      : polynomial(a, 0.00011019172897446628, 0.002098376759358084, 0.019613422307624414,
                                   0.11649343187783368, 0.4817154677672121, 1.438139828613723, 3.121371507606943,
                                   4.841497358943199, 5.11742651953606, 3.318490901294132, 1);
  const V corrected = hn::MulAdd(above, product_error(scaled, x, exponent), above);
  return scale_down(parts.numerator() * corrected / (parts.denominator() * below), parts.n + splat<V>(doublings));
}

template <class V>
HWY_INLINE V erfc(V x) {
  const V tail = gaussian_tail(hn::Abs(x), 1, 0);
  return hn::IfThenElse(x < splat<V>(0), splat<V>(2) - tail, tail);
}

template <class V>
HWY_INLINE V erf(V x) {
  const V one = splat<V>(1), size = hn::Abs(x), z = x * x;
  const V slope = kIsSingle<V> ? polynomial(z, 7.87587487e-05, -0.00080168643, 0.00518908724, -0.0268542115,
                                            0.112835944, -0.37612626, 1.12837911)
                               : polynomial(z, -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
                                            1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707,
                                            -0.0008548325975389692, 0.0052239776071164225, -0.02686617064323777,
                                            0.11283791670945006, -0.37612638903183543, 1.1283791670955126);
  const V tail = gaussian_tail(at_most(size, splat<V>(7)), 1, 0);
  return hn::IfThenElse(size < one, x * slope, hn::CopySign(one - tail, x));
}

template <class V>
HWY_INLINE V gelu(V x) {
  const V tail = gaussian_tail(hn::Abs(x), 0.5, -1);
  return x * hn::IfThenElse(x < splat<V>(0), tail, splat<V>(1) - tail);
}

/// (1 + tanh(u)) / 2 is taken as sigmoid(2u), which does not cancel for negative x.
template <class V>
HWY_INLINE V gelu_tanh(V x) {
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * polynomial(x * x, kSlope * 0.044715, kSlope));
}

/// sin(x + quarters * pi / 2), for 0 or 1 quarters.
template <int kQuarters, class V>
HWY_INLINE V sine(V x) {
  const hn::DFromV<V> d;
  const auto exact = [](Lane<V> angle, Lane<V> /*unused*/) {
    return kQuarters == 0 ? std::sin(angle) : std::cos(angle);
  };
  if constexpr (!HWY_NATIVE_FMA) return each_lane(x, x, exact);

  const V shifted = hn::MulAdd(x, splat<V>(2 * std::numbers::inv_pi), splat<V>(kRounder<V>));
  const V n = shifted - splat<V>(kRounder<V>);
  V r = hn::NegMulAdd(n, splat<V>(std::numbers::pi / 2), x);
  r = hn::NegMulAdd(n, splat<V>(kIsSingle<V> ? -0x1.777a5cp-25 : 0x1.1a62633145c07p-54), r);
  r = hn::NegMulAdd(n, splat<V>(kIsSingle<V> ? -0x1.ee59dap-50 : -0x1.f1976b8p-110), r);

  const V z = r * r;
  const V odd = kIsSingle<V> ? polynomial(z, 2.7243409e-06, -0.000198400361, 0.00833333191, -0.166666672)
                             : polynomial(z, -7.585413158756367e-13, 1.6058509605642e-10, -2.5052106092079693e-08,
                                          2.7557319218930736e-06, -0.00019841269841264534, 0.008333333333333331,
                                          -0.16666666666666666);
  const V even = kIsSingle<V> ? polynomial(z, 2.44566345e-05, -0.0013887533, 0.0416666493, -0.5, 1)
                              : polynomial(z, -1.136581791379512e-11, 2.0875849349298763e-09, -2.75573153279315e-07,
                                           2.480158729299975e-05, -0.0013888888888879873, 0.04166666666666663, -0.5, 1);
  const hn::RebindToUnsigned<decltype(d)> du;
  const auto quadrant = bits_of(shifted + splat<V>(kQuarters));
  const auto in_quadrants = [&](int bit)
                                HWY_ATTR { return hn::RebindMask(d, hn::TestBit(quadrant, hn::Set(du, bit))); };
  V result = hn::IfThenElse(in_quadrants(1), even, hn::MulAdd(r * z, odd, r));
  result = hn::IfThenElse(in_quadrants(2), hn::Neg(result), result);
  if constexpr (kQuarters == 0) result = hn::IfThenElse(x == splat<V>(0), x, result);

  const auto is_far = hn::Abs(x) > splat<V>(65536);
  return hn::AllFalse(d, is_far) ? result : hn::IfThenElse(is_far, each_lane(x, x, exact), result);
}

}  // namespace assay::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
