#include <algorithm>
#include <map>

#include "formats/onnx/onnx.h"
#include "formats/paths.h"
#include "formats/tensors/readers.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

/// What a file holds if it is a TensorProto. Only a model can tell how to read the other kinds.
std::optional<OnnxValue> peek(const fs::path& path) {
  try {
    return read_onnx_value(path);
  } catch (const Error&) {
    return std::nullopt;
  }
}

StoredTensor describe(const fs::path& path, Role role, int position) {
  StoredTensor stored{role, path.stem().string(), position};
  const std::optional<OnnxValue> value = peek(path);
  if (value) stored.type = value->tensor.type();
  if (value && !value->name.empty()) stored.name = value->name;
  stored.location = {Location::Container::onnx, path, value ? value->name : ""};
  stored.read = [path, value](const Type& expected) {
    return value && !expected.is_list ? value->tensor : read_onnx_value(path, expected).tensor;
  };
  return stored;
}

/// The files "<role>_0.pb", "<role>_1.pb" and so on. A gap would shift every later tensor to the wrong port.
std::vector<fs::path> numbered_files(const fs::path& folder, const std::vector<FolderEntry>& entries, Role role) {
  const std::string prefix = fmt::format("{}_", role);
  std::map<std::string, fs::path, decltype(&numbers_first)> by_number(numbers_first);
  for (const FolderEntry& entry : entries) {
    if (!entry.name.starts_with(prefix) || extension_of(entry.path) != ".pb") continue;
    by_number[entry.name.substr(prefix.size(), entry.name.rfind('.') - prefix.size())] = entry.path;
  }
  std::vector<fs::path> files;
  for (const auto& [number, path] : by_number) {
    if (number != std::to_string(files.size())) {
      fail("{} has {}, but no {}{}.pb", folder.string(), path.filename().string(), prefix, files.size());
    }
    files.push_back(path);
  }
  return files;
}

}  // namespace

TensorFile open_test_data_sets(const std::vector<fs::path>& folders) {
  struct Set {
    std::vector<fs::path> inputs, outputs;
  };
  const auto id_of = [](const fs::path& folder) { return name_of(folder).substr(kTestDataSetPrefix.size()); };
  std::vector<fs::path> sorted = folders;
  std::sort(sorted.begin(), sorted.end(),
            [&](const auto& a, const auto& b) { return numbers_first(id_of(a), id_of(b)); });

  TensorFile file{.format = "ONNX test data"};
  const auto sets = std::make_shared<std::vector<Set>>();
  for (const fs::path& folder : sorted) {
    const std::vector<FolderEntry> entries = entries_of(folder);
    const Set& set = sets->emplace_back(
        Set{numbered_files(folder, entries, Role::input), numbered_files(folder, entries, Role::output)});
    file.ids.push_back(id_of(folder));
    file.files.insert(file.files.end(), set.inputs.begin(), set.inputs.end());
    file.files.insert(file.files.end(), set.outputs.begin(), set.outputs.end());
  }
  file.record = [sets](int64_t index) {
    const Set& set = sets->at(index);
    std::vector<StoredTensor> tensors;
    for (size_t i = 0; i < set.inputs.size(); ++i) tensors.push_back(describe(set.inputs[i], Role::input, i));
    for (size_t i = 0; i < set.outputs.size(); ++i) tensors.push_back(describe(set.outputs[i], Role::output, i));
    return tensors;
  };
  return file;
}

}  // namespace assay
