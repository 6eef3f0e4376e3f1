#pragma once

#include "core/graph.h"

/// Rewrites for speed that only a `Program` makes: what they produce is never written to a file.
namespace assay {

/// Once per program, on symbolic shapes: gives convolutions and pools their channels last, and cancels the Transposes
/// between them.
void lower_for_runtime(Graph& graph);

/// On the graph of each plan, whose shapes are numbers: folds bias, residual and activation into the product before
/// them, and chooses how each convolution is computed. No choice depends on the length of the leading axis.
void fuse_for_runtime(Graph& graph);

}  // namespace assay
