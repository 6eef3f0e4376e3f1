#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace assay {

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

/// Makes an output appear whole or not at all. Write to `path()`, and any companion files beside it, then `commit()`.
/// Until then they lie in a hidden folder beside the target. The destructor removes that; if the process is killed
/// first, the next output to the same target does.
class StagedOutput {
 public:
  /// Fails if the target is one of `inputs`.
  explicit StagedOutput(const std::filesystem::path& target, std::vector<std::filesystem::path> inputs = {});
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput();

  /// Has the target's file name.
  std::filesystem::path path() const { return folder_ / target_.filename(); }
  /// Where to write a file that is to replace `other` in the same commit. That must lie on the target's file system.
  std::filesystem::path add(const std::filesystem::path& other);
  /// Moves all files into place, even if this process is killed meanwhile. Fails first if that would replace an input.
  void commit();

  struct Move {
    std::filesystem::path from, to;
  };

 private:
  void refuse_input(const std::filesystem::path& destination) const;

  std::filesystem::path target_, folder_;
  std::vector<std::filesystem::path> inputs_;
  std::vector<Move> others_;
  int lock_ = -1;  // On the folder: it tells other processes that this one is still at work.
};

/// Removes the folders of all staged outputs, from any thread, before the process is ended. None commits afterwards.
void discard_staged_outputs();

/// Replaces a file with `text`, whole or not at all.
void replace_file(const std::filesystem::path& path, std::string_view text);

}  // namespace assay
