#include "validate/verdict/judge.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "validate/reports/wording.h"
#include "validate/verdict/coincidence.h"
#include "validate/verdict/failure.h"
#include "validate/verdict/remainder.h"
#include "validate/verdict/statistics.h"

namespace assay {
namespace {

std::vector<int64_t> count_exceeding(const Tensor& got, const Tensor& want, const Tolerance& tolerance,
                                     int64_t samples) {
  const Excess all{got, want, tolerance, {0, got.size()}};
  const int64_t size = got.size() / samples;
  std::vector<int64_t> counts(samples);
  for_each_part(all.sample, [&](Part part) {
    const Block errors = all.errors(part, all.wanted(part));
    for (int64_t begin = 0, sample = part.first / size; begin < part.size; ++sample) {
      const int64_t end = std::min(part.size, (sample + 1) * size - part.first);
      counts[sample] += std::count_if(&errors[begin], errors.begin() + end, [](double error) { return error > 0; });
      begin = end;
    }
  });
  return counts;
}

}  // namespace

/// One tensor of one sample of a batch.
struct Judge::Row {
  Tensor of(const Tensor& tensor) const { return batch.stacked ? tensor.row(index) : tensor; }
  Tensor got() const { return of(batch.got[criterion]); }
  Tensor want() const { return of(batch.want[criterion]); }
  int64_t sample() const { return batch.first + index; }
  int64_t exceeding() const { return entry.exceeding[index]; }
  Excess excess() const {
    const int64_t size = element_count(entry.dims);
    return {batch.got[criterion], batch.want[criterion], entry.tolerance, {index * size, size}};
  }

  const Batch& batch;
  int64_t index;
  int criterion;
  const Screened::Entry& entry;
};

Judge::Judge(std::vector<Criterion> criteria, SampleId id, Measure measure, NoiseBasis basis)
    : criteria_(std::move(criteria)),
      id_(std::move(id)),
      measure_(std::move(measure)),
      basis_(basis),
      tallies_(criteria_.size()) {}

Judge::Screened Judge::screen(Batch batch) const {
  std::vector<Screened::Entry> entries(criteria_.size());
  for (size_t i = 0; i < criteria_.size(); ++i) {
    Tensor &got = batch.got[i], &want = batch.want[i];
    if (criteria_[i].is_random) want = {};
    if (!want) continue;
    Screened::Entry& entry = entries[i];
    const Tensor first = batch.stacked ? want.row(0) : want;
    entry.type = to_string(first.type());
    entry.mismatch = mismatch_of(batch.stacked ? got.row(0) : got, first);
    if (entry.mismatch) continue;
    got = flattened(got);
    want = flattened(want);
    entry.dims = batch.stacked ? first.dims() : want.dims();

    const bool has_floats = is_float(want.dtype());
    if (has_floats) entry.tolerance = criteria_[i].tolerance.value_or(screen_for(got, want));
    entry.agreement = Agreement::of(got, want, entry.tolerance);
    if (has_floats && first.rank() == 2 && first.dim(1) > 1) entry.agreement.add_top1(got, want);
    if (entry.agreement.exceeding > 0)
      entry.exceeding = count_exceeding(got, want, entry.tolerance, batch.stacked.value_or(1));
  }
  return {std::move(batch), std::move(entries)};
}

void Judge::settle(const Screened& screened) {
  const Batch& batch = screened.batch;
  const int64_t samples = batch.stacked.value_or(1);
  std::vector<int> open;
  for (size_t i = 0; i < criteria_.size(); ++i) {
    if (!batch.want[i]) continue;
    const Screened::Entry& entry = screened.entries[i];
    TensorResult& result = tallies_[i].result;
    if (result.samples == 0) result.type = entry.type;
    result.samples += samples;
    tallies_[i].agreement.add(entry.agreement);
    if (entry.mismatch) {
      if (result.finding.empty()) result.finding = fmt::format("{}, in sample {}", *entry.mismatch, id_(batch.first));
      count_failure(tallies_[i], batch.first, samples, 0);
    }
    if (!entry.exceeding.empty()) open.push_back(i);
  }
  for (int64_t index = 0; index < samples && !open.empty(); ++index) {
    std::optional<Measurement> measurement;
    for (const int i : open) {
      const Row row{batch, index, i, screened.entries[i]};
      if (row.exceeding() == 0) continue;
      if (criteria_[i].tolerance || !measure_) {
        settle_by_tolerance(row, tallies_[i]);
      } else {
        settle_by_noise(row, measurement, tallies_[i]);
      }
    }
    if (measurement && (measurement->has_ties() || basis_.narrow_epsilon > 0))
      note_ties(screened, index, std::move(*measurement));
  }
}

void Judge::note_ties(const Screened& screened, int64_t index, Measurement measurement) {
  const Batch& batch = screened.batch;
  const int64_t sample = batch.first + index;
  if (tied_sample_ && sample >= review_.reach()) return;
  Tensors got(criteria_.size()), want(criteria_.size());
  for (int i = 0; i < std::ssize(criteria_); ++i) {
    if (screened.entries[i].exceeding.empty() || criteria_[i].tolerance) continue;
    const Row row{batch, index, i, screened.entries[i]};
    if (basis_.narrow_epsilon == 0 && only_one_is_narrow(row.got(), row.want())) continue;
    if (mismatch_of(measurement.truth(i), row.got())) continue;
    if (!lie_apart(row.got(), row.want()) && !may_leave_a_remainder(row.got(), row.want())) continue;
    got[i] = row.got();
    want[i] = row.want();
    if (!tied_sample_) tied_sample_ = sample;
  }
  if (tied_sample_ && sample < review_.reach())
    review_.add(sample, std::move(measurement), std::move(got), std::move(want));
}

void Judge::review_ties() {
  if (failing_sample_ || !tied_sample_) return;
  int64_t judged = 0;
  for (const Tally& tally : tallies_) judged = std::max(judged, tally.result.samples);
  const std::optional<TieReview::Objection> objection = review_.conclude(judged, basis_);
  if (!objection) return;
  Tally& tally = tallies_[objection->output];
  count_failure(tally, objection->sample, objection->samples, objection->elements);
  tally.result.finding = objection->finding;
  describe_failure(tally.result, id_(objection->sample), objection->got, objection->want,
                   largest_error_at(objection->got, objection->want));
}

void Judge::count_failure(Tally& tally, int64_t sample, int64_t samples, int64_t elements) {
  tally.result.differing_samples += samples;
  tally.result.differing_elements += elements;
  if (!failing_sample_) failing_sample_ = sample;
}

void Judge::settle_by_tolerance(const Row& row, Tally& tally) {
  count_failure(tally, row.sample(), 1, row.exceeding());
  const bool has_floats = is_float(row.batch.want[row.criterion].dtype());
  const Excess excess = row.excess();
  const Tolerance& tolerance = excess.tolerance;
  const auto worst = sum_over_parts<Largest>(excess.sample.size, [&](Largest& largest, Part part) {
    const Block wanted = excess.wanted(part);
    Block errors = excess.errors(part, wanted);
    for (int64_t i = 0; i < part.size; ++i) errors[i] -= allowance(tolerance, wanted[i]);
    largest.add(errors, part.first);
  });
  if (worst.value <= tally.worst_excess) return;
  tally.worst_excess = worst.value;
  describe_failure(tally.result, id_(row.sample()), row.got(), row.want(), worst.position);
  if (!tally.result.finding.empty()) return;
  tally.result.finding = !has_floats                          ? "differs, and must match exactly"
                         : criteria_[row.criterion].tolerance ? "differs by more than " + to_string(tolerance)
                                                              : "differs by more than a few ulps";
}

void Judge::settle_by_noise(const Row& row, std::optional<Measurement>& measurement, Tally& tally) {
  TensorResult& result = tally.result;
  if (result.differing_samples > 0) {
    // The verdict is settled, so the count of further failures is an estimate that costs no runs.
    constexpr double kMarginOfFailure = 3;
    const int64_t differing =
        tally.noise.count_unexplained(row.entry.dims, row.excess(), kMarginOfFailure).value_or(row.exceeding());
    if (differing > 0) count_failure(tally, row.sample(), 1, differing);
    return;
  }
  if (tally.noise.count_unexplained(row.entry.dims, row.excess()) == 0) return;

  if (!measurement) {
    Tensors inputs;
    for (const Tensor& input : row.batch.inputs) inputs.push_back(row.of(input));
    measurement = measure_(std::move(inputs));
  }
  Ruling ruling = rule_on(row.got(), row.want(), *measurement, row.criterion, basis_);
  tally.noise.add(row.want(), std::move(ruling.noise));
  tally.vacuous_samples += ruling.is_vacuous;
  tally.tied_samples += measurement->has_ties();
  result.max_noise_ratio = std::max(result.max_noise_ratio, ruling.max_ratio);
  result.rms_noise_ratio = std::max(result.rms_noise_ratio, ruling.rms_ratio);
  if (ruling.passes) return;
  count_failure(tally, row.sample(), 1, ruling.differing);
  result.finding = ruling.finding;
  describe_failure(result, id_(row.sample()), row.got(), row.want(), ruling.worst);
}

TensorResult Judge::result_of(const Criterion& criterion, const Tally& tally) const {
  TensorResult result = tally.result;
  result.name = criterion.name;
  result.is_intermediate = criterion.is_intermediate;
  tally.agreement.report(result);
  result.verdict = Verdict::error;
  if (criterion.is_random) {
    result.finding = "is not judged: it depends on a random op; cut that away with --input, or --freeze it";
  } else if (result.samples == 0) {
    result.finding = "is not judged: no sample stores it";
  } else if (result.differing_samples > 0) {
    result.verdict = Verdict::fail;
  } else if (tally.vacuous_samples == result.samples) {
    result.finding = "is not judged: its rounding noise is so large that all zeros would pass";
  } else {
    result.verdict = Verdict::pass;
    if (result.max_abs_error == 0) {
      result.finding = "is identical";
    } else if (criterion.tolerance) {
      result.finding = "is within " + to_string(*criterion.tolerance);
    } else if (result.rms_noise_ratio) {
      result.finding = fmt::format("is within rounding noise ({:.2f} times it, RMS)", *result.rms_noise_ratio);
    } else {
      result.finding = tally.agreement.has_floats ? "is within a few ulps" : "differs only at ties";
    }
  }
  return result;
}

void Judge::conclude(ModelResult& result) const {
  result.verdict = criteria_.empty() ? Verdict::error : Verdict::pass;
  if (criteria_.empty()) result.error = "nothing was compared: no result is stored";
  int64_t tied_samples = 0;
  for (size_t i = 0; i < criteria_.size(); ++i) {
    const TensorResult& tensor = result.tensors.emplace_back(result_of(criteria_[i], tallies_[i]));
    result.verdict = std::max(result.verdict, tensor.verdict);
    if (tensor.verdict == Verdict::error && result.error.empty()) {
      result.error = fmt::format("'{}' {}", tensor.name, tensor.finding);
    }
    if (tensor.verdict == Verdict::pass && tallies_[i].vacuous_samples > 0) {
      result.notes.push_back(fmt::format("in {} of {} samples, '{}' is too near its rounding noise to show anything",
                                         tallies_[i].vacuous_samples, tensor.samples, tensor.name));
    }
    tied_samples = std::max(tied_samples, tallies_[i].tied_samples);
  }
  if (tied_samples > 0) {
    result.notes.push_back(
        fmt::format("in {} a decision is a tie within rounding noise, so what follows from it is judged more loosely",
                    counted(tied_samples, "sample")));
  }
}

std::vector<std::optional<Tolerance>> tolerances_for(const std::vector<std::vector<std::string>>& names,
                                                     const Options& options) {
  std::vector<std::optional<Tolerance>> tolerances(names.size(), options.tolerance);
  std::set<std::string> used;
  for (size_t i = 0; i < names.size(); ++i) {
    for (const std::string& name : names[i]) {
      const auto own = options.tensor_tolerances.find(name);
      if (own == options.tensor_tolerances.end()) continue;
      tolerances[i] = own->second;
      used.insert(name);
    }
  }
  for (const auto& [name, tolerance] : options.tensor_tolerances) {
    if (!used.contains(name)) fail("a tolerance is given for '{}', but no tensor of that name is compared", name);
  }
  for (const std::optional<Tolerance>& given : tolerances) {
    if (given && !(given->rtol >= 0 && given->atol >= 0 && std::isfinite(given->rtol + given->atol))) {
      fail("a tolerance must be finite and not negative, but is {}", to_string(*given));
    }
  }
  return tolerances;
}

std::string to_string(const Tolerance& tolerance) {
  return fmt::format("rtol {:g}, atol {:g}", tolerance.rtol, tolerance.atol);
}

}  // namespace assay
