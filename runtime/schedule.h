#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace assay {

/// What the scheduler knows of one step. Steps come in an order that respects their dependences.
struct Job {
  std::vector<int> after;  ///< The steps whose results it reads.
  double nanoseconds = 0;  ///< Estimated, on one thread.
  bool divisible = false;  ///< Whether it can spread itself over the threads.
};

/// Steps that one thread runs back to back.
struct Task {
  std::vector<int> steps;
  std::vector<int> successors;
  int predecessors = 0;
};

/// Whether a job is so long that it takes all threads, even while other tasks are ready.
bool takes_all_threads(const Job& job, int threads);

/// The steps of a plan, grouped into tasks for a dataflow run. Tasks come in an order that respects their dependences.
/// There is only one unless the estimates say that more would finish clearly sooner.
class Schedule {
 public:
  Schedule() = default;
  Schedule(std::span<const Job> jobs, int threads);

  const std::vector<Task>& tasks() const { return tasks_; }
  int task_of(int step) const { return task_of_[step]; }
  /// Whether, in every run, task `first` is `second` or ends before that starts.
  bool precedes(int first, int second) const { return first == second || ancestors_[second][first]; }

 private:
  void cut_lanes(std::span<const Job> jobs, const std::vector<int>& lane_of, int threads);
  void link_tasks(std::span<const Job> jobs);

  std::vector<Task> tasks_;
  std::vector<int> task_of_;
  std::vector<std::vector<bool>> ancestors_;
};

/// A block of memory that one step writes and others read.
struct Lifetime {
  size_t bytes = 0;
  int writer = 0;
  std::vector<int> readers;
  bool outlives_run = false;
};

/// Where each block lies in one arena. Blocks share memory only if no run of the schedule can need both at once.
struct ArenaLayout {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};
ArenaLayout lay_out(std::span<const Lifetime> blocks, const Schedule& schedule);

}  // namespace assay
