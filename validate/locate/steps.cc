#include "validate/locate/steps.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "core/control_flow.h"
#include "core/ops/ops.h"
#include "core/parallel.h"
#include "validate/verdict/compare.h"

namespace assay {
namespace {

constexpr size_t kMaxStepsInLoops = 50'000;
constexpr size_t kHeldBytes = size_t{400} << 20;
constexpr int kNoiseRuns = 2;
/// Near a zero crossing the relative error of an element is large and says nothing.
constexpr double kRelativeCap = 0.01;

uint64_t digest_of(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

/// Views share their elements with an earlier step.
size_t own_bytes(const Step& step, const Tensor& tensor) {
  return step.node() && step.node()->op().has(Trait::view) ? 0 : tensor.byte_size();
}

/// A run that ends early when its callback returns false.
class CallbackRun : public SteppedRun {
 public:
  using Visit = FunctionRef<bool(const Step&, int, const Tensor&)>;
  CallbackRun(const RunSetup& setup, const Jitter& jitter, Visit visit) : SteppedRun(setup, jitter), visit_(visit) {}

  void run_until_done() {
    try {
      run_all();
    } catch (const Done&) {
      return;
    }
  }

 private:
  struct Done {};
  void visit(int step, Tensor& tensor) override {
    if (!visit_(steps[step], step, tensor)) throw Done{};
  }
  Visit visit_;
};

}  // namespace

bool Step::is_plumbing() const {
  const Node* producer = node();
  return !producer || size < 0 || !producer->regions.empty() || producer->op().has(Trait::view) ||
         producer->is(op::kTranspose) || producer->is(op::kIdentity);
}

std::vector<Tensor> SteppedRun::run_all() {
  std::vector<Tensor> inputs(setup_.inputs.begin(), setup_.inputs.end());
  for (size_t i = 0; i < inputs.size(); ++i) add_step(*setup_.graph.inputs()[i], {}, 0, inputs[i]);
  return run(setup_.graph, inputs);
}

std::optional<int> SteppedRun::step_of(const Value* value) const {
  const auto found = latest_.find(value);
  return found == latest_.end() ? std::nullopt : found->second.step;
}

void SteppedRun::add_step(const Value& value, std::vector<int> inputs, uint64_t recipe, Tensor& tensor) {
  if (!iterations().empty() && steps.size() >= kMaxStepsInLoops) return;
  Latest& latest = latest_[&value];
  latest.step = steps.size();
  const std::optional<int64_t> iteration = iterations().empty() ? std::nullopt : std::optional(iterations().back());
  steps.push_back(
      {{&value, latest.count++}, std::move(inputs), iteration, tensor.is_list() ? -1 : tensor.size(), recipe});
  visit(*latest.step, tensor);
}

uint64_t SteppedRun::recipe_of(const Node& node, std::span<const Tensor> inputs) {
  uint64_t recipe = digest_of(node.op().name, digest_of(to_string(node.attrs), 0));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (step_of(node.input(i)) || inputs[i].is_list()) continue;
    std::optional<uint64_t>& digest = latest_[node.input(i)].digest;
    if (!digest) digest = digest_of({reinterpret_cast<const char*>(inputs[i].bytes()), inputs[i].byte_size()}, 0);
    recipe = recipe * 31 + *digest + (node.op().has(Trait::commutative) ? 0 : i);
  }
  return recipe;
}

std::vector<Tensor> SteppedRun::run_node(const Node& node, std::span<const Tensor> inputs) {
  std::vector<int> read;
  for (const Value* input : node.inputs()) {
    if (const std::optional<int> step = step_of(input)) read.push_back(*step);
  }
  owners_.push_back({&node});
  std::vector<Tensor> outputs = JitteredRun::run_node(node, inputs);
  read.insert(read.end(), owners_.back().results.begin(), owners_.back().results.end());
  owners_.pop_back();

  const bool is_step = setup_.follow == Follow::everything || (!read.empty() && !node.is(op::kShapeOf));
  const uint64_t recipe = is_step && makes_recipes ? recipe_of(node, inputs) : 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_step) {
      add_step(*node.output(i), read, recipe, outputs[i]);
    } else if (step_of(node.output(i))) {
      latest_[node.output(i)].step.reset();
    }
  }
  return outputs;
}

std::vector<Tensor> SteppedRun::run_region(const Graph& region, std::span<const Tensor> inputs) {
  const Node& owner = *owners_.back().node;
  std::vector<std::optional<int>> feeds;
  for (size_t i = 0; i < inputs.size(); ++i) feeds.push_back(step_of(owner.input(i + 1)));
  int first_slice = 0, slices = 0;
  if (owner.is(op::kLoop)) {
    const LoopLayout layout(owner);
    feeds[0].reset();
    for (int i = 0; i < layout.carried && iterations().back() > 0; ++i) {
      feeds[layout.carried_input(i)] = step_of(region.outputs()[layout.carried_output(i)]);
    }
    first_slice = layout.slice_input(0);
    slices = layout.sliced;
  }
  std::vector<Tensor> arguments(inputs.begin(), inputs.end());
  for (int i = 0; i < std::ssize(arguments); ++i) {
    latest_[region.inputs()[i]].step = feeds[i];
    if (feeds[i] && i >= first_slice && i < first_slice + slices) {
      arguments[i] = arguments[i].copy();
      add_step(*region.inputs()[i], {*feeds[i]}, 0, arguments[i]);
    }
  }
  std::vector<Tensor> outputs = run(region, arguments);
  for (const Value* output : region.outputs()) {
    const std::optional<int> step = step_of(output);
    if (step && steps.size() < kMaxStepsInLoops) owners_.back().results.push_back(*step);
  }
  return outputs;
}

Distance Distance::between(const Tensor& tensor, const Tensor& reference) {
  Distance distance;
  if (tensor.size() == 0) return distance;
  for_each_block(tensor, reference, [&](const double* values, const double* references, int64_t count) {
    double squares = 0, peak = 0, relative = 0;
#pragma omp simd reduction(+ : squares, relative) reduction(max : peak)
    for (int64_t i = 0; i < count; ++i) {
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
  for_each_block(tensor, tensor, [&](const double* values, const double*, int64_t count) {
    double block_sum = 0, block_squares = 0, block_peak = 0;
#pragma omp simd reduction(+ : block_sum, block_squares) reduction(max : block_peak)
    for (int64_t i = 0; i < count; ++i) {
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

Recording::Recording(const RunSetup& setup, const Jitter& jitter) : setup_(setup), jitter_(jitter) {
  size_t held = 0;
  const auto record = [&](const Step& step, int index, const Tensor& tensor) {
    steps_by_value_[step.value].push_back(index);
    entries_.push_back({Summary::of(tensor)});
    if (step.size >= 0 && held <= kHeldBytes) {
      entries_.back().tensor = tensor;
      held += own_bytes(step, tensor);
      last_held_ = index;
    }
    return true;
  };
  CallbackRun run(setup, {}, record);
  run.makes_recipes = true;
  run.run_all();
  for (const Value* output : setup.graph.outputs()) outputs.push_back(run.step_of(output));
  steps = std::move(run.steps);
  measure_noise();
}

std::optional<int> Recording::find(const Occurrence& occurrence) const {
  const auto found = steps_by_value_.find(occurrence.value);
  const bool exists =
      found != steps_by_value_.end() && occurrence.count >= 0 && occurrence.count < std::ssize(found->second);
  return exists ? std::optional(found->second[occurrence.count]) : std::nullopt;
}

const Recording::Entry& Recording::entry(int step) {
  if (!entries_[step].tensor && steps[step].size >= 0) hold_around(step);
  return entries_[step];
}

void Recording::hold_around(int step) {
  // Searches move forward, and look back a little.
  int first = step;
  for (size_t bytes = 0; first > 0; --first) {
    bytes += std::max<int64_t>(steps[first - 1].size, 0) * sizeof(float);
    if (bytes > kHeldBytes / 4) break;
  }
  for (Entry& entry : entries_) entry.tensor = {};
  size_t held = 0;
  const auto hold = [&](const Step& made, int index, const Tensor& tensor) {
    if (index >= first && made.size >= 0) {
      entries_[index].tensor = tensor;
      held += own_bytes(made, tensor);
      last_held_ = index;
    }
    return index + 1 < std::ssize(entries_) && (index < step || held <= kHeldBytes);
  };
  CallbackRun(setup_, {}, hold).run_until_done();
  measure_noise();
}

void Recording::measure_noise() {
  std::array<std::vector<Distance>, kNoiseRuns> distances;
  parallel_tasks(kNoiseRuns, [&](int64_t run) {
    distances[run].resize(entries_.size());
    const auto measure = [&](const Step& step, int, const Tensor& tensor) {
      const std::optional<int> plain = find(step);
      if (!plain || !entries_[*plain].tensor || steps[*plain].size != step.size) return true;
      const Distance distance = Distance::between(tensor, entries_[*plain].tensor);
      if (std::isfinite(distance.rms)) distances[run][*plain] = distance;
      return *plain < last_held_;
    };
    Jitter jitter = jitter_;
    jitter.seed = run + 1;
    try {
      CallbackRun(setup_, jitter, measure).run_until_done();
    } catch (const Error&) {
      // A tie led this run to something that the model rejects. What it measured until then stands.
    }
  });
  for (size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    if (!entry.tensor) continue;
    const double epsilon = entry.has_floats ? FloatFormat::of(entry.tensor.dtype()).epsilon : 0;
    entry.noise = {epsilon * entry.rms, epsilon * entry.peak, epsilon};
    for (const std::vector<Distance>& run : distances) entry.noise.raise_to(run[i]);
  }
}

}  // namespace assay
