#include "validate/zoo/pool.h"

#include <poll.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <list>

#include "core/parallel.h"
#include "core/stopwatch.h"
#include "validate/zoo/worker.h"

namespace assay {
namespace {

constexpr int64_t kMegabyte = 1 << 20;
constexpr int kPollMilliseconds = 50;
/// An allocator may keep what such a case took, so its worker is replaced.
constexpr int64_t kLargeCaseMemory = 512 * kMegabyte;

/// What the system can spare, within the limit of the container if there is one.
int64_t free_memory() {
  int64_t bytes = std::numeric_limits<int64_t>::max(), number = 0;
  std::ifstream statistics("/proc/meminfo");
  for (std::string word; statistics >> word;) {
    if (word == "MemAvailable:" && statistics >> number) bytes = number * 1024;
  }
  for (const char* limit : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (std::ifstream(limit) >> number) bytes = std::min(bytes, number);
  }
  return bytes;
}

std::list<size_t> largest_first(std::span<const CaseTask> tasks) {
  std::list<size_t> order;
  for (size_t i = 0; i < tasks.size(); ++i) order.push_back(i);
  order.sort([&](size_t a, size_t b) { return tasks[a].estimated_work() > tasks[b].estimated_work(); });
  return order;
}

class Pool {
 public:
  Pool(std::span<const CaseTask> tasks, const ZooOptions& options)
      : tasks_(tasks),
        options_(options),
        waiting_(largest_first(tasks)),
        free_memory_(options.memory.value_or(free_memory())) {
    for (const CaseTask& task : tasks) unfinished_work_ += task.estimated_work();
  }

  bool is_done() const { return waiting_.empty() && running_.empty(); }

  void start_what_fits() {
    for (auto next = waiting_.begin(); next != waiting_.end() && free_threads_ > 0;) {
      if (!running_.empty() && tasks_[*next].estimated_memory() > free_memory_) {
        ++next;
        continue;
      }
      start(*next);
      next = waiting_.erase(next);
    }
  }

  void wait() {
    std::vector<pollfd> descriptors;
    for (const Running& each : running_) descriptors.push_back({each.worker->descriptor(), POLLIN, 0});
    poll(descriptors.data(), descriptors.size(), kPollMilliseconds);
    auto descriptor = descriptors.begin();
    for (Running& each : running_) each.is_readable = (descriptor++)->revents != 0;
  }

  void collect(FunctionRef<void(size_t, CaseResult)> on_result) {
    running_.remove_if([&](Running& each) {
      std::optional<CaseResult> result = result_of(each);
      if (!result) return false;
      release(each);
      on_result(each.task, std::move(*result));
      return true;
    });
  }

 private:
  struct Running {
    size_t task;
    int threads;
    std::unique_ptr<Worker> worker;
    Stopwatch stopwatch;
    bool is_readable = false;
  };

  /// A case gets its share of the threads, so that one large model among small ones is not left with a single one.
  void start(size_t index) {
    const CaseTask& task = tasks_[index];
    const double share = std::round(total_threads_ * task.estimated_work() / unfinished_work_);
    CaseJob job = task.job;
    job.threads = waiting_.size() == 1 ? free_threads_ : std::clamp(static_cast<int>(share), 1, free_threads_);
    job.memory_limit = options_.memory;
    running_.emplace_back(Running{index, job.threads, take_worker()}).worker->start(job);
    free_threads_ -= job.threads;
    free_memory_ -= task.estimated_memory();
  }

  std::unique_ptr<Worker> take_worker() {
    while (!idle_.empty()) {
      std::unique_ptr<Worker> worker = std::move(idle_.back());
      idle_.pop_back();
      if (worker->is_alive()) return worker;
    }
    return std::make_unique<Worker>(options_.worker_command);
  }

  std::optional<CaseResult> result_of(Running& running) const {
    const CaseTask& task = tasks_[running.task];
    std::optional<CaseResult> result = running.is_readable ? running.worker->finish() : std::nullopt;
    if (!running.is_readable && task.timeout && running.stopwatch.seconds() > *task.timeout) {
      running.worker.reset();
      result = error_result("", fmt::format("timed out after {} s", *task.timeout));
    }
    if (!result) return std::nullopt;
    result->name = task.job.name;
    if (result->verdict == Verdict::error) result->seconds = running.stopwatch.seconds();
    return result;
  }

  void release(Running& running) {
    const CaseTask& task = tasks_[running.task];
    free_threads_ += running.threads;
    free_memory_ += task.estimated_memory();
    unfinished_work_ -= task.estimated_work();
    if (running.worker && task.estimated_memory() < kLargeCaseMemory) idle_.push_back(std::move(running.worker));
  }

  std::span<const CaseTask> tasks_;
  const ZooOptions& options_;
  std::list<size_t> waiting_;
  std::list<Running> running_;
  std::vector<std::unique_ptr<Worker>> idle_;
  int total_threads_ = thread_count(), free_threads_ = total_threads_;
  int64_t free_memory_;
  double unfinished_work_ = 0;
};

}  // namespace

double CaseTask::estimated_work() const {
  constexpr int64_t kOverheadBytes = 100'000;
  return static_cast<double>(kOverheadBytes + job.files.model_bytes + job.files.reference_bytes);
}

/// The weights as mapped, as packed, and in float64 while noise is measured. Data is streamed.
int64_t CaseTask::estimated_memory() const {
  return 4 * job.files.model_bytes + std::min(job.files.reference_bytes, 256 * kMegabyte) + 32 * kMegabyte;
}

void run_tasks(std::span<const CaseTask> tasks, const ZooOptions& options,
               FunctionRef<void(size_t, CaseResult)> on_result, FunctionRef<bool()> carries_on) {
  if (options.worker_command.empty()) {
    if (options.memory ||
        std::any_of(tasks.begin(), tasks.end(), [](const CaseTask& task) { return task.timeout.has_value(); })) {
      fail("limits on time and memory need worker processes, which this run does not use");
    }
    for (const size_t index : largest_first(tasks)) {
      if (carries_on()) on_result(index, run_job(tasks[index].job));
    }
    return;
  }
  Pool pool(tasks, options);
  while (!pool.is_done() && carries_on()) {
    pool.start_what_fits();
    pool.wait();
    // A signal that ends the run may have ended the workers too, and that is not their cases' fault.
    if (carries_on()) pool.collect(on_result);
  }
}

}  // namespace assay
