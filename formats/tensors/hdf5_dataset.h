#pragma once

#include <memory>
#include <optional>
#include <string>

#include "formats/tensors/hdf5_api.h"
#include "formats/tensors/tensor_file.h"

/// Checking and reading one dataset of a file that is not trusted.
namespace assay::hdf5 {

struct InputFile {
  explicit InputFile(const std::filesystem::path& path);

  std::filesystem::path path;
  Handle root;
  int descriptor = -1;  ///< HDF5's own.
};

/// Link access that does not leave the file.
hid_t local_links();

inline Handle open_object(hid_t parent, const std::string& name) {
  return Handle(H5Oopen(parent, name.c_str(), local_links()));
}

/// What a dataset holds. Most are alike from one sample to the next.
struct Contents {
  auto operator<=>(const Contents&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it.

  Role role;
  std::string name;
  std::optional<int> position;
  std::string member;  ///< Its path below its record's group, from the slash on.
  DType dtype;
  Dims dims;
};

struct Dataset {
  Contents contents;
  /// Where its elements start, if the file holds them just as memory does.
  std::optional<int64_t> offset;
};

/// `name` serves unless the dataset has an attribute of that name. Fails if the dataset cannot or must not be read.
Dataset describe(hid_t dataset, Role role, const std::string& name, std::string member);

/// It keeps the file open.
StoredTensor stored_tensor(std::shared_ptr<const InputFile> file, const std::string& group, const Dataset& dataset);

}  // namespace assay::hdf5
