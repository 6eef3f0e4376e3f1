// The float functions against the C library in long double, over their whole range, on every instruction set.
#include <bit>
#include <limits>
#include <numbers>

#include "tests/core/every_target.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

using Real = long double;
constexpr double kInf = std::numeric_limits<double>::infinity(), kNan = std::numeric_limits<double>::quiet_NaN();

Real logistic(Real x) { return 1 / (1 + std::exp(-x)); }

struct Function {
  const OpDef& op;
  Real (*exact)(Real);
  double ulps;
  Attributes attrs = {};
  /// Below this, a denormal or ill-conditioned factor limits the result to an absolute accuracy.
  double accurate_from = -kInf;
};

const std::vector<Function>& functions() {
  static const std::vector<Function> table = {
      {op::kAbs, fabsl, 0},
      {op::kNeg, [](Real x) { return -x; }, 0},
      {op::kSign, [](Real x) { return std::isnan(x) ? x : Real((x > 0) - (x < 0)); }, 0},
      {op::kRelu, [](Real x) { return x < 0 ? 0 : x; }, 0},
      {op::kFloor, floorl, 0},
      {op::kCeil, ceill, 0},
      {op::kRound, nearbyintl, 0},
      {op::kSqrt, sqrtl, 0.51},
      {op::kReciprocal, [](Real x) { return 1 / x; }, 0.51},
      {op::kExp, expl, 1.5},
      {op::kExpm1, expm1l, 2.5},
      {op::kLog, logl, 1.5},
      {op::kLog1p, log1pl, 1.5},
      {op::kSin, sinl, 2},
      {op::kCos, cosl, 2},
      {op::kTan, tanl, 3},
      {op::kAsin, asinl, 3},
      {op::kAcos, acosl, 3},
      {op::kAtan, atanl, 3},
      {op::kSinh, sinhl, 3},
      {op::kCosh, coshl, 3},
      {op::kAsinh, asinhl, 3},
      {op::kAcosh, acoshl, 3},
      {op::kAtanh, atanhl, 3},
      {op::kTanh, tanhl, 3},
      {op::kErf, erfl, 3},
      {op::kErfc, erfcl, 7},
      {op::kSigmoid, logistic, 3},
      {op::kSoftplus, [](Real x) { return x > 50 ? x : std::log1p(std::exp(x)); }, 3},
      {op::kSwish, [](Real x) { return x * logistic(x); }, 4, {}, -87},
      {op::kHardSwish, [](Real x) { return x * std::clamp<Real>(x + 3, 0, 6) / 6; }, 3},
      {op::kGelu, [](Real x) { return x * std::erfc(-x / std::numbers::sqrt2_v<Real>) / 2; }, 8, {}, -12.9},
      {op::kGelu,
       [](Real x) { return x * logistic(std::sqrt(8 / std::numbers::pi_v<Real>) * (x + 0.044715L * x * x * x)); },
       8,
       {{"tanh", true}},
       -1.5},
      {op::kElu, [](Real x) { return x < 0 ? 0.5 * std::expm1(x) : x; }, 2.5, {{"alpha", 0.5}}},
      {op::kLeakyRelu, [](Real x) { return x < 0 ? 0.25 * x : x; }, 0.51, {{"alpha", 0.25}}},
      {op::kHardSigmoid,
       [](Real x) { return std::clamp<Real>(0.25 * x + 0.5, 0, 1); },
       0.51,
       {{"alpha", 0.25}, {"beta", 0.5}}},
  };
  return table;
}

/// Special values, every binade, and dense samples where the functions bend, overflow and vanish.
template <class T>
std::vector<T> sweep() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values;
  for (const T x : {T{0}, T{0.5}, T{1}, T{1.5}, T{2.5}, std::nextafter(T{0.5}, T{0}), 1 / Limits::epsilon() + 1,
                    Limits::denorm_min(), Limits::min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()}) {
    values.insert(values.end(), {x, -x});
  }
  std::mt19937_64 bits(1);
  for (int i = 0; i < 1000; ++i)
    values.push_back(std::bit_cast<T>(std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>(bits())));
  for (const double range : {0.01, 1.0, 4.0, 30.0, 110.0, 750.0, 70000.0}) {
    for (const T x : random_tensor({701}, bits(), dtype_of<T>(), -range, range).template to_vector<T>())
      values.push_back(x);
  }
  return values;
}

/// Infinite where a NaN, an infinity or the sign of a zero is wrong.
template <class T>
double ulps_between(T got, Real exact) {
  const T want = static_cast<T>(exact);
  if (std::isnan(want) || std::isnan(got)) return std::isnan(want) == std::isnan(got) ? 0 : kInf;
  if (std::isinf(want) || exact == 0) return got == want && std::signbit(got) == std::signbit(want) ? 0 : kInf;
  const T ulp = std::max(std::ldexp(std::numeric_limits<T>::epsilon(), std::max(std::ilogb(want), -2000)),
                         std::numeric_limits<T>::denorm_min());
  return static_cast<double>(std::abs(got - exact) / ulp);
}

template <class T>
void check_accuracy(const Function& function) {
  const std::vector<T> x = sweep<T>();
  const std::vector<Real> exact = [&] {
    std::vector<Real> results(x.size());
    std::transform(x.begin(), x.end(), results.begin(), function.exact);
    return results;
  }();
  for_every_target([&] {
    const Tensor y = compute(function.op, {Tensor::of({std::ssize(x)}, x)}, function.attrs);
    double worst = 0, where = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      const T got = y.data<T>()[i];
      double error = ulps_between(got, exact[i]);
      if (x[i] < function.accurate_from)
        error = std::min<double>(error, std::abs(got - exact[i]) / std::numeric_limits<T>::epsilon() * 16);
      if (error > worst) worst = error, where = x[i];
    }
    EXPECT_LE(worst, function.ulps) << fmt::format("{} of the {} {}", function.op.name, y.dtype(), where);
  });
}

TEST(FloatFunctions, AreWithinAFewUlps) {
  for (const Function& function : functions()) {
    check_accuracy<float>(function);
    check_accuracy<double>(function);
  }
}

TEST(FloatFunctions, GiveTheSameBitsAtEveryPosition) {
  for_every_target([] {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const Tensor x = random_tensor({37}, 2, dtype, -50, 50);
      for (const Function& function : functions()) {
        const Tensor whole = compute(function.op, {x}, function.attrs);
        for (const int64_t begin : {1, 20, 36}) {
          EXPECT_TRUE(is_identical(compute(function.op, {x.rows(begin, 37)}, function.attrs), whole.rows(begin, 37)))
              << function.op.name;
        }
      }
    }
  });
}

template <class T>
void check_pairs(const OpDef& op, Real (*exact)(Real, Real), double ulps) {
  const std::vector<double> grid = {0,  -0.0, 0.5,  -0.5, 1,     -1,   2,    -2,   3,     -3,  4,
                                    10, 0.75, -7.3, 41.7, 1e-40, 1e30, 1.01, kInf, -kInf, kNan};
  const std::vector<T> values(grid.begin(), grid.end());
  const int64_t n = std::ssize(values);
  const Tensor a = Tensor::of({n, 1}, values), b = Tensor::of({n}, values), y = compute(op, {a, b});
  for (int64_t i = 0; i < n * n; ++i) {
    EXPECT_LE(ulps_between(y.data<T>()[i], exact(values[i / n], values[i % n])), ulps)
        << fmt::format("{}({}, {}) is the {} {}", op.name, values[i / n], values[i % n], y.dtype(), y.data<T>()[i]);
  }
  for (int64_t j = 0; j < n; ++j) {
    const Tensor column = compute(op, {b, b.row(j)});
    for (int64_t i = 0; i < n; ++i) EXPECT_EQ(ulps_between(column.data<T>()[i], y.data<T>()[i * n + j]), 0) << op.name;
  }
}

TEST(FloatFunctions, OfTwoOperandsFollowTheCLibraryWhicheverIsScalar) {
  const struct {
    const OpDef& op;
    Real (*exact)(Real, Real);
    double ulps;
  } cases[] = {
      {op::kAdd, [](Real a, Real b) { return a + b; }, 0.51},
      {op::kSub, [](Real a, Real b) { return a - b; }, 0.51},
      {op::kMul, [](Real a, Real b) { return a * b; }, 0.51},
      {op::kDiv, [](Real a, Real b) { return a / b; }, 0.51},
      {op::kPow, powl, 1.5},
      {op::kMod, fmodl, 0},
      {op::kAtan2, atan2l, 2},
      {op::kPRelu, [](Real x, Real slope) { return x < 0 ? x * slope : x; }, 0.51},
      {op::kMax, [](Real a, Real b) { return std::isnan(a) || a > b || (a == b && std::signbit(b)) ? a : b; }, 0},
      {op::kMin, [](Real a, Real b) { return std::isnan(a) || a < b || (a == b && std::signbit(a)) ? a : b; }, 0},
  };
  for_every_target([&] {
    for (const auto& entry : cases) {
      check_pairs<float>(entry.op, entry.exact, entry.ulps);
      check_pairs<double>(entry.op, entry.exact, entry.ulps);
    }
  });
}

TEST(SpecialFunctions, MatchClosedForms) {
  const auto at = [](const OpDef& op, std::initializer_list<double> arguments) {
    std::vector<Tensor> inputs;
    for (const double argument : arguments) inputs.push_back(Tensor::scalar(argument));
    return evaluate(op, {}, inputs)[0].item<double>();
  };
  constexpr double kPi = std::numbers::pi;
  EXPECT_NEAR(at(op::kLgamma, {5}), std::log(24), 1e-12);
  EXPECT_NEAR(at(op::kDigamma, {1}), -std::numbers::egamma, 1e-12);
  EXPECT_NEAR(at(op::kIgamma, {1, 2}), 1 - std::exp(-2), 1e-12);
  EXPECT_NEAR(at(op::kIgammac, {0.5, 4}), std::erfc(2), 1e-12);
  EXPECT_NEAR(at(op::kPolygamma, {1, 0.5}), kPi * kPi / 2, 1e-12);
  EXPECT_NEAR(at(op::kZeta, {2, 1}), kPi * kPi / 6, 1e-12);
  EXPECT_NEAR(at(op::kBetainc, {3, 1, 0.5}), 0.125, 1e-12);
  EXPECT_EQ(at(op::kZeta, {1e30, 0}), INFINITY);
  EXPECT_THROW(at(op::kZeta, {2, -1e15 + 0.5}), Error);
}

}  // namespace
}  // namespace assay
