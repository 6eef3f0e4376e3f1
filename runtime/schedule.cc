#include "runtime/schedule.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace assay {
namespace {

constexpr double kHandOverNs = 2'500;  // Until another core has picked up a task and its input.
constexpr double kTaskNs = 6'000;      // Shorter tasks are not worth stealing.
constexpr double kShareNs = 40'000;    // A thread's share of a step that divides with little loss.
constexpr size_t kMaxTasks = 2'048;    // Their order is kept as a square matrix.

double time_in_sequence(std::span<const Job> jobs, int threads) {
  double total = 0;
  for (const Job& job : jobs) {
    const double divided = job.nanoseconds / threads + 2 * kHandOverNs;
    total += job.divisible ? std::min(job.nanoseconds, divided) : job.nanoseconds;
  }
  return total;
}

// List scheduling: each step goes to the lane on which it can start first. Returns when the last one ends.
double assign_lanes(std::span<const Job> jobs, int threads, std::vector<int>& lane_of) {
  std::vector<double> lane_end(threads, kHandOverNs), step_end(jobs.size());
  lane_end[0] = 0;
  for (size_t step = 0; step < jobs.size(); ++step) {
    const Job& job = jobs[step];
    if (takes_all_threads(job, threads)) {
      step_end[step] =
          *std::max_element(lane_end.begin(), lane_end.end()) + job.nanoseconds / threads + 2 * kHandOverNs;
      std::fill(lane_end.begin(), lane_end.end(), step_end[step]);
      continue;
    }
    double earliest = 0;
    for (int lane = 0; lane < threads; ++lane) {
      double start = lane_end[lane];
      for (const int other : job.after)
        start = std::max(start, step_end[other] + (lane_of[other] != lane) * kHandOverNs);
      if (lane > 0 && start >= earliest) continue;
      earliest = start;
      lane_of[step] = lane;
    }
    lane_end[lane_of[step]] = step_end[step] = earliest + job.nanoseconds;
  }
  return *std::max_element(lane_end.begin(), lane_end.end()) + kHandOverNs;
}

// The parts of the arena, each as large as the largest block that it ever holds.
class BufferPool {
 public:
  explicit BufferPool(const Schedule& schedule) : schedule_(schedule) {}

  // Prefers the smallest free buffer that is large enough, then the largest that is not.
  int take(size_t bytes, int task) {
    constexpr int kCandidates = 16;
    const auto fitting = free_.lower_bound(bytes);
    auto up = fitting, down = fitting;
    for (int i = 0; i < kCandidates && up != free_.end(); ++i, ++up) {
      if (is_safe(*up->second.tenant, task)) return reuse(up, bytes);
    }
    for (int i = 0; i < kCandidates && down != free_.begin(); ++i) {
      if (is_safe(*(--down)->second.tenant, task)) return reuse(down, bytes);
    }
    sizes.push_back(bytes);
    return static_cast<int>(sizes.size()) - 1;
  }

  // Among equal sizes the latest comes first, as it is still in the cache.
  void release(int buffer, const Lifetime& tenant) {
    free_.emplace_hint(free_.lower_bound(sizes[buffer]), sizes[buffer], Vacancy{buffer, &tenant});
  }

  std::vector<size_t> sizes;

 private:
  struct Vacancy {
    int buffer;
    const Lifetime* tenant;
  };

  bool is_safe(const Lifetime& tenant, int task) const {
    const auto is_done = [&](int step) { return schedule_.precedes(schedule_.task_of(step), task); };
    return is_done(tenant.writer) && std::all_of(tenant.readers.begin(), tenant.readers.end(), is_done);
  }

  int reuse(std::multimap<size_t, Vacancy>::iterator entry, size_t bytes) {
    const int buffer = entry->second.buffer;
    free_.erase(entry);
    sizes[buffer] = std::max(sizes[buffer], bytes);
    return buffer;
  }

  const Schedule& schedule_;
  std::multimap<size_t, Vacancy> free_;
};

}  // namespace

bool takes_all_threads(const Job& job, int threads) { return job.divisible && job.nanoseconds >= kShareNs * threads; }

Schedule::Schedule(std::span<const Job> jobs, int threads) : task_of_(jobs.size()) {
  std::vector<int> lane_of(jobs.size());
  if (threads > 1 && assign_lanes(jobs, threads, lane_of) < 0.9 * time_in_sequence(jobs, threads)) {
    cut_lanes(jobs, lane_of, threads);
  }
  if (tasks_.empty() || tasks_.size() > kMaxTasks) {
    tasks_.assign(1, {std::vector<int>(jobs.size())});
    std::iota(tasks_[0].steps.begin(), tasks_[0].steps.end(), 0);
    std::fill(task_of_.begin(), task_of_.end(), 0);
  }
  link_tasks(jobs);
}

// A lane is cut where it waits for another, where another waits for it, and where an unrelated chain begins.
// The lanes only suggest the grouping: any thread may run a task as soon as its inputs are there.
void Schedule::cut_lanes(std::span<const Job> jobs, const std::vector<int>& lane_of, int threads) {
  std::vector<bool> is_awaited(jobs.size());
  double total = 0;
  for (size_t step = 0; step < jobs.size(); ++step) {
    for (const int other : jobs[step].after) is_awaited[other] = is_awaited[other] || lane_of[other] != lane_of[step];
    total += jobs[step].nanoseconds;
  }
  const double grain = std::max(kTaskNs, 4 * total / kMaxTasks);
  struct Lane {
    int task = -1;
    double nanoseconds = 0;
    std::vector<int> seen;  // Of each other lane, the latest task that this lane's open task waits for.
  };
  std::vector<Lane> lanes(threads);
  for (int step = 0; step < std::ssize(jobs); ++step) {
    Lane& lane = lanes[lane_of[step]];
    const std::vector<int>& after = jobs[step].after;
    const auto is_new_wait = [&](int other) {
      return lane_of[other] != lane_of[step] && task_of_[other] > lane.seen[lane_of[other]];
    };
    const auto continues = [&](int other) { return task_of_[other] == lane.task; };
    if (lane.task < 0 || std::any_of(after.begin(), after.end(), is_new_wait) ||
        (lane.nanoseconds >= grain && std::none_of(after.begin(), after.end(), continues))) {
      lane = {static_cast<int>(tasks_.size()), 0, std::vector<int>(threads, -1)};
      tasks_.emplace_back();
      for (const int other : after) lane.seen[lane_of[other]] = std::max(lane.seen[lane_of[other]], task_of_[other]);
    }
    tasks_[lane.task].steps.push_back(step);
    task_of_[step] = lane.task;
    lane.nanoseconds += jobs[step].nanoseconds;
    if (is_awaited[step]) lane.task = -1;
  }
}

void Schedule::link_tasks(std::span<const Job> jobs) {
  ancestors_.assign(tasks_.size(), std::vector<bool>(tasks_.size()));
  for (int task = 0; task < std::ssize(tasks_); ++task) {
    for (const int step : tasks_[task].steps) {
      for (const int other : jobs[step].after) {
        const int before = task_of_[other];
        if (precedes(before, task)) continue;
        tasks_[before].successors.push_back(task);
        ++tasks_[task].predecessors;
        for (int i = 0; i <= before; ++i) ancestors_[task][i] = ancestors_[task][i] || precedes(i, before);
      }
    }
  }
}

ArenaLayout lay_out(std::span<const Lifetime> blocks, const Schedule& schedule) {
  std::vector<int> order;
  for (const Task& task : schedule.tasks()) order.insert(order.end(), task.steps.begin(), task.steps.end());
  std::vector<int> turn_of(order.size());
  for (int turn = 0; turn < std::ssize(order); ++turn) turn_of[order[turn]] = turn;

  std::vector<std::vector<int>> born(order.size()), dying(order.size());
  for (int block = 0; block < std::ssize(blocks); ++block) {
    int last = turn_of[blocks[block].writer];
    born[last].push_back(block);
    for (const int reader : blocks[block].readers) last = std::max(last, turn_of[reader]);
    if (!blocks[block].outlives_run) dying[last].push_back(block);
  }

  BufferPool pool(schedule);
  std::vector<int> buffer_of(blocks.size());
  for (size_t turn = 0; turn < order.size(); ++turn) {
    for (const int block : born[turn]) buffer_of[block] = pool.take(blocks[block].bytes, schedule.task_of(order[turn]));
    for (const int block : dying[turn]) pool.release(buffer_of[block], blocks[block]);
  }

  ArenaLayout layout;
  std::vector<size_t> starts;
  for (const size_t size : pool.sizes) {
    starts.push_back(layout.bytes);
    layout.bytes += (size + 63) / 64 * 64;
  }
  for (const int buffer : buffer_of) layout.offsets.push_back(starts[buffer]);
  return layout;
}

}  // namespace assay
