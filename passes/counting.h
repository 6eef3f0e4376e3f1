#pragma once

#include <optional>

#include "core/graph.h"

/// What can be proved about the one-element integers that steer loops and lists.
namespace assay {

/// The value behind views, and behind Casts that keep every number.
Value* bare_number(Value* value);

/// Whether two one-element integers are provably equal, whatever their types and ranks.
bool same_number(Value* a, Value* b);

/// In iteration i of a Loop, `offset + i`, or `offset - i` if it descends.
struct IterationIndex {
  Dim offset = 0;
  bool descends = false;
};
/// For a value of the Loop's body.
std::optional<IterationIndex> iteration_index(const Value* value);

}  // namespace assay
