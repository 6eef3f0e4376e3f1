#pragma once

#include "core/graph.h"

namespace assay {

/// Turns each connected group of elementwise nodes with one static shape into a FusedElementwise node, which gives the
/// same bits. A group reads the parts that a Slice or Split would copy where they lie. Regions are left alone.
void fuse_elementwise(Graph& graph);

}  // namespace assay
