#include "validate/verdict/noise.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>

#include "core/parallel.h"
#include "validate/verdict/compare.h"
#include "validate/verdict/each_isa.h"
#include "validate/verdict/statistics.h"

namespace assay {
namespace {

constexpr double kAmplification = 3;
/// The jump at a tie is known, not estimated, so it gets no margin: an output that jumps as a whole just passes.
constexpr double kJumpShare = 1.0 / 7;
/// When this share of a quantized output moves between runs, any of its elements might.
constexpr double kRestlessShare = 0.005;

/// The median along a line of values; zero if it is too short to tell.
double typical_of(std::span<const double> values, size_t first, size_t stride, size_t count) {
  constexpr size_t kMinLength = 16;
  if (count < kMinLength) return 0;
  std::vector<double> line(count);
  for (size_t i = 0; i < count; ++i) line[i] = values[first + i * stride];
  return median_of(line);
}

/// Takes the hypotenuse of each norm and its error times `share`, in a way that cannot overflow.
ASSAY_FOR_EACH_ISA void add_to_norms(const Block& errors, double share, double* norms) {
#pragma omp simd
  for (int64_t i = 0; i < errors.size(); ++i) {
    const double error = errors[i] <= DBL_MAX ? errors[i] * share : 0, norm = norms[i];
    const double large = error > norm ? error : norm, small = error > norm ? norm : error;
    const double slope = small / (large > 0 ? large : 1);
    norms[i] = large * std::sqrt(1 + slope * slope);
  }
}

/// Jitter leaves copies alone and never underflows, but a narrow type rounds those too, and loses what is tiny.
void allow_one_rounding(const Tensor& truth, const FloatFormat& format, std::vector<double>& noise) {
  in_parallel_parts(truth.size(), [&](Part part) {
    for (double* element = &noise[part.first]; const double value : Block(truth, part)) {
      *element = std::max({*element, format.ulp(std::isfinite(value) ? value : 0) / 4, format.tiny});
      ++element;
    }
  });
}

struct RunResult {
  Tensors outputs;  // Empty if the run failed: a tie took it somewhere that the model rejects.
  uint64_t decisions = 0;
};

/// A plain run in which some nodes are given other operands.
class OverriddenRun : public Interpreter {
 public:
  using Interpreter::Interpreter;
  std::map<const Node*, Tensor> operands;

 private:
  std::vector<Tensor> run_node(const Node& node, std::span<const Tensor> inputs) override {
    const auto found = operands.find(&node);
    if (found == operands.end() || found->second.dims() != inputs[0].dims()) return Interpreter::run_node(node, inputs);
    return Interpreter::run_node(node, Tensors{found->second.cast(inputs[0].dtype())});
  }
};

}  // namespace

Tensor excerpt_of(const Tensor& result) {
  constexpr int64_t kMaxElements = 1 << 16;
  const Tensor flat = flattened(result);
  const auto last = std::find_if(flat.dims().rbegin(), flat.dims().rend(), [](int64_t length) { return length > 1; });
  const int64_t columns = last == flat.dims().rend() ? 1 : std::min(*last, kMaxElements);
  const int64_t rows = std::min(flat.size(), kMaxElements) / columns;
  std::vector<float> values = flat.reshaped({flat.size()}).rows(0, rows * columns).to_vector<float>();
  for (float& value : values) value = std::isfinite(value) ? value : 0;
  return Tensor::of({rows, columns}, values);
}

Measurement::Measurement(MeasuredGraph& measured, Tensors inputs)
    : measured_(&measured), inputs_(std::move(inputs)), declared_(measured.declared) {
  WideRun wide(measured.max_trips);
  const Tensors truths = within([] { return "while running the model in f64 to measure its rounding noise"; },
                                [&] { return wide.run(*measured.graph, inputs_); });
  for (const Tensor& truth : truths) outputs_.push_back({flattened(truth)});
  decisions_ = wide.decisions();
  work_ = wide.work();
  add_runs();
}

Measurement& Measurement::in_f16() {
  if (in_f16_) return *in_f16_;
  Measurement other = *this;
  other.declared_.precision = DType::f16;
  other.runs_ = other.steady_runs_ = 0;
  for (Spread& spread : other.outputs_) spread = {spread.truth};
  other.add_runs();
  in_f16_ = std::make_shared<Measurement>(std::move(other));
  return *in_f16_;
}

void Measurement::refine() {
  if (is_refined()) return;
  for (int round = 0; round < 3; ++round) add_runs();
  if (has_ties_) push_last_roundings();
}

// Earlier ties move a quantized output's values by part of a step. Few of them then cross a boundary in any one run, so
// the runs do not show all that could.
void Measurement::push_last_roundings() {
  constexpr double kPeaks = 2, kDeviations = 4;
  const std::vector<const Node*>& roundings = measured_->last_roundings;
  const size_t own_outputs = outputs_.size() - roundings.size();
  for (const double sign : {-1, 1}) {
    OverriddenRun run(&measured_->weights, measured_->max_trips);
    for (size_t i = 0; i < roundings.size(); ++i) {
      const Spread& spread = outputs_[own_outputs + i];
      if (spread.deviations.empty()) continue;
      const double least = kDeviations * *std::max_element(spread.deviations.begin(), spread.deviations.end());
      std::vector<double> values = spread.truth.to_vector<double>();
      for (size_t k = 0; k < values.size(); ++k) values[k] += sign * std::max(kPeaks * spread.peaks[k], least);
      run.operands[roundings[i]] = Tensor::of(spread.truth.dims(), values);
    }
    if (run.operands.empty()) return;
    try {
      const Tensors results = run.run(*measured_->graph, inputs_);
      for (size_t i = 0; i < own_outputs; ++i) {
        const Tensor result = flattened(results[i]);
        if (result.dims() == outputs_[i].truth.dims()) add_outcome(outputs_[i], result);
      }
    } catch (const Error&) {
      continue;  // The model rejects what would follow.
    }
  }
}

void Measurement::double_runs() {
  for (const int goal = 2 * runs_; runs_ < goal;) add_runs();
}

void Measurement::add_runs() {
  const double gain = is_amplified(runs_) ? kAmplification : 1;
  std::vector<RunResult> results(kFirstRuns);
  parallel_tasks(kFirstRuns, [&](int64_t i) {
    // Amplified runs come in opposite pairs, so that one of each pair moves towards any given boundary.
    const bool is_mirror = gain != 1 && i % 2 == 1;
    Jitter jitter = declared_;
    jitter.seed = runs_ + i + (is_mirror ? 0 : 1);
    jitter.gain = is_mirror ? -gain : gain;
    // For the few runs that a graph without ties needs, fresh memory for packed weights costs as much as it saves.
    JitteredRun run(jitter, measured_->max_trips, has_decisions() ? &measured_->weights : nullptr);
    try {
      results[i].outputs = run.run(*measured_->graph, inputs_);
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

void Measurement::add_result(Spread& spread, const Tensor& result, double gain, bool is_flipped) const {
  if (result.dims() != spread.truth.dims()) return;
  const bool is_declared = measured_->declared.of_compressed || measured_->declared.precision != DType::f32;
  if (has_decisions() || is_declared) spread.excerpts.push_back(excerpt_of(result));
  if (is_flipped || !is_float(result.dtype())) {
    const double deviation = add_outcome(spread, result);
    if (is_float(result.dtype())) spread.deviations.push_back(deviation);
    return;
  }
  spread.norms.resize(result.size());
  in_parallel_parts(result.size(), [&](Part part) {
    add_to_norms(errors_between(result, spread.truth, part), 1 / gain, &spread.norms[part.first]);
  });
}

double Measurement::add_outcome(Spread& spread, const Tensor& result) {
  if (is_float(result.dtype())) {
    spread.peaks.resize(result.size());
    return sum_over_parts<Rms>(result.size(),
                               [&](Rms& deviation, Part part) {
                                 const Block errors = errors_between(result, spread.truth, part);
                                 double* peaks = &spread.peaks[part.first];
                                 for (int64_t i = 0; i < part.size; ++i)
                                   peaks[i] = std::max(peaks[i], errors[i] <= DBL_MAX ? errors[i] : 0);
                                 deviation.add(errors);
                               })
        .value();
  }
  const Agreement moved = Agreement::of(result, spread.truth, {});
  if (moved.exceeding > 0) spread.outcomes.push_back(result);
  if (is_integer(result.dtype()) && size_of(result.dtype()) <= 2 &&
      moved.exceeding > 4 + kRestlessShare * result.size())
    spread.quantized_reach = std::max(spread.quantized_reach, static_cast<int64_t>(moved.max_error) + 1);
  return 0;
}

std::vector<double> Measurement::noise(int output) const {
  const Spread& spread = outputs_[output];
  std::vector<double> noise(spread.truth.size());
  const double share = 1 / std::sqrt(std::max(steady_runs_, 1));
  for (size_t i = 0; i < spread.norms.size(); ++i) noise[i] = spread.norms[i] * share;
  if (declared_.precision != DType::f32) allow_one_rounding(spread.truth, FloatFormat::of(declared_.precision), noise);
  if (spread.peaks.empty()) return noise;
  // Where ties move most of a row or of a column, an element that they barely moved was only lucky.
  const size_t width = spread.truth.rank() > 0 ? spread.truth.dim(-1) : 1, height = noise.size() / width;
  std::vector<double> rows(height), columns(width);
  for (size_t row = 0; row < height; ++row) rows[row] = typical_of(spread.peaks, row * width, 1, width);
  for (size_t column = 0; column < width; ++column) columns[column] = typical_of(spread.peaks, column, width, height);
  for (size_t i = 0; i < noise.size(); ++i) {
    noise[i] = std::max(noise[i], std::max({spread.peaks[i], rows[i / width], columns[i % width]}) * kJumpShare);
  }
  return noise;
}

double Measurement::steady_deviation(int output) const {
  return rms_of(outputs_[output].norms) / std::sqrt(std::max(steady_runs_, 1));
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
