#include "validate/verdict/statistics.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "validate/verdict/each_isa.h"

namespace assay {
namespace {

ASSAY_FOR_EACH_ISA double scaled_rms(const double* values, int64_t count) {
  double peak = 0, sum = 0;
#pragma omp simd reduction(max : peak)
  for (int64_t i = 0; i < count; ++i) {
    const double magnitude = std::abs(values[i]) <= DBL_MAX ? std::abs(values[i]) : 0;
    peak = magnitude > peak ? magnitude : peak;
  }
  if (peak == 0) return 0;
  const double scale = 1 / std::max(peak, DBL_MIN);  // So that no square overflows, or vanishes.
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) {
    const double share = std::abs(values[i]) <= DBL_MAX ? values[i] * scale : 0;
    sum += share * share;
  }
  return std::sqrt(sum / count) / scale;
}

}  // namespace

void Rms::add(std::span<const double> values) {
  Rms other;
  other.value_ = rms_of(values);
  other.count_ = std::ssize(values);
  add(other);
}

void Rms::add(const Rms& other) {
  if (other.count_ == 0) return;
  const double all = static_cast<double>(count_ + other.count_);
  value_ = std::hypot(value_ * std::sqrt(count_ / all), other.value_ * std::sqrt(other.count_ / all));
  count_ += other.count_;
}

void Largest::add(std::span<const double> values, int64_t first) {
  const double* elements = values.data();
  double most = 0;
#pragma omp simd reduction(max : most)
  for (size_t i = 0; i < values.size(); ++i) most = elements[i] > most ? elements[i] : most;
  if (most > value) *this = {most, first + (std::ranges::find(values, most) - values.begin())};
}

double rms_of(std::span<const double> values) { return scaled_rms(values.data(), std::ssize(values)); }

double median_of(std::span<const double> values) {
  std::vector<double> sorted(values.begin(), values.end());
  std::nth_element(sorted.begin(), sorted.begin() + sorted.size() / 2, sorted.end());
  return sorted[sorted.size() / 2];
}

}  // namespace assay
