#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "core/function_ref.h"

namespace assay {

/// Runs `test` once for each instruction set that this processor has and the kernels are compiled for.
inline void for_every_target(FunctionRef<void()> test) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if ((target & (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)) != 0) continue;
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace assay
