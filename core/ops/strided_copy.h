#pragma once

#include <cstddef>
#include <vector>

#include "core/shape.h"

namespace assay {

/// For `parallel_for`: about how long one core takes to copy a byte.
inline constexpr double kNanosecondsPerCopiedByte = 0.05;

/// Where the elements of a box lie in a buffer, counted in elements. A stride may be zero or negative.
struct Placement {
  Dims strides;
  int64_t offset = 0;
};

/// A plan for copying a box of elements between two placements. Every op that moves elements by a rule is made of
/// these.
class StridedCopy {
 public:
  StridedCopy(DType dtype, const Dims& box, const Placement& from, const Placement& to);

  /// `from` may be misaligned. Both may be one buffer, if the elements read and those written are disjoint.
  void operator()(const std::byte* from, std::byte* to) const;

  /// Steps are in bytes.
  struct Axis {
    int64_t length = 1, from_step = 0, to_step = 0;
  };
  using PlaneCopy = void (*)(const std::byte* from, std::byte* to, Axis rows, Axis columns);

 private:
  void choose_plane();
  void copy_tile(int64_t tile, const std::byte* from, std::byte* to) const;

  // The box is a stack of planes, each cut into tiles that fit the first-level cache.
  std::vector<Axis> outer_;
  Axis rows_, columns_;
  int64_t tile_rows_ = 1, tile_columns_ = 1;
  int64_t tiles_down_ = 1, tiles_across_ = 1, tile_count_ = 0;
  int64_t width_, from_offset_, to_offset_;
  PlaneCopy copy_plane_ = nullptr;
};

}  // namespace assay
