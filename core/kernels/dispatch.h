#pragma once

#include <hwy/highway.h>

/// The version of a per-target function for this processor. Unlike `HWY_EXPORT`, it takes instances of templates.
#if (HWY_TARGETS & (HWY_TARGETS - 1)) == 0
#define ASSAY_DISPATCH(function) HWY_STATIC_DISPATCH(function)
#else
#define ASSAY_DISPATCH(function)                                                                            \
  [] {                                                                                                      \
    static constexpr decltype(&HWY_STATIC_DISPATCH(function)) kTable[] = {HWY_CHOOSE_TARGET_LIST(function), \
                                                                          HWY_CHOOSE_FALLBACK(function)};   \
    hwy::ChosenTarget& chosen = hwy::GetChosenTarget();                                                     \
    if (!chosen.IsInitialized()) chosen.Update(hwy::SupportedTargets());                                    \
    return kTable[chosen.GetIndex() - 1];                                                                   \
  }()
#endif
