#pragma once

#include "core/kernels/gemm.h"

namespace assay {

/// Lays a matrix that has rows out in panels of `width` columns, in parallel if it is large. Returns whether all its
/// elements are finite.
template <class T>
bool pack_panels(const MatrixView& matrix, int64_t width, T* panels);

}  // namespace assay
