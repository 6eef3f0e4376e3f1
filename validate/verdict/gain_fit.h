#pragma once

#include <span>
#include <vector>

#include "runtime/program.h"

/// Flipped ties scatter a result at random, and a wrong scale moves it in one direction. Over many elements, a small
/// step in a known direction stands out from much larger scatter.
namespace assay {

/// The excerpts of one output of one sample.
struct Scatter {
  Tensors runs;
  Tensor result;
};

/// Weighted least squares for how far the results of some samples lie from the means of their runs, along a direction.
class GainFit {
 public:
  struct Estimate {
    double step = 0;    ///< In units of the direction.
    double sigmas = 0;  ///< How sure that is not zero, as the deviation of a normal variable.
  };

  explicit GainFit(std::span<const Scatter> samples);

  /// Whether any sample has runs of enough variety to estimate their scatter.
  bool has_evidence() const { return !samples_.empty(); }
  /// Takes one excerpt per sample, or no tensor to leave that sample out.
  Estimate along(std::span<const Tensor> directions) const;
  /// The same for a direction that was picked among so many for fitting best. One of them can fit a rare tie, so the
  /// sample that shows most does not count.
  Estimate along_best_of(int64_t choices, std::span<const Tensor> directions) const;

  struct Sample {
    size_t position;
    Tensor mean;         // Of the runs.
    Tensor residuals;    // From the mean of the runs: [runs + 1, rows, columns], the result last.
    Tensor row_weights;  // The inverse of each row's deviation.
    double freedom = 0;  // How many independent runs they are worth.
    double excess = 1;   // The result's scatter over that of a run, if it is more.
  };
  /// Those that have such runs.
  const std::vector<Sample>& samples() const { return samples_; }

 private:
  struct Projection;

  void fit_column_weights();
  std::vector<Projection> project(std::span<const Tensor> directions) const;
  static Estimate combine(std::span<const Projection> projections, bool is_at_least_typical);

  std::vector<Sample> samples_;
  Tensor column_weights_;  // The inverse of the columns' covariance, if there are enough rows to know it.
};

}  // namespace assay
