#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "core/parallel.h"
#include "core/tensor.h"

/// An output may have billions of elements. So their figures are made a block at a time, and only sums are kept.
namespace assay {

/// Consecutive elements of a tensor.
struct Part {
  int64_t first, size;
};

/// A figure for each element of a part. A few of these stay in the first-level cache.
class Block {
 public:
  static constexpr int64_t kMaxSize = 512;

  explicit Block(int64_t size) : size_(size) {}
  Block(const Tensor& tensor, Part part);

  int64_t size() const { return size_; }
  double& operator[](int64_t i) { return values_[i]; }
  const double& operator[](int64_t i) const { return values_[i]; }
  const double* begin() const { return values_.data(); }
  const double* end() const { return begin() + size_; }

 private:
  std::array<double, kMaxSize> values_;
  int64_t size_;
};

/// Calls `work` with parts of the size of a block, in order.
template <class Work>
void for_each_part(Part whole, const Work& work) {
  for (int64_t done = 0; done < whole.size; done += Block::kMaxSize)
    work(Part{whole.first + done, std::min(Block::kMaxSize, whole.size - done)});
}

/// Calls `work(sums, part)` for all parts of that many elements, in parallel, and joins the sums with their `add`. The
/// result does not depend on the number of threads.
template <class Sums, class Work>
Sums sum_over_parts(int64_t count, const Work& work) {
  constexpr int64_t kShare = 128 * Block::kMaxSize;
  const auto sum_from = [&](int64_t first) {
    Sums sums{};
    for_each_part({first, std::min(kShare, count - first)}, [&](Part part) { work(sums, part); });
    return sums;
  };
  if (count <= kShare) return sum_from(0);
  std::vector<Sums> shares((count + kShare - 1) / kShare);
  parallel_tasks(std::ssize(shares), [&](int64_t i) { shares[i] = sum_from(i * kShare); });
  for (size_t i = 1; i < shares.size(); ++i) shares[0].add(shares[i]);
  return shares[0];
}

/// Calls `work` with all parts of that many elements, in parallel.
template <class Work>
void in_parallel_parts(int64_t count, const Work& work) {
  parallel_for(count, 2, [&](int64_t begin, int64_t end) { for_each_part({begin, end - begin}, work); });
}

}  // namespace assay
