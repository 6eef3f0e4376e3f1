#pragma once

#include <vector>

#include "core/model.h"

namespace assay {

/// What a model does with one of its inputs, as far as that decides which values make sense.
struct InputHint {
  enum class Use : uint8_t {
    unknown,
    mask,
    trip_count,
    length,          ///< It decides a shape.
    index,           ///< Into one axis, or into one axis per position of its last axis.
    sorted_indices,  ///< Likewise, and its rows must rise strictly.
  };

  Use use = Use::unknown;
  /// For indices, the length of each axis that they address; zero where that is not known.
  Dims bounds;
  bool may_be_negative = false;
};

/// One per input. Bounds are as exact as the shapes of the graph's inputs are.
std::vector<InputHint> input_hints(const Graph& graph, const std::vector<Port>& ports);

}  // namespace assay
