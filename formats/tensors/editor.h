#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "formats/staged_output.h"
#include "formats/tensors/tensor_file.h"

namespace assay {

/// Replaces stored tensors, and keeps all else that their files hold. It works on copies, and `commit` puts all
/// of them in place together.
class TensorFileEditor {
 public:
  void replace(const Location& location, const Tensor& tensor);
  void commit();

 private:
  const std::filesystem::path& copy_of(const std::filesystem::path& file);

  std::optional<StagedOutput> staged_;
  std::map<std::filesystem::path, std::filesystem::path> copies_;
};

}  // namespace assay
