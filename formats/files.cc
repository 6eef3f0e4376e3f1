#include "formats/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>

#include "core/error.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

[[noreturn]] void fail_with_errno(std::string_view action, const fs::path& path) {
  fail("cannot {} {}: {}", action, path.string(), std::strerror(errno));
}

/// Up to this size, reading a file costs less than mapping it.
constexpr size_t kMaxCopiedBytes = 1 << 16;

/// Points nowhere on failure.
std::string_view load(int descriptor, size_t size) {
  if (size > kMaxCopiedBytes) {
    const void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    return address == MAP_FAILED ? std::string_view() : std::string_view(static_cast<const char*>(address), size);
  }
  auto copy = std::make_unique_for_overwrite<char[]>(size);
  const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor, copy.get(), size));
  return count < 0 ? std::string_view() : std::string_view(copy.release(), count);
}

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

bool is_below(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) fail_with_errno("read", path);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a regular file", path.string());

  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_with_errno("read", path);
  const std::string_view contents = load(descriptor, status.st_size);
  close(descriptor);
  if (contents.data() == nullptr) fail_with_errno("read", path);
  std::shared_ptr<const MappedFile> file(new MappedFile(path, contents));
  if (file->contents().starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself: run `git lfs pull`", path.string());
  }
  return file;
}

MappedFile::~MappedFile() {
  char* address = const_cast<char*>(contents_.data());
  if (contents_.size() <= kMaxCopiedBytes) {
    delete[] address;
  } else {
    munmap(address, contents_.size());
  }
}

std::string_view MappedFile::range(uint64_t offset, uint64_t size) const {
  if (offset > contents_.size() || size > contents_.size() - offset) {
    fail("{} has {} bytes, too few for {} bytes at offset {}: is it truncated?", path_.string(), contents_.size(), size,
         offset);
  }
  return contents_.substr(offset, size);
}

fs::path companion_file(const fs::path& model, const fs::path& location) {
  const fs::path relative = location.lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
    fail("'{}' lies outside the model's folder, so it is not read", location.string());
  }
  const fs::path folder = fs::absolute(model).parent_path();
  const fs::path resolved_folder = fs::weakly_canonical(fs::absolute(model)).parent_path();
  fs::path file = model.parent_path() / relative;
  std::error_code error;
  if (!fs::exists(file, error) && fs::exists(resolved_folder / relative, error)) file = resolved_folder / relative;

  const fs::path resolved = fs::canonical(file, error);
  if (error) fail("cannot read {}: {}", file.string(), error.message());
  if (!is_below(resolved, fs::canonical(folder)) && !is_below(resolved, resolved_folder)) {
    fail("'{}' is a link that leads outside the model's folder, so it is not read", location.string());
  }
  return file;
}

void write_file(const fs::path& path, std::span<const std::string_view> pieces) {
  std::FILE* file = std::fopen(path.c_str(), "wbe");
  if (file == nullptr) fail_with_errno("write", path);
  const bool written = std::all_of(pieces.begin(), pieces.end(), [&](std::string_view piece) {
    return piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file) == 1;
  });
  if (std::fclose(file) != 0 || !written) fail_with_errno("write", path);
}

StagedOutput::StagedOutput(const fs::path& target, std::vector<fs::path> inputs)
    : target_(target.has_filename() ? target : target.parent_path()), inputs_(std::move(inputs)) {
  refuse_input(target_);
  std::error_code ignored;
  if (const fs::file_status status = fs::status(target_, ignored); fs::is_other(status)) {
    fail("cannot write {}: it is not a regular file", target_.string());
  }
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

void StagedOutput::refuse_input(const fs::path& destination) const {
  std::error_code ignored;
  for (const fs::path& input : inputs_) {
    if (fs::equivalent(destination, input, ignored)) {
      fail("the output {} is also an input: choose another name", destination.string());
    }
  }
}

fs::path StagedOutput::add(const fs::path& other) {
  const fs::path place = fs::absolute(other).parent_path();
  struct stat here {
  }, there{};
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
    refuse_input(to);
    if (access(from.c_str(), F_OK) != 0) fail_with_errno("write", to);
  }
  if (moves.size() > 1) move_in_child(moves);
  for (const auto& [from, to] : moves) {
    if (fs::exists(from) && std::rename(from.c_str(), to.c_str()) != 0) fail_with_errno("write", to);
  }
}

void discard_staged_outputs() {
  const std::lock_guard lock(staging_mutex);
  std::error_code ignored;
  for (const fs::path& folder : staging_folders) fs::remove_all(folder, ignored);
}

void replace_file(const fs::path& path, std::string_view text) {
  StagedOutput output(path);
  write_file(output.path(), text);
  output.commit();
}

}  // namespace assay
