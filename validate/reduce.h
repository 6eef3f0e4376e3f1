#pragma once

#include <filesystem>

#include "validate/options.h"
#include "validate/result.h"
#include "validate/sources.h"

namespace assay {

struct ReducedCase {
  ModelResult original;  ///< What `diff` says of the whole pair.
  /// What `check` says of the case that was written; absent if there was no fault to cut out, and so nothing written.
  std::optional<ModelResult> reduced;
  int64_t nodes_before = 0, nodes_after = 0;
};

/// Cuts a failing pair down to the first fault, and writes that as a case: model, source and reference. The inputs
/// are those in `data`, or if that is empty generated ones. Throws Error on bad input.
ReducedCase reduce(const ModelSource& source, const ModelSource& converted, const std::filesystem::path& folder,
                   const DataSource& data, const Options& options);

}  // namespace assay
