#include "validate/verdict/ruling.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <set>

#include "validate/verdict/coincidence.h"
#include "validate/verdict/compare.h"
#include "validate/verdict/known_noise.h"

namespace assay {
namespace {

/// How far a result may lie from the truth, in units of its noise: at one element, and as an RMS over all.
struct Limits {
  double max, rms;
};
/// Sound f32 runtimes differ in their order of summation and their approximations, which needs a wide margin.
constexpr Limits kLimits{50, 8};
/// Rounding to 16 bits swamps those differences, and is much the same everywhere.
constexpr Limits kCoarseLimits{20, 3};

/// On top of the deviation that ties saturate at.
constexpr double kSaturatedMargin = 1.25;
constexpr int64_t kMinElementsForSaturation = 256;

/// One flip sets off others, so among many elements a few jump much further than they did in any run.
constexpr double kCascadeMargin = 4;
constexpr int64_t kMinElementsForCascades = 4096;

constexpr double kUnstableRatio = 50;
constexpr int64_t kMinElementsForStability = 16;

/// Distances in units of noise.
struct Ratios {
  Ratios(std::span<const double> errors, std::span<const double> noise) : values(errors.size()) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = std::isinf(errors[i]) ? errors[i] : errors[i] / noise[i];
    worst = std::max_element(values.begin(), values.end()) - values.begin();
    max = values[worst];
    rms = std::isinf(max) ? max : rms_of(values);
  }
  bool within(const Limits& limits) const { return max <= limits.max && rms <= limits.rms; }
  int64_t count_above(double limit) const {
    return std::count_if(values.begin(), values.end(), [&](double value) { return value > limit; });
  }

  std::vector<double> values;
  int64_t worst;
  double max, rms;
};

std::string rounded(double ratio) { return ratio < 1e6 ? fmt::format("{:.0f}", ratio) : fmt::format("{:.1e}", ratio); }

/// The RMS distance of `y` from the line in `x` that fits it best. Infinite if there is a value that is not finite, if
/// too few differ for a fit to mean anything, or if the slope is far from 1.
double scatter_around_line(std::span<const double> x, std::span<const double> y) {
  std::set<double> seen;
  for (size_t i = 0; i < x.size() && std::ssize(seen) < kMinElementsForStability; ++i) {
    if (std::isfinite(x[i])) seen.insert(x[i]);
  }
  const double mean_x = std::reduce(x.begin(), x.end()) / x.size(), mean_y = std::reduce(y.begin(), y.end()) / y.size();
  double squares = 0, products = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    squares += (x[i] - mean_x) * (x[i] - mean_x);
    products += (x[i] - mean_x) * (y[i] - mean_y);
  }
  const double slope = products / squares;
  if (std::ssize(seen) < kMinElementsForStability || !(std::abs(slope - 1) < 0.5)) return INFINITY;
  std::vector<double> residuals(x.size());
  for (size_t i = 0; i < x.size(); ++i) residuals[i] = y[i] - mean_y - slope * (x[i] - mean_x);
  return rms_of(residuals);
}

class FloatRuling {
 public:
  FloatRuling(const Tensor& got, const Tensor& want, Measurement& measurement, int output, const NoiseBasis& basis)
      : measurement_(measurement),
        output_(output),
        basis_(basis),
        is_stored_narrow_(basis.narrow_epsilon == 0 && only_one_is_narrow(got, want)),
        format_(is_stored_narrow_ ? FloatFormat::of(DType::f32) : FloatFormat::coarser(got.dtype(), want.dtype())),
        is_coarse_(basis.is_declared || format_.epsilon > FLT_EPSILON),
        limits_(is_coarse_ ? kCoarseLimits : kLimits),
        truth_(measurement.truth(output).to_vector<double>()),
        wanted_(want.to_vector<double>()),
        ours_(errors_between(got, measurement.truth(output))),
        theirs_(errors_between(want, measurement.truth(output))),
        errors_(got.size()) {
    if (is_stored_narrow_) excuse_one_rounding(FloatFormat::coarser(got.dtype(), want.dtype()));
    const bool may_cascade = measurement.has_ties() && got.size() >= kMinElementsForCascades && !is_stored_narrow_ &&
                             basis.narrow_epsilon == 0;
    if (may_cascade && lie_apart(got, want)) limits_.max *= kCascadeMargin;
    const Tolerance screen = screen_for(got, want);
    const std::vector<double> between = errors_between(got, want);
    for (size_t i = 0; i < errors_.size(); ++i) {
      if (between[i] > allowance(screen, wanted_[i])) errors_[i] = std::max(ours_[i], theirs_[i]);
    }
  }

  Ruling decide() {
    std::vector<double> noise = noise_of(measurement_);
    Ratios ratios(errors_, noise);
    const bool is_hopeless = !measurement_.has_decisions() && ratios.count_above(limits_.max) * 2 > std::ssize(noise) &&
                             std::ssize(noise) >= kMinElementsForStability;
    if ((!ratios.within(limits_) || is_unstable() || exceeds_ties()) && !is_hopeless && !measurement_.is_refined()) {
      measurement_.refine();
      noise = noise_of(measurement_);
      ratios = Ratios(errors_, noise);
    }
    Ruling ruling{.worst = ratios.worst, .max_ratio = ratios.max, .rms_ratio = ratios.rms};
    if (!ratios.within(limits_)) {
      ruling.differing = ratios.count_above(ratios.rms > limits_.rms ? limits_.rms : limits_.max);
      ruling.finding = describe(ratios, noise);
    } else if (is_unstable()) {
      ruling.differing = ratios.count_above(0);
      ruling.finding = fmt::format(
          "is unstable: the model's own rounding error is {} times the reference's, as after a needless cancellation",
          rounded(instability()));
      return ruling;
    } else if (exceeds_ties()) {
      ruling.differing = ratios.count_above(limits_.rms);
      ruling.finding = fmt::format("differs by {:.1f} times the most that its ties can explain (RMS)",
                                   rms_of(errors_) / *measurement_.saturated_deviation(output_));
    } else {
      ruling.passes = true;
      ruling.is_vacuous = zeros_would_pass(noise);
    }
    if (measurement_.has_ties() || ruling.is_vacuous) return ruling;
    // Other samples must not get more room than this one had.
    const double share = std::min(1.0, limits_.rms / (1.25 * KnownNoise::kRmsRatio));
    for (double& element : noise) element *= share;
    ruling.noise = std::move(noise);
    return ruling;
  }

 private:
  void excuse_one_rounding(const FloatFormat& format) {
    for (size_t i = 0; i < truth_.size(); ++i) {
      if (!std::isfinite(truth_[i])) continue;
      for (double* error : {&ours_[i], &theirs_[i]}) *error = std::max(0.0, *error - format.ulp(truth_[i]) / 2);
    }
  }

  double ulp_at(size_t i) const { return format_.ulp(std::isfinite(truth_[i]) ? truth_[i] : 0); }

  std::vector<double> noise_of(const Measurement& measurement) const {
    std::vector<double> noise = measurement.noise(output_);
    for (size_t i = 0; i < noise.size(); ++i) noise[i] = std::max(noise[i], ulp_at(i));
    return noise;
  }

  double instability() const {
    std::vector<double> ulps(truth_.size());
    for (size_t i = 0; i < ulps.size(); ++i) ulps[i] = ulp_at(i);
    // A fault sets the reference apart too. One that scales or shifts the result, or spares most of it, is seen past.
    const double least = rms_of(ulps);
    return std::max(rms_of(ours_) / std::max(least, std::min(rms_of(theirs_), scatter_around_line(truth_, wanted_))),
                    median_of(ours_) / std::max(least, median_of(theirs_)));
  }

  bool is_unstable() const {
    if (basis_.is_source || std::ssize(truth_) < kMinElementsForStability) return false;
    const bool may_be_ties = measurement_.has_ties() && rms_of(ours_) > 3 * measurement_.steady_deviation(output_);
    return !may_be_ties && instability() > kUnstableRatio;
  }

  bool exceeds_ties() const {
    const std::optional<double> deviation = measurement_.saturated_deviation(output_);
    return deviation && !is_coarse_ && std::ssize(errors_) >= kMinElementsForSaturation &&
           rms_of(errors_) > kSaturatedMargin * *deviation;
  }

  bool zeros_would_pass(std::span<const double> noise) const {
    std::vector<double> magnitudes(truth_.size());
    for (size_t i = 0; i < truth_.size(); ++i) magnitudes[i] = error_between(0.0, truth_[i]);
    const Ratios zeros(magnitudes, noise);
    // What is left of an exact zero after rounding in f64 is far below f32's noise.
    return zeros.within(limits_) && zeros.max > 1e-6;
  }

  std::string describe(const Ratios& ratios, std::span<const double> noise) const {
    if (std::isinf(ratios.max)) return "differs in where it is NaN or infinite";
    std::string text = ratios.rms > limits_.rms
                           ? fmt::format("differs by {} times the rounding noise (RMS; {} times at worst)",
                                         rounded(ratios.rms), rounded(ratios.max))
                           : fmt::format("differs in places by up to {} times the rounding noise", rounded(ratios.max));
    if (basis_.is_source && Ratios(ours_, noise).within(limits_)) {
      text += "; the model agrees with its source, but the reference does not";
    } else if (basis_.is_source && !basis_.has_narrow_floats) {
      return text;  // Whatever its size, this model's error does not come from a narrower type.
    }
    return is_coarse_ || measurement_.has_ties() ? text : text + precision_hint();
  }

  std::string precision_hint() const {
    constexpr double kOneLayerOfMany = 0.03, kAllInF16 = 1.6, kAllInBf16 = 8 * kCoarseLimits.rms;
    const double ratio = Ratios(errors_, noise_of(measurement_.in_f16())).rms;
    if (ratio < kOneLayerOfMany || ratio > kAllInBf16) return {};
    const DType fit = ratio < kAllInF16 ? DType::f16 : DType::bf16;
    return fmt::format("; its size fits rounding to {0}: if that is intended, pass --precision {0}", fit);
  }

  Measurement& measurement_;
  int output_;
  NoiseBasis basis_;
  bool is_stored_narrow_;  // One side is rounded to 16 bits, but nothing is computed in them.
  FloatFormat format_;
  bool is_coarse_;
  Limits limits_;
  std::vector<double> truth_, wanted_, ours_, theirs_;
  std::vector<double> errors_;  // The larger of the two, and zero where they pass the screen.
};

Ruling rule_on_integers(const Tensor& got, const Tensor& want, Measurement& measurement, int output) {
  if (measurement.has_decisions()) measurement.refine();
  const std::vector<double> errors = errors_between(got, want);
  Ruling ruling{.finding = "differs, and no tie within rounding noise explains it"};
  for (int64_t i = 0; i < got.size(); ++i) {
    const auto is_possible = [&](const Tensor& side) { return measurement.may_be(output, i, side.at<int64_t>(i)); };
    if (errors[i] == 0 || (measurement.has_ties() && is_possible(got) && is_possible(want))) continue;
    if (ruling.differing++ == 0 || errors[i] > errors[ruling.worst]) ruling.worst = i;
  }
  ruling.passes = ruling.differing == 0;
  return ruling;
}

}  // namespace

Ruling rule_on(const Tensor& got, const Tensor& want, Measurement& measurement, int output, const NoiseBasis& basis) {
  if (const auto why = mismatch_of(measurement.truth(output), got)) {
    const std::vector<double> errors = errors_between(got, want);
    return {.finding = fmt::format("differs, and in the f64 run it {}", *why),
            .differing = Agreement::of(got, want, screen_for(got, want)).exceeding,
            .worst = std::max_element(errors.begin(), errors.end()) - errors.begin()};
  }
  if (!is_float(got.dtype())) return rule_on_integers(got, want, measurement, output);
  return FloatRuling(got, want, measurement, output, basis).decide();
}

}  // namespace assay
