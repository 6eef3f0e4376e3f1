#pragma once

#include "formats/common/composites.h"

namespace assay::composite {

/// What a batch norm in training takes from its batch: vectors with an entry for each channel, and the axes reduced.
struct Moments {
  Expr mean, variance;
  Dims axes;
};

inline Moments moments_by_channel(Expr x, int64_t channel_axis) {
  Dims axes = axis_range(0, x->rank());
  std::erase(axes, normalize_axis(channel_axis, x->rank()));
  const Expr mean = x.reduce(op::kReduceMean, axes, true), centered = x - mean;
  return {mean.squeeze(axes), (centered * centered).reduce(op::kReduceMean, axes, false), axes};
}

}  // namespace assay::composite
