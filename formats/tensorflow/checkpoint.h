#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "formats/files.h"

namespace assay::tf {

/// The variables of a SavedModel: a sorted table of keys, and shards that hold the elements.
class Checkpoint {
 public:
  /// `model` is the `saved_model.pb`. With no index file beside it, the checkpoint is empty.
  explicit Checkpoint(const std::filesystem::path& model);

  /// The tensor stays in its shard. Its checksum is verified on the first read.
  const Tensor& read(std::string_view key);
  /// Those opened so far.
  std::vector<std::filesystem::path> files() const;

 private:
  void read_index();
  Tensor load(std::string_view entry);
  const std::shared_ptr<const MappedFile>& shard(int64_t id);

  struct Entry {
    std::string_view message;
    Tensor tensor;
  };

  std::filesystem::path model_;
  std::shared_ptr<const MappedFile> index_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::map<int64_t, std::shared_ptr<const MappedFile>> shards_;
  int64_t shard_count_ = 0;
};

/// CRC-32C, rotated and offset as TensorFlow stores it.
uint32_t masked_checksum(std::string_view bytes);

}  // namespace assay::tf
