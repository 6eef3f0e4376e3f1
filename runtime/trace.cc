#include "runtime/trace.h"

#include <chrono>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>

namespace assay {
namespace {

constexpr size_t kMaxEvents = 1'000'000;

std::mutex mutex;
std::vector<TraceEvent> recorded;
std::vector<size_t> starts;  // Where the events of each running trace begin.
int64_t origin_ns = 0;

int64_t now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

int this_thread_number() {
  static std::atomic<int> count = 0;
  thread_local const int number = count++;
  return number;
}

}  // namespace

std::atomic<bool> is_tracing = false;

void start_trace() {
  const std::lock_guard lock(mutex);
  if (starts.empty()) origin_ns = now_ns();
  starts.push_back(recorded.size());
  is_tracing = true;
}

std::vector<TraceEvent> stop_trace() {
  const std::lock_guard lock(mutex);
  const auto start = static_cast<ptrdiff_t>(starts.back());
  starts.pop_back();
  is_tracing = !starts.empty();
  return is_tracing ? std::vector(recorded.begin() + start, recorded.end()) : std::exchange(recorded, {});
}

std::string to_chrome_trace(const std::vector<TraceEvent>& events) {
  std::string text = R"({"displayTimeUnit":"ms","traceEvents":[)";
  for (const TraceEvent& event : events) {
    const nlohmann::json entry = {{"name", event.name},
                                  {"cat", event.category},
                                  {"ph", "X"},
                                  {"pid", 1},
                                  {"tid", event.thread},
                                  {"ts", static_cast<double>(event.start_ns) / 1e3},
                                  {"dur", static_cast<double>(event.duration_ns) / 1e3}};
    text += &event == events.data() ? "\n" : ",\n";
    text += entry.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  return text + "\n]}\n";
}

TraceSpan::TraceSpan(std::string_view name, std::string_view category, double flops)
    : name_(name.empty() ? category : name),
      category_(category),
      flops_(flops),
      start_ns_(is_tracing ? now_ns() : -1) {}

TraceSpan::~TraceSpan() {
  if (start_ns_ < 0) return;
  const int64_t duration = now_ns() - start_ns_;
  const std::lock_guard lock(mutex);
  if (!is_tracing || recorded.size() == kMaxEvents) return;
  recorded.push_back(
      {std::string(name_), std::string(category_), flops_, this_thread_number(), start_ns_ - origin_ns, duration});
}

}  // namespace assay
