#pragma once

#include <string_view>

#include "formats/tensors/tensor_file.h"

/// The readers behind `open_tensor_file`.
namespace assay {

TensorFile open_hdf5(const std::filesystem::path& path);
TensorFile open_npz(const std::filesystem::path& path);
/// Each array is named after its file.
TensorFile open_npy_files(const std::vector<std::filesystem::path>& paths);
TensorFile open_test_data_sets(const std::vector<std::filesystem::path>& folders);

/// Reads the contents of a .npy file.
Tensor parse_npy(std::string_view bytes);

/// A file that is one record.
TensorFile single_record(std::vector<StoredTensor> tensors, Layout layout, std::string format);

/// The groups of a reference file, by `Role`.
inline constexpr const char* kRoleGroups[] = {"inputs", "outputs", "tensors"};

/// Orders numbers by their value and before all other text.
bool numbers_first(std::string_view a, std::string_view b);

/// Files may hold any byte for true, but kernels expect 1.
void normalize_booleans(Tensor& tensor);

}  // namespace assay
