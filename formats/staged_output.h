#pragma once

#include <filesystem>
#include <vector>

namespace assay {

/// Makes an output appear whole or not at all. Write to `path()`, and any companion files beside it, then `commit()`.
/// Until then they lie in a hidden folder beside the target. The destructor removes that; if the process is killed
/// first, the next output to the same target does.
class StagedOutput {
 public:
  /// Fails if the target is one of `inputs`, or is there but is no regular file.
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
  void require_replaceable(const std::filesystem::path& destination) const;

  std::filesystem::path target_, folder_;
  std::vector<std::filesystem::path> inputs_;
  std::vector<Move> others_;
  int lock_ = -1;  // On the folder: it tells other processes that this one is still at work.
};

/// Removes the folders of all staged outputs, from any thread, before the process is ended. None commits afterwards.
void discard_staged_outputs();

}  // namespace assay
