#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "validate/options.h"
#include "validate/reports/report.h"

namespace assay {

struct Progress {
  int64_t done = 0, total = 0;
  int64_t problems = 0;
  double share_done = 0;  ///< Of the estimated work, from 0 to 1.
};

struct ZooOptions {
  /// These go before what assay.toml says.
  Options options;
  bool is_precision_given = false;  ///< Makes f32, which is the default, go before it too.
  std::optional<double> timeout;    ///< Seconds per case. Needs workers.

  std::filesystem::path config;      ///< Empty: the folder's assay.toml, if it has one.
  std::vector<std::string> filters;  ///< Parts of cases' names, or patterns with `*` and `?`. A case must match one.
  std::optional<Shard> shard;
  bool fail_fast = false;
  bool update = false;          ///< Records the results of failing cases again.
  std::filesystem::path cache;  ///< A folder that remembers passes. Empty: none.

  /// A program, with its arguments, that calls `serve_jobs`. Without one, cases run one by one in this process.
  std::vector<std::string> worker_command;
  /// The cases that run side by side are chosen to fit this, and none may take more. Without it, they are chosen to
  /// fit the memory that is free.
  std::optional<int64_t> memory;

  /// Both are called on the caller's thread, several times a second.
  std::function<void(const Progress&)> on_progress;
  std::function<bool()> is_interrupted;
};

/// Checks every case at or below a folder, on `thread_count()` threads in all. A bad case is an error for that case
/// alone; what keeps all of them from running (no case, a bad assay.toml) throws Error.
Report check_zoo(const std::filesystem::path& root, const ZooOptions& options);

/// The files of a single check. An empty reference or source is looked for beside the model.
struct GivenFiles {
  std::filesystem::path model, reference, source;
  std::filesystem::path inputs;  ///< For a reference that holds only results.
};

/// Checks one model, with the assay.toml beside it. A shard is then a range of its samples.
/// It uses no cache, and a worker only to enforce a limit.
Report check_one(const GivenFiles& files, const ZooOptions& options);

/// Below `$XDG_CACHE_HOME` or `~/.cache`; empty if neither is known.
std::filesystem::path default_cache_folder();

/// The whole life of a worker process: takes cases from standard input until that ends. Returns its exit code.
int serve_jobs();

}  // namespace assay
