#pragma once

#include <gtest/gtest.h>

#include "core/function_ref.h"
#include "core/kernels/instruction_set.h"

namespace assay {

/// Runs `test` once for each instruction set that this processor has.
inline void for_every_target(FunctionRef<void()> test) {
  const InstructionSet before = instruction_set();
  for (const InstructionSet set : {InstructionSet::portable, InstructionSet::avx2, InstructionSet::avx512}) {
    if (limit_instruction_set(set) != set) break;
    SCOPED_TRACE(to_string(set));
    test();
  }
  limit_instruction_set(before);
}

}  // namespace assay
