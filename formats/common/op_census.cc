#include "formats/common/op_census.h"

namespace assay {

void OpCensus::add(std::string_view op, bool supported, int64_t count) {
  auto entry = counts_.find(op);
  if (entry == counts_.end()) entry = counts_.emplace(op, OpCount{std::string(op), 0, true}).first;
  entry->second.count += count;
  entry->second.supported &= supported;
}

std::vector<OpCount> OpCensus::counts() const {
  std::vector<OpCount> counts;
  for (const auto& [op, count] : counts_) counts.push_back(count);
  return counts;
}

void OpCensus::require_supported(std::string_view format) const {
  std::string list;
  int unsupported = 0;
  for (const auto& [op, entry] : counts_) {
    if (entry.supported) continue;
    list +=
        fmt::format("{}{} ({} node{})", unsupported++ == 0 ? "" : ", ", op, entry.count, entry.count == 1 ? "" : "s");
  }
  if (unsupported > 0) fail("unsupported {} op{}: {}", format, unsupported == 1 ? "" : "s", list);
}

}  // namespace assay
