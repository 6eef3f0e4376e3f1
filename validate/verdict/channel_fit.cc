#include "validate/verdict/channel_fit.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "validate/verdict/statistics.h"

namespace assay {

ChannelFit::ChannelFit(const GainFit& fit, std::span<const Dims> shapes, int axis)
    : fit_(fit), shapes_(shapes), axis_(axis) {
  for (const Sample& sample : fit.samples()) {
    for_each_element(sample, [&](int64_t, int64_t, int64_t channel) { channels_ = std::max(channels_, channel + 1); });
    rms_ += rms_of(sample.mean.to_vector<double>()) / fit.samples().size();
  }
}

template <class Visit>
void ChannelFit::for_each_element(const Sample& sample, const Visit& visit) const {
  const Dims& shape = shapes_[sample.position];
  const int64_t stride = strides_of(shape)[axis_], count = shape[axis_];
  const int64_t rows = sample.mean.dim(0), columns = sample.mean.dim(1);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t first = row * columns, channel = first / stride % count;
    for (int64_t i = 0; i < columns; ++i) visit(first + i, row, stride == 1 && count > 1 ? i : channel);
  }
}

std::vector<double> ChannelFit::scores_of(const Sample& sample, int64_t member, const Tensor& basis) const {
  std::vector<double> scores(channels_);
  const double *residuals = sample.residuals.data<double>() + member * basis.size(), *steps = basis.data<double>(),
               *weights = sample.row_weights.data<double>();
  for_each_element(sample, [&](int64_t i, int64_t row, int64_t channel) {
    scores[channel] += residuals[i] * steps[i] * weights[row];
  });
  return scores;
}

Tensor ChannelFit::direction_of(const Sample& sample, const Tensor& basis, std::span<const double> factors) const {
  std::vector<double> values = basis.to_vector<double>();
  for_each_element(sample, [&](int64_t i, int64_t, int64_t channel) { values[i] *= factors[channel]; });
  return Tensor::of(basis.dims(), values);
}

Tensor ChannelFit::level_for(const Sample& sample) const {
  return Tensor::of(sample.mean.dims(), std::vector<double>(sample.mean.size(), rms_));
}

ChannelFit::Channel ChannelFit::worst_channel(FunctionRef<Tensor(const Sample&)> basis_of) const {
  std::vector<double> totals(channels_), squares(channels_);
  for (const Sample& sample : fit_.samples()) {
    const Tensor basis = basis_of(sample);
    std::vector<double> scores;
    for (int64_t member = 0; member < sample.residuals.dim(0); ++member) {
      scores = scores_of(sample, member, basis);
      for (int64_t i = 0; i < channels_; ++i) squares[i] += scores[i] * scores[i];
    }
    std::ranges::transform(totals, scores, totals.begin(), std::plus());
  }
  for (int64_t i = 0; i < channels_; ++i) totals[i] = squares[i] > 0 ? totals[i] * totals[i] / squares[i] : 0;
  const int64_t worst = std::ranges::max_element(totals) - totals.begin();

  std::vector<double> only_worst(channels_);
  only_worst[worst] = 1;
  Tensors directions(shapes_.size());
  for (const Sample& sample : fit_.samples())
    directions[sample.position] = direction_of(sample, basis_of(sample), only_worst);
  return {fit_.along_best_of(channels_, directions), worst};
}

ChannelFit::Channel ChannelFit::worst_gain() const {
  return worst_channel([](const Sample& sample) { return sample.mean; });
}

ChannelFit::Channel ChannelFit::worst_offset() const {
  return worst_channel([&](const Sample& sample) { return level_for(sample); });
}

// No sample's direction depends on its own result, so they are as fair to test as fixed ones.
GainFit::Estimate ChannelFit::shared_offsets() const {
  std::vector<double> so_far(channels_);
  Tensors directions(shapes_.size());
  for (const Sample& sample : fit_.samples()) {
    const Tensor level = level_for(sample);
    directions[sample.position] = direction_of(sample, level, so_far);
    std::ranges::transform(so_far, scores_of(sample, sample.residuals.dim(0) - 1, level), so_far.begin(), std::plus());
  }
  const auto [step, sigmas] = fit_.along(directions);
  return {step * rms_of(so_far), step > 0 ? sigmas : 0};
}

}  // namespace assay
