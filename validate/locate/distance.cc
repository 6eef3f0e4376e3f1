#include "validate/locate/distance.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "validate/verdict/compare.h"

namespace assay {
namespace {

/// Near a zero crossing the relative error of an element is large and says nothing.
constexpr double kRelativeCap = 0.01;

}  // namespace

Distance Distance::between(const Tensor& tensor, const Tensor& reference) {
  Distance distance;
  if (tensor.size() == 0) return distance;
  for_each_part({0, tensor.size()}, [&](Part part) {
    const Block values(tensor, part), references(reference, part);
    double squares = 0, peak = 0, relative = 0;
#pragma omp simd reduction(+ : squares, relative) reduction(max : peak)
    for (int64_t i = 0; i < part.size; ++i) {
      const double error = error_between(values[i], references[i]);
      const double share = error / (std::abs(references[i]) + FLT_MIN / FLT_EPSILON);
      squares += error * error;
      peak = error > peak ? error : peak;
      relative += share < kRelativeCap ? share : error > 0 ? kRelativeCap : 0;
    }
    distance.rms += squares;
    distance.peak = std::max(distance.peak, peak);
    distance.relative += relative;
  });
  distance.rms = std::sqrt(distance.rms / tensor.size());
  distance.relative /= tensor.size();
  // One element near zero can reach the cap by chance, and so can a few.
  distance.relative = std::max(0.0, distance.relative - 2 * kRelativeCap / tensor.size());
  return distance;
}

Distance Distance::of_rounding(const Summary& summary, DType dtype) {
  const double epsilon = summary.has_floats ? FloatFormat::of(dtype).epsilon : 0;
  return {epsilon * summary.rms, epsilon * summary.peak, epsilon};
}

double Distance::over(const Distance& noise) const {
  const auto quotient = [](double a, double b) { return a == 0 ? 0 : std::isinf(a) ? a : a / b; };
  return std::max({quotient(rms, noise.rms), quotient(peak, noise.peak), quotient(relative, noise.relative)});
}

void Distance::raise_to(const Distance& other) {
  rms = std::max(rms, other.rms);
  peak = std::max(peak, other.peak);
  relative = std::max(relative, other.relative);
}

Summary Summary::of(const Tensor& tensor) {
  if (tensor.is_list() || tensor.size() == 0) return {};
  double sum = 0, squares = 0, peak = 0;
  for_each_part({0, tensor.size()}, [&](Part part) {
    const Block values(tensor, part);
    double block_sum = 0, block_squares = 0, block_peak = 0;
#pragma omp simd reduction(+ : block_sum, block_squares) reduction(max : block_peak)
    for (int64_t i = 0; i < part.size; ++i) {
      const double value = std::abs(values[i]) <= DBL_MAX ? values[i] : 0;
      block_sum += value;
      block_squares += value * value;
      block_peak = std::abs(value) > block_peak ? std::abs(value) : block_peak;
    }
    sum += block_sum;
    squares += block_squares;
    peak = std::max(peak, block_peak);
  });
  return {std::sqrt(squares / tensor.size()), sum / tensor.size(), peak, is_float(tensor.dtype())};
}

}  // namespace assay
