#include "core/parallel.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <mutex>

namespace assay {
namespace {

// Handing work to another core and waiting for it costs a few microseconds, and moves its data between caches.
constexpr double kNanosecondsPerTask = 8'000;
constexpr int kTasksPerThread = 4;

struct Pool {
  explicit Pool(int count)
      : threads(count > 0 ? count : tbb::info::default_concurrency()),
        limit(tbb::global_control::max_allowed_parallelism, std::max(threads, tbb::info::default_concurrency())),
        arena(threads) {}

  int threads;
  tbb::global_control limit;  // Only ever raised, so that other users of oneTBB in the process keep their threads.
  tbb::task_arena arena;
};

std::unique_ptr<Pool>& pool() {
  static auto* const instance = new std::unique_ptr<Pool>(std::make_unique<Pool>(0));
  return *instance;
}

const std::atomic<bool> kNever = false, kAlways = true;
thread_local const std::atomic<bool>* may_spread = &kAlways;

// Isolation keeps a waiting thread from picking up outer tasks, which might need a lock that it holds.
// A context of its own keeps a failure elsewhere from cancelling this loop half way, in silence.
void spread(int64_t count, FunctionRef<void(int64_t)> work) {
  run_in_arena([&] {
    tbb::this_task_arena::isolate([&] {
      tbb::task_group_context context(tbb::task_group_context::isolated);
      tbb::parallel_for(int64_t{0}, count, work, tbb::simple_partitioner(), context);
    });
  });
}

}  // namespace

void set_thread_count(int threads) {
  if ((threads > 0 ? threads : tbb::info::default_concurrency()) != thread_count())
    pool() = std::make_unique<Pool>(threads);
}

int thread_count() { return pool()->threads; }

void start_threads() {
  pool()->arena.enqueue([] {});
}

void run_in_arena(FunctionRef<void()> work) { pool()->arena.execute(work); }

int available_threads() { return may_spread->load(std::memory_order_relaxed) ? thread_count() : 1; }

SerialScope::SerialScope(bool serial) : previous_(may_spread) {
  if (serial) may_spread = &kNever;
}
SerialScope::SerialScope(const std::atomic<bool>& has_spare_threads) : previous_(may_spread) {
  if (*may_spread) may_spread = &has_spare_threads;
}
SerialScope::~SerialScope() { may_spread = previous_; }

void parallel_for(int64_t count, double nanoseconds_each, FunctionRef<void(int64_t, int64_t)> work) {
  if (count <= 0) return;
  const double affordable = static_cast<double>(count) * nanoseconds_each / kNanosecondsPerTask;
  const int threads = affordable < 2 ? 1 : available_threads();
  if (threads == 1 || count == 1) return work(0, count);

  // Equal shares for all threads; several each only where a share is long enough for imbalance to matter.
  const auto rounds = static_cast<int64_t>(std::clamp<double>(affordable / threads / 8, 1, kTasksPerThread));
  const int64_t tasks = std::min(count, static_cast<int64_t>(std::min<double>(affordable, rounds * threads)));
  const auto cut = [&](int64_t task) { return count / tasks * task + std::min(task, count % tasks); };
  spread(tasks, [&](int64_t task) { work(cut(task), cut(task + 1)); });
}

void parallel_tasks(int64_t count, FunctionRef<void(int64_t)> work) {
  if (count <= 1 || available_threads() == 1) {
    for (int64_t i = 0; i < count; ++i) work(i);
    return;
  }
  std::mutex mutex;
  std::exception_ptr error;
  std::atomic<int64_t> first_failure = count, next = 0;
  spread(count, [&](int64_t) {
    const int64_t i = next++;  // In order, so that a caller can put long tasks first.
    try {
      if (i < first_failure) work(i);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (i > first_failure) return;
      first_failure = i;
      error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace assay
