#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "validate/case.h"
#include "validate/options.h"
#include "validate/reports/report.h"

namespace assay {

/// All that a worker needs to check one case.
struct CaseJob {
  std::string name;
  Case files;
  std::filesystem::path inputs;  ///< Unless empty, the reference's inputs come from here.
  Options options;
  std::filesystem::path cache;
  bool update = false;
  std::optional<Shard> sample_shard;  ///< If it gets no sample, the result is a pass that has none.
  int threads = 1;
  std::optional<int64_t> memory_limit;
};

/// Whatever goes wrong gives a result whose verdict is `error`.
CaseResult run_job(const CaseJob& job);

CaseResult error_result(std::string name, std::string cause);

}  // namespace assay
