#pragma once

#include <cstdint>

namespace assay {

/// `to[row][column] = from[column][row]` for 4-byte elements; `from` may be misaligned. Pitches are in bytes.
void transpose_words(const void* from, int64_t from_pitch, void* to, int64_t to_pitch, int64_t rows, int64_t columns);

}  // namespace assay
