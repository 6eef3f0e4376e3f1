#include "validate/verdict/remainder.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/ops/ops.h"
#include "core/signature.h"
#include "validate/verdict/statistics.h"

namespace assay {
namespace {

constexpr double kUsualEpsilons = 16;
/// With fewer, the runs would combine to anything.
constexpr int64_t kMinElementsPerRun = 2;
/// Of the largest square; f64 resolves no less.
constexpr double kLeastRidge = 1e-13;

double epsilon_of(const Tensor& excerpt) { return FLT_EPSILON * rms_of(excerpt.to_vector<double>()); }

/// The distance of one member from the nearest other, or from the truth.
double isolation_of(const Tensor& gram, int64_t member) {
  const int64_t count = gram.dim(0);
  const auto product = [&](int64_t a, int64_t b) { return gram.data<double>()[a * count + b]; };
  double least = product(member, member);
  for (int64_t other = 0; other < count; ++other) {
    if (other != member)
      least = std::min(least, product(member, member) + product(other, other) - 2 * product(member, other));
  }
  return std::sqrt(least);
}

}  // namespace

bool may_leave_a_remainder(const Tensor& a, const Tensor& b) {
  const Tensor wanted = excerpt_of(b);
  return rms_of(compute(op::kSub, {excerpt_of(a), wanted}).to_vector<double>()) > kUsualEpsilons * epsilon_of(wanted);
}

Remainder Remainder::of(const Measurement& measurement, int output, const Tensor& excerpt) {
  Tensors members = measurement.excerpts(output);
  const int64_t runs = std::ssize(members), size = excerpt.size();
  if (runs == 0 || size < kMinElementsPerRun * runs) return {};
  members.push_back(excerpt);
  const Tensor truth = excerpt_of(measurement.truth(output));
  const Tensor distances =
      compute(op::kSub, {stack(members).cast(DType::f64), truth.cast(DType::f64)}).reshaped({runs + 1, size});
  Tensor gram = compute(op::kMatMul, {distances, distances}, {{"transpose_b", true}});

  double* squares = gram.mutable_data<double>();
  const double ridge = std::max(
      {std::pow(epsilon_of(truth), 2) * size, kLeastRidge * *std::max_element(squares, squares + gram.size()), 1e-100});
  for (int64_t i = 0; i <= runs; ++i) squares[i * (runs + 2)] += ridge;
  // A diagonal element of the inverse is the inverse of the square that the other members leave of this one.
  const Tensor inverse = compute(op::kInverse, {gram});
  std::vector<double> left;
  for (int64_t i = 0; i <= runs; ++i) left.push_back(1 / std::sqrt(inverse.at<double>(i * (runs + 2))));
  const double own = left.back();
  left.pop_back();
  const double typical = median_of(left), own_isolation = isolation_of(gram, runs);
  // A run with a rare combination of ties leaves what they do together. A result that is near some run has none such.
  for (int64_t i = 0; i < runs; ++i) left[i] *= std::min(1.0, own_isolation / isolation_of(gram, i));
  return {own / typical, own / std::ranges::max(left)};
}

}  // namespace assay
