#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/model.h"

namespace assay {

/// Names match exactly, then without a trailing ":0".
struct ReadOptions {
  /// Tensors to turn into inputs, and to use as the outputs: the graph is cut there. Empty keeps the file's own.
  std::vector<std::string> inputs, outputs;
  /// Shapes that inputs must have. A negative length stays open.
  std::map<std::string, Dims> shapes;
  /// Tensors to replace by constants, as typed: "3", "true", "[1,2,3]".
  std::map<std::string, std::string> frozen;
  /// What the data at hand holds, for files that leave these open. A GraphDef declares no outputs and may give an
  /// input no rank, so its reader uses them; names that the model lacks are passed over.
  std::vector<std::string> stored_outputs;
  std::map<std::string, Dims> stored_input_shapes;
};

/// Reads ONNX, a TensorFlow GraphDef or SavedModel, OpenVINO IR or text IR. Runs no pass.
Model read_model(const std::filesystem::path& path, const ReadOptions& options = {});

/// The ops that a file holds, in its format's own words. This works even if some are unsupported.
struct OpCount {
  std::string op;
  int64_t count = 0;
  bool supported = false;
};
std::vector<OpCount> count_ops(const std::filesystem::path& path);

/// The ops that each format's reader supports, by the format's name, from the readers' tables.
std::map<std::string, std::vector<std::string>> supported_ops();

/// Writes the format that the extension names (.onnx, .xml, .ir), and any weights file beside it. Returns notes on
/// what was left out. To replace a file whole or not at all, write into a `StagedOutput`.
std::vector<std::string> write_model(const Model& model, const std::filesystem::path& path);

}  // namespace assay
