#pragma once

#include <string>
#include <vector>

#include "core/graph.h"

namespace assay {

/// Whether a Loop carries nothing and cannot stop early, so that its iterations may run in any order.
bool has_independent_iterations(const Node& loop);

/// Splits each recurrent Loop whose body holds heavy work that is not part of the recurrence: what needs no carried
/// value goes to an independent Loop before it, and what no carried value needs to one after it. A loop that can stop
/// early is left whole, so that nothing of an iteration that never happens is computed. Bit-exact.
void split_loops(Graph& graph);

/// How a Loop of a graph that the passes have simplified will run, and why.
struct LoopDescription {
  std::string name;
  int depth = 0;  ///< 0 for a loop of the main graph.
  std::string how;
};
std::vector<LoopDescription> describe_loops(const Graph& graph);

}  // namespace assay
