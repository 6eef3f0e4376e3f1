#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "formats/staged_output.h"
#include "formats/tensors/tensor_file.h"

namespace assay {

struct Replacement {
  Location location;
  Tensor tensor;
};

/// Replaces stored tensors, and keeps all else that their files hold. It works on copies, and `commit` puts all
/// of them in place together.
class TensorFileEditor {
 public:
  /// Each call opens the files anew, and writes an archive whole.
  void replace(const std::vector<Replacement>& replacements);
  void commit();

 private:
  const std::filesystem::path& copy_of(const std::filesystem::path& file);

  std::optional<StagedOutput> staged_;
  std::map<std::filesystem::path, std::filesystem::path> copies_;
};

}  // namespace assay
