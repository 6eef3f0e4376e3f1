#include "validate/locate/recording.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/parallel.h"

namespace assay {
namespace {

constexpr size_t kHeldBytes = size_t{400} << 20;
constexpr int kNoiseRuns = 2;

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
    entry.noise = Distance::of_rounding(entry, entry.tensor.dtype());
    for (const std::vector<Distance>& run : distances) entry.noise.raise_to(run[i]);
  }
}

}  // namespace assay
