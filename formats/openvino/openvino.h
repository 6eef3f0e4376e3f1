#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/model_file.h"

namespace assay {

/// Reads OpenVINO IR v10 or v11: the .xml at `path`, and the .bin beside it. It builds only what the chosen outputs
/// need; the caller applies the cut, the shapes and the frozen values.
Model read_openvino(const std::filesystem::path& path, const ReadOptions& options = {});

/// The layer types in the file, bodies included.
std::vector<OpCount> count_openvino_ops(const std::filesystem::path& path);
std::vector<std::string> supported_openvino_ops();

/// Writes IR v11 to `path` and the .bin beside it. Returns notes on what was left out.
std::vector<std::string> write_openvino(const Model& model, const std::filesystem::path& path);

}  // namespace assay
