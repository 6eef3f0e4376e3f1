#pragma once

#include <filesystem>

#include "formats/onnx/draft.h"

namespace assay::onnx {

/// Writes what the main graph's outputs need. Its inputs and outputs get the names that they ask for; other names are
/// changed where they clash. Past 2 GB, the weights go to a file beside it.
void save(Draft& draft, const std::filesystem::path& path);

}  // namespace assay::onnx
