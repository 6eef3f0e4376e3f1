#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/plan.h"

namespace assay {

/// A graph that runs many times on inputs of the same shapes: a model on its samples, or the body of a loop whose
/// iterations are independent. It keeps a plan for one run, and one for each number of runs that it merges.
class Executable {
 public:
  /// `varies[i]` tells whether input i differs between the runs of one call of `run_stacked`.
  Executable(std::unique_ptr<Graph> graph, std::vector<bool> varies, RunContext& context);

  const Plan& plan() const { return single_; }
  /// The fastest for one run that has the available threads to itself.
  const Plan& plan_for_threads() const;
  /// How many runs are worth merging; 1 if none are.
  int64_t preferred_batch() const { return preferred_batch_; }
  /// The estimate for `count` runs, merged as far as that is preferred.
  Cost cost(double count) const;

  /// Runs `count` times, at least once, in parallel. The inputs that vary and all outputs have one more, leading axis.
  /// A failure is that of the first run that fails; `unit` names a run in its message.
  Tensors run_stacked(std::span<const Tensor> inputs, int64_t count, std::string_view unit) const;

 private:
  int64_t choose_batch() const;
  /// Null if the graph cannot be merged.
  const Plan* merged_plan(int64_t batch) const;
  Tensors select(std::span<const Tensor> inputs, int64_t begin, int64_t batch, bool merged) const;
  Tensors run_in_blocks(std::span<const Tensor> inputs, int64_t count) const;
  Tensors run_one_by_one(std::span<const Tensor> inputs, int64_t count, std::string_view unit) const;

  std::unique_ptr<Graph> graph_;
  std::vector<bool> varies_;
  RunContext& context_;
  Plan single_;
  bool has_static_outputs_;
  int64_t preferred_batch_;
  mutable std::once_flag has_staggered_;
  mutable std::unique_ptr<Plan> staggered_;  // Null unless there are stacked loops.
  mutable std::mutex mutex_;
  mutable std::map<int64_t, std::unique_ptr<Plan>> merged_;
};

}  // namespace assay
