#pragma once

#include <optional>
#include <vector>

#include "runtime/program.h"
#include "validate/verdict/jitter.h"

namespace assay {

/// The rounding noise of every element of every output, on one sample.
class Measurement {
 public:
  /// Runs the graph in f64, and four times with jitter. `declared` states the rounding beyond the graph's own.
  /// The graph must outlive this.
  Measurement(const Graph& graph, Tensors inputs, const Jitter& declared, int64_t max_trips);

  /// Twelve more runs. Most have their jitter amplified, so that they cross any boundary that lies within noise.
  void refine();
  /// A new measurement of the same sample, as if operands and results were rounded to `precision`.
  Measurement with_precision(DType precision) const;

  /// The f64 result, flattened if it is a list.
  const Tensor& truth(int output) const { return outputs_[output].truth; }
  /// The spread of the runs around the truth, per element. It has no floor.
  std::vector<double> noise(int output) const;
  /// Whether some run gave an element of an integer or boolean output this value, or nearly so if it is quantized.
  bool may_be(int output, int64_t element, int64_t value) const;
  /// Where ties are so many that every run strays about equally far, as in a quantized network: the largest RMS
  /// deviation of a run. No sound implementation can stray much further.
  std::optional<double> saturated_deviation(int output) const;
  /// Whether the runs broke some tie in different ways.
  bool has_ties() const { return has_ties_; }
  bool has_decisions() const { return decisions_ != 0; }
  bool is_refined() const { return runs_ > kFirstRuns; }

 private:
  static constexpr int kFirstRuns = 4;

  struct Spread {
    Tensor truth;
    std::vector<double> norms;       ///< Of the deviations in the runs that decided as the truth did.
    std::vector<double> peaks;       ///< The largest deviation in the others.
    std::vector<double> deviations;  ///< The RMS deviation of each of those.
    Tensors outcomes;                ///< For integers and booleans, the results that differ from the truth.
    int64_t quantized_reach = 0;
  };

  void add_runs(double gain);
  void add_result(Spread& spread, const Tensor& result, double gain, bool is_flipped);

  const Graph* graph_;
  int64_t max_trips_;
  Tensors inputs_;
  Jitter declared_;
  std::vector<Spread> outputs_;
  uint64_t decisions_ = 0;
  int runs_ = 0, steady_runs_ = 0;
  bool has_ties_ = false;
};

}  // namespace assay
