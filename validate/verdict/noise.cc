#include "validate/verdict/noise.h"

#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "validate/verdict/compare.h"

namespace assay {
namespace {

constexpr double kAmplification = 3;
/// The jump at a tie is known, not estimated, so it gets no margin: an output that jumps as a whole just passes.
constexpr double kJumpShare = 1.0 / 7;
/// When this share of a quantized output moves between runs, any of its elements might.
constexpr double kRestlessShare = 0.005;

constexpr size_t kMinRowLength = 16;

double norm_of(double a, double b) {
  const double squares = a * a + b * b;
  return std::isnormal(squares) ? std::sqrt(squares) : std::hypot(a, b);  // The second is exact, but slow.
}

struct RunResult {
  Tensors outputs;  // Empty if the run failed: a tie took it somewhere that the model rejects.
  uint64_t decisions = 0;
};

}  // namespace

Measurement::Measurement(const Graph& graph, Tensors inputs, const Jitter& declared, int64_t max_trips)
    : graph_(&graph), max_trips_(max_trips), inputs_(std::move(inputs)), declared_(declared) {
  WideRun wide(max_trips);
  const Tensors truths = within([] { return "while running the model in f64 to measure its rounding noise"; },
                                [&] { return wide.run(graph, inputs_); });
  for (const Tensor& truth : truths) outputs_.push_back({flattened(truth)});
  decisions_ = wide.decisions();
  add_runs(1);
}

Measurement Measurement::with_precision(DType precision) const {
  Measurement other = *this;
  other.declared_.precision = precision;
  other.runs_ = other.steady_runs_ = 0;
  for (Spread& spread : other.outputs_) spread = {spread.truth};
  other.add_runs(1);
  return other;
}

void Measurement::refine() {
  for (const double gain : {1.0, kAmplification, kAmplification}) add_runs(gain);
}

void Measurement::add_runs(double gain) {
  std::vector<RunResult> results(kFirstRuns);
  parallel_tasks(kFirstRuns, [&](int64_t i) {
    // Amplified runs come in opposite pairs, so that one of each pair moves towards any given boundary.
    const bool is_mirror = gain != 1 && i % 2 == 1;
    Jitter jitter = declared_;
    jitter.seed = runs_ + i + (is_mirror ? 0 : 1);
    jitter.gain = is_mirror ? -gain : gain;
    JitteredRun run(jitter, max_trips_);
    try {
      results[i].outputs = run.run(*graph_, inputs_);
      results[i].decisions = run.decisions();
    } catch (const Error&) {
      if (!has_decisions()) throw;
    }
  });
  for (const RunResult& result : results) {
    const bool is_flipped = result.decisions != decisions_;
    has_ties_ |= is_flipped;
    steady_runs_ += !is_flipped;
    for (size_t i = 0; i < result.outputs.size(); ++i) {
      add_result(outputs_[i], flattened(result.outputs[i]), gain, is_flipped);
    }
  }
  runs_ += kFirstRuns;
}

void Measurement::add_result(Spread& spread, const Tensor& result, double gain, bool is_flipped) {
  if (result.dims() != spread.truth.dims()) return;
  const std::vector<double> errors = errors_between(result, spread.truth);
  if (!is_float(result.dtype())) {
    const int64_t moved = std::count_if(errors.begin(), errors.end(), [](double error) { return error != 0; });
    if (moved > 0) spread.outcomes.push_back(result);
    if (is_integer(result.dtype()) && size_of(result.dtype()) <= 2 && moved > 4 + kRestlessShare * result.size()) {
      const auto reach = static_cast<int64_t>(*std::max_element(errors.begin(), errors.end()));
      spread.quantized_reach = std::max(spread.quantized_reach, reach + 1);
    }
    return;
  }
  if (is_flipped) spread.deviations.push_back(rms_of(errors));
  std::vector<double>& sums = is_flipped ? spread.peaks : spread.norms;
  sums.resize(errors.size());
  for (size_t i = 0; i < errors.size(); ++i) {
    if (!std::isfinite(errors[i])) continue;
    sums[i] = is_flipped ? std::max(sums[i], errors[i]) : norm_of(sums[i], errors[i] / gain);
  }
}

std::vector<double> Measurement::noise(int output) const {
  const Spread& spread = outputs_[output];
  std::vector<double> noise(spread.truth.size());
  const double share = 1 / std::sqrt(std::max(steady_runs_, 1));
  for (size_t i = 0; i < spread.norms.size(); ++i) noise[i] = spread.norms[i] * share;
  // Where a tie moves most of a row, an element that it barely moved was only lucky.
  const size_t length = spread.truth.rank() > 0 ? spread.truth.dim(-1) : 1;
  for (size_t begin = 0; begin < spread.peaks.size(); begin += length) {
    const double typical = length < kMinRowLength ? 0 : median_of(std::span(spread.peaks).subspan(begin, length));
    for (size_t i = begin; i < begin + length; ++i)
      noise[i] = std::max(noise[i], std::max(spread.peaks[i], typical) * kJumpShare);
  }
  return noise;
}

std::optional<double> Measurement::saturated_deviation(int output) const {
  constexpr double kEvenShare = 0.75;
  std::vector<double> deviations = outputs_[output].deviations;
  if (2 * std::ssize(deviations) <= runs_) return std::nullopt;
  std::sort(deviations.rbegin(), deviations.rend());
  // Rounding alone grows with the amplification, so it cannot make more than half of the runs alike.
  return deviations[runs_ / 2] >= kEvenShare * deviations[0] ? std::optional(deviations[0]) : std::nullopt;
}

bool Measurement::may_be(int output, int64_t element, int64_t value) const {
  const Spread& spread = outputs_[output];
  const auto has_value = [&](const Tensor& tensor) { return tensor.at<int64_t>(element) == value; };
  const double distance = std::abs(spread.truth.at<double>(element) - static_cast<double>(value));
  return has_value(spread.truth) || std::any_of(spread.outcomes.begin(), spread.outcomes.end(), has_value) ||
         (spread.quantized_reach > 0 && distance <= spread.quantized_reach);
}

}  // namespace assay
