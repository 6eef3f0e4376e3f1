#pragma once

#include <optional>
#include <span>

#include "core/function_ref.h"
#include "validate/zoo/job.h"
#include "validate/zoo/zoo.h"

namespace assay {

struct CaseTask {
  CaseJob job;
  std::optional<double> timeout;

  /// In arbitrary units, above 0.
  double estimated_work() const;
  int64_t estimated_memory() const;
};

/// Runs the tasks, largest first, in the workers that the options name. Calls `on_result` with the index of each as it
/// ends, and gives up the rest as soon as `carries_on` says no.
void run_tasks(std::span<const CaseTask> tasks, const ZooOptions& options,
               FunctionRef<void(size_t, CaseResult)> on_result, FunctionRef<bool()> carries_on);

}  // namespace assay
