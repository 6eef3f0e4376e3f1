#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace assay {

/// "cannot ACTION PATH", with the system's reason.
[[noreturn]] void fail_with_errno(std::string_view action, const std::filesystem::path& path);

/// A regular file, mapped for reading. Tensors that view it hold it as their owner.
class MappedFile {
 public:
  /// Fails, naming the file, if it is missing, not a regular file, or a Git LFS pointer.
  static std::shared_ptr<const MappedFile> open(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view contents() const { return contents_; }
  /// Fails, naming the file, if the range does not lie within it.
  std::string_view range(uint64_t offset, uint64_t size) const;
  const std::filesystem::path& path() const { return path_; }

 private:
  MappedFile(std::filesystem::path path, std::string_view contents) : path_(std::move(path)), contents_(contents) {}

  std::filesystem::path path_;
  std::string_view contents_;
};

/// The file that `model` refers to as `location`. Fails unless it lies below the model's folder; a symbolic link may
/// lead only there, or below the folder of the file that the model itself resolves to (as in a Hugging Face cache).
std::filesystem::path companion_file(const std::filesystem::path& model, const std::filesystem::path& location);

/// Writes the pieces one after another, without joining them in memory. Fails, naming the file, on any error.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);
inline void write_file(const std::filesystem::path& path, std::string_view text) {
  write_file(path, std::span(&text, 1));
}

}  // namespace assay
