#include "validate/locate/blame.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "validate/locate/culprit.h"
#include "validate/locate/distance.h"
#include "validate/locate/steps.h"
#include "validate/verdict/compare.h"

namespace assay {
namespace {

constexpr size_t kMaxCulprits = 4;

using StoredValues = std::map<const Value*, Tensor>;

/// A run that replaces each stored value by the stored one, after measuring the distance from a baseline.
class GuidedRun : public SteppedRun {
 public:
  GuidedRun(const RunSetup& setup, const Jitter& jitter, const StoredValues& stored, const StoredValues& baseline)
      : SteppedRun(setup, jitter), stored_(stored), baseline_(baseline) {}

  StoredValues computed;
  std::map<const Value*, Distance> distances;

 private:
  void visit(int step, Tensor& tensor) override {
    const Value* value = steps[step].value;
    const auto stored = stored_.find(value);
    if (stored == stored_.end() || mismatch_of(tensor, stored->second)) return;
    const auto baseline = baseline_.find(value);
    if (baseline != baseline_.end()) distances[value] = Distance::between(tensor, baseline->second);
    if (&baseline_ == &stored_) computed[value] = tensor;
    tensor = stored->second.cast(tensor.dtype());
  }

  const StoredValues &stored_, &baseline_;
};

/// The nodes that compute a step from stored values, the step's own first.
std::vector<const Node*> nodes_since_stored(const std::vector<Step>& steps, int last, const StoredValues& stored) {
  std::vector<const Node*> nodes;
  std::set<int> open{last};
  while (!open.empty()) {
    const Step& step = steps[open.extract(std::prev(open.end())).value()];
    if (step.node()) nodes.push_back(step.node());
    for (const int input : step.inputs) {
      if (!stored.contains(steps[input].value)) open.insert(input);
    }
  }
  return nodes;
}

struct NonFinite {
  static NonFinite of(const Tensor& tensor) {
    NonFinite found;
    if (!is_float(tensor.dtype())) return found;
    for (const double value : flattened(tensor).to_vector<double>()) {
      found.has_nan |= std::isnan(value);
      found.has_infinity |= std::isinf(value);
    }
    return found;
  }
  bool has_nan = false, has_infinity = false;
};

class NonFiniteWatch : public SteppedRun {
 public:
  using SteppedRun::SteppedRun;

  /// Follows a step's NaN, or its infinity, back to the step that makes it from values which have none.
  int origin(int step, bool NonFinite::*kind) const {
    while (true) {
      const std::vector<int>& inputs = steps[step].inputs;
      const auto carrier = std::find_if(inputs.begin(), inputs.end(), [&](int input) { return seen[input].*kind; });
      if (carrier == inputs.end()) return step;
      step = *carrier;
    }
  }

  std::vector<NonFinite> seen;

 private:
  void visit(int, Tensor& tensor) override { seen.push_back(NonFinite::of(tensor)); }
};

RunSetup setup_for(const Trial& trial, const Sample& sample, const Options& options) {
  return {*trial.model.graph, sample.inputs, Follow::everything, options.max_trips};
}

}  // namespace

void blame_by_intermediates(const Trial& trial, const Sample& sample, const Options& options, ModelResult& result) {
  StoredValues stored;
  for (size_t i = 0; i < trial.targets.size(); ++i) {
    const Tensor& tensor = sample.expected[i];
    if (tensor && !tensor.is_list()) stored[trial.model.graph->outputs()[*trial.targets[i].output]] = tensor;
  }
  const RunSetup setup = setup_for(trial, sample, options);
  GuidedRun plain(setup, {}, stored, stored);
  plain.run_all();
  std::map<const Value*, Distance> noise;
  for (const uint32_t seed : {1, 2, 3}) {
    GuidedRun jittered(setup, {seed, 1, options.precision, true}, stored, plain.computed);
    jittered.run_all();
    for (const auto& [value, distance] : jittered.distances) noise[value].raise_to(distance);
  }

  for (int index = 0; index < std::ssize(plain.steps); ++index) {
    const Step& step = plain.steps[index];
    const auto distance = plain.distances.find(step.value);
    if (distance == plain.distances.end() || !step.node()) continue;
    const Tensor& wanted = stored[step.value];
    const Summary summary = Summary::of(wanted);
    Distance& allowed = noise[step.value];
    allowed.raise_to(Distance::of_rounding(summary, wanted.dtype()));
    const double ratio = distance->second.over(allowed);
    const bool is_culprit = ratio > (step.size < 32 ? 32 : 8) && result.culprits.size() < kMaxCulprits;
    const Origin origin = origin_of(*step.node());
    if (summary.has_floats && summary.rms > 0) {
      result.profile.push_back(
          {origin.name, origin.op, distance->second.rms / summary.rms, allowed.rms / summary.rms, is_culprit});
    }
    if (!is_culprit) continue;
    Culprit& culprit = result.culprits.emplace_back(
        culprit_at(*step.node(), nullptr,
                   fmt::format("on the stored values before it, its result differs from the stored one by up to {:.3g}",
                               distance->second.peak)));
    culprit.suspects = suspects_among(nodes_since_stored(plain.steps, index, stored));
  }
}

void blame_first_non_finite(const Trial& trial, const Sample& sample, const Options& options, ModelResult& result) {
  std::optional<NonFiniteWatch> watch;
  for (size_t i = 0; i < trial.targets.size(); ++i) {
    if (std::isfinite(result.tensors[i].max_abs_error) || !sample.expected[i]) continue;
    if (!watch) watch.emplace(setup_for(trial, sample, options)).run_all();
    const std::optional<int> output = watch->step_of(trial.model.graph->outputs()[*trial.targets[i].output]);
    if (!output) continue;
    const NonFinite ours = watch->seen[*output], theirs = NonFinite::of(sample.expected[i]);
    const bool is_nan = ours.has_nan && !theirs.has_nan;
    if (!is_nan && (!ours.has_infinity || theirs.has_infinity)) continue;
    const Step& step = watch->steps[watch->origin(*output, is_nan ? &NonFinite::has_nan : &NonFinite::has_infinity)];
    if (!step.node()) continue;
    const std::string finding =
        fmt::format("is the first node to make {}, and the reference has none", is_nan ? "a NaN" : "an infinity");
    const auto known = std::find_if(result.culprits.begin(), result.culprits.end(), [&](const Culprit& culprit) {
      return culprit.node == origin_of(*step.node()).name;
    });
    if (known != result.culprits.end()) {
      known->finding = finding;
    } else {
      result.culprits.emplace_back(culprit_at(*step.node(), nullptr, finding)).iteration = step.iteration;
    }
    return;
  }
}

}  // namespace assay
