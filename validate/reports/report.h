#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "validate/result.h"

namespace assay {

struct CaseResult : ModelResult {
  Verdict expected = Verdict::pass;  ///< What assay.toml says of it.
  std::string expected_because;
  bool is_cached = false;
  bool is_updated = false;  ///< Its reference was recorded again.

  /// A failure or an error that assay.toml foresees. It does not count against the run.
  bool is_excused() const { return verdict != Verdict::pass && verdict == expected; }
  bool passes_unexpectedly() const { return verdict == Verdict::pass && expected != Verdict::pass; }
  bool is_problem() const { return verdict != Verdict::pass && !is_excused(); }
};

/// One of `count` equal parts of a zoo, or of one model's samples.
struct Shard {
  int64_t index = 1;  ///< From 1.
  int64_t count = 1;
  std::string zoo;  ///< A hash of all cases' names, so that the shards of different zoos are not merged.
  bool is_of_samples = false;
};

/// How a case differs from a baseline.
struct Change {
  std::string name;
  std::string kind;  ///< "newly failing", "fixed", "error grew", "new" or "removed".
  std::string detail;
};

/// The outcome of one command.
struct Report {
  std::vector<CaseResult> models;
  std::string error;                 ///< Why the run as a whole is incomplete, if it is.
  std::vector<std::string> not_run;  ///< The cases that an interruption or --fail-fast cut off.
  std::optional<Shard> shard;
  std::optional<std::vector<Change>> changes;  ///< Only with a baseline.
  double seconds = 0;

  /// A pass needs at least one case, and all of them run.
  Verdict verdict() const;
};

Report report_of(ModelResult result);

/// The reports of one run as one. The shards of one model's samples become one case, which has no cosines.
/// Fails if a shard is missing, or if a case occurs twice.
Report merge_reports(std::span<const Report> reports);

/// Problems first. Cases are listed as removed only if `report` covers its whole zoo.
std::vector<Change> changes_since(const Report& baseline, const Report& report, bool is_whole_zoo);

/// Over the tensors that were compared; nothing if there were none.
std::optional<double> largest_error(const ModelResult& result);

}  // namespace assay
