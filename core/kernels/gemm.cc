#include "core/kernels/gemm.h"

#include <algorithm>
#include <numeric>

#include "core/kernels/blocking.h"
#include "core/kernels/gemm_tiles.h"
#include "core/parallel.h"
#include "core/tensor.h"

namespace assay {
namespace {

// Sums restart after at most this many terms, which bounds their error. It is part of every result's bits.
constexpr int64_t kMaxDepth = 384;
constexpr int64_t kMaxBlockRows = 192;
constexpr int64_t kMaxPanelBytes = kMaxTileVectors * kCacheLine;
// A row function is called on about this many columns at a time: enough to pay for the call, while still in cache.
constexpr int64_t kActivatedColumns = 512;

constexpr auto kPlainColumns = [] {
  std::array<int64_t, kMaxDepth> offsets{};
  std::iota(offsets.begin(), offsets.end(), 0);
  return offsets;
}();

template <class T>
void pack(const MatrixView& matrix, T* panels) {
  const TileKernels<T>& kernels = tile_kernels<T>();
  const int64_t width = kernels.panel_width, panel_count = ceil_div(matrix.columns, width);
  const auto pack_part = [&](int64_t panel, int64_t begin, int64_t end) {
    kernels.pack(matrix, panel * width, begin, end, panels + panel * width * matrix.rows);
  };
  // Either way the source is read in sequence.
  if (matrix.column_stride != 1) {
    parallel_for(panel_count, copy_nanoseconds(matrix.rows * width * sizeof(T)), [&](int64_t begin, int64_t end) {
      for (int64_t panel = begin; panel < end; ++panel) pack_part(panel, 0, matrix.rows);
    });
    return;
  }
  constexpr int64_t kRowsAtOnce = 16;
  parallel_for(matrix.rows, copy_nanoseconds(matrix.columns * sizeof(T)), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += kRowsAtOnce) {
      for (int64_t panel = 0; panel < panel_count; ++panel) pack_part(panel, row, std::min(row + kRowsAtOnce, end));
    }
  });
}

/// One product, cut into blocks of rows and panels of columns.
template <class T>
class Product {
 public:
  Product(const LeftMatrix<T>& a, const PackedMatrix<T>& b, T* c, int64_t c_stride, const Epilogue<T>& epilogue)
      : a_(a), b_(b), c_(c), c_stride_(c_stride), epilogue_(epilogue), depth_(even_share(b.rows(), kMaxDepth)) {}

  void run() const {
    const int64_t panels = ceil_div(b_.columns(), kernels_.panel_width);
    const int64_t block_rows = choose_block_rows(panels), blocks = ceil_div(a_.rows, block_rows);
    const auto run_range = [&](int64_t begin, int64_t end) {
      for (int64_t block = begin / panels; block * panels < end; ++block) {
        const int64_t row = block * block_rows;
        run_block(row, std::min(block_rows, a_.rows - row), std::max<int64_t>(begin - block * panels, 0),
                  std::min(end - block * panels, panels));
      }
    };
    // With few rows, reading B takes longer than the arithmetic.
    const int64_t paced_rows = std::max<int64_t>(block_rows, 4);
    const int64_t width = std::min(kernels_.panel_width, b_.columns());
    parallel_for(blocks * panels, fma_nanoseconds<T>(paced_rows * (b_.rows() + 8) * width), run_range);
  }

 private:
  // A block of A is read once for each panel, so it should stay in cache; B is read once for each block.
  int64_t choose_block_rows(int64_t panels) const {
    constexpr int64_t kWholeTiles = 24;
    if (a_.rows <= kWholeTiles) return a_.rows;
    const bool b_stays = b_.rows() * b_.columns() * sizeof(T) <= kCacheBudget / 2;
    const int64_t fitting = kCacheBudget / std::max<int64_t>(b_.rows() * sizeof(T), 1);
    const int64_t most = b_stays ? 3 * kWholeTiles : std::clamp<int64_t>(fitting, 6 * kWholeTiles, kMaxBlockRows);
    const int64_t share =
        panels >= available_threads() ? even_share(a_.rows, most) : thread_share(a_.rows, kWholeTiles, most);
    return std::min(round_up(share, 6), std::min(a_.rows, kMaxBlockRows));
  }

  void run_block(int64_t row, int64_t rows, int64_t first_panel, int64_t end_panel) const {
    const int64_t width = kernels_.panel_width, end = std::min(end_panel * width, b_.columns());
    for (int64_t group = first_panel * width; group < end; group += kActivatedColumns) {
      const int64_t group_end = std::min(group + kActivatedColumns, end);
      for (int64_t column = group; column < group_end; column += width) run_panel(row, rows, column);
      if (epilogue_.activation) {
        epilogue_.activation->apply_rows(c_ + row * c_stride_ + group, rows, group_end - group, c_stride_);
      }
    }
  }

  void run_panel(int64_t row, int64_t rows, int64_t column) const {
    const int64_t columns = std::min(kernels_.panel_width, b_.columns() - column);
    const int64_t vectors = ceil_div(columns, kernels_.lanes), width = vectors * kernels_.lanes;
    const int64_t tiles = ceil_div(rows, kernels_.tile_rows[vectors - 1]);
    const int64_t short_rows = rows / tiles, tall_tiles = rows % tiles;
    alignas(kCacheLine) T sums[kMaxBlockRows * kMaxPanelBytes / sizeof(T)];

    Strip<T> strip{.a_stride = a_.row_stride,
                   .row_offsets = a_.row_offsets ? a_.row_offsets + row : nullptr,
                   .prefetch_step = std::min(round_up(ceil_div(width * sizeof(T), tiles), 2),
                                             prefetches_per_step(vectors) * kCacheLine),
                   .c = sums,
                   .c_stride = width,
                   .last_lanes = kernels_.lanes};
    for (int64_t k = 0, left = b_.rows(); k == 0 || left > 0; k += depth_, left -= depth_) {
      strip.depth = std::min(depth_, left);
      strip.a = a_.data + (a_.row_offsets ? 0 : row * a_.row_stride) + (a_.column_offsets ? 0 : k);
      strip.column_offsets = a_.column_offsets ? a_.column_offsets + k : kPlainColumns.data();
      strip.b = b_.data() + column * b_.rows() + k * width;
      strip.prefetch = reinterpret_cast<const std::byte*>(strip.b + strip.depth * width);
      strip.earlier_sums = k > 0 ? sums : nullptr;
      if (left <= depth_) aim_at_output(strip, row, column, columns - width + kernels_.lanes);

      const auto& by_rows = kernels_.tiles[vectors - 1];
      if (tall_tiles > 0) by_rows[short_rows](strip, 0, tall_tiles);
      by_rows[short_rows - 1](strip, tall_tiles * (short_rows + 1), tiles - tall_tiles);
    }
  }

  void aim_at_output(Strip<T>& strip, int64_t row, int64_t column, int64_t last_lanes) const {
    strip.c = c_ + row * c_stride_ + column;
    strip.c_stride = c_stride_;
    strip.last_lanes = last_lanes;
    const Epilogue<T> part = epilogue_.from(row, column);
    strip.bias = part.bias;
    strip.residual = part.residual;
    strip.residual_stride = part.residual_stride;
    if (epilogue_.activation && epilogue_.activation->clamp) strip.clamp = &*epilogue_.activation->clamp;
  }

  const TileKernels<T>& kernels_ = tile_kernels<T>();
  const LeftMatrix<T>& a_;
  const PackedMatrix<T>& b_;
  T* c_;
  int64_t c_stride_;
  const Epilogue<T>& epilogue_;
  int64_t depth_;
};

}  // namespace

template <class T>
PackedMatrix<T>::PackedMatrix(const MatrixView& matrix)
    : owned_(allocate_bytes(bytes_for(matrix.rows, matrix.columns))),
      data_(reinterpret_cast<T*>(owned_.get())),
      rows_(matrix.rows),
      columns_(matrix.columns) {
  if (rows_ > 0) pack(matrix, reinterpret_cast<T*>(owned_.get()));
}

template <class T>
PackedMatrix<T>::PackedMatrix(const MatrixView& matrix, void* memory)
    : data_(static_cast<T*>(memory)), rows_(matrix.rows), columns_(matrix.columns) {
  if (rows_ > 0) pack(matrix, static_cast<T*>(memory));
}

template <class T>
int64_t PackedMatrix<T>::panel_width() {
  return tile_kernels<T>().panel_width;
}

template <class T>
int64_t PackedMatrix<T>::padded_width(int64_t columns) {
  return round_up(columns, tile_kernels<T>().lanes);
}

template <class T>
void multiply(const LeftMatrix<T>& a, const PackedMatrix<T>& b, T* c, int64_t c_stride, const Epilogue<T>& epilogue) {
  if (a.rows > 0 && b.columns() > 0) Product<T>(a, b, c, c_stride, epilogue).run();
}

template <class T>
void multiply(const LeftMatrix<T>& a, const MatrixView& b, T* c, int64_t c_stride, const Epilogue<T>& epilogue) {
  // A few panels at a time, so that they are still in cache when they are used.
  const int64_t width = PackedMatrix<T>::panel_width();
  const int64_t step = std::max<int64_t>(kCacheBudget / std::max<int64_t>(b.rows * width * sizeof(T), 1), 1) * width;
  const int64_t columns_each = std::min(step, b.columns);
  const double nanoseconds = fma_nanoseconds<T>((a.rows + 16) * b.rows * columns_each);
  for_each_block(ceil_div(b.columns, step), nanoseconds, [&](int64_t block) {
    const int64_t column = block * step;
    MatrixView part = b;
    part.data = static_cast<const std::byte*>(b.data) + column * b.column_stride * sizeof(T);
    part.columns = std::min(step, b.columns - column);
    const Scratch memory(PackedMatrix<T>::bytes_for(part.rows, part.columns));
    multiply(a, PackedMatrix<T>(part, memory.as<T>()), c + column, c_stride, epilogue.from(0, column));
  });
}

template class PackedMatrix<float>;
template class PackedMatrix<double>;
template class PackedMatrix<ByteQuad>;
template void multiply(const LeftMatrix<ByteQuad>&, const PackedMatrix<ByteQuad>&, ByteQuad*, int64_t,
                       const Epilogue<ByteQuad>&);
template void multiply(const LeftMatrix<float>&, const PackedMatrix<float>&, float*, int64_t, const Epilogue<float>&);
template void multiply(const LeftMatrix<float>&, const MatrixView&, float*, int64_t, const Epilogue<float>&);
template void multiply(const LeftMatrix<double>&, const PackedMatrix<double>&, double*, int64_t,
                       const Epilogue<double>&);
template void multiply(const LeftMatrix<double>&, const MatrixView&, double*, int64_t, const Epilogue<double>&);

}  // namespace assay
