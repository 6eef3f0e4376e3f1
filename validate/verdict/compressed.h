#pragma once

#include "core/graph.h"

/// Constants that a file stores in f16 and widens before use.
namespace assay {

/// Replaces the casts that widen them by wide constants with the same mark. The other functions see only those.
void widen_compressed(Graph& graph);

/// Whether a constant is one of them, and holds more than such numbers as 0, 0.5 and 6, which were surely exact.
bool may_be_rounded(const Value& constant);
/// How many of those there are, in regions too.
int64_t count_compressed(const Graph& graph);

/// Where a compressed constant is one of the source's, rounded and perhaps transposed, puts the source's in its place.
/// Elements that are not the source's, rounded, stay as they are, and so show as a fault. Returns how many constants
/// were replaced.
int64_t restore_compressed(Graph& graph, const Graph& source);

/// Whether any value of the graph is a 16-bit float, or any sizeable constant could have been one.
bool shows_narrow_floats(const Graph& graph);

/// The epsilon of the coarsest 16-bit type in which a node computes, in regions too; zero if none does.
double narrow_epsilon_of(const Graph& graph);

/// The first Cast, in regions too, that rounds a wider float to 16 bits; null if there is none.
const Node* find_narrowing_cast(const Graph& graph);

}  // namespace assay
