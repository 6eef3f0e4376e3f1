#pragma once

#include <array>
#include <span>
#include <vector>

#include "validate/verdict/noise.h"

/// A tie has only two outcomes. So where ties are few, the runs repeat each other, and a sound result repeats one too.
namespace assay {

/// Whether two results differ somewhere by far more than f32's rounding does.
bool lie_apart(const Tensor& a, const Tensor& b);

/// How well a result of one sample, and each run, is repeated by the other runs.
class Coincidence {
 public:
  Coincidence(const Measurement& measurement, int output, const Tensor& result);

  /// Whether the result is new, though many runs are not. More runs would then make that more telling.
  bool is_suspicious() const;

  /// A bound on the chance that sound results of these samples are together as new as they are.
  friend double chance_of(std::span<const Coincidence> samples);

 private:
  /// For the runs and last the result: the share of them all that are about as new. Newness is measured in two ways: by
  /// the elements in which the nearest run differs, and by those whose value no run gives.
  std::array<std::vector<double>, 2> rarities_;
};

}  // namespace assay
