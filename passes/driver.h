#pragma once

#include <span>

#include "passes/pipeline.h"

namespace assay {

/// `apply_rules` for the rules of several passes, stopping after `max_rewrites`. `report`, if given, must have one
/// entry per pass; it receives their statistics and the last rewrite. Such a full run also follows unknown lengths.
int64_t apply_passes(Graph& graph, std::span<const Pass> passes,
                     int64_t max_rewrites = std::numeric_limits<int64_t>::max(), PassReport* report = nullptr);

/// Whether nothing uses the node, and it has no effect.
bool is_dead(const Node& node);

}  // namespace assay
