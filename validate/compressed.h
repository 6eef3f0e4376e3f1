#pragma once

#include "core/graph.h"

/// Constants that a file stores in f16 and widens before use.
namespace assay {

/// How many there are, in regions too, leaving out those that f16 surely holds exactly.
int64_t count_compressed(const Graph& graph);

/// Where a compressed constant is one of the source's, rounded and perhaps transposed, puts the source's in its place.
/// Elements that are not the source's, rounded, stay as they are, and so show as a fault. Returns how many constants
/// were replaced.
int64_t restore_compressed(Graph& graph, const Graph& source);

}  // namespace assay
