#pragma once

#include <cmath>
#include <cstdint>

/// What Resize, GridSample and RoiAlign share.
namespace assay {

enum class Filter { nearest, linear, cubic };

/// One term of an interpolated value.
template <class T>
struct Tap {
  int64_t index;
  T weight;
};

/// How many pixels a linear or cubic filter reaches on each side.
constexpr int reach_of(Filter filter) { return filter == Filter::cubic ? 2 : 1; }

/// The weight of a pixel at some distance: a tent, or Keys's cubic with the parameter `a`.
inline double filter_weight(Filter filter, double distance, double a) {
  const double x = std::abs(distance);
  if (x >= reach_of(filter)) return 0;
  if (filter == Filter::linear) return 1 - x;
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
}

}  // namespace assay
