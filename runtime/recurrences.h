#pragma once

#include <memory>

#include "core/graph.h"

/// Rewrites that shorten the chain of steps which recurrent loops must take one after another.
namespace assay {

/// In a recurrent Loop, turns `MatMul(Concat(x, h), W)` into a product for each part if only one depends on the carried
/// values, so that `split_loops` can hoist the other. That changes the order of a sum.
void separate_joined_products(Graph& graph);

/// A copy in which recurrent Loops that feed each other are cut into stretches of time, so that one can start on a
/// stretch while the other goes on to the next. Null if there are none that gain. Bit-exact.
std::unique_ptr<Graph> with_staggered_loops(const Graph& graph, int64_t max_trips);

}  // namespace assay
