#include "validate/verdict/known_noise.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "core/ops/ops.h"
#include "core/signature.h"
#include "validate/verdict/each_isa.h"
#include "validate/verdict/statistics.h"

namespace assay {
namespace {

/// Among many elements there are some whose few runs happened to agree. Lifts them part of the way to the level of
/// their row or their column, whichever is quieter, so that scores stay apart from boxes in either layout.
void lift_lucky_lows(std::vector<double>& noise, const Dims& dims) {
  constexpr size_t kMinLine = 8;
  const size_t width = dims.empty() ? 1 : dims.back(), height = noise.size() / width;
  if (width < kMinLine || height < kMinLine) {
    const double median = median_of(noise);
    for (double& element : noise) element = std::clamp(median * 0.7, element, 2.5 * element);
    return;
  }
  std::vector<double> rows(height), columns(width);
  for (size_t row = 0; row < height; ++row) {
    const double* line = &noise[row * width];
    rows[row] = std::reduce(line, line + width) / width;
    for (size_t i = 0; i < width; ++i) columns[i] += line[i] * (1.0 / height);
  }
  for (size_t row = 0; row < height; ++row) {
    double* line = &noise[row * width];
    for (size_t i = 0; i < width; ++i)
      line[i] = std::clamp(std::min(rows[row], columns[i]) * 0.7, line[i], 10 * line[i]);
  }
}

/// The largest of n normal errors grows with the root of log(n). This is 1 up to 1,000 of them, and at most 1.5.
double growth_of_largest(size_t count) { return std::sqrt(std::clamp(std::log(count) / std::log(1000), 1.0, 2.25)); }

double total_magnitude(const Block& values) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < values.size(); ++i) sum += std::abs(values[i]) <= DBL_MAX ? std::abs(values[i]) : 0;
  return sum;
}

/// How many of the stored values these distances change in their third digit, zeros apart.
ASSAY_FOR_EACH_ISA double count_faint(const Block& wanted, const double* distances, double factor) {
  double count = 0;
#pragma omp simd reduction(+ : count)
  for (int64_t i = 0; i < wanted.size(); ++i) {
    const double magnitude = wanted[i] == 0 ? INFINITY : std::abs(wanted[i]);
    count += 1000 * factor * distances[i] > magnitude ? 1.0 : 0.0;
  }
  return count;
}

/// Of errors in units of noise, and of the stored values.
struct Sums {
  void add(const Sums& other) {
    max = std::max(max, other.max);
    squares += other.squares;
    above_rms += other.above_rms;
    above_max += other.above_max;
    magnitude += other.magnitude;
    faint += other.faint;
  }
  double max, squares, above_rms, above_max, magnitude, faint;
};

ASSAY_FOR_EACH_ISA Sums sums_of(const Block& errors, const double* inverse_noise, double rms_limit, double max_limit) {
  double max = 0, squares = 0, above_rms = 0, above_max = 0;
#pragma omp simd reduction(max : max) reduction(+ : squares, above_rms, above_max)
  for (int64_t i = 0; i < errors.size(); ++i) {
    const double ratio = errors[i] > 0 ? errors[i] * inverse_noise[i] : 0;
    max = ratio > max ? ratio : max;
    squares += ratio * ratio;
    above_rms += ratio > rms_limit ? 1.0 : 0.0;
    above_max += ratio > max_limit ? 1.0 : 0.0;
  }
  return {max, squares, above_rms, above_max};
}

}  // namespace

void KnownNoise::add(const Tensor& want, std::vector<double> noise) {
  if (noise.empty()) return;
  Profile& profile = measured_[want.dims()];
  lift_lucky_lows(noise, want.dims());
  const auto all = sum_over_parts<Sums>(want.size(), [&](Sums& sums, Part part) {
    const Block wanted(want, part);
    sums.add({.magnitude = total_magnitude(wanted), .faint = count_faint(wanted, &noise[part.first], kRmsRatio)});
  });
  profile.magnitude = std::max(profile.magnitude, all.magnitude / want.size());
  profile.faint_share = std::max(profile.faint_share, all.faint / want.size());
  const bool is_first = profile.inverse_noise.empty();
  for (size_t i = 0; i < noise.size(); ++i)
    noise[i] = std::min(is_first ? DBL_MAX : profile.inverse_noise[i], 1 / noise[i]);
  profile.inverse_noise = std::move(noise);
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
    derived_ = {compute(op::kBroadcast, {pooled, Tensor::i64s(dims)}).to_vector<double>(), profile.magnitude,
                profile.faint_share};
    derived_dims_ = dims;
    return &derived_;
  }
  return nullptr;
}

std::optional<int64_t> KnownNoise::count_unexplained(const Dims& dims, const Excess& excess, double margin) {
  const Profile* profile = find(dims);
  if (!profile) return std::nullopt;
  const int64_t count = excess.sample.size;
  const double rms_limit = margin * kRmsRatio, max_limit = margin * kMaxRatio * growth_of_largest(count);
  const auto all = sum_over_parts<Sums>(count, [&](Sums& sums, Part part) {
    const Block wanted = excess.wanted(part), errors = excess.errors(part, wanted);
    sums.add(sums_of(errors, &profile->inverse_noise[part.first], rms_limit, max_limit));
    sums.add({.magnitude = total_magnitude(wanted), .faint = count_faint(wanted, errors.begin(), 1)});
  });
  // A sample that is much smaller than those measured must not hide in their noise.
  const double magnitude = 4 * all.magnitude / count;
  const double share = magnitude < profile->magnitude ? magnitude / profile->magnitude : 1;
  const bool has_small_rms = std::sqrt(all.squares / count) <= share * rms_limit;
  if (has_small_rms && all.max <= share * max_limit) {
    // Nor must a part of it, such as a silent frame where those had a loud one.
    constexpr double kFaintByChance = 8;
    return all.faint > kFaintByChance + 2 * margin * profile->faint_share * count ? static_cast<int64_t>(all.faint) : 0;
  }
  return std::max<int64_t>(1, has_small_rms ? all.above_max : all.above_rms);
}

}  // namespace assay
