#include "core/kernels/transpose.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/transpose.cc"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

#include "core/kernels/dispatch.h"

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kWord = 4;

void transpose_singly(const std::byte* from, int64_t from_pitch, std::byte* to, int64_t to_pitch, int64_t rows,
                      int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(to + row * to_pitch + column * kWord, from + column * from_pitch + row * kWord, kWord);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR

// Four words from every fourth line. Loads place the 128-bit blocks, so no shuffle has to cross them.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const std::byte* from, int64_t pitch) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  if constexpr (kLanes == 4) {
    return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), reinterpret_cast<const uint8_t*>(from)));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + kLanes / 2 * pitch, pitch), load_blocks(half, from, pitch));
  }
}

// Writes four rows of one vector each.
template <class D>
HWY_INLINE void transpose_strip(D d, const std::byte* from, int64_t from_pitch, std::byte* to, int64_t to_pitch) {
  const auto line0 = load_blocks(d, from, from_pitch);
  const auto line1 = load_blocks(d, from + from_pitch, from_pitch);
  const auto line2 = load_blocks(d, from + 2 * from_pitch, from_pitch);
  const auto line3 = load_blocks(d, from + 3 * from_pitch, from_pitch);
  const auto even_low = hn::InterleaveLower(d, line0, line2), even_high = hn::InterleaveUpper(d, line0, line2);
  const auto odd_low = hn::InterleaveLower(d, line1, line3), odd_high = hn::InterleaveUpper(d, line1, line3);
  hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, reinterpret_cast<uint32_t*>(to));
  hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, reinterpret_cast<uint32_t*>(to + to_pitch));
  hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, reinterpret_cast<uint32_t*>(to + 2 * to_pitch));
  hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, reinterpret_cast<uint32_t*>(to + 3 * to_pitch));
}

// The last strip in each direction overlaps the one before it, so that no remainder is left.
template <class D>
void transpose_by(D d, const std::byte* from, int64_t from_pitch, std::byte* to, int64_t to_pitch, int64_t rows,
                  int64_t columns) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  if (rows < 4 || columns < 4) return transpose_singly(from, from_pitch, to, to_pitch, rows, columns);
  if constexpr (kLanes > 4) {
    if (columns < kLanes) return transpose_by(hn::Half<D>(), from, from_pitch, to, to_pitch, rows, columns);
  }
  for (int64_t next_row = 0; next_row < rows; next_row += 4) {
    const int64_t row = HWY_MIN(next_row, rows - 4);
    for (int64_t next_column = 0; next_column < columns; next_column += kLanes) {
      const int64_t column = HWY_MIN(next_column, columns - kLanes);
      transpose_strip(d, from + column * from_pitch + row * kWord, from_pitch, to + row * to_pitch + column * kWord,
                      to_pitch);
    }
  }
}

#endif

void transpose(const std::byte* from, int64_t from_pitch, std::byte* to, int64_t to_pitch, int64_t rows,
               int64_t columns) {
#if HWY_TARGET == HWY_SCALAR
  transpose_singly(from, from_pitch, to, to_pitch, rows, columns);
#else
  transpose_by(hn::CappedTag<uint32_t, 16>(), from, from_pitch, to, to_pitch, rows, columns);
#endif
}

}  // namespace
}  // namespace assay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace assay {

void transpose_words(const void* from, int64_t from_pitch, void* to, int64_t to_pitch, int64_t rows, int64_t columns) {
  ASSAY_DISPATCH(transpose)
  (static_cast<const std::byte*>(from), from_pitch, static_cast<std::byte*>(to), to_pitch, rows, columns);
}

}  // namespace assay
#endif
