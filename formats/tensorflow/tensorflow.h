#pragma once

#include "formats/model_file.h"

namespace assay {

/// Reads a GraphDef or a SavedModel (its folder, or its `saved_model.pb`), binary or text. Only what the outputs need
/// is built. Tensors that `options` names keep their names, so that `cut_model` can then apply the options in full.
Model read_tensorflow(const std::filesystem::path& path, const ReadOptions& options = {});

/// Of a SavedModel, only the ops that its signature reaches.
std::vector<OpCount> count_tensorflow_ops(const std::filesystem::path& path);

std::vector<std::string> supported_tensorflow_ops();

}  // namespace assay
