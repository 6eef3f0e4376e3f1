#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace assay {

/// The files of one check.
struct Case {
  std::filesystem::path model;      ///< For `read_model`.
  std::filesystem::path reference;  ///< For `open_tensor_file`; empty if there is none.
  std::filesystem::path source;     ///< The model that it was converted from; empty if there is none.

  /// Rough sizes on disk. Weights may lie in files of any name, so all that is no reference counts as model.
  int64_t model_bytes = 0, reference_bytes = 0;
};

/// The case of a model file, or the one that a folder holds. An empty reference or source is looked for beside it.
/// Fails if a folder holds no model, or if the choice of a file is ambiguous.
Case find_case(const std::filesystem::path& path, const std::filesystem::path& reference = {},
               const std::filesystem::path& source = {});

/// By its name and, since reports share the extension .xml with models, by how it starts.
bool looks_like_model(const std::filesystem::path& path);

/// A file as it is; for a folder, the model that it holds.
std::filesystem::path find_model(const std::filesystem::path& path);

struct FoundCase {
  std::filesystem::path folder;
  std::string name;  ///< Its path below the root: empty for the root itself.
  Case files;
  std::string error;  ///< Why its files cannot be told, if so.
};

/// The folders at or below `root` that hold a model or a reference, sorted by name.
std::vector<FoundCase> find_cases(const std::filesystem::path& root);

}  // namespace assay
