#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/program.h"
#include "validate/verdict/measured_graph.h"

namespace assay {

/// The first rows of a result, as an f32 matrix whose columns are its last axis. What is not finite becomes zero.
Tensor excerpt_of(const Tensor& result);

/// The rounding noise of every element of every output, on one sample.
class Measurement {
 public:
  /// Runs the graph in f64, and four times with jitter. The graph must outlive this.
  Measurement(MeasuredGraph& measured, Tensors inputs);

  /// Twelve more runs, the first time. Most have their jitter amplified, so that they cross any boundary that lies
  /// within noise.
  void refine();
  /// As many runs again, to see the rarer ways in which ties are broken.
  void double_runs();
  /// Another measurement of the same sample, as if operands and results were rounded to f16. It is made once.
  Measurement& in_f16();

  /// The f64 result, flattened if it is a list.
  const Tensor& truth(int output) const { return outputs_[output].truth; }
  /// The spread of the runs around the truth, per element. Only a declared precision gives it a floor.
  std::vector<double> noise(int output) const;
  /// The RMS of that spread over the runs that broke no tie.
  double steady_deviation(int output) const;
  /// Whether some run gave an element of an integer or boolean output this value, or nearly so if it is quantized.
  bool may_be(int output, int64_t element, int64_t value) const;
  /// Where ties are so many that every run strays about equally far, as in a quantized network: the largest RMS
  /// deviation of a run. No sound implementation can stray much further.
  std::optional<double> saturated_deviation(int output) const;
  /// An excerpt of each run's result, if the graph decides anything or rounding to 16 bits is declared.
  const Tensors& excerpts(int output) const { return outputs_[output].excerpts; }
  /// Whether the runs broke some tie in different ways.
  bool has_ties() const { return has_ties_; }
  bool has_decisions() const { return decisions_ != 0; }
  bool is_refined() const { return runs_ > kFirstRuns; }
  static bool is_amplified(int64_t run) { return run >= 2 * kFirstRuns && run < 4 * kFirstRuns; }
  int runs() const { return runs_; }
  /// Of one run, as `DecidingRun::work`.
  double work() const { return work_; }

  const MeasuredGraph& measured() const { return *measured_; }
  const Tensors& inputs() const { return inputs_; }

 private:
  static constexpr int kFirstRuns = 4;

  struct Spread {
    Tensor truth;
    std::vector<double> norms;       ///< Of the deviations in the runs that decided as the truth did.
    std::vector<double> peaks;       ///< The largest deviation in the others.
    std::vector<double> deviations;  ///< The RMS deviation of each of those.
    Tensors outcomes;                ///< For integers and booleans, the results that differ from the truth.
    Tensors excerpts;
    int64_t quantized_reach = 0;
  };

  void add_runs();
  void push_last_roundings();
  void add_result(Spread& spread, const Tensor& result, double gain, bool is_flipped) const;
  /// Notes a result that ties can lead to. Returns the RMS of its errors, if they are floats.
  static double add_outcome(Spread& spread, const Tensor& result);

  MeasuredGraph* measured_;
  Tensors inputs_;
  Jitter declared_;
  std::vector<Spread> outputs_;
  uint64_t decisions_ = 0;
  std::shared_ptr<Measurement> in_f16_;
  double work_ = 0;
  int runs_ = 0, steady_runs_ = 0;
  bool has_ties_ = false;
};

}  // namespace assay
