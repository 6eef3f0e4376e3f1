#pragma once

#include <memory>
#include <vector>

#include "core/builder.h"

namespace assay {

/// Whether `batch_graph` applies and gains something. `varies[i]` tells whether input i differs between the runs.
bool can_batch(const Graph& graph, const std::vector<bool>& varies);

/// A graph that does `count` runs at once: the inputs that vary and all outputs get a new first axis, which no op
/// mixes. So runs stay independent whatever the model does with its own axes, and each keeps its bits.
std::unique_ptr<Graph> batch_graph(const Graph& graph, const std::vector<bool>& varies, int64_t count);

/// By value id: whether it depends on one of the marked inputs.
std::vector<bool> dependents_of(const Graph& graph, const std::vector<bool>& marked_inputs);

/// Adds a node with the op, regions and origins of `node`, and returns its outputs.
Values add_like(Builder& builder, const Node& node, Values inputs, const Attributes& attrs);

}  // namespace assay
