#pragma once

#include "core/signature.h"

/// What the ops on stacks of matrices share.
namespace assay {

/// One matrix of each input or output, in double and row by row.
using MatrixInputs = std::span<const double* const>;
using MatrixOutputs = std::span<double* const>;

/// The kernel that applies `work` at each position of the first input's leading axes, which all inputs and outputs
/// share. Every element type is computed in double: one instance of each algorithm is enough to compile.
Kernel for_each_matrix(const Signature& signature, std::function<void(MatrixInputs, MatrixOutputs)> work);

/// Checks that the first input is a stack of float matrices, and returns its leading axes followed by `last`.
Shape stack_shape(const Inference& node, std::initializer_list<Dim> last);

}  // namespace assay
