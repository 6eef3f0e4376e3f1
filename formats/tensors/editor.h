#pragma once

#include <filesystem>
#include <map>

#include "formats/files.h"
#include "formats/tensors/tensor_file.h"

namespace assay {

/// Replaces stored tensors, and keeps all else that their files hold. It works on copies until `commit`.
class TensorFileEditor {
 public:
  void replace(const Location& location, const Tensor& tensor);
  void commit();

 private:
  std::map<std::filesystem::path, StagedOutput> copies_;
};

}  // namespace assay
