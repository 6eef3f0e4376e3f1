#include "validate/verdict/gain_fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/ops/ops.h"
#include "core/signature.h"

// All weights treat the result as one more run. If it is sound, the runs then show how much its figures scatter.
namespace assay {
namespace {

constexpr double kMinFreedom = 3;
/// The shares of the mean variance that are added to that of each row and each column, as both are rough estimates.
constexpr double kRowRidge = 0.05, kColumnRidge = 0.3;
constexpr int64_t kMaxColumns = 1024, kMinRowsPerColumn = 4;

Tensor times(const Tensor& a, const Tensor& b) { return compute(op::kMul, {a, b}); }

Tensor mean_over(const Tensor& x, const Dims& axes) {
  return compute(op::kReduceMean, {x, Tensor::i64s(axes)}, {{"keep_dims", true}});
}

Tensor as_rows(const Tensor& x, int64_t length) { return x.reshaped({x.size() / length, length}); }

/// The inner product of each row of `a` with each row of `b`.
std::vector<double> inner_products(const Tensor& a, const Tensor& b, int64_t length) {
  return compute(op::kMatMul, {as_rows(a, length), as_rows(b, length)}, {{"transpose_b", true}}).to_vector<double>();
}

}  // namespace

GainFit::GainFit(std::span<const Scatter> samples) {
  for (size_t position = 0; position < samples.size(); ++position) {
    Tensors members = samples[position].runs;
    const int64_t runs = std::ssize(members);
    if (runs <= kMinFreedom) continue;
    members.push_back(samples[position].result);
    const Tensor all = stack(members).cast(DType::f64);
    const Tensor mean = mean_over(all.rows(0, runs), {0}).row(0), residuals = compute(op::kSub, {all, mean});
    const Tensor variances = mean_over(times(residuals, residuals), {0, 2}).row(0);
    const double ridge = kRowRidge * mean_over(variances, {0}).item<double>();
    if (ridge == 0) continue;
    const Tensor weights =
        compute(op::kPow, {compute(op::kAdd, {variances, Tensor::scalar(ridge)}), Tensor::scalar(-0.5)});
    Sample sample{position, mean, times(residuals, weights), weights};

    const std::vector<double> gram = inner_products(sample.residuals, sample.residuals, members[0].size());
    double trace = 0, squares = 0;
    for (int64_t i = 0; i < runs; ++i) {
      trace += gram[i * (runs + 2)];
      for (int64_t k = 0; k < runs; ++k) squares += std::pow(gram[i * (runs + 1) + k], 2);
    }
    sample.freedom = trace * trace / squares;
    sample.excess = std::max(1.0, gram.back() * (runs - 1) / trace * runs / (runs + 1));
    if (sample.freedom >= kMinFreedom) samples_.push_back(std::move(sample));
  }
  if (has_evidence()) fit_column_weights();
}

void GainFit::fit_column_weights() {
  const int64_t columns = samples_[0].residuals.dim(-1);
  double rows = 0;
  for (const Sample& sample : samples_) {
    if (sample.residuals.dim(-1) != columns) return;
    rows += sample.freedom * sample.residuals.dim(1);
  }
  if (columns > kMaxColumns || rows < kMinRowsPerColumn * columns) return;
  Tensor covariance = Tensor::zeros(DType::f64, {columns, columns});
  for (const Sample& sample : samples_) {
    const Tensor all = as_rows(sample.residuals, columns);
    covariance = compute(op::kAdd, {covariance, compute(op::kMatMul, {all, all}, {{"transpose_a", true}})});
  }
  double* entries = covariance.mutable_data<double>();
  double trace = 0;
  for (int64_t i = 0; i < columns; ++i) trace += entries[i * (columns + 1)];
  for (int64_t i = 0; i < columns; ++i) entries[i * (columns + 1)] += kColumnRidge * trace / columns;
  // Weighted residuals have a variance of about 1.
  column_weights_ = times(compute(op::kInverse, {covariance}), Tensor::scalar(trace / columns));
}

/// One sample along one direction.
struct GainFit::Projection {
  const Sample* sample;
  std::vector<double> scores;  // Of the runs, and last the result.
  double information;          // The score of a step of 1.
};

std::vector<GainFit::Projection> GainFit::project(std::span<const Tensor> directions) const {
  std::vector<Projection> projections;
  for (const Sample& sample : samples_) {
    if (!directions[sample.position] || directions[sample.position].dims() != sample.mean.dims()) continue;
    const Tensor direction = times(directions[sample.position].cast(DType::f64), sample.row_weights);
    const Tensor filter = column_weights_ ? compute(op::kMatMul, {direction, column_weights_}) : direction;
    projections.push_back({&sample, inner_products(sample.residuals, filter, filter.size()),
                           inner_products(direction, filter, filter.size())[0]});
  }
  return projections;
}

GainFit::Estimate GainFit::combine(std::span<const Projection> projections, bool is_at_least_typical) {
  double score = 0, information = 0, variance = 0, uncertainty = 0;
  std::vector<double> totals;  // Of each run over the samples.
  for (const auto& [sample, scores, own_information] : projections) {
    const double runs = scores.size() - 1;
    const double share = std::sqrt((runs + 1) / (runs - 1) / runs * sample->excess);
    totals.resize(std::max(totals.size(), scores.size() - 1));
    for (size_t i = 0; i + 1 < scores.size(); ++i) {
      variance += std::pow(share * scores[i], 2);
      totals[i] += share * scores[i];
    }
    score += scores.back();
    information += own_information;
    uncertainty += own_information * own_information / sample->freedom;
  }
  // Samples can share a tie. A run then breaks it alike in all of them, so their scores add up.
  variance = std::max(variance, std::inner_product(totals.begin(), totals.end(), totals.begin(), 0.0));
  if (is_at_least_typical) variance = std::max(variance, information);
  if (!(variance > 0 && information > 0)) return {};
  // Student's t with Satterthwaite's degrees of freedom, turned into a normal deviation of the same chance.
  const double freedom = information * information / uncertainty;
  return {score / information, std::sqrt((freedom - 0.5) * std::log1p(score * score / variance / freedom))};
}

GainFit::Estimate GainFit::along(std::span<const Tensor> directions) const {
  return combine(project(directions), false);
}

GainFit::Estimate GainFit::along_best_of(int64_t choices, std::span<const Tensor> directions) const {
  const std::vector<Projection> all = project(directions);
  Estimate estimate = combine(all, true);
  for (size_t i = 0; i < all.size(); ++i) {
    std::vector<Projection> others = all;
    others.erase(others.begin() + i);
    estimate.sigmas = std::min(estimate.sigmas, combine(others, true).sigmas);
  }
  // The chance of so many tries is their number times that of one.
  estimate.sigmas = std::sqrt(std::max(0.0, estimate.sigmas * estimate.sigmas - 2 * std::log(choices)));
  return estimate;
}

}  // namespace assay
