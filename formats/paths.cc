#include "formats/paths.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "core/error.h"
#include "formats/files.h"

namespace assay {
namespace fs = std::filesystem;

std::string extension_of(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

std::string name_of(const fs::path& path) {
  if (std::string name = path.filename(); !name.empty() && name != "." && name != "..") return name;
  const fs::path normal = fs::absolute(path).lexically_normal();
  return (normal.has_filename() ? normal : normal.parent_path()).filename().string();
}

std::vector<FolderEntry> entries_of(const fs::path& folder) {
  std::error_code error, ignored;
  std::vector<FolderEntry> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.empty() ? "." : folder, error)) {
    std::string name = entry.path().filename();
    if (name.starts_with('.')) continue;
    entries.push_back({folder.empty() ? fs::path(name) : entry.path(), std::move(name), entry.is_directory(ignored)});
  }
  if (error) fail("cannot read {}: {}", folder.string(), error.message());
  std::sort(entries.begin(), entries.end(), [](const FolderEntry& a, const FolderEntry& b) { return a.name < b.name; });
  return entries;
}

std::string first_bytes(const fs::path& path, size_t count) {
  constexpr uintmax_t kSmallFile = 1 << 20;
  std::error_code error;
  if (fs::file_size(path, error) <= kSmallFile || error) {
    return std::string(MappedFile::open(path)->contents().substr(0, count));
  }
  std::string bytes(count, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), count)) {
    fail_with_errno("read", path);
  }
  return bytes;
}

bool matches_pattern(const std::string& pattern, const std::string& name) {
  return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

}  // namespace assay
