#pragma once

#include <string>
#include <vector>

#include "core/model.h"
#include "formats/tensors/tensor_file.h"
#include "validate/options.h"

namespace assay {

struct GeneratedInputs {
  TensorFile file;                 ///< Under the model's own input names. Inputs that have a default are left out.
  std::vector<std::string> notes;  ///< Samples that were discarded, and branches that no sample took.
};

/// Seeded inputs that are made to expose faults: negative values, zeros, ties, valid and repeated indices, masks, and
/// several lengths and trip counts. The model runs on each, and those that it rejects are discarded; fails if none is
/// left. Uses `options.samples`, `options.seed` and `options.max_trips`.
GeneratedInputs generate_inputs(const Model& model, const Options& options);

}  // namespace assay
