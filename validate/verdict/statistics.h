#pragma once

#include <cstdint>
#include <span>

namespace assay {

/// The root mean square of values that come a few at a time. Those that are not finite count as zero.
class Rms {
 public:
  void add(std::span<const double> values);
  void add(const Rms& other);
  double value() const { return value_; }

 private:
  double value_ = 0;
  int64_t count_ = 0;
};

/// The largest of values that come in order, and where it first is. None may be NaN.
struct Largest {
  /// `first` is the position of the first of these.
  void add(std::span<const double> values, int64_t first);
  void add(const Largest& later) { *this = later.value > value ? later : *this; }

  double value = 0;
  int64_t position = 0;
};

double rms_of(std::span<const double> values);

/// There must be at least one value.
double median_of(std::span<const double> values);

}  // namespace assay
