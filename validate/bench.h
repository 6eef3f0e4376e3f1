#pragma once

#include <optional>
#include <string>
#include <vector>

#include "validate/options.h"
#include "validate/sources.h"

namespace assay {

/// The mean time that one kernel, or all kernels of one op, take in one sample on one thread.
struct ProfileEntry {
  std::string name, op;
  double calls = 0, seconds = 0, flops = 0;
};

struct Benchmark {
  int threads = 0;
  int64_t samples = 0;  ///< How many different ones were run.

  double read_seconds = 0;
  PassReport passes;
  double plan_seconds = 0;  ///< For the first sample's shapes, with the packing of weights.

  /// One sample at a time, on all threads.
  int64_t runs = 0;
  double latency_mean = 0, latency_p50 = 0, latency_p90 = 0, latency_p99 = 0;
  /// Many at a time.
  double samples_per_second = 0;
  int64_t merged_batch = 1;

  /// Slowest first. The nodes in a loop's body are listed in place of the loop.
  std::vector<ProfileEntry> nodes, ops;
  /// The planner's estimates for the first sample.
  double work_seconds = 0, critical_path_seconds = 0;

  double load_seconds() const { return read_seconds + passes.seconds + plan_seconds; }
  /// No schedule of one sample can beat this.
  double speedup_bound(int cores) const;
};

/// Times a model on the inputs in `data` or, if that is empty, on generated ones. The timed runs take about `seconds`.
Benchmark bench(const ModelSource& model, const DataSource& data, const Options& options, double seconds);

/// `rows` limits the profile.
std::string to_text(const Benchmark& benchmark, size_t rows = 12);
std::string to_json(const Benchmark& benchmark);

}  // namespace assay
