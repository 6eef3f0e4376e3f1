#include "formats/staged_output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

#include "core/error.h"
#include "formats/files.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

std::mutex staging_mutex;
std::set<fs::path> staging_folders;

/// A descriptor that holds the folder's lock; negative if another process does.
int lock_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0 || flock(descriptor, LOCK_EX | LOCK_NB) == 0) return descriptor;
  close(descriptor);
  return -1;
}

/// Removes the folders that `mkdtemp` made from this pattern for processes that were killed.
void remove_abandoned(const fs::path& pattern) {
  const std::string name = pattern.filename(), prefix = name.substr(0, name.rfind('-') + 1);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::absolute(pattern).parent_path(), ignored)) {
    const std::string found = entry.path().filename();
    const int lock = found.size() == name.size() && found.starts_with(prefix) ? lock_folder(entry.path()) : -1;
    if (lock < 0) continue;
    fs::remove_all(entry.path(), ignored);
    close(lock);
  }
}

/// No system call renames several files. So a child does, in a session of its own, where a signal for this process or
/// its group cannot stop it halfway. It stops at the first error.
void move_in_child(const std::vector<StagedOutput::Move>& moves) {
  const pid_t child = _Fork();
  if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  if (child != 0) return;
  setsid();
  for (const auto& [from, to] : moves) {
    if (std::rename(from.c_str(), to.c_str()) != 0) break;
  }
  _exit(EXIT_SUCCESS);
}

}  // namespace

StagedOutput::StagedOutput(const fs::path& target, std::vector<fs::path> inputs)
    : target_(target.has_filename() ? target : target.parent_path()), inputs_(std::move(inputs)) {
  require_replaceable(target_);
  constexpr size_t kLongestStem = 200;  // A name may have 255 bytes.
  std::string folder = target_.parent_path() / (".assay-" + target_.filename().string().substr(0, kLongestStem));
  remove_abandoned(folder += "-XXXXXX");
  const std::lock_guard lock(staging_mutex);
  if (mkdtemp(folder.data()) == nullptr) fail_with_errno("write", target_);
  folder_ = folder;
  lock_ = lock_folder(folder_);
  staging_folders.insert(folder_);
}

StagedOutput::~StagedOutput() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
  if (lock_ >= 0) close(lock_);
  const std::lock_guard lock(staging_mutex);
  staging_folders.erase(folder_);
}

void StagedOutput::require_replaceable(const fs::path& destination) const {
  std::error_code ignored;
  if (const fs::file_status status = fs::status(destination, ignored);
      fs::exists(status) && !fs::is_regular_file(status)) {
    fail("cannot write {}: it is not a regular file", destination.string());
  }
  for (const fs::path& input : inputs_) {
    if (fs::equivalent(destination, input, ignored)) {
      fail("the output {} is also an input: choose another name", destination.string());
    }
  }
}

fs::path StagedOutput::add(const fs::path& other) {
  const fs::path place = fs::absolute(other).parent_path();
  struct stat here = {}, there = {};
  if (stat(folder_.c_str(), &here) != 0 || stat(place.c_str(), &there) != 0 || access(place.c_str(), W_OK) != 0) {
    fail_with_errno("write", other);
  }
  if (here.st_dev != there.st_dev) {
    fail("cannot write {} together with {}: it lies on another file system", other.string(), target_.string());
  }
  const fs::path folder = path() += ".others";
  fs::create_directory(folder);
  return others_.emplace_back(Move{folder / std::to_string(others_.size()), other}).from;
}

void StagedOutput::commit() {
  const std::lock_guard lock(staging_mutex);
  std::vector<Move> moves = others_;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path() == path() || entry.is_directory()) continue;
    moves.push_back({entry.path(), target_.parent_path() / entry.path().filename()});
  }
  moves.push_back({path(), target_});
  for (const auto& [from, to] : moves) {
    require_replaceable(to);
    if (access(from.c_str(), F_OK) != 0) fail_with_errno("write", to);
  }
  if (moves.size() > 1) move_in_child(moves);
  // This finds the cause if the child has left any.
  for (const auto& [from, to] : moves) {
    if (fs::exists(from) && std::rename(from.c_str(), to.c_str()) != 0) fail_with_errno("write", to);
  }
}

void discard_staged_outputs() {
  const std::lock_guard lock(staging_mutex);
  std::error_code ignored;
  for (const fs::path& folder : staging_folders) fs::remove_all(folder, ignored);
}

}  // namespace assay
