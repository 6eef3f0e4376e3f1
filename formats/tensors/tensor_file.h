#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace assay {

/// `unstated` is for files that do not say what a tensor is for (.npz): the model that it is matched to decides.
enum class Role : uint8_t { input, output, intermediate, unstated };

/// "input", "output", "intermediate" or "tensor".
std::string to_string(Role role);

struct NamedTensor {
  Role role = Role::unstated;
  std::string name;
  Tensor tensor;
};

/// Where a tensor lies on disk.
struct Location {
  enum class Container : uint8_t { none, hdf5, npz, npy, onnx };

  Container container = Container::none;
  std::filesystem::path file;
  std::string member;  ///< The dataset's path, the archive member's name or the TensorProto's.
};

/// A tensor in a file. Its elements are read on demand, from any thread, for as long as this object lives.
struct StoredTensor {
  Role role = Role::unstated;
  std::string name;
  std::optional<int> position;  ///< Among the tensors of its role, in layouts that match by position.
  Type type;                    ///< Static, except in ONNX's files, which say what they hold only when read.
  /// `expected` is the type that a model has for it, which tells ONNX's sequences from its tensors.
  std::function<Tensor(const Type& expected)> read;
  /// Positions [begin, end) of the first axis, without reading the rest. Set unless the layout is `per_sample`.
  std::function<Tensor(int64_t begin, int64_t end)> read_rows;
  Location location;
};

enum class Layout : uint8_t {
  per_sample,  ///< Each record is one sample.
  stacked,     ///< One record, whose first axis is meant to count samples.
  arrays,      ///< One record of plain arrays, which may be one sample or many.
};

/// Stored tensors, in records that are listed one at a time, so that a file may be larger than memory.
struct TensorFile {
  std::string label;     ///< For messages: its path.
  std::string format;    ///< For display: "HDF5, stacked".
  std::string producer;  ///< Empty if the file names none.
  Layout layout = Layout::per_sample;
  std::vector<std::string> ids;              ///< One per record, in order.
  std::vector<std::filesystem::path> files;  ///< Every file that it reads.
  std::vector<std::string> unread;           ///< What it holds beside its layout, at its root and in its first record.
  /// The tensors of a record. May be called from any thread.
  std::function<std::vector<StoredTensor>(int64_t index)> record;
};

/// Opens HDF5, .npz, .npy, a folder of .npy files, a `test_data_set_N` folder or a folder of those.
TensorFile open_tensor_file(const std::filesystem::path& path);

/// Whether the path is meant as one of those rather than as a model, going by its name. A case's folder is not.
bool is_tensor_file(const std::filesystem::path& path);

/// Samples that are in memory, with the ids "0", "1" and so on. Any layout but `per_sample` takes exactly one.
TensorFile tensors_in_memory(std::vector<std::vector<NamedTensor>> records, Layout layout = Layout::per_sample);

/// Record by record, the inputs of one file with the results of another. Unstated roles follow from the file.
TensorFile join_tensor_files(const TensorFile& inputs, const TensorFile& results);

}  // namespace assay

template <>
struct fmt::formatter<assay::Role> : assay::FormatAsString {};
