#pragma once

#include <atomic>

#include "core/error.h"

namespace assay {

/// While this is set, every run in the process fails at its next node. A signal handler may set it.
inline std::atomic<bool> interruption_requested = false;

inline void poll_interruption() {
  if (interruption_requested.load(std::memory_order_relaxed)) [[unlikely]] {
    fail("interrupted");
  }
}

}  // namespace assay
