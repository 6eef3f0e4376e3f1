#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace assay {

struct TraceEvent {
  std::string name;
  std::string category;  ///< An op's name, or "phase".
  double flops = 0;
  int thread = 0;
  int64_t start_ns = 0;  ///< Since `start_trace`.
  int64_t duration_ns = 0;
};

/// Starts recording, for the whole process, each kernel that a `Program` runs and each `TraceSpan`.
/// Only the first million events are kept. Traces nest: each stop gives the events since its own start.
void start_trace();
std::vector<TraceEvent> stop_trace();

/// Chrome's trace format, which Perfetto opens.
std::string to_chrome_trace(const std::vector<TraceEvent>& events);

extern std::atomic<bool> is_tracing;

/// Records its own lifetime, if a trace is running. The texts must outlive it.
class TraceSpan {
 public:
  explicit TraceSpan(std::string_view name, std::string_view category = "phase", double flops = 0);
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;
  ~TraceSpan();

 private:
  std::string_view name_, category_;
  double flops_;
  int64_t start_ns_;
};

}  // namespace assay
