#pragma once

#include <hwy/highway.h>

#include <array>

#include "core/kernels/instruction_set.h"

/// The version for `instruction_set()` of a function, or an instance of a template, that Highway compiles per target.
#if HWY_ARCH_X86_64 && (HWY_TARGETS & HWY_AVX2) && (HWY_TARGETS & HWY_AVX3)
#define ASSAY_DISPATCH(function)                                        \
  (std::array{HWY_CHOOSE_FALLBACK(function), HWY_CHOOSE_AVX2(function), \
              HWY_CHOOSE_AVX3(function)}[static_cast<size_t>(::assay::instruction_set())])
#else
#define ASSAY_DISPATCH(function) HWY_STATIC_DISPATCH(function)
#endif
