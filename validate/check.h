#pragma once

#include "validate/options.h"
#include "validate/result.h"
#include "validate/sources.h"

/// Bad input does not make these throw: it gives a result whose verdict is `error`.
namespace assay {

/// Runs the passes, executes every sample of `reference`, and judges the results against its stored tensors.
/// `source`, unless empty, is the model that this one was converted from: it gives the noise, and locates a fault.
ModelResult check(const ModelSource& model, const DataSource& reference, const ModelSource& source,
                  const Options& options);

/// Runs two models on the inputs in `data` (if that is empty, on generated ones), judges the converted one against its
/// source, and names the nodes at which error is made.
ModelResult diff(const ModelSource& source, const ModelSource& converted, const DataSource& data,
                 const Options& options);

/// Compares two tensor files.
ModelResult diff_tensor_files(const DataSource& want, const DataSource& got, const Options& options);

}  // namespace assay
