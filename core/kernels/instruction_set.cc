#include "core/kernels/instruction_set.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"

namespace assay {
namespace {

// Highway can tell this too, but its shared library spends 3 ms of every process's start on calibrating a timer.
InstructionSet best_supported() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return InstructionSet::portable;
  }
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return has_avx512 ? InstructionSet::avx512 : InstructionSet::avx2;
#else
  return InstructionSet::portable;
#endif
}

InstructionSet limit_in_environment() {
  const char* name = std::getenv("ASSAY_SIMD");
  if (name == nullptr || *name == '\0') return InstructionSet::avx512;
  for (const InstructionSet set : {InstructionSet::portable, InstructionSet::avx2, InstructionSet::avx512}) {
    if (to_string(set) == name) return set;
  }
  fail("ASSAY_SIMD must be portable, avx2 or avx512, but is '{}'", name);
}

InstructionSet& chosen() {
  static InstructionSet set = std::min(best_supported(), limit_in_environment());
  return set;
}

}  // namespace

std::string_view to_string(InstructionSet set) {
  constexpr std::string_view kNames[] = {"portable", "avx2", "avx512"};
  return kNames[static_cast<int>(set)];
}

InstructionSet instruction_set() { return chosen(); }

int integers_per_lane() {
#if defined(__x86_64__)
  if (chosen() == InstructionSet::avx512 && __builtin_cpu_supports("avx512vnni")) return 4;
#endif
  return chosen() == InstructionSet::avx2 ? 2 : 0;
}

InstructionSet limit_instruction_set(InstructionSet limit) { return chosen() = std::min(best_supported(), limit); }

}  // namespace assay
