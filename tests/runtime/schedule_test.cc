#include "runtime/schedule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace assay {
namespace {

std::vector<Job> chains(int count, int length, double nanoseconds) {
  std::vector<Job> jobs;
  Job join{{}, nanoseconds};
  for (int step = 0; step < count * length; ++step) {
    jobs.push_back({step % length == 0 ? std::vector<int>() : std::vector{step - 1}, nanoseconds});
    if (step % length == length - 1) join.after.push_back(step);
  }
  jobs.push_back(join);
  return jobs;
}

TEST(Schedule, MakesEachChainOneTask) {
  const Schedule schedule(chains(8, 6, 2'000), 2);
  EXPECT_EQ(schedule.tasks().size(), 9);
  for (int step = 0; step < 48; ++step) EXPECT_EQ(schedule.task_of(step), schedule.task_of(step / 6 * 6));
}

TEST(Schedule, KeepsWorkOnOneThreadWhereSpreadingCannotPay) {
  EXPECT_EQ(Schedule(chains(1, 50, 2'000), 8).tasks().size(), 1);
  EXPECT_EQ(Schedule(chains(4, 3, 100), 8).tasks().size(), 1);
  EXPECT_EQ(Schedule(chains(8, 6, 2'000), 1).tasks().size(), 1);
}

TEST(Schedule, AChainNeedsTwoBuffers) {
  std::vector<Lifetime> blocks;
  for (int step = 0; step < 50; ++step) blocks.push_back({1024, step, {step + 1}});
  EXPECT_EQ(lay_out(blocks, Schedule(chains(1, 50, 100), 1)).bytes, 2048);
}

// By step: the steps that must be over when it starts, found from the tasks' links alone.
std::vector<std::vector<bool>> steps_before(const Schedule& schedule, size_t steps) {
  std::vector<std::vector<bool>> before(steps), at_start(schedule.tasks().size(), std::vector<bool>(steps));
  for (size_t task = 0; task < schedule.tasks().size(); ++task) {
    std::vector<bool> done = at_start[task];
    for (const int step : schedule.tasks()[task].steps) {
      before[step] = done;
      done[step] = true;
    }
    for (const int successor : schedule.tasks()[task].successors) {
      EXPECT_GT(successor, task);
      for (size_t step = 0; step < steps; ++step) at_start[successor][step] = at_start[successor][step] || done[step];
    }
  }
  return before;
}

TEST(Schedule, NoOrderOfTasksLetsBlocksCollide) {
  int parallel_schedules = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    std::vector<Job> jobs(40);
    std::vector<Lifetime> blocks;
    for (int step = 0; step < 40; ++step) {
      jobs[step].nanoseconds = 100 << (random() % 11);
      jobs[step].divisible = random() % 4 == 0;
      blocks.push_back({size_t{64} << (random() % 4), step, {}, random() % 10 == 0});
      for (unsigned i = step == 0 ? 0 : random() % 3; i > 0; --i) {
        blocks[jobs[step].after.emplace_back(random() % step)].readers.push_back(step);
      }
    }
    const Schedule schedule(jobs, 2 + static_cast<int>(seed % 4));
    parallel_schedules += schedule.tasks().size() > 1;
    const ArenaLayout layout = lay_out(blocks, schedule);
    const auto before = steps_before(schedule, jobs.size());
    const auto is_over_at = [&](const Lifetime& block, int step) {
      return !block.outlives_run && before[step][block.writer] &&
             std::all_of(block.readers.begin(), block.readers.end(), [&](int reader) { return before[step][reader]; });
    };
    for (int a = 0; a < 40; ++a) {
      for (const int other : jobs[a].after) ASSERT_TRUE(before[a][other]) << "seed " << seed;
      for (int b = 0; b < a; ++b) {
        const size_t first = layout.offsets[a], second = layout.offsets[b];
        if (first >= second + blocks[b].bytes || second >= first + blocks[a].bytes) continue;
        ASSERT_TRUE(is_over_at(blocks[a], b) || is_over_at(blocks[b], a)) << "seed " << seed;
      }
    }
  }
  EXPECT_GT(parallel_schedules, 75);
}

}  // namespace
}  // namespace assay
