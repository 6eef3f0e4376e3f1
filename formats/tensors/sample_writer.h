#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "formats/tensors/tensor_file.h"

namespace assay {

/// Writes an HDF5 reference file, from one thread at a time. Use either `add_sample` or `add_rows` on one file.
/// To replace a file whole or not at all, write into a `StagedOutput`.
class SampleWriter {
 public:
  /// An empty `producer` stands for this version of assay.
  explicit SampleWriter(const std::filesystem::path& path, const std::string& producer = {});
  ~SampleWriter();

  /// The per-sample layout. Roles must be stated, and lists cannot be stored.
  void add_sample(const std::string& id, std::span<const NamedTensor> tensors);
  /// The stacked layout: appends each tensor along its first axis. All calls hold the same tensors in one order, and
  /// this call's share of them is `samples` out of `total_samples`.
  void add_rows(std::span<const NamedTensor> tensors, int64_t samples, int64_t total_samples);
  /// Fails if anything could not be written. Without this call the file is incomplete.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace assay
