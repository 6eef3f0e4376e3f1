#pragma once

#include "core/graph.h"

namespace assay {

/// Turns MatMul, elementwise steps, Softmax and MatMul on static shapes, with the Transposes around them, into one node
/// that gives the same bits. It reads each head where it lies, and its scores never leave the cache.
void fuse_attention(Graph& graph);

}  // namespace assay
