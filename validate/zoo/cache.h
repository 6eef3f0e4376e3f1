#pragma once

#include <ctime>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "validate/zoo/job.h"

namespace assay {

/// 32 hexadecimal digits.
std::string hash_of(std::string_view bytes);

/// A pass, with what it depended on.
struct CacheEntry {
  std::string build;
  std::map<std::string, std::string> files;  ///< Hashes, by the path from the model's folder, so that a zoo may move.
  CaseResult result;
};

/// The place in the cache for one job. Only passes are kept, and one is used only if this build of assay made it with
/// the same options from files of the same content. A cache that is damaged or cannot be written is merely empty.
class CacheSlot {
 public:
  /// Make it before the check begins: a pass is not kept if one of its files changed after this moment.
  explicit CacheSlot(const CaseJob& job);

  std::optional<CaseResult> recall() const;
  void remember(const CaseResult& result) const;

 private:
  bool is_older(const std::filesystem::path& file) const;

  std::timespec created_{};
  std::filesystem::path folder_, entry_;
};

}  // namespace assay
