#pragma once

#include <algorithm>
#include <cstdint>

#include "core/parallel.h"

/// How kernels cut their work. Nothing here may change a result's bits.
namespace assay {

inline constexpr int64_t kCacheLine = 64;
/// What one step of a kernel may expect to keep in its core's second-level cache, beside the data that stream through.
inline constexpr int64_t kCacheBudget = int64_t{384} << 10;

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }
constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }
/// The size, at least 1, of the fewest parts of at most `most` that cover `count` evenly.
constexpr int64_t even_share(int64_t count, int64_t most) {
  return count <= most ? std::max<int64_t>(count, 1) : ceil_div(count, ceil_div(count, std::max<int64_t>(most, 1)));
}

/// Rough times, for `parallel_for`.
template <class T>
constexpr double fma_nanoseconds(int64_t count) {
  return static_cast<double>(count) * sizeof(T) / 320;
}
constexpr double copy_nanoseconds(size_t bytes) { return static_cast<double>(bytes) / 20; }

/// As `even_share`, but for a number of parts that the threads divide, if that leaves at least `least` in each.
inline int64_t thread_share(int64_t count, int64_t least, int64_t most) {
  const int64_t parts = round_up(ceil_div(count, most), available_threads());
  return count <= least ? even_share(count, most) : std::max(ceil_div(count, parts), least);
}

/// Calls `work` for each block, in parallel if that pays. Loops within a block are parallel too, unless the blocks
/// alone keep the threads busy.
inline void for_each_block(int64_t count, double nanoseconds_each, FunctionRef<void(int64_t)> work) {
  if (count == 1) return work(0);
  const bool fill_threads = round_up(count, available_threads()) * 4 <= count * 5;
  parallel_for(count, nanoseconds_each, [&](int64_t begin, int64_t end) {
    const SerialScope serial(fill_threads);
    for (int64_t block = begin; block < end; ++block) work(block);
  });
}

}  // namespace assay
