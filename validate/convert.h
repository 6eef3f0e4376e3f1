#pragma once

#include <filesystem>

#include "validate/options.h"
#include "validate/result.h"
#include "validate/sources.h"

namespace assay {

struct Conversion {
  bool is_written = false;  ///< False if the check failed; any older file is then left as it was.
  PassReport passes;
  std::vector<std::string> notes;    ///< What was left out, and why the file is unchecked if it is.
  std::optional<ModelResult> check;  ///< Absent if the file is unchecked.
};

/// Runs the passes and writes the format that `output` names. With `checked`, the file is first read back and judged
/// against the model on the inputs in `data`, or if that is empty on generated ones. Throws Error on bad input.
Conversion convert(const ModelSource& source, const std::filesystem::path& output, const DataSource& data,
                   const Options& options, bool checked = true);

/// Writes a model in the format that the path names, first lowering what that format lacks. Adds to `notes`.
void write_converted(Model& model, const std::filesystem::path& path, std::vector<std::string>& notes);

}  // namespace assay
