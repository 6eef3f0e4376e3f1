#pragma once

#include <array>

#include "core/kernels/activation.h"
#include "core/kernels/gemm.h"

/// The SIMD half of the matrix product. `gemm.cc` does the blocking and the threading.
namespace assay {

inline constexpr int kMaxTileRows = 8;
inline constexpr int kMaxTileVectors = 4;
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
  /// Packs the rows [begin, end) of the panel that starts at `column`.
  void (*pack)(const MatrixView&, int64_t column, int64_t begin, int64_t end, T* panel);
};

/// For the best instruction set of this processor.
template <class T>
const TileKernels<T>& tile_kernels();
template <>
const TileKernels<ByteQuad>& tile_kernels();

}  // namespace assay
