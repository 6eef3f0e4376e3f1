#pragma once

#include <filesystem>
#include <vector>

namespace assay {

/// The files of one check.
struct Case {
  std::filesystem::path model;      ///< For `read_model`.
  std::filesystem::path reference;  ///< For `open_tensor_file`; empty if there is none.
  std::filesystem::path source;     ///< The model that it was converted from; empty if there is none.
};

/// The case of a model file, with the reference and source that lie beside it, or the case that a folder holds.
/// Fails if a folder holds no model, or if the choice of a file is ambiguous.
Case find_case(const std::filesystem::path& path);

/// A file as it is; for a folder, the model that it holds.
std::filesystem::path find_model(const std::filesystem::path& path);

/// The folders at or below `root` that hold a model or a reference, sorted.
std::vector<std::filesystem::path> find_case_folders(const std::filesystem::path& root);

}  // namespace assay
