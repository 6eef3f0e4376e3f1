#include "validate/verdict/failure.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "validate/verdict/compare.h"
#include "validate/verdict/statistics.h"

namespace assay {
namespace {

constexpr int64_t kHeatMapSide = 32;

std::string element_text(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::boolean) return fmt::format("{}", tensor.at<bool>(index));
  if (tensor.dtype() == DType::u64) return fmt::format("{}", tensor.at<uint64_t>(index));
  if (tensor.dtype() == DType::f64) return fmt::format("{}", tensor.at<double>(index));
  if (is_float(tensor.dtype())) return fmt::format("{}", tensor.at<float>(index));
  return fmt::format("{}", tensor.at<int64_t>(index));
}

/// The sizes of errors, and their places.
struct Tally {
  void add(const Tally& other) {
    for (const auto& [exponent, count] : other.counts) counts[exponent] += count;
    for (size_t i = 0; i < cells.size(); ++i) cells[i] = std::max(cells[i], other.cells[i]);
  }

  std::map<int, int64_t> counts;  // By the power of ten.
  std::array<double, kHeatMapSide * kHeatMapSide> cells{};
};

}  // namespace

int64_t largest_error_at(const Tensor& got, const Tensor& want) {
  return sum_over_parts<Largest>(
             got.size(), [&](Largest& largest, Part part) { largest.add(errors_between(got, want, part), part.first); })
      .position;
}

void describe_failure(TensorResult& result, const std::string& sample, const Tensor& got, const Tensor& want,
                      int64_t worst) {
  Dims index = strides_of(got.dims());
  for (int axis = 0; axis < got.rank(); ++axis) index[axis] = worst / index[axis] % got.dim(axis);
  result.worst = {sample, index, element_text(got, worst), element_text(want, worst)};

  const auto last = std::find_if(got.dims().rbegin(), got.dims().rend(), [](int64_t length) { return length > 1; });
  const int64_t width = last == got.dims().rend() ? 1 : *last, height = got.size() / width;
  const int64_t rows = std::min(height, kHeatMapSide), columns = std::min(width, kHeatMapSide);
  const auto all = sum_over_parts<Tally>(got.size(), [&](Tally& tally, Part part) {
    for (int64_t i = part.first; const double error : errors_between(got, want, part)) {
      if (error > 0 && std::isfinite(error)) ++tally.counts[static_cast<int>(std::floor(std::log10(error)))];
      double& cell = tally.cells[i / width * rows / height * columns + i % width * columns / width];
      cell = std::max(cell, error);
      ++i;
    }
  });
  result.histogram.clear();
  for (const auto& [exponent, count] : all.counts) result.histogram.push_back({exponent, count});
  result.heat_map = {
      static_cast<int>(rows), static_cast<int>(columns), {all.cells.begin(), all.cells.begin() + rows * columns}};
}

}  // namespace assay
