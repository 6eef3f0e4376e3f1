#pragma once

#include <filesystem>
#include <optional>

#include "formats/model_file.h"
#include "formats/tensors/tensor_file.h"

namespace assay {

/// A model's file, or a model in memory that outlives this. An empty path stands for none.
class ModelSource {
 public:
  ModelSource() = default;
  ModelSource(std::filesystem::path path) : path_(std::move(path)) {}
  ModelSource(const Model& model) : model_(&model) {}

  explicit operator bool() const { return model_ != nullptr || !path_.empty(); }
  /// A model of the caller's own, cut as the options say.
  Model read(const ReadOptions& options) const;

 private:
  std::filesystem::path path_;
  const Model* model_ = nullptr;
};

/// The path of stored tensors, or tensors that are already open. An empty path stands for none.
class DataSource {
 public:
  DataSource() = default;
  DataSource(std::filesystem::path path) : path_(std::move(path)) {}
  DataSource(TensorFile file) : file_(std::move(file)) {}

  explicit operator bool() const { return file_ || !path_.empty(); }
  TensorFile open() const { return file_ ? *file_ : open_tensor_file(path_); }

 private:
  std::filesystem::path path_;
  std::optional<TensorFile> file_;
};

}  // namespace assay
