#include "validate/verdict/known_noise.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/ops/ops.h"
#include "core/signature.h"
#include "validate/verdict/compare.h"

namespace assay {
namespace {

/// Among many elements there are some whose few runs happened to agree. Lifts them part of the way to the level of
/// their row or their column, whichever is quieter, so that scores stay apart from boxes in either layout.
std::vector<double> without_lucky_lows(std::span<const double> noise, const Dims& dims) {
  constexpr size_t kMinLine = 8;
  const size_t width = dims.empty() ? 1 : dims.back(), height = noise.size() / width;
  const bool has_lines = width >= kMinLine && height >= kMinLine;
  std::vector<double> rows(height), columns(width), lifted(noise.size());
  for (size_t i = 0; i < noise.size(); ++i) {
    rows[i / width] += noise[i] / width;
    columns[i % width] += noise[i] / height;
  }
  const double median = has_lines ? 0 : median_of(noise), most = has_lines ? 10 : 2.5;
  for (size_t i = 0; i < noise.size(); ++i) {
    const double level = has_lines ? std::min(rows[i / width], columns[i % width]) : median;
    lifted[i] = std::clamp(level * 0.7, noise[i], most * noise[i]);
  }
  return lifted;
}

/// The largest of n normal errors grows with the root of log(n). This is 1 up to 1,000 of them, and at most 1.5.
double growth_of_largest(size_t count) { return std::sqrt(std::clamp(std::log(count) / std::log(1000), 1.0, 2.25)); }

double mean_magnitude(std::span<const double> values) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < values.size(); ++i) sum += std::abs(values[i]) <= DBL_MAX ? std::abs(values[i]) : 0;
  return sum / values.size();
}

}  // namespace

void KnownNoise::add(const Tensor& want, std::span<const double> noise) {
  if (noise.empty()) return;
  Profile& profile = measured_[want.dims()];
  const std::vector<double> lifted = without_lucky_lows(noise, want.dims());
  profile.inverse_noise.resize(noise.size(), DBL_MAX);
  for (size_t i = 0; i < noise.size(); ++i)
    profile.inverse_noise[i] = std::min(profile.inverse_noise[i], 1 / lifted[i]);
  profile.magnitude = std::max(profile.magnitude, mean_magnitude(want.to_vector<double>()));
  derived_ = {};
}

const KnownNoise::Profile* KnownNoise::find(const Dims& dims) {
  if (const auto exact = measured_.find(dims); exact != measured_.end()) return &exact->second;
  if (!derived_.inverse_noise.empty() && derived_dims_ == dims) return &derived_;
  // An axis whose length varies is a batch, a sequence or a side of an image: its positions are alike, so they are
  // pooled. The mean of the inverses leans towards the quietest of them.
  for (auto known = measured_.rbegin(); known != measured_.rend(); ++known) {
    const auto& [known_dims, profile] = *known;
    if (known_dims.size() != dims.size()) continue;
    Dims varying;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (known_dims[axis] != dims[axis]) varying.push_back(axis);
    }
    const Tensor pooled = compute(
        op::kReduceMean, {Tensor::of(known_dims, profile.inverse_noise), Tensor::i64s(varying)}, {{"keep_dims", true}});
    derived_ = {compute(op::kBroadcast, {pooled, Tensor::i64s(dims)}).to_vector<double>(), profile.magnitude};
    derived_dims_ = dims;
    return &derived_;
  }
  return nullptr;
}

std::optional<bool> KnownNoise::explains(const Dims& dims, std::span<const double> errors, std::span<const double> want,
                                         double margin) {
  const Profile* profile = find(dims);
  if (!profile) return std::nullopt;
  const double* inverse_noise = profile->inverse_noise.data();
  double max = 0, squares = 0;
#pragma omp simd reduction(max : max) reduction(+ : squares)
  for (size_t i = 0; i < errors.size(); ++i) {
    const double ratio = errors[i] > 0 ? errors[i] * inverse_noise[i] : 0;
    max = ratio > max ? ratio : max;
    squares += ratio * ratio;
  }
  // A sample that is much smaller than those measured must not hide in their noise.
  const double magnitude = 4 * mean_magnitude(want);
  if (magnitude < profile->magnitude) margin *= magnitude / profile->magnitude;
  const double rms_limit = margin * kRmsRatio;
  return max <= margin * kMaxRatio * growth_of_largest(errors.size()) &&
         squares <= rms_limit * rms_limit * errors.size();
}

}  // namespace assay
