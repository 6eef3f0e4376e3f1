#include "validate/zoo/cache.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <fstream>
#include <sstream>

#include "core/kernels/instruction_set.h"
#include "formats/files.h"
#include "formats/paths.h"
#include "validate/reports/json.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

std::string to_hex(XXH128_hash_t hash) { return fmt::format("{:016x}{:016x}", hash.high64, hash.low64); }

std::string hash_of_file(const fs::path& path) {
  if (!fs::is_regular_file(path)) fail("{} is not a regular file", path.string());
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  XXH3_128bits_reset(state.get());
  std::ifstream stream(path, std::ios::binary);
  for (char block[1 << 16]; stream && stream.read(block, sizeof block).gcount() > 0;) {
    XXH3_128bits_update(state.get(), block, stream.gcount());
  }
  if (!stream.eof()) fail("cannot read {}", path.string());
  return to_hex(XXH3_128bits_digest(state.get()));
}

/// The content of the program or module that holds this code, and the vector instructions that it can use here.
const std::string& build_identity() {
  static const std::string identity = [] {
    Dl_info info;
    link_map* module = nullptr;
    dladdr1(reinterpret_cast<const void*>(&build_identity), &info, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
    const char* file = module != nullptr && module->l_name[0] != '\0' ? module->l_name : "/proc/self/exe";
    return fmt::format("{} {}", hash_of_file(file), to_string(instruction_set()));
  }();
  return identity;
}

/// A file that appears, or a link that is turned, can change what is read without changing any file that was read.
std::string surroundings_of(const fs::path& model) {
  const fs::path folder = fs::absolute(model).parent_path();
  std::string text = fs::is_symlink(model) ? fs::relative(model, folder).string() : "";
  for (const FolderEntry& entry : entries_of(folder)) {
    text += '\0' + entry.name;
    if (!entry.is_test_data_set()) continue;
    for (const FolderEntry& file : entries_of(entry.path)) text += '/' + file.name;
  }
  return text;
}

}  // namespace

std::string hash_of(std::string_view bytes) { return to_hex(XXH3_128bits(bytes.data(), bytes.size())); }

CacheSlot::CacheSlot(const CaseJob& job) : folder_(fs::absolute(job.files.model).parent_path()) {
  clock_gettime(CLOCK_REALTIME_COARSE, &created_);  // The clock of files' time stamps.
  const auto local = [&](const fs::path& path) {
    return path.empty() ? path : fs::absolute(path).lexically_relative(folder_);
  };
  const CaseJob key{job.name,
                    {local(job.files.model), local(job.files.reference), local(job.files.source)},
                    local(job.inputs),
                    job.options};
  const std::string source = job.files.source.empty() ? "" : surroundings_of(job.files.source);
  entry_ = job.cache / hash_of(encode(key) + surroundings_of(job.files.model) + '\0' + source);
}

std::optional<CaseResult> CacheSlot::recall() const try {
  std::stringstream stream;  // Not mapped, since another run may shorten the file meanwhile.
  if (!(stream << std::ifstream(entry_, std::ios::binary).rdbuf())) return std::nullopt;
  const std::string_view checksum = stream.view().substr(0, hash_of("").size());
  const std::string_view body = stream.view().substr(checksum.size());
  if (hash_of(body) != checksum) return std::nullopt;

  auto entry = decode<CacheEntry>(body);
  if (entry.build != build_identity()) return std::nullopt;
  for (const auto& [path, hash] : entry.files) {
    if (hash_of_file(folder_ / path) != hash) return std::nullopt;
  }
  entry.result.is_cached = true;
  return entry.result;
} catch (const std::exception&) {
  return std::nullopt;
}

bool CacheSlot::is_older(const fs::path& file) const {
  const auto is_unchanged = [&](int (*examine)(const char*, struct stat*)) {
    struct stat status {};
    return examine(file.c_str(), &status) == 0 &&
           std::tie(status.st_ctim.tv_sec, status.st_ctim.tv_nsec) < std::tie(created_.tv_sec, created_.tv_nsec);
  };
  return is_unchanged(stat) && is_unchanged(lstat);
}

void CacheSlot::remember(const CaseResult& result) const try {
  if (result.verdict != Verdict::pass || result.files.empty()) return;
  CacheEntry entry{.build = build_identity(), .result = result};
  for (const fs::path& file : result.files) {
    entry.files[fs::absolute(file).lexically_relative(folder_).string()] = hash_of_file(file);
    if (!is_older(file)) return;
  }
  const std::string body = encode(entry);
  fs::create_directories(entry_.parent_path());
  write_file(entry_, hash_of(body) + body);  // The checksum exposes a write that was cut off or that met another.
} catch (const std::exception&) {
  return;  // The next run checks this case again.
}

}  // namespace assay
