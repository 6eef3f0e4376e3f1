#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace assay {

/// An elementwise function that a kernel applies to its results while they are still in cache.
struct Activation {
  struct Bounds {
    double low;
    double high;
  };

  /// For Relu and Clip, which are applied in registers. A NaN passes through.
  std::optional<Bounds> clamp;
  /// For the rest: changes `count` elements in place.
  std::function<void(void* data, int64_t count)> row;
};

}  // namespace assay
