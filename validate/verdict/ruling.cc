#include "validate/verdict/ruling.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>
#include <set>

#include "validate/verdict/coincidence.h"
#include "validate/verdict/compare.h"
#include "validate/verdict/failure.h"
#include "validate/verdict/known_noise.h"
#include "validate/verdict/statistics.h"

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
  void add(Block distances, const double* noise, Part part, const Limits& limits) {
    for (int64_t i = 0; i < part.size; ++i) distances[i] /= std::isinf(distances[i]) ? 1 : noise[i];
    largest.add(distances, part.first);
    spread.add(distances);
    for (const double ratio : distances) {
      above_zero += ratio > 0;
      above_rms += ratio > limits.rms;
      above_max += ratio > limits.max;
    }
  }
  void add(const Ratios& other) {
    largest.add(other.largest);
    spread.add(other.spread);
    above_zero += other.above_zero;
    above_rms += other.above_rms;
    above_max += other.above_max;
  }
  double max() const { return largest.value; }
  double rms() const { return std::isinf(max()) ? max() : spread.value(); }
  bool within(const Limits& limits) const { return max() <= limits.max && rms() <= limits.rms; }

  Largest largest;
  Rms spread;
  int64_t above_zero = 0, above_rms = 0, above_max = 0;  // How many exceed that limit.
};

std::string rounded(double ratio) { return ratio < 1e6 ? fmt::format("{:.0f}", ratio) : fmt::format("{:.1e}", ratio); }

using Figures = FunctionRef<Block(Part)>;

double rms_over(int64_t count, Figures figures) {
  return sum_over_parts<Rms>(count, [&](Rms& rms, Part part) { rms.add(figures(part)); }).value();
}

/// Of a large tensor, a few elements from each of many places.
double median_over(int64_t count, Figures figures) {
  constexpr int64_t kPlaces = 4096, kEach = 16;
  std::vector<double> some;
  const int64_t step = std::max(kEach, count / kPlaces);
  for (int64_t place = 0; place * step < count; ++place) {
    // Even steps could meet the same columns each time.
    const int64_t first = std::min(place * step + place * 1'000'003 % (step - kEach + 1), count - 1);
    std::ranges::copy(figures({first, std::min(kEach, count - first)}), std::back_inserter(some));
  }
  return median_of(some);
}

bool has_variety(const Tensor& tensor) {
  std::set<double> seen;
  for (int64_t i = 0; i < tensor.size() && std::ssize(seen) < kMinElementsForStability; ++i) {
    if (const auto value = tensor.at<double>(i); std::isfinite(value)) seen.insert(value);
  }
  return std::ssize(seen) == kMinElementsForStability;
}

/// The RMS distance of `y` from the line in `x` that fits it best. Infinite if there is a value that is not finite, if
/// too few differ for a fit to mean anything, or if the slope is far from 1.
double scatter_around_line(const Tensor& x, const Tensor& y) {
  const auto for_each_pair = [&](const auto& visit) {
    for_each_part({0, x.size()}, [&](Part part) {
      const Block xs(x, part), ys(y, part);
      for (int64_t i = 0; i < part.size; ++i) visit(xs[i], ys[i]);
    });
  };
  double mean_x = 0, mean_y = 0, squares = 0, products = 0;
  for_each_pair([&](double a, double b) { mean_x += a, mean_y += b; });
  mean_x /= x.size();
  mean_y /= x.size();
  for_each_pair([&](double a, double b) {
    squares += (a - mean_x) * (a - mean_x);
    products += (a - mean_x) * (b - mean_y);
  });
  const double slope = products / squares;
  if (!(std::abs(slope - 1) < 0.5) || !has_variety(x)) return INFINITY;
  return rms_over(x.size(), [&](Part part) {
    const Block xs(x, part);
    Block residuals(y, part);
    for (int64_t i = 0; i < part.size; ++i) residuals[i] = residuals[i] - mean_y - slope * (xs[i] - mean_x);
    return residuals;
  });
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
        got_(got),
        want_(want),
        truth_(measurement.truth(output)),
        size_(got.size()) {
    const bool may_cascade = measurement.has_ties() && got.size() >= kMinElementsForCascades && !is_stored_narrow_ &&
                             basis.narrow_epsilon == 0;
    if (may_cascade && lie_apart(got, want)) limits_.max *= kCascadeMargin;
  }

  Ruling decide() {
    std::vector<double> noise = noise_of(measurement_);
    Ratios ratios = ratios_of(&FloatRuling::errors, noise);
    const bool is_hopeless =
        !measurement_.has_decisions() && ratios.above_max * 2 > size_ && size_ >= kMinElementsForStability;
    if (!is_hopeless && !measurement_.is_refined() && (!ratios.within(limits_) || is_unstable() || exceeds_ties())) {
      noise = std::vector<double>();
      measurement_.refine();
      noise = noise_of(measurement_);
      ratios = ratios_of(&FloatRuling::errors, noise);
    }
    Ruling ruling{.worst = ratios.largest.position, .max_ratio = ratios.max(), .rms_ratio = ratios.rms()};
    if (!ratios.within(limits_)) {
      ruling.differing = ratios.rms() > limits_.rms ? ratios.above_rms : ratios.above_max;
      ruling.finding = describe(ratios, noise);
    } else if (is_unstable()) {
      ruling.differing = ratios.above_zero;
      ruling.finding = fmt::format(
          "is unstable: the model's own rounding error is {} times the reference's, as after a needless cancellation",
          rounded(instability()));
      return ruling;
    } else if (exceeds_ties()) {
      ruling.differing = ratios.above_rms;
      ruling.finding = fmt::format("differs by {:.1f} times the most that its ties can explain (RMS)",
                                   rms(&FloatRuling::errors) / *measurement_.saturated_deviation(output_));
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
  /// One of the functions below.
  using Figure = Block (FloatRuling::*)(Part) const;

  Block ours(Part part) const { return distances_of(got_, part); }
  Block theirs(Part part) const { return distances_of(want_, part); }

  /// The larger of the two, and zero where they pass the screen.
  Block errors(Part part) const {
    const Excess excess{got_, want_, screen_for(got_, want_), {0, size_}};
    const Block own = ours(part), other = theirs(part);
    Block errors = excess.errors(part, excess.wanted(part));
    for (int64_t i = 0; i < part.size; ++i) errors[i] = errors[i] > 0 ? std::max(own[i], other[i]) : 0;
    return errors;
  }

  Block ulps(Part part) const {
    Block values(truth_, part);
    for (int64_t i = 0; i < part.size; ++i) values[i] = format_.ulp(std::isfinite(values[i]) ? values[i] : 0);
    return values;
  }

  Block magnitudes(Part part) const {
    Block values(truth_, part);
    for (int64_t i = 0; i < part.size; ++i) values[i] = error_between(0.0, values[i]);
    return values;
  }

  /// From the truth, less one rounding if a side is stored in 16 bits.
  Block distances_of(const Tensor& result, Part part) const {
    Block distances = errors_between(result, truth_, part);
    if (!is_stored_narrow_) return distances;
    const FloatFormat stored = FloatFormat::coarser(got_.dtype(), want_.dtype());
    const Block truth(truth_, part);
    for (int64_t i = 0; i < part.size; ++i) {
      if (std::isfinite(truth[i])) distances[i] = std::max(0.0, distances[i] - stored.ulp(truth[i]) / 2);
    }
    return distances;
  }

  double rms(Figure figure) const { return rms_over(size_, std::bind_front(figure, this)); }
  double median(Figure figure) const { return median_over(size_, std::bind_front(figure, this)); }

  Ratios ratios_of(Figure figure, std::span<const double> noise) const {
    return sum_over_parts<Ratios>(std::ssize(noise), [&](Ratios& ratios, Part part) {
      ratios.add((this->*figure)(part), &noise[part.first], part, limits_);
    });
  }

  std::vector<double> noise_of(const Measurement& measurement) const {
    std::vector<double> noise = measurement.noise(output_);
    in_parallel_parts(size_, [&](Part part) {
      const Block least = ulps(part);
      for (int64_t i = 0; i < part.size; ++i) noise[part.first + i] = std::max(noise[part.first + i], least[i]);
    });
    return noise;
  }

  /// Exact only if it is above `kUnstableRatio`.
  double instability() {
    if (instability_) return *instability_;
    const double least = rms(&FloatRuling::ulps), own = rms(&FloatRuling::ours);
    // A fault sets the reference apart too. One that scales or shifts the result, or spares most of it, is seen past.
    const double other =
        own <= kUnstableRatio * least ? least : std::min(rms(&FloatRuling::theirs), scatter_around_line(truth_, want_));
    instability_ = std::max(own / std::max(least, other),
                            median(&FloatRuling::ours) / std::max(least, median(&FloatRuling::theirs)));
    return *instability_;
  }

  bool is_unstable() {
    if (basis_.is_source || size_ < kMinElementsForStability) return false;
    const bool may_be_ties =
        measurement_.has_ties() && rms(&FloatRuling::ours) > 3 * measurement_.steady_deviation(output_);
    return !may_be_ties && instability() > kUnstableRatio;
  }

  bool exceeds_ties() const {
    const std::optional<double> deviation = measurement_.saturated_deviation(output_);
    return deviation && !is_coarse_ && size_ >= kMinElementsForSaturation &&
           rms(&FloatRuling::errors) > kSaturatedMargin * *deviation;
  }

  bool zeros_would_pass(std::span<const double> noise) const {
    // The first elements nearly always settle it.
    if (ratios_of(&FloatRuling::magnitudes, noise.first(std::min(size_, Block::kMaxSize))).above_max > 0) return false;
    const Ratios zeros = ratios_of(&FloatRuling::magnitudes, noise);
    // What is left of an exact zero after rounding in f64 is far below f32's noise.
    return zeros.within(limits_) && zeros.max() > 1e-6;
  }

  std::string describe(const Ratios& ratios, std::span<const double> noise) const {
    if (std::isinf(ratios.max())) return "differs in where it is NaN or infinite";
    std::string text =
        ratios.rms() > limits_.rms
            ? fmt::format("differs by {} times the rounding noise (RMS; {} times at worst)", rounded(ratios.rms()),
                          rounded(ratios.max()))
            : fmt::format("differs in places by up to {} times the rounding noise", rounded(ratios.max()));
    if (basis_.is_source && ratios_of(&FloatRuling::ours, noise).within(limits_)) {
      text += "; the model agrees with its source, but the reference does not";
    } else if (basis_.is_source && !basis_.has_narrow_floats) {
      return text;  // Whatever its size, this model's error does not come from a narrower type.
    }
    if (is_coarse_ || measurement_.has_ties()) return text;
    // Rounding moves most elements that are not zero. A fault in a few must not be explained away.
    const bool is_widespread = 4 * ratios.above_rms >= ratios_of(&FloatRuling::magnitudes, noise).above_zero;
    return is_widespread ? text + precision_hint() : text;
  }

  std::string precision_hint() const {
    constexpr double kOneLayerOfMany = 0.03, kAllInF16 = 2, kAllInBf16 = 8 * kCoarseLimits.rms;
    Measurement& in_f16 = measurement_.in_f16();
    const auto rms_ratio = [&] { return ratios_of(&FloatRuling::errors, noise_of(in_f16)).rms(); };
    // Four runs can make f16 look like bf16, which would allow eight times as much.
    if (const double rough = rms_ratio(); rough >= kAllInF16 && rough < 2 * kCoarseLimits.rms) in_f16.refine();
    const double ratio = rms_ratio();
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
  Tensor got_, want_, truth_;
  int64_t size_;
  std::optional<double> instability_;
};

Ruling rule_on_integers(const Tensor& got, const Tensor& want, Measurement& measurement, int output) {
  if (measurement.has_decisions()) measurement.refine();
  Ruling ruling{.finding = "differs, and no tie within rounding noise explains it"};
  double largest = 0;
  for_each_part({0, got.size()}, [&](Part part) {
    const Block errors = errors_between(got, want, part);
    for (int64_t i = 0, element = part.first; i < part.size; ++i, ++element) {
      const auto is_possible = [&](const Tensor& side) {
        return measurement.may_be(output, element, side.at<int64_t>(element));
      };
      if (errors[i] == 0 || (measurement.has_ties() && is_possible(got) && is_possible(want))) continue;
      ++ruling.differing;
      if (errors[i] > largest) ruling.worst = element;
      largest = std::max(largest, errors[i]);
    }
  });
  ruling.passes = ruling.differing == 0;
  return ruling;
}

}  // namespace

Ruling rule_on(const Tensor& got, const Tensor& want, Measurement& measurement, int output, const NoiseBasis& basis) {
  if (const auto why = mismatch_of(measurement.truth(output), got)) {
    return {.finding = fmt::format("differs, and in the f64 run it {}", *why),
            .differing = Agreement::of(got, want, screen_for(got, want)).exceeding,
            .worst = largest_error_at(got, want)};
  }
  if (!is_float(got.dtype())) return rule_on_integers(got, want, measurement, output);
  return FloatRuling(got, want, measurement, output, basis).decide();
}

}  // namespace assay
