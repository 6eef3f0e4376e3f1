#pragma once

#include <array>

#include "core/kernels/activation.h"
#include "core/kernels/gemm.h"

/// The arithmetic of the matrix product. `gemm.cc` does the blocking and the threading.
namespace assay {

inline constexpr int kMaxTileRows = 8;
inline constexpr int kMaxTileVectors = 4;
inline constexpr int kMaxSparseVectors = 12;
constexpr int prefetches_per_step(int64_t vectors) { return vectors > 2 ? 2 : 1; }

/// Rows of A times one block of one panel of B. Pointers are to row 0 of the strip.
template <class T>
struct Strip {
  const T* a;
  int64_t a_stride;
  const int64_t* row_offsets;  ///< In place of the stride, if not null.
  const int64_t* column_offsets;
  int64_t depth;
  const T* b;
  /// The block of B that comes next is fetched meanwhile, at this many bytes for each step of each tile.
  const std::byte* prefetch;
  int64_t prefetch_step;
  const T* earlier_sums;  ///< Of the blocks before, with rows as wide as the panel; null in the first block.
  T* c;
  int64_t c_stride;
  int64_t last_lanes;  ///< How many lanes of the last vector are columns of C.
  const T* bias;
  const T* residual;
  int64_t residual_stride;
  const Activation::Bounds* clamp;

  const T* row(int64_t index) const { return a + (row_offsets ? row_offsets[index] : index * a_stride); }
};

/// A few whole panels times the elements of A that are not zero, one row at a time. Its depth is a *stretch*: adjacent
/// columns of A, so few that their part of B stays in the first-level cache. `a` points to the first of them.
template <class T>
struct SparseStrip : Strip<T> {
  int64_t rows;
  const uint64_t* masks;  ///< For each row, a bit for each column that counts.
  int64_t panel_stride;
  T* running_sums;  ///< From one stretch of a block of B to the next; as wide as the panels.
  bool starts_block;
  bool ends_block;
};

template <class T>
struct TileKernels {
  /// Computes `tiles` tiles from `first_row` on, and advances `Strip::prefetch`.
  using Tiles = void (*)(Strip<T>&, int64_t first_row, int64_t tiles);

  int64_t lanes;
  int64_t panel_width;
  /// Both by the vectors in a panel, less one; then by the rows in a tile, less one.
  std::array<int, kMaxTileVectors> tile_rows;
  std::array<std::array<Tiles, kMaxTileRows>, kMaxTileVectors> tiles;

  int64_t stretch;
  /// Writes the masks of one row of A, `stride` apart, and returns how many of its elements are not zero.
  int64_t (*find_nonzeros)(const T* row, const int64_t* column_offsets, int64_t depth, uint64_t* masks, int64_t stride);
  /// By the panels, less one.
  std::array<void (*)(const SparseStrip<T>&), kMaxSparseVectors / 2> sparse_rows;
};

/// For the best instruction set of this processor.
template <class T>
const TileKernels<T>& tile_kernels();
template <>
const TileKernels<SmallIntegers>& tile_kernels();

}  // namespace assay
