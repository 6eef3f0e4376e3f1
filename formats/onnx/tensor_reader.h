#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "core/tensor.h"
#include "formats/files.h"

namespace assay::onnx {

struct NamedTensor {
  std::string_view name;
  Tensor tensor;
};

/// Decodes the tensors of one file. Raw and external elements stay where they are.
class TensorReader {
 public:
  /// `owner` keeps the messages alive. With no `path`, external data is an error.
  TensorReader(std::shared_ptr<const void> owner, std::filesystem::path path)
      : owner_(std::move(owner)), path_(std::move(path)) {}

  NamedTensor read(std::string_view message);
  /// Gives the dense tensor.
  NamedTensor read_sparse(std::string_view message);
  /// The files of external data that were opened.
  std::vector<std::filesystem::path> external_files() const;

  /// The name alone, of a dense and of a sparse tensor.
  static std::string_view name_of(std::string_view message);
  static std::string_view name_of_sparse(std::string_view message);

 private:
  struct Parts;
  Tensor decode(Parts& parts);
  Tensor read_external(Parts& parts, DType dtype, size_t size);

  std::shared_ptr<const void> owner_;
  std::filesystem::path path_;
  std::map<std::string, std::shared_ptr<const MappedFile>, std::less<>> external_;  // By location.
};

}  // namespace assay::onnx
