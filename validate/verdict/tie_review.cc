#include "validate/verdict/tie_review.h"

#include <algorithm>
#include <cmath>

#include "validate/verdict/channel_fit.h"
#include "validate/verdict/coincidence.h"
#include "validate/verdict/compare.h"
#include "validate/verdict/gain_probe.h"
#include "validate/verdict/remainder.h"

namespace assay {
namespace {

/// A wrong scale moves nearly every sample, so there is no need to look for one if fewer than this share differ.
constexpr double kMinDifferingShare = 0.8;

/// A measurement takes some 30 bytes for each.
constexpr int64_t kMaxHeldElements = 1 << 23;

/// Runs are added until the chance is as low as the second, so a result that fails by the first has had all of them.
constexpr double kMaxChance = 1e-3, kDecisiveChance = 1e-6;
constexpr int kMaxRuns = 1024;
/// For further runs, in the units of `Measurement::work`: some seconds of one core.
constexpr double kWorkOfRuns = 3e9;
/// Sound results seldom get to this chance, so those that do are worth ten times the work.
constexpr double kLowChance = 0.03;

/// Over the largest of any run. Some of those have three times the noise.
constexpr double kMaxRemainder = 4;
constexpr int kRunsForRemainder = 64;

constexpr double kMinSigmas = 5;
/// A scale is left alone if the first samples show less than this.
constexpr double kSigmasToGoOn = 1.5;
constexpr int64_t kRunsForFit = 16;

/// Smaller gains can come from the rounding of a constant, or from an approximated function.
double least_gain(const NoiseBasis& basis) { return std::max(1e-3, 2 * basis.narrow_epsilon); }

double combinations(int64_t all, int64_t chosen) {
  double count = 1;
  for (int64_t i = 0; i < chosen; ++i) count = count * (all - i) / (i + 1);
  return count;
}

std::string as_if_scaled(const std::string& place, double gain) {
  return fmt::format("is as if {} were {:.2g}% {}", place, 100 * std::abs(gain), gain > 0 ? "larger" : "smaller");
}

/// Channels come last, or right after the batch.
std::vector<int> channel_axes(const Dims& shape) {
  int last = static_cast<int>(shape.size()) - 1;
  while (last >= 0 && shape[last] == 1) --last;
  if (last < 0) return {};
  return last > 1 && shape[1] > 1 ? std::vector{last, 1} : std::vector{last};
}

}  // namespace

void TieReview::add(int64_t index, Measurement measurement, Tensors got, Tensors want) {
  for (int output = 0; output < std::ssize(want); ++output) held_elements_ += measurement.truth(output).size();
  if (held_elements_ > kMaxHeldElements) reach_ = index + 1;
  samples_.push_back({index, std::move(measurement), std::move(got), std::move(want)});
}

std::optional<TieReview::Objection> TieReview::conclude(int64_t judged, const NoiseBasis& basis) {
  judged = std::min(judged, reach_);
  std::vector<Subject> subjects;
  for (int output = 0; !samples_.empty() && output < std::ssize(samples_[0].want); ++output) {
    std::vector<Sample*> differing;
    for (Sample& sample : samples_) {
      if (sample.want[output]) differing.push_back(&sample);
    }
    if (differing.empty()) continue;
    subjects.push_back({output, &Sample::want, differing});
    if (basis.is_source) subjects.push_back({output, &Sample::got, differing});
  }
  for (Subject& subject : subjects) {
    if (std::optional<Objection> objection = basis.narrow_epsilon > 0 ? std::nullopt : test_remainders(subject))
      return objection;
    std::erase_if(subject.samples, [&](const Sample* each) {
      return !lie_apart(each->got[subject.output], each->want[subject.output]);
    });
  }
  std::erase_if(subjects, [](const Subject& subject) { return subject.samples.empty(); });
  if (basis.narrow_epsilon > 0) return test_narrow(std::move(subjects), basis);
  std::vector<Subject> widespread = subjects;
  std::erase_if(widespread,
                [&](const Subject& subject) { return subject.samples.size() < kMinDifferingShare * judged; });
  if (std::optional<Objection> objection = test_gains(widespread, basis)) return objection;
  for (const Subject& subject : subjects) {
    if (std::optional<Objection> objection = test_coincidence(subject, judged)) return objection;
  }
  return std::nullopt;
}

std::optional<TieReview::Objection> TieReview::test_remainders(const Subject& subject) {
  for (Sample* sample : subject.samples) {
    Measurement& measurement = sample->measurement;
    // A quantized output may take steps that no run did.
    if (!is_float(sample->want[subject.output].dtype()) || !measurement.measured().last_roundings.empty()) break;
    const Tensor excerpt = subject.excerpt(*sample);
    measurement.refine();
    Remainder remainder = Remainder::of(measurement, subject.output, excerpt);
    while (remainder.over_typical > kMaxRemainder && measurement.runs() < kRunsForRemainder) {
      measurement.double_runs();
      remainder = Remainder::of(measurement, subject.output, excerpt);
    }
    if (remainder.over_largest <= kMaxRemainder) continue;
    return objection_to({subject.output, subject.side, {sample}},
                        fmt::format("differs, and ties do not explain it: beside all that they do, {:.0f} times the "
                                    "rounding noise is left (RMS)",
                                    remainder.over_typical));
  }
  return std::nullopt;
}

std::optional<TieReview::Objection> TieReview::test_narrow(std::vector<Subject> subjects, const NoiseBasis& basis) {
  // Nothing repeats where everything is rounded to 16 bits. Rounded weights err alike in all samples, so one is used.
  for (Subject& subject : subjects) subject.samples.resize(1);
  std::erase_if(subjects, [&](const Subject& subject) { return std::abs(subject.plain_gain()) < least_gain(basis); });
  for (const Subject& subject : subjects) {
    // The fit takes the last runs, and amplified ones would swamp the others.
    Measurement& measurement = subject.samples[0]->measurement;
    measurement.refine();
    if (measurement.runs() <= kRunsForFit) measurement.double_runs();
  }
  return test_gains(subjects, basis);
}

TieReview::Objection TieReview::objection_to(const Subject& subject, std::string finding) {
  const Sample& first = *subject.samples.front();
  Objection objection{subject.output,
                      std::move(finding),
                      first.index,
                      first.got[subject.output],
                      first.want[subject.output],
                      std::ssize(subject.samples)};
  for (const Sample* sample : subject.samples) {
    const Tensor &got = sample->got[subject.output], &want = sample->want[subject.output];
    objection.elements += Agreement::of(got, want, screen_for(got, want)).exceeding;
  }
  return objection;
}

TieReview::Objection TieReview::systematic(const Subject& subject, const std::string& how) {
  return objection_to(subject, fmt::format("differs, and not at random as ties would: {} {}",
                                           subject.side == &Sample::want ? "the reference" : "the result", how));
}

std::optional<TieReview::Objection> TieReview::test_coincidence(const Subject& subject, int64_t judged) {
  const auto assess = [&](const Sample* sample) {
    return Coincidence(sample->measurement, subject.output, subject.excerpt(*sample));
  };
  std::vector<Coincidence> assessed;
  for (Sample* sample : subject.samples) {
    if (assess(sample).is_suspicious()) sample->measurement.refine();
    assessed.push_back(assess(sample));
  }
  // These samples were picked for differing, which any others might have done instead.
  const auto chance = [&] { return chance_of(assessed) * combinations(judged, std::ssize(assessed)); };
  while (chance() > kDecisiveChance) {
    std::optional<size_t> cheapest;
    double least = (chance() < kLowChance ? 10 : 1) * kWorkOfRuns - spent_work_;
    for (size_t i = 0; i < assessed.size(); ++i) {
      const Measurement& measurement = subject.samples[i]->measurement;
      const double work = measurement.work() * measurement.runs();
      if (!assessed[i].is_suspicious() || measurement.runs() >= kMaxRuns || work >= least) continue;
      cheapest = i;
      least = work;
    }
    if (!cheapest) break;
    subject.samples[*cheapest]->measurement.double_runs();
    spent_work_ += least;
    assessed[*cheapest] = assess(subject.samples[*cheapest]);
  }
  if (chance() > kMaxChance) return std::nullopt;
  return objection_to(subject,
                      "differs, and ties do not explain it: they allow only a few results, and this is none of them");
}

double TieReview::Subject::plain_gain() const {
  const Agreement sums = Agreement::of(excerpt(*samples[0]), excerpt_of(samples[0]->measurement.truth(output)), {});
  return sums.want_squares > 0 ? sums.products / sums.want_squares - 1 : 0;
}

GainFit TieReview::Subject::fit() const {
  std::vector<Scatter> scatters;
  for (Sample* sample : samples) {
    sample->measurement.refine();
    const Tensors& runs = sample->measurement.excerpts(output);
    scatters.push_back({{runs.end() - std::min(std::ssize(runs), kRunsForFit), runs.end()}, excerpt(*sample)});
  }
  return GainFit(scatters);
}

std::optional<TieReview::Objection> TieReview::test_gains(const std::vector<Subject>& subjects,
                                                          const NoiseBasis& basis) {
  std::vector<GainFit> fits;
  for (const Subject& subject : subjects) fits.push_back(subject.fit());
  if (std::none_of(fits.begin(), fits.end(), [](const GainFit& fit) { return fit.has_evidence(); }))
    return std::nullopt;

  std::optional<Objection> objection;
  double most_sigmas = kMinSigmas;
  // Takes the directions of each sample's outputs, and returns the strongest sign of a step along them.
  const auto try_directions = [&](const std::string& place, const std::vector<Tensors>& directions) {
    double strongest = 0;
    for (size_t i = 0; i < subjects.size(); ++i) {
      Tensors own;
      for (const Sample* sample : subjects[i].samples) {
        const Tensors& all = directions[sample - samples_.data()];
        own.push_back(all.empty() ? Tensor() : all[subjects[i].output]);
      }
      const auto [step, sigmas] = fits[i].along(own);
      strongest = std::max(strongest, sigmas);
      if (sigmas <= most_sigmas || std::abs(step) < least_gain(basis)) continue;
      most_sigmas = sigmas;
      objection = systematic(subjects[i], as_if_scaled(place, step));
    }
    return strongest;
  };

  std::vector<Tensors> truths(samples_.size());
  for (size_t i = 0; i < samples_.size(); ++i) {
    for (int output = 0; output < std::ssize(samples_[i].want); ++output)
      truths[i].push_back(excerpt_of(samples_[i].measurement.truth(output)));
  }
  try_directions("this whole tensor", truths);
  if (basis.narrow_epsilon > 0) return objection;

  std::vector<const Measurement*> measurements;
  for (const Sample& sample : samples_) measurements.push_back(&sample.measurement);
  const GainProbe probe(measurements);
  for (size_t place = 0; place < probe.places().size(); ++place) {
    probe.follow(place, [&](const std::vector<Tensors>& directions) {
      return try_directions("the scale " + probe.places()[place], directions) >= kSigmasToGoOn;
    });
  }
  for (size_t i = 0; i < subjects.size() && !objection; ++i) objection = test_channels(subjects[i], fits[i], basis);
  return objection;
}

std::optional<TieReview::Objection> TieReview::test_channels(const Subject& subject, const GainFit& fit,
                                                             const NoiseBasis& basis) {
  std::vector<Dims> shapes;
  for (const Sample* sample : subject.samples) shapes.push_back(sample->want[subject.output].dims());
  const auto has_other_rank = [&](const Dims& shape) { return shape.size() != shapes[0].size(); };
  if (!fit.has_evidence() || std::ranges::any_of(shapes, has_other_rank)) return std::nullopt;

  const auto shows = [&](const GainFit::Estimate& estimate) {
    return estimate.sigmas > kMinSigmas && std::abs(estimate.step) >= least_gain(basis);
  };
  for (const int axis : channel_axes(shapes[0])) {
    const ChannelFit channels(fit, shapes, axis);
    if (const ChannelFit::Channel worst = channels.worst_offset(); shows(worst)) {
      return systematic(
          subject, fmt::format("is {} at index {} of axis {}, by {:.2g}% of its RMS",
                               worst.step > 0 ? "higher" : "lower", worst.index, axis, 100 * std::abs(worst.step)));
    }
    if (const ChannelFit::Channel worst = channels.worst_gain(); shows(worst))
      return systematic(subject, as_if_scaled(fmt::format("index {} of axis {}", worst.index, axis), worst.step));
    if (const GainFit::Estimate shared = channels.shared_offsets(); shows(shared)) {
      return systematic(
          subject,
          fmt::format("is shifted alike in all samples, by {:.2g}% of its RMS, as by a wrong bias", 100 * shared.step));
    }
  }
  return std::nullopt;
}

}  // namespace assay
