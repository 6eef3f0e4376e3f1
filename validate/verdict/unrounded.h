#pragma once

#include <string>
#include <vector>

#include "core/graph.h"

/// A quantized graph as a smooth function: without its roundings it has no ties, and so only f32's noise.
namespace assay {

/// The Round nodes that depend on an input's elements.
struct Roundings {
  static Roundings of(const Graph& graph);
  bool operator==(const Roundings&) const = default;

  int count = 0;
  int depth = 0;  ///< The most of them on one path.
};

/// What takes the place of a rounding.
enum class Smoothing : uint8_t {
  identity,
  /// A gentle wave that keeps whole numbers, so that the width of a step still shows. Unlike a rounding, it has an
  /// effect when it is applied twice.
  wave,
};

/// Replaces those roundings, and computes the integers that follow from them as floats. A rounding stays where whole
/// numbers are needed, as for an index, and in regions.
void remove_roundings(Graph& graph, Smoothing smoothing);

/// Adds a scalar f32 input for each place where a scale acts, as a further factor there: where integers are turned back
/// into real values, and in products with fixed weights. Returns those places, in the file's words.
std::vector<std::string> add_gain_inputs(Graph& graph);

}  // namespace assay
