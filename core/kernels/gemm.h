#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

/// Matrix products in float and double. On one instruction set, the bits of an output element follow from its row of A
/// and its column of B alone: not from the number of rows or columns, its position, the threads, or whether zeros were
/// skipped.
namespace assay {

struct Activation;

/// A third element type: `integers_per_lane()` integers side by side, whose products are added to a sum of 32 bits.
/// Four are bytes, unsigned in A and signed in B; two are signed.
using SmallIntegers = int32_t;

/// Zeros of A are skipped only if its columns are adjacent in runs of this many.
inline constexpr int64_t kLongestStretch = 64;

/// A matrix where it lies, at any alignment. Strides count elements.
struct MatrixView {
  const void* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride = 1;
  /// For filters stored as [channel][tap] and wanted as [tap][channel]: row `c * taps + t` is packed as the row
  /// `t * (rows / taps) + c`.
  int64_t taps = 1;
};

/// The right operand of a product, in panels of a few vectors' width that the micro-kernel reads in sequence.
template <class T>
class PackedMatrix {
 public:
  /// Into memory of its own; in parallel if it is large.
  explicit PackedMatrix(const MatrixView& matrix);
  /// Into the caller's memory: `bytes_for(rows, columns)` of it, aligned to 64 bytes.
  PackedMatrix(const MatrixView& matrix, void* memory);
  /// Over elements that are laid out already.
  PackedMatrix(const T* panels, int64_t rows, int64_t columns) : data_(panels), rows_(rows), columns_(columns) {}
  /// A multiple of 64.
  static size_t bytes_for(int64_t rows, int64_t columns) { return rows * ((columns * sizeof(T) + 63) / 64 * 64); }
  /// A matrix of up to `panel_width()` columns is one panel: its rows in order, each padded with zeros.
  static int64_t panel_width();
  static int64_t padded_width(int64_t columns);

  const T* data() const { return data_; }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  /// If so, the zeros of the left operand may be skipped.
  bool is_known_finite() const { return is_known_finite_; }

 private:
  std::shared_ptr<std::byte> owned_;
  const T* data_;
  int64_t rows_;
  int64_t columns_;
  bool is_known_finite_ = false;
};

/// The left operand, which is read in place. Tables of offsets let a convolution present its windows as rows.
template <class T>
struct LeftMatrix {
  const T* data;
  int64_t rows;
  int64_t row_stride;
  const int64_t* row_offsets = nullptr;     ///< In place of `row * row_stride`.
  const int64_t* column_offsets = nullptr;  ///< In place of `column`.
};

/// Applied to each finished sum in this order, with the same bits as separate ops would give.
template <class T>
struct Epilogue {
  const T* bias = nullptr;      ///< One per column.
  const T* residual = nullptr;  ///< One per element. It may be the output itself.
  int64_t residual_stride = 0;
  const Activation* activation = nullptr;

  /// For the part of the output that starts at this element.
  Epilogue from(int64_t row, int64_t column = 0) const {
    return {bias ? bias + column : nullptr, residual ? residual + row * residual_stride + column : nullptr,
            residual_stride, activation};
  }
};

/// `c = epilogue(a * b)`, in parallel if that pays. It allocates nothing.
template <class T>
void multiply(const LeftMatrix<T>& a, const PackedMatrix<T>& b, T* c, int64_t c_stride,
              const Epilogue<T>& epilogue = {});

/// The same for a `b` that is used once: it is packed into scratch memory.
template <class T>
void multiply(const LeftMatrix<T>& a, const MatrixView& b, T* c, int64_t c_stride, const Epilogue<T>& epilogue = {});

}  // namespace assay
