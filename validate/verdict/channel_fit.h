#pragma once

#include <span>
#include <vector>

#include "validate/verdict/gain_fit.h"

namespace assay {

/// Looks for errors that follow one axis of an output, as those of a wrong bias or a wrong channel do. Their direction
/// is not known beforehand, so it is taken from the results.
class ChannelFit {
 public:
  struct Channel : GainFit::Estimate {
    int64_t index = 0;
  };

  /// `shapes` are those of the whole results of all samples given to `fit`. Both must outlive this.
  ChannelFit(const GainFit& fit, std::span<const Dims> shapes, int axis);

  /// The channel that is most surely too large or too small, by a share of its own values.
  Channel worst_gain() const;
  /// The channel that is most surely shifted, by a share of the output's RMS.
  Channel worst_offset() const;
  /// How far each sample is shifted as those before it are, in all channels at once, as a share of the output's RMS.
  GainFit::Estimate shared_offsets() const;

 private:
  using Sample = GainFit::Sample;

  /// Calls `visit` with each element of a sample's excerpt, its row and its channel.
  template <class Visit>
  void for_each_element(const Sample& sample, const Visit& visit) const;
  /// For each channel, how far a run or the result lies along `basis`: what a step of 1 adds to each element.
  std::vector<double> scores_of(const Sample& sample, int64_t member, const Tensor& basis) const;
  Tensor direction_of(const Sample& sample, const Tensor& basis, std::span<const double> factors) const;
  Channel worst_channel(FunctionRef<Tensor(const Sample&)> basis_of) const;
  Tensor level_for(const Sample& sample) const;

  const GainFit& fit_;
  std::span<const Dims> shapes_;
  int axis_;
  int64_t channels_ = 0;
  double rms_ = 0;
};

}  // namespace assay
