#include "core/kernels/byte_matrix.h"

#include <algorithm>
#include <climits>
#include <cstring>

#include "core/kernels/blocking.h"
#include "core/kernels/instruction_set.h"
#include "core/kernels/transpose.h"

// These loops run only where there are products of small integers, so the compiler may use AVX2 for them.
#if defined(__x86_64__)
#define ASSAY_WIDE_LOOPS [[gnu::target("avx2")]]
#else
#define ASSAY_WIDE_LOOPS
#endif

namespace assay {
namespace {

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

template <class Small>
ASSAY_WIDE_LOOPS uint32_t narrow_to(const int32_t* __restrict values, int64_t count, uint32_t offset,
                                    std::byte* __restrict to) {
  uint32_t sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto small = static_cast<Small>(values[i] - offset);
    std::memcpy(to + i * sizeof(Small), &small, sizeof(Small));
    sum += values[i] - offset;
  }
  return sum;
}

/// Writes `values - offset`, with zeros in the rest of the last lane, and returns their sum.
uint32_t narrow(const int32_t* values, int64_t count, uint32_t offset, SmallIntegers* lanes) {
  lanes[(count - 1) / integers_per_lane()] = 0;
  const auto loop = integers_per_lane() == 4 ? narrow_to<uint8_t> : narrow_to<uint16_t>;
  return loop(values, count, offset, reinterpret_cast<std::byte*>(lanes));
}

ASSAY_WIDE_LOOPS void add_multiple(const uint32_t* __restrict values, int64_t count, uint32_t factor,
                                   int32_t* __restrict sums) {
  for (int64_t i = 0; i < count; ++i) sums[i] = static_cast<int32_t>(sums[i] + factor * values[i]);
}

}  // namespace

std::optional<ByteMatrix> ByteMatrix::of(const MatrixView& integers) {
  const int64_t depth = integers.rows, columns = integers.columns;
  if (integers_per_lane() == 0 || depth == 0) return std::nullopt;
  const int64_t lanes = ceil_div(depth, integers_per_lane());
  const auto* elements = static_cast<const int32_t*>(integers.data);
  const Scratch transposed(integers.row_stride == 1 ? 0 : depth * columns * sizeof(int32_t));
  if (integers.row_stride != 1) {
    transpose_words(integers.data, columns * sizeof(int32_t), transposed.as<std::byte>(), depth * sizeof(int32_t),
                    columns, depth);
    elements = transposed.as<int32_t>();
  }

  std::vector<SmallIntegers> narrowed(columns * lanes);
  std::vector<uint32_t> sums, offsets;
  for (int64_t column = 0; column < columns; ++column, elements += depth) {
    const Range range = range_of(elements, depth);
    if (!range.fits_bytes()) return std::nullopt;
    const uint32_t offset =
        range.low >= INT8_MIN && range.high <= INT8_MAX ? 0 : static_cast<uint32_t>(range.low) + 128;
    offsets.push_back(offset);
    sums.push_back(narrow(elements, depth, offset, &narrowed[column * lanes]) + offset * depth);
  }
  ByteMatrix matrix(depth, PackedMatrix<SmallIntegers>({narrowed.data(), lanes, columns, 1, lanes}));
  matrix.sums_ = std::move(sums);
  if (std::ranges::count(offsets, 0) < columns) matrix.offsets_ = std::move(offsets);
  return matrix;
}

// With a = a' + low and b = b' + offset, a sum of products is that of a' b', plus low times the sum of b, plus offset
// times the sum of a'.
bool ByteMatrix::multiply(const int32_t* a, int64_t rows, const int32_t* bias, int32_t* c) const {
  const Range range = range_of(a, rows * depth_);
  if (!range.fits_bytes()) return false;
  const int64_t lanes = bytes_.rows(), columns = bytes_.columns();
  const Scratch narrowed(rows * lanes * sizeof(SmallIntegers)), row_sums(rows * sizeof(uint32_t)),
      addends(columns * sizeof(int32_t));
  for (int64_t row = 0; row < rows; ++row) {
    row_sums.as<uint32_t>()[row] =
        narrow(a + row * depth_, depth_, range.low, narrowed.as<SmallIntegers>() + row * lanes);
  }
  bias ? std::copy_n(bias, columns, addends.as<int32_t>()) : std::fill_n(addends.as<int32_t>(), columns, 0);
  add_multiple(sums_.data(), columns, range.low, addends.as<int32_t>());

  assay::multiply<SmallIntegers>({narrowed.as<SmallIntegers>(), rows, lanes}, bytes_, c, columns,
                                 {.bias = addends.as<int32_t>()});
  for (int64_t row = 0; row < rows && !offsets_.empty(); ++row) {
    add_multiple(offsets_.data(), columns, row_sums.as<uint32_t>()[row], c + row * columns);
  }
  return true;
}

}  // namespace assay
