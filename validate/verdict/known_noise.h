#pragma once

#include <map>
#include <optional>
#include <vector>

#include "validate/verdict/compare.h"

namespace assay {

/// The noise that was measured on some samples of a tensor, for judging others without measuring them.
class KnownNoise {
 public:
  /// How far a sample may differ in units of that noise: at one element of a small tensor, and as an RMS.
  static constexpr double kMaxRatio = 20, kRmsRatio = 4;

  void add(const Tensor& want, std::vector<double> noise);
  /// How many errors of a sample of this shape are too large for the noise at their positions, times `margin`. None are
  /// if they are small both singly and as an RMS. Nothing if no measured sample gives such positions.
  std::optional<int64_t> count_unexplained(const Dims& dims, const Excess& excess, double margin = 1);

 private:
  struct Profile {
    std::vector<double> inverse_noise;
    double magnitude = 0;    // Of the largest measured sample.
    double faint_share = 0;  // The most elements of one that noise can change in their third digit.
  };
  const Profile* find(const Dims& dims);

  std::map<Dims, Profile> measured_;
  Profile derived_;  // The latest that was made for another shape.
  Dims derived_dims_;
};

}  // namespace assay
