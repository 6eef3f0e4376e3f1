#pragma once

#include "formats/tensors/tensor_file.h"
#include "validate/options.h"
#include "validate/result.h"

namespace assay {

/// Compares every tensor of `want` with its counterpart in `got`, record by record, and fills in `result`. With no
/// model there is no noise to measure, so without a tolerance only a few ulps pass.
void compare_tensor_files(const TensorFile& want, const TensorFile& got, const Options& options, ModelResult& result);

}  // namespace assay
