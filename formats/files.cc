#include "formats/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "core/error.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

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

bool is_below(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

}  // namespace

void fail_with_errno(std::string_view action, const fs::path& path) {
  fail("cannot {} {}: {}", action, path.string(), std::strerror(errno));
}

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

}  // namespace assay
