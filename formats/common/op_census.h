#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/model_file.h"

namespace assay {

/// Counts the ops of a file, so that a reader can name all the unsupported ones before it builds anything.
class OpCensus {
 public:
  void add(std::string_view op, bool supported, int64_t count = 1);
  /// Sorted by op.
  std::vector<OpCount> counts() const;
  /// Fails with one message that lists every unsupported op and how often it occurs.
  void require_supported(std::string_view format) const;

 private:
  std::map<std::string, OpCount, std::less<>> counts_;
};

}  // namespace assay
