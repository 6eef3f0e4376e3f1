#pragma once

#include <cstdint>
#include <string_view>

namespace assay {

enum class InstructionSet : uint8_t { portable, avx2, avx512 };

std::string_view to_string(InstructionSet set);

/// What the kernels use: the best that the processor has, or a lower one that the variable ASSAY_SIMD names.
InstructionSet instruction_set();
/// How many products of integers that set adds to a 32-bit lane at once: 4 with AVX-512 VNNI, 2 with AVX2, or else 0.
int integers_per_lane();
/// For tests and benchmarks: uses the best set up to `limit`, and returns that. Kernels and packed weights that were
/// made before must not be used again.
InstructionSet limit_instruction_set(InstructionSet limit);

}  // namespace assay
