#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "validate/result.h"
#include "validate/samples/dataset.h"

namespace assay {

/// A model, and everything that it is judged against. `check`, `diff` and `convert` differ in how they make one.
struct Trial {
  /// As read. Each target has its `output`; those of intermediates that the model does not return come last.
  Model model;
  size_t own_outputs = 0;  ///< How many outputs it has without those.
  std::vector<Target> targets;
  /// The model that it was converted from, or null: it takes the same inputs, and gives each target but the
  /// intermediates.
  std::unique_ptr<Graph> source;

  int64_t samples = 0;
  std::function<std::string(int64_t)> id;
  std::function<Sample(int64_t)> sample;
  std::function<Sample(int64_t, int64_t)> block;  ///< As `Dataset::block`; may be empty.

  /// The positions, among the targets, of those that the source gives.
  std::vector<int> source_targets() const;
  /// A copy of the model's graph that gives just these targets.
  std::unique_ptr<Graph> graph_for(const std::vector<int>& positions) const;
};

/// When to look for the nodes at which error is made.
enum class Search : uint8_t { never, on_failure, always };

/// Judges the model after the passes, explains a failure, and adds all that to `result`. Throws Error if the model
/// cannot be run. Compressed constants of the model are replaced by the source's. Returns the first sample that fails.
std::optional<int64_t> run_trial(Trial& trial, const Options& options, Search search, ModelResult& result);

}  // namespace assay
