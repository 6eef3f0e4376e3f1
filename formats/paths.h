#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

/// What the names of files tell.
namespace assay {

inline constexpr std::string_view kTestDataSetPrefix = "test_data_set_";

/// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);
/// The last part of a path, also of one that ends in a slash or a dot.
std::string name_of(const std::filesystem::path& path);

struct FolderEntry {
  bool is_test_data_set() const { return is_folder && name.starts_with(kTestDataSetPrefix); }

  std::filesystem::path path;
  std::string name;
  bool is_folder = false;  ///< Or a link to one.
};

/// What a folder holds, sorted, without hidden entries. Fails, naming the folder, if it cannot be listed.
std::vector<FolderEntry> entries_of(const std::filesystem::path& folder);

/// Up to `count` bytes from the start of a file. Fails as `MappedFile::open` does, but needs no room for a large file.
std::string first_bytes(const std::filesystem::path& path, size_t count);

/// Whether the name equals the pattern, or matches it with `*` and `?` as in a shell.
bool matches_pattern(const std::string& pattern, const std::string& name);

}  // namespace assay
