#pragma once

#include <memory>
#include <vector>

#include "validate/verdict/jitter.h"

namespace assay {

/// A graph whose noise is measured, and what the runs of all its samples share.
struct MeasuredGraph {
  /// `declared` states the rounding beyond the graph's own.
  MeasuredGraph(std::unique_ptr<Graph> as_read, const Jitter& declared, int64_t max_trips);

  /// Its integer weights are ready for use, and its outputs are followed by the operands of `last_roundings`.
  std::unique_ptr<Graph> graph;
  /// The Round nodes that reach an output with no sum or other rounding on the way.
  std::vector<const Node*> last_roundings;
  Jitter declared;
  int64_t max_trips;
  WeightCache weights;
};

}  // namespace assay
