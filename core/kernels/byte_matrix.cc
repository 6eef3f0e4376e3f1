#include "core/kernels/byte_matrix.h"

#include <algorithm>
#include <climits>
#include <numeric>

#include "core/kernels/blocking.h"
#include "core/kernels/instruction_set.h"
#include "core/kernels/transpose.h"

// These loops run only where there are products of bytes, so the compiler may use AVX-512 for them.
#if defined(__x86_64__)
#define ASSAY_WIDE_LOOPS [[gnu::target("avx512f,avx512bw,avx512vl")]]
#else
#define ASSAY_WIDE_LOOPS
#endif

namespace assay {
namespace {

constexpr int64_t kQuad = sizeof(ByteQuad);

struct Range {
  bool fits_bytes() const { return int64_t{high} - low <= UINT8_MAX; }
  int32_t low, high;
};

ASSAY_WIDE_LOOPS Range range_of(const int32_t* values, int64_t count) {
  int32_t low = values[0], high = values[0];
  for (int64_t i = 0; i < count; ++i) {
    const int32_t value = values[i];
    low = value < low ? value : low;
    high = value > high ? value : high;
  }
  return {low, high};
}

/// Returns the sum of `values - offset`.
ASSAY_WIDE_LOOPS uint32_t narrow(const int32_t* __restrict values, int64_t count, uint32_t offset,
                                 uint8_t* __restrict bytes) {
  uint32_t sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    bytes[i] = static_cast<uint8_t>(values[i] - offset);
    sum += values[i] - offset;
  }
  return sum;
}

ASSAY_WIDE_LOOPS void add_multiple(const uint32_t* __restrict values, int64_t count, uint32_t factor,
                                   int32_t* __restrict sums) {
  for (int64_t i = 0; i < count; ++i) sums[i] = static_cast<int32_t>(sums[i] + factor * values[i]);
}

}  // namespace

std::optional<ByteMatrix> ByteMatrix::of(const MatrixView& integers) {
  const int64_t depth = integers.rows, columns = integers.columns, quads = ceil_div(depth, kQuad);
  if (!has_byte_products() || depth == 0) return std::nullopt;
  const auto* elements = static_cast<const int32_t*>(integers.data);
  const Scratch transposed(integers.row_stride == 1 ? 0 : depth * columns * sizeof(int32_t));
  if (integers.row_stride != 1) {
    transpose_words(static_cast<const std::byte*>(integers.data), columns * kQuad, transposed.as<std::byte>(),
                    depth * kQuad, columns, depth);
    elements = transposed.as<int32_t>();
  }

  std::vector<uint8_t> bytes(columns * quads * kQuad);
  std::vector<uint32_t> sums, offsets;
  for (int64_t column = 0; column < columns; ++column, elements += depth) {
    const Range range = range_of(elements, depth);
    if (!range.fits_bytes()) return std::nullopt;
    const uint32_t offset =
        range.low >= INT8_MIN && range.high <= INT8_MAX ? 0 : static_cast<uint32_t>(range.low) + 128;
    offsets.push_back(offset);
    sums.push_back(narrow(elements, depth, offset, &bytes[column * quads * kQuad]) + offset * depth);
  }
  ByteMatrix matrix(depth, PackedMatrix<ByteQuad>({bytes.data(), quads, columns, 1, quads}));
  matrix.sums_ = std::move(sums);
  if (std::ranges::count(offsets, 0) < columns) matrix.offsets_ = std::move(offsets);
  return matrix;
}

// With a = a' + low and b = b' + offset, a sum of products is that of a' b', plus low times the sum of b, plus offset
// times the sum of a'.
bool ByteMatrix::multiply(const int32_t* a, int64_t rows, const int32_t* bias, int32_t* c) const {
  const Range range = range_of(a, rows * depth_);
  if (!range.fits_bytes()) return false;
  const int64_t quads = bytes_.rows(), columns = bytes_.columns();
  const Scratch narrowed(rows * quads * kQuad), row_sums(rows * sizeof(uint32_t)), addends(columns * sizeof(int32_t));
  for (int64_t row = 0; row < rows; ++row) {
    ByteQuad* to = narrowed.as<ByteQuad>() + row * quads;
    to[quads - 1] = 0;
    row_sums.as<uint32_t>()[row] = narrow(a + row * depth_, depth_, range.low, reinterpret_cast<uint8_t*>(to));
  }
  bias ? std::copy_n(bias, columns, addends.as<int32_t>()) : std::fill_n(addends.as<int32_t>(), columns, 0);
  add_multiple(sums_.data(), columns, range.low, addends.as<int32_t>());

  assay::multiply<ByteQuad>({narrowed.as<ByteQuad>(), rows, quads}, bytes_, c, columns,
                            {.bias = addends.as<int32_t>()});
  for (int64_t row = 0; row < rows && !offsets_.empty(); ++row) {
    add_multiple(offsets_.data(), columns, row_sums.as<uint32_t>()[row], c + row * columns);
  }
  return true;
}

}  // namespace assay
