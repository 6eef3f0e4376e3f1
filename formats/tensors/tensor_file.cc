#include "formats/tensors/tensor_file.h"

#include <algorithm>

#include "formats/paths.h"
#include "formats/tensors/readers.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

bool has_hdf5_extension(const fs::path& path) {
  const std::string extension = extension_of(path);
  return extension == ".h5" || extension == ".hdf5" || extension == ".hdf";
}

TensorFile open_folder(const fs::path& folder) {
  if (name_of(folder).starts_with(kTestDataSetPrefix)) return open_test_data_sets({folder});
  std::vector<fs::path> sets, arrays;
  for (const FolderEntry& entry : entries_of(folder)) {
    if (entry.is_test_data_set()) sets.push_back(entry.path);
    if (extension_of(entry.path) == ".npy") arrays.push_back(entry.path);
  }
  if (sets.empty() && arrays.empty()) fail("it holds no test_data_set_N folder and no .npy file");
  return sets.empty() ? open_npy_files(arrays) : open_test_data_sets(sets);
}

TensorFile open_by_content(const fs::path& path, std::string_view lead) {
  if (lead.empty()) fail("the file is empty");
  if (lead.starts_with("\x93NUMPY")) return open_npy_files({path});
  if (lead.starts_with("PK")) return open_npz(path);
  // HDF5's signature may follow a block of the user's own.
  if (lead.starts_with("\x89HDF") || has_hdf5_extension(path)) return open_hdf5(path);
  if (lead.starts_with('\x80')) fail("it is a Python pickle, which is never loaded");
  fail("it is not a tensor file: assay reads HDF5, .npz, .npy and test_data_set_N folders");
}

StoredTensor in_memory(const NamedTensor& named) {
  const Tensor& tensor = named.tensor;
  return {named.role,
          named.name,
          std::nullopt,
          tensor.type(),
          [tensor](const Type&) { return tensor; },
          [tensor](int64_t begin, int64_t end) { return tensor.rows(begin, end); }};
}

}  // namespace

std::string to_string(Role role) {
  constexpr const char* kNames[] = {"input", "output", "intermediate", "tensor"};
  return kNames[static_cast<int>(role)];
}

bool numbers_first(std::string_view a, std::string_view b) {
  const auto key = [](std::string_view text) {
    const bool is_number = !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
    const std::string_view digits = is_number ? text.substr(std::min(text.find_first_not_of('0'), text.size())) : "";
    return std::tuple(!is_number, digits.size(), digits, text);
  };
  return key(a) < key(b);
}

void normalize_booleans(Tensor& tensor) {
  if (tensor.dtype() != DType::boolean) return;
  for (uint8_t& element : std::span(tensor.mutable_data<uint8_t>(), tensor.size())) element = element != 0 ? 1 : 0;
}

TensorFile single_record(std::vector<StoredTensor> tensors, Layout layout, std::string format) {
  return {
      .format = std::move(format), .layout = layout, .ids = {"0"}, .record = [tensors = std::move(tensors)](int64_t) {
        return tensors;
      }};
}

TensorFile open_tensor_file(const fs::path& path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  const std::string lead = is_folder ? "" : first_bytes(path, 8);
  TensorFile file = within([&] { return "while opening " + path.string(); },
                           [&] { return is_folder ? open_folder(path) : open_by_content(path, lead); });
  file.label = path.string();
  return file;
}

bool is_tensor_file(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    return has_hdf5_extension(path) || extension_of(path) == ".npz" || extension_of(path) == ".npy";
  }
  const std::vector<FolderEntry> entries = entries_of(path);
  const auto is_data = [](const FolderEntry& entry) {
    return entry.is_test_data_set() || extension_of(entry.path) == ".npy";
  };
  return name_of(path).starts_with(kTestDataSetPrefix) ||
         (!entries.empty() && std::all_of(entries.begin(), entries.end(), is_data));
}

TensorFile tensors_in_memory(std::vector<std::vector<NamedTensor>> records, Layout layout) {
  if (layout != Layout::per_sample && records.size() != 1) fail("stacked tensors must be one record");
  TensorFile file{.label = "the given tensors", .format = "in memory", .layout = layout};
  for (size_t i = 0; i < records.size(); ++i) file.ids.push_back(std::to_string(i));
  file.record = [shared = std::make_shared<const decltype(records)>(std::move(records))](int64_t index) {
    std::vector<StoredTensor> tensors;
    for (const NamedTensor& named : shared->at(index)) tensors.push_back(in_memory(named));
    return tensors;
  };
  return file;
}

TensorFile join_tensor_files(const TensorFile& inputs, const TensorFile& results) {
  if (inputs.ids.size() != results.ids.size()) {
    fail("{} has {} records, but {} has {}", inputs.label, inputs.ids.size(), results.label, results.ids.size());
  }
  TensorFile joined = results;
  joined.label = fmt::format("{} and {}", inputs.label, results.label);
  joined.layout = std::min(inputs.layout, results.layout);
  joined.files.insert(joined.files.end(), inputs.files.begin(), inputs.files.end());
  joined.record = [inputs = inputs.record, results = results.record](int64_t index) {
    std::vector<StoredTensor> tensors;
    for (StoredTensor& tensor : inputs(index)) {
      if (tensor.role == Role::unstated) tensor.role = Role::input;
      if (tensor.role == Role::input) tensors.push_back(std::move(tensor));
    }
    for (StoredTensor& tensor : results(index)) {
      if (tensor.role == Role::unstated) tensor.role = Role::output;
      if (tensor.role != Role::input) tensors.push_back(std::move(tensor));
    }
    return tensors;
  };
  return joined;
}

}  // namespace assay
