#pragma once

#include <span>

#include "passes/rewrite.h"

namespace assay {

/// Bit-exact rules that merge and cancel Transposes, and move them towards the outputs so that they meet: through
/// elementwise ops (constants and operands such as [N,C,1,1] are rearranged), BatchNorm, Concat, Split, Slice, Pad,
/// Tile, Resize, Squeeze, Unsqueeze and the like. A Transpose that moves only axes of length 1 becomes a Reshape.
/// Transposes only ever move forward, so the rules converge. To change a node's layout, put Transposes around it and
/// call `apply_rules` with these.
std::span<const Rule> transpose_rules();

/// The same through reductions, Softmax and Resize's interpolation, where the order of a sum may change.
std::span<const Rule> reordering_transpose_rules();

}  // namespace assay
