#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "validate/options.h"
#include "validate/sources.h"

namespace assay {

struct RunOptions {
  /// Intermediates to store too: "all", names, or patterns with `*` and `?`. One that matches nothing is an error.
  std::vector<std::string> keep;
  /// Called after each batch, one call at a time.
  std::function<void(int64_t done, int64_t total)> on_progress;
};

struct RunSummary {
  int64_t samples = 0;
  int64_t inputs = 0, outputs = 0, intermediates = 0;  ///< Tensors per sample.
  double seconds = 0;
  std::vector<std::string> notes;
};

/// Runs the model on the inputs in `data` (if that is empty, on generated ones), and writes inputs and results to an
/// HDF5 file, whole or not at all. The file has the layout of `data` where the results' shapes allow that.
RunSummary run(const ModelSource& model, const DataSource& data, const std::filesystem::path& output,
               const Options& options, const RunOptions& run_options = {});

/// Replaces each result that `reference` stores by the one that the model gives now. All else in the file stays.
void record_again(const ModelSource& model, const DataSource& reference, const Options& options);

}  // namespace assay
