#include "core/kernels/gemm.h"

#include <algorithm>
#include <numeric>

#include "core/kernels/blocking.h"
#include "core/kernels/gemm_panels.h"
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

// Whether to skip the zeros of a block is decided from one row in this many.
constexpr int64_t kRowsPerProbe = 13;

/// One product, cut into blocks of rows and panels of columns.
template <class T>
class Product {
 public:
  Product(const LeftMatrix<T>& a, const PackedMatrix<T>& b, T* c, int64_t c_stride, const Epilogue<T>& epilogue)
      : a_(a),
        b_(b),
        c_(c),
        c_stride_(c_stride),
        epilogue_(epilogue),
        depth_(round_up(even_share(b.rows(), kMaxDepth), kLongestStretch)) {}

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
    const bool skips_zeros = gains_by_skipping(row, rows, end / width - first_panel);
    const Scratch masks(skips_zeros ? rows * ceil_div(b_.rows(), kernels_.stretch) * sizeof(uint64_t) : 0);
    for (int64_t i = 0; skips_zeros && i < rows; ++i) find_nonzeros(row + i, masks.as<uint64_t>() + i, rows);

    for (int64_t group = first_panel * width; group < end; group += kActivatedColumns) {
      const int64_t group_end = std::min(group + kActivatedColumns, end);
      int64_t column = group;
      while (skips_zeros && column + width <= group_end) {
        const int64_t panels = even_share((group_end - column) / width, most_sparse_panels());
        run_sparse_panels(row, rows, column, panels, masks.as<uint64_t>());
        column += panels * width;
      }
      for (; column < group_end; column += width) run_panel(row, rows, column);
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

  int64_t most_sparse_panels() const { return kMaxSparseVectors * kernels_.lanes / kernels_.panel_width; }

  int64_t find_nonzeros(int64_t row, uint64_t* masks, int64_t stride) const {
    const T* start = a_.data + (a_.row_offsets ? a_.row_offsets[row] : row * a_.row_stride);
    return kernels_.find_nonzeros(start, a_.column_offsets, b_.rows(), masks, stride);
  }

  bool has_stretches() const {
    for (int64_t k = 0; a_.column_offsets && k < b_.rows(); k += kernels_.stretch) {
      const int64_t* offsets = a_.column_offsets + k;
      const auto has_gap = [](int64_t offset, int64_t next) { return next != offset + 1; };
      const int64_t* end = offsets + std::min(kernels_.stretch, b_.rows() - k);
      if (std::adjacent_find(offsets, end, has_gap) != end) return false;
    }
    return true;
  }

  // After a Relu, half of A or more is zero. A row of sparse panels loads a vector for each multiplication, and its
  // sums for each stretch, so it pays only from some share of zeros on; or for so few rows that a tile waits for its
  // own sums.
  bool gains_by_skipping(int64_t row, int64_t rows, int64_t whole_panels) const {
    if (!kernels_.find_nonzeros || !b_.is_known_finite() || whole_panels == 0) return false;
    // Times for one column of A, in multiplications of vectors. It takes eight independent sums to keep those going.
    const int64_t panels = even_share(whole_panels, most_sparse_panels());
    const double panel_vectors = static_cast<double>(kernels_.panel_width) / kernels_.lanes;
    const double vectors = panels * panel_vectors;
    const double of_tiles = panels * std::max<double>(rows * panel_vectors, 8);
    const double fixed = rows * (vectors + 8) * 8 / std::min(kernels_.stretch, b_.rows());
    const double highest_density = (of_tiles - fixed) / (rows * 1.2 * std::max<double>(vectors, 8));
    if (highest_density < 0.2 || !has_stretches()) return false;
    int64_t nonzeros = 0, probed = 0;
    for (int64_t i = rows / 2 % kRowsPerProbe; highest_density < 1 && i < rows; i += kRowsPerProbe) {
      uint64_t mask = 0;
      nonzeros += find_nonzeros(row + i, &mask, 0);
      probed += b_.rows();
    }
    return nonzeros <= highest_density * probed;
  }

  // The same sums as those of `run_panel`, in the same order.
  void run_sparse_panels(int64_t row, int64_t rows, int64_t column, int64_t panels, const uint64_t* masks) const {
    const int64_t width = kernels_.panel_width, stretch = kernels_.stretch, size = rows * panels * width;
    const Scratch memory(2 * size * sizeof(T));
    T* sums = memory.as<T>() + size;
    SparseStrip<T> strip{{.a_stride = a_.row_stride,
                          .row_offsets = a_.row_offsets ? a_.row_offsets + row : nullptr,
                          .prefetch_step = rows < 8 ? 0 : round_up(stretch * width * sizeof(T) / rows, kCacheLine),
                          .c = sums,
                          .c_stride = panels * width,
                          .last_lanes = kernels_.lanes},
                         rows,
                         masks,
                         width * b_.rows(),
                         memory.as<T>()};
    for (int64_t k = 0; k < b_.rows(); k += stretch, strip.masks += rows) {
      const bool is_last = k + stretch >= b_.rows();
      strip.a = a_.data + (a_.row_offsets ? 0 : row * a_.row_stride) + (a_.column_offsets ? a_.column_offsets[k] : k);
      strip.b = b_.data() + column * b_.rows() + k * width;
      strip.prefetch = reinterpret_cast<const std::byte*>(is_last ? b_.data() + (column + panels * width) * b_.rows()
                                                                  : strip.b + stretch * width);
      strip.earlier_sums = k >= depth_ ? sums : nullptr;
      strip.starts_block = k % depth_ == 0;
      strip.ends_block = is_last || (k + stretch) % depth_ == 0;
      if (is_last) aim_at_output(strip, row, column, kernels_.lanes);
      kernels_.sparse_rows[panels - 1](strip);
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
  is_known_finite_ = rows_ > 0 && pack_panels(matrix, panel_width(), reinterpret_cast<T*>(owned_.get()));
}

template <class T>
PackedMatrix<T>::PackedMatrix(const MatrixView& matrix, void* memory)
    : data_(static_cast<T*>(memory)), rows_(matrix.rows), columns_(matrix.columns) {
  is_known_finite_ = rows_ > 0 && pack_panels(matrix, panel_width(), static_cast<T*>(memory));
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
template class PackedMatrix<SmallIntegers>;
template void multiply(const LeftMatrix<SmallIntegers>&, const PackedMatrix<SmallIntegers>&, SmallIntegers*, int64_t,
                       const Epilogue<SmallIntegers>&);
template void multiply(const LeftMatrix<float>&, const PackedMatrix<float>&, float*, int64_t, const Epilogue<float>&);
template void multiply(const LeftMatrix<float>&, const MatrixView&, float*, int64_t, const Epilogue<float>&);
template void multiply(const LeftMatrix<double>&, const PackedMatrix<double>&, double*, int64_t,
                       const Epilogue<double>&);
template void multiply(const LeftMatrix<double>&, const MatrixView&, double*, int64_t, const Epilogue<double>&);

}  // namespace assay
