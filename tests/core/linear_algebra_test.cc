#include <algorithm>
#include <complex>
#include <numbers>

#include "core/text_ir.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

Tensor product(const Tensor& a, const Tensor& b, bool transpose_b = false) {
  return compute(op::kMatMul, {a, b}, {{"transpose_b", transpose_b}});
}

TEST(LinearAlgebra, ResultsSatisfyTheirDefinitions) {
  const Tensor a = random_tensor({3, 5, 5}, 1, DType::f64), b = random_tensor({3, 5, 2}, 2, DType::f64);
  EXPECT_TRUE(is_close(product(a, compute(op::kSolve, {a, b})), b, 0, 1e-12));
  EXPECT_TRUE(is_close(product(compute(op::kInverse, {a}), product(a, b)), b, 0, 1e-12));

  const Tensor gram = product(a, a, true), lower = compute(op::kCholesky, {gram});
  EXPECT_TRUE(is_close(product(lower, lower, true), gram, 0, 1e-12));
  EXPECT_EQ(lower.at<double>(1), 0);

  for (const Tensor& x : {b, b.reshaped({3, 2, 5})}) {
    const std::vector<Tensor> thin = evaluate(op::kSvd, {}, {&x, 1}),
                              full = evaluate(op::kSvd, {{"full", true}}, {&x, 1});
    EXPECT_TRUE(
        is_close(product(compute(op::kMul, {thin[1], thin[0].reshaped({3, 1, 2})}), thin[2], true), x, 0, 1e-12));
    EXPECT_GT(thin[0].at<double>(0), thin[0].at<double>(1));
    EXPECT_TRUE(is_close(product(product(full[1], full[1], true), x), x, 0, 1e-12));
  }
}

TEST(LinearAlgebra, HandlesSingularMatrices) {
  const Tensor matrices = parse_tensor("[0, 2, 3, 4, 1, 2, 2, 4]:f32").reshaped({2, 2, 2});
  EXPECT_TRUE(is_close(compute(op::kDeterminant, {matrices}), parse_tensor("[-6, 0]:f32")));
  EXPECT_EQ(error_of([&] { compute(op::kInverse, {matrices}); }), "the matrix is not invertible");
  EXPECT_TRUE(std::isnan(compute(op::kCholesky, {matrices}).at<double>(0)));
  EXPECT_EQ(compute(op::kDeterminant, {Tensor(DType::f32, {0, 0})}).item<double>(), 1);
  EXPECT_THROW(compute(op::kInverse, {matrices.reshaped({4, 2})}), Error);
}

TEST(Dft, MatchesItsSum) {
  for (const int64_t n : {1, 2, 7, 12, 64}) {
    const Tensor x = random_tensor({2, n, 2}, n, DType::f64);
    std::vector<double> want;
    for (int64_t k = 0; k < 2 * n; ++k) {
      std::complex<double> sum;
      for (int64_t j = 0, at = k / n * n * 2; j < n; ++j, at += 2) {
        sum += std::complex(x.at<double>(at), x.at<double>(at + 1)) *
               std::polar(1.0, -2 * std::numbers::pi * (j * k % n) / n);
      }
      want.insert(want.end(), {sum.real(), sum.imag()});
    }
    const Tensor spectrum = Tensor::of(x.dims(), want);
    EXPECT_TRUE(is_close(compute(op::kDft, {x}), spectrum, 0, 1e-12));
    EXPECT_TRUE(is_close(compute(op::kDft, {spectrum}, {{"inverse", true}}), x, 0, 1e-12));
  }
}

TEST(Random, HasTheRightRangeAndMoments) {
  const auto draw = [](const OpDef& op, DType dtype) {
    return compute(op, {Tensor::i64s({20000})}, {{"dtype", dtype}});
  };
  const auto mean = [](const Tensor& x) { return compute(op::kReduceMean, {x, Tensor::i64s({0})}).item<double>(); };
  const Tensor uniform = draw(op::kRandomUniform, DType::bf16), normal = draw(op::kRandomNormal, DType::f32);
  EXPECT_GE(std::ranges::min(uniform.to_vector<double>()), 0);
  EXPECT_LT(std::ranges::max(uniform.to_vector<double>()), 1);
  EXPECT_NEAR(mean(uniform), 0.5, 0.02);
  EXPECT_NEAR(mean(normal), 0, 0.05);
  EXPECT_NEAR(mean(compute(op::kMul, {normal, normal})), 1, 0.07);
  EXPECT_FALSE(identical(normal, draw(op::kRandomNormal, DType::f32)));
}

}  // namespace
}  // namespace assay
