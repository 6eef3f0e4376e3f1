#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/model_file.h"

namespace assay {

/// An input or an output of a model, or a tensor of a file.
struct TensorSummary {
  std::string role, name, type;
  std::string remark;  ///< "has a default"; for a stored tensor, the range of its values in the first record.
};

struct Inspection {
  std::string file, format;
  std::vector<TensorSummary> tensors;
  int64_t bytes = 0;  ///< On disk, with every file that belongs to it.

  /// Of a model. One with unsupported ops cannot be read, so that only `ops` is known of it.
  std::vector<OpCount> ops;
  int64_t weights = 0, weight_bytes = 0;
  std::vector<std::string> loops;  ///< How each loop runs, and why.

  /// Of a tensor file.
  std::string producer;
  int64_t records = 0;
};

/// Describes a model, the model of a case's folder, or a tensor file.
Inspection inspect(const std::filesystem::path& path, const ReadOptions& options = {});

std::string to_text(const Inspection& inspection);

/// The page docs/ops.md.
std::string supported_ops_as_markdown();

}  // namespace assay
