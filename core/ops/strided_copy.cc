#include "core/ops/strided_copy.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/kernels/transpose.h"
#include "core/parallel.h"

namespace assay {
namespace {

using Axis = StridedCopy::Axis;

constexpr int64_t kTileBytes = 16 << 10;
constexpr int64_t kTransposedTileSide = 64;
constexpr int64_t kShortLoop = 8;

void copy_runs(const std::byte* from, std::byte* to, Axis rows, Axis columns) {
  for (int64_t row = 0; row < rows.length; ++row) {
    std::memcpy(to + row * rows.to_step, from + row * rows.from_step, columns.length * columns.to_step);
  }
}

void copy_transposed(const std::byte* from, std::byte* to, Axis rows, Axis columns) {
  transpose_words(from, columns.from_step, to, rows.to_step, rows.length, columns.length);
}

template <int Width>
void fill_runs(const std::byte* from, std::byte* to, Axis rows, Axis columns) {
  constexpr int64_t kPatternBytes = 32;
  const int64_t bytes = columns.length * Width;
  for (int64_t row = 0; row < rows.length; ++row, from += rows.from_step, to += rows.to_step) {
    std::byte pattern[kPatternBytes];
    for (int64_t at = 0; at < kPatternBytes; at += Width) std::memcpy(pattern + at, from, Width);
    int64_t at = 0;
    for (; at + kPatternBytes <= bytes; at += kPatternBytes) std::memcpy(to + at, pattern, kPatternBytes);
    for (; at < bytes; at += Width) std::memcpy(to + at, pattern, Width);
  }
}

template <int Width>
void copy_singly(const std::byte* from, std::byte* to, Axis rows, Axis columns) {
  if (columns.length < std::min(rows.length, kShortLoop)) std::swap(rows, columns);
  for (int64_t row = 0; row < rows.length; ++row, from += rows.from_step, to += rows.to_step) {
    for (int64_t column = 0; column < columns.length; ++column) {
      std::memcpy(to + column * columns.to_step, from + column * columns.from_step, Width);
    }
  }
}

StridedCopy::PlaneCopy plane_copy_for(int64_t width, Axis rows, Axis columns) {
  constexpr StridedCopy::PlaneCopy kFills[] = {fill_runs<1>, fill_runs<2>, fill_runs<4>, fill_runs<8>};
  constexpr StridedCopy::PlaneCopy kSingles[] = {copy_singly<1>, copy_singly<2>, copy_singly<4>, copy_singly<8>};
  const int by_width = std::countr_zero(static_cast<uint64_t>(width));
  if (columns.to_step != width || columns.length < 4) return kSingles[by_width];
  if (columns.from_step == width) return copy_runs;
  if (columns.from_step == 0) return kFills[by_width];
  return width == 4 && rows.from_step == width ? copy_transposed : kSingles[by_width];
}

// Leaves out axes of length 1, and joins neighbours that both sides walk as one.
std::vector<Axis> merged_axes(int64_t width, const Dims& box, const Placement& from, const Placement& to) {
  std::vector<Axis> axes;
  for (size_t i = 0; i < box.size(); ++i) {
    if (box[i] == 1) continue;
    const Axis axis{box[i], from.strides[i] * width, to.strides[i] * width};
    if (!axes.empty() && axes.back().from_step == axis.from_step * axis.length &&
        axes.back().to_step == axis.to_step * axis.length) {
      axes.back() = {axes.back().length * axis.length, axis.from_step, axis.to_step};
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

Axis take_last(std::vector<Axis>& axes) {
  if (axes.empty()) return {};
  const Axis last = axes.back();
  axes.pop_back();
  return last;
}

}  // namespace

StridedCopy::StridedCopy(DType dtype, const Dims& box, const Placement& from, const Placement& to)
    : width_(size_of(dtype)), from_offset_(from.offset * width_), to_offset_(to.offset * width_) {
  if (element_count(box) == 0) return;
  outer_ = merged_axes(width_, box, from, to);
  choose_plane();
  copy_plane_ = plane_copy_for(width_, rows_, columns_);
  tiles_down_ = (rows_.length + tile_rows_ - 1) / tile_rows_;
  tiles_across_ = (columns_.length + tile_columns_ - 1) / tile_columns_;
  tile_count_ = tiles_down_ * tiles_across_;
  for (const Axis& axis : outer_) tile_count_ *= axis.length;
}

void StridedCopy::choose_plane() {
  columns_ = take_last(outer_);
  const bool is_transposed = columns_.from_step != width_ && columns_.from_step != 0;
  if (is_transposed) {
    // Pair the axis that is written in order with the one that is read in order, so that cache lines are used whole.
    const auto read_in_order = std::ranges::find(outer_, width_, &Axis::from_step);
    if (read_in_order != outer_.end()) std::rotate(read_in_order, read_in_order + 1, outer_.end());
  }
  rows_ = take_last(outer_);

  const int64_t tile_elements = kTileBytes / width_;
  const int64_t least_rows = is_transposed ? std::min(rows_.length, kTransposedTileSide) : 1;
  tile_columns_ = std::min(columns_.length, tile_elements / least_rows);
  tile_rows_ = std::min(rows_.length, tile_elements / tile_columns_);
}

void StridedCopy::copy_tile(int64_t tile, const std::byte* from, std::byte* to) const {
  const int64_t column = tile % tiles_across_ * tile_columns_;
  tile /= tiles_across_;
  const int64_t row = tile % tiles_down_ * tile_rows_;
  tile /= tiles_down_;
  from += row * rows_.from_step + column * columns_.from_step;
  to += row * rows_.to_step + column * columns_.to_step;
  for (auto axis = outer_.rbegin(); tile != 0; tile /= axis->length, ++axis) {
    from += tile % axis->length * axis->from_step;
    to += tile % axis->length * axis->to_step;
  }
  copy_plane_(from, to, {std::min(tile_rows_, rows_.length - row), rows_.from_step, rows_.to_step},
              {std::min(tile_columns_, columns_.length - column), columns_.from_step, columns_.to_step});
}

void StridedCopy::operator()(const std::byte* from, std::byte* to) const {
  if (tile_count_ == 0) return;
  from += from_offset_;
  to += to_offset_;
  if (tile_count_ == 1) return copy_plane_(from, to, rows_, columns_);
  const double tile_cost = tile_rows_ * tile_columns_ * width_ * kNanosecondsPerCopiedByte;
  parallel_for(tile_count_, tile_cost, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) copy_tile(tile, from, to);
  });
}

}  // namespace assay
