#pragma once

#include <filesystem>

#include "validate/options.h"
#include "validate/result.h"

/// Bad input does not make these throw: it gives a result whose verdict is `error`.
namespace assay {

/// Runs the passes, executes every sample of `reference`, and judges the results against its stored tensors.
/// `source`, unless empty, is the model that this one was converted from: it gives the noise, and locates a fault.
ModelResult check(const std::filesystem::path& model, const std::filesystem::path& reference,
                  const std::filesystem::path& source, const Options& options);

/// Runs two models on the inputs in `data` (if that is empty, on generated ones), judges the converted one against its
/// source, and names the nodes at which error is made.
ModelResult diff(const std::filesystem::path& source, const std::filesystem::path& converted,
                 const std::filesystem::path& data, const Options& options);

/// Compares two tensor files.
ModelResult diff_tensor_files(const std::filesystem::path& want, const std::filesystem::path& got,
                              const Options& options);

}  // namespace assay
