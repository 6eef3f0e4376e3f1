#pragma once

#include "core/builder.h"

namespace assay {

/// Bit i of each mask says how to read entry i of the slice. Where several apply, the first one listed here wins.
struct SliceMasks {
  uint64_t ellipsis = 0;  ///< `...`: as many whole axes as the other entries leave.
  uint64_t new_axis = 0;  ///< Inserts an axis of length 1.
  uint64_t shrink = 0;    ///< Takes the position `begin`, and drops the axis.
  uint64_t begin = 0;     ///< Starts at the edge, whatever `begin` holds.
  uint64_t end = 0;       ///< Ends at the edge, whatever `end` holds.
};

/// NumPy's `x[a:b:c, i, ..., None]`, as TensorFlow and OpenVINO encode it. `begin`, `end` and `strides` (null for ones)
/// are integer vectors of one static length. Their values and the rank of `x` may be unknown.
Value* strided_slice(Builder& b, Value* x, Value* begin, Value* end, Value* strides, const SliceMasks& masks);

}  // namespace assay
