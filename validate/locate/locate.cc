#include "validate/locate/locate.h"

#include <algorithm>
#include <cmath>

#include "core/ops/ops.h"
#include "validate/locate/culprit.h"
#include "validate/locate/matcher.h"

// Everything between a fault and the outputs is unmatched, and so are sound nodes that the source spells differently.
// To tell them apart, the search looks for a witness: an early unmatched step such that, once it is given the value of
// some step of the source, later steps match again. The fault then lies between the witness and the matches before it.
namespace assay {
namespace {

constexpr size_t kMaxFaults = 4, kMaxSlips = 8;
constexpr size_t kStepsTried = 32, kSourceStepsTried = 48, kMaxTrials = 12;
constexpr double kCloseShare = 0.05;

using StepSet = std::set<int>;

/// The starts and their ancestors, not looking past steps that are settled.
StepSet unsettled_ancestors(const std::vector<Step>& steps, std::vector<int> starts,
                            FunctionRef<bool(int)> is_settled) {
  StepSet found(starts.begin(), starts.end());
  while (!starts.empty()) {
    const int step = starts.back();
    starts.pop_back();
    for (const int input : steps[step].inputs) {
      if (!is_settled(input) && found.insert(input).second) starts.push_back(input);
    }
  }
  return found;
}

/// The step that computed the elements which this one only passes on.
int before_plumbing(const std::vector<Step>& steps, int step) {
  while (steps[step].is_plumbing() && steps[step].inputs.size() == 1 &&
         steps[steps[step].inputs[0]].size == steps[step].size)
    step = steps[step].inputs[0];
  return step;
}

StepSet first_tensors(const StepSet& all, const std::vector<Step>& steps, size_t count) {
  StepSet first;
  for (auto step = all.begin(); step != all.end() && first.size() < count; ++step) {
    if (steps[*step].size > 0 && steps[*step].node()) first.insert(*step);
  }
  return first;
}

/// Of a segment's steps, the first that the other side has no equal of; nodes that compute come before plumbing.
std::optional<int> most_suspect(const StepSet& segment, const std::vector<Step>& steps, const StepSet& other_segment,
                                const std::vector<Step>& other_steps, const StepSet& vouched = {}) {
  std::set<uint64_t> recipes;
  for (const int step : other_segment) recipes.insert(other_steps[step].recipe);
  std::optional<std::tuple<bool, bool, bool, int>> best;
  for (const int step : segment) {
    if (!steps[step].node()) continue;
    const bool is_plumbing = steps[step].is_plumbing(), has_equal = recipes.contains(steps[step].recipe);
    const std::tuple rank(has_equal, is_plumbing, vouched.contains(step), step);
    if (!best || rank < *best) best = rank;
  }
  return best ? std::optional(std::get<int>(*best)) : std::nullopt;
}

Segment segment_of(const StepSet& members, const std::vector<Step>& steps) {
  Segment segment;
  for (const int step : members) segment.values.insert(steps[step].value);
  if (!members.empty()) segment.result = steps[*members.rbegin()];
  return segment;
}

struct Findings {
  std::vector<Culprit> culprits;
  std::vector<Fault> faults;
  std::vector<ProfilePoint> profile;
};

struct Witness {
  int step = 0;
  std::optional<Match> match;
  Tensor tensor;
};

class Locator {
 public:
  Locator(const RunSetup& source, const RunSetup& converted, const std::vector<bool>& is_wrong, DType precision)
      : matcher_(source, converted, precision),
        source_(matcher_.source()),
        is_wrong_(is_wrong),
        run_(matcher_.run({})) {}

  Findings search(bool has_failed) {
    while (findings_.faults.size() < kMaxFaults && find_next_fault()) {
    }
    add_slips();
    if (has_failed && findings_.faults.empty()) blame_worst_match();
    if (!findings_.faults.empty()) add_profile();
    return std::move(findings_);
  }

 private:
  bool is_matched(int step) const { return run_.matches[step].has_value(); }

  StepSet ancestors(std::vector<int> starts) const {
    return unsettled_ancestors(run_.steps, std::move(starts), [&](int step) { return is_matched(step); });
  }

  StepSet source_ancestors(std::vector<int> starts) const {
    StepSet settled;
    for (const std::optional<Match>& match : run_.matches) {
      if (match) settled.insert(match->source);
    }
    return unsettled_ancestors(source_.steps, std::move(starts), [&](int step) { return settled.contains(step); });
  }

  /// Returns whether the fault was repaired, so that the search can go on behind it.
  bool find_next_fault() {
    std::vector<int> ours, theirs;
    for (size_t i = 0; i < is_wrong_.size(); ++i) {
      if (!is_wrong_[i] || run_.output_agrees[i] || !run_.outputs[i]) continue;
      ours.push_back(*run_.outputs[i]);
      if (source_.outputs[i]) theirs.push_back(*source_.outputs[i]);
    }
    if (ours.empty()) return false;
    const StepSet suspects = ancestors(ours), unmatched = source_ancestors(theirs);
    for (const Witness& witness : possible_witnesses(suspects, unmatched)) {
      const Step &step = run_.steps[witness.step], &source = source_.steps[witness.match->source];
      Repairs repairs = repairs_;
      repairs.insert({step.value, {source.value, source.count - step.count, witness.match->arrangement}});
      std::optional<MatchedRun> repaired = try_run(repairs);
      if (!repaired || !has_improved(*repaired, unmatched, witness.match->source)) continue;
      add_fault(ancestors({witness.step}), source_ancestors({witness.match->source}), witness);
      repairs_ = std::move(repairs);
      run_ = std::move(*repaired);
      return true;
    }
    add_fault(suspects, unmatched, {*suspects.rbegin()});
    return false;
  }

  std::optional<MatchedRun> try_run(const Repairs& repairs) {
    try {
      return matcher_.run(repairs);
    } catch (const Error&) {
      return std::nullopt;  // The model rejects a value that was not the counterpart.
    }
  }

  bool has_improved(const MatchedRun& repaired, const StepSet& unmatched, int forced) const {
    // If a later node arrives at the forced value by itself, as a maximum may, that node is the counterpart.
    for (size_t i = 0; i < repaired.steps.size(); ++i) {
      const std::optional<Match>& match = repaired.matches[i];
      const bool is_computed = match && !match->is_forced && !repaired.steps[i].is_plumbing();
      if (is_computed && before_plumbing(source_.steps, match->source) == before_plumbing(source_.steps, forced))
        return false;
    }
    for (size_t i = 0; i < is_wrong_.size(); ++i) {
      if (is_wrong_[i] && repaired.output_agrees[i] && !run_.output_agrees[i]) return true;
    }
    return std::any_of(unmatched.upper_bound(forced), unmatched.end(), [&](int step) {
      return repaired.matched_sources.contains(step) && !run_.matched_sources.contains(step) &&
             !source_.steps[step].is_plumbing();
    });
  }

  /// Early suspects, each with its likeliest counterpart. Those that are close to it, or read the same values, go
  /// first.
  std::vector<Witness> possible_witnesses(const StepSet& suspects, const StepSet& unmatched) {
    const StepSet counterparts = first_tensors(unmatched, source_.steps, kSourceStepsTried);
    std::vector<Witness> likely, others;
    for (const auto& [index, tensor] : matcher_.run(repairs_, first_tensors(suspects, run_.steps, kStepsTried)).kept) {
      const Step& step = run_.steps[index];
      const std::vector<int> twins = matcher_.readers_of(run_.sources_read_by(step));
      std::optional<Match> best;
      double least = 0;
      for (const int counterpart : counterparts) {
        const Summary& summary = source_.summary(counterpart);
        if (source_.steps[counterpart].size != step.size || summary.has_floats != is_float(tensor.dtype())) continue;
        const Match match = matcher_.compare(step, tensor, counterpart);
        double share = std::min(match.distance.rms / (summary.rms + 1e-300), 1e9);
        if (std::find(twins.begin(), twins.end(), counterpart) != twins.end()) share = std::min(share, kCloseShare);
        if (best && share >= least) continue;
        best = match;
        least = share;
      }
      if (best && !repairs_.contains(step.value))
        (least <= kCloseShare ? likely : others).push_back({index, best, tensor});
    }
    likely.resize(std::min(likely.size(), others.empty() ? kMaxTrials : kMaxTrials * 2 / 3));
    likely.insert(likely.end(), others.begin(), others.begin() + std::min(others.size(), kMaxTrials - likely.size()));
    return likely;
  }

  /// Whether the witness adds a constant, and its whole error could come from a change to that constant.
  bool has_wrong_offset(const Witness& witness) {
    const Step& step = run_.steps[witness.step];
    if (!witness.tensor || !step.node()->is(op::kAdd) || step.inputs.size() != 1 || !is_float(witness.tensor.dtype()))
      return false;
    const Value* offset = step.node()->input(step.node()->input(0) == run_.steps[step.inputs[0]].value ? 1 : 0);
    if (!offset->shape().is_static()) return false;
    Dims lengths = offset->shape().static_dims(), repeated;
    lengths.insert(lengths.begin(), witness.tensor.rank() - lengths.size(), 1);
    for (int axis = 0; axis < witness.tensor.rank(); ++axis) {
      if (lengths[axis] == 1 && witness.tensor.dim(axis) > 1) repeated.push_back(axis);
    }
    const Tensor right =
        witness.match->arrangement.apply(source_.entry(witness.match->source).tensor, witness.tensor.dims());
    const Tensor error = compute(op::kSub, {witness.tensor.cast(DType::f64), right.cast(DType::f64)});
    const Tensor shared = compute(op::kReduceMean, {error, Tensor::i64s(repeated)});
    return !repeated.empty() && Summary::of(shared).rms > 0.99 * Summary::of(error).rms;
  }

  /// Unmatched steps from which floats that match were computed.
  StepSet vouched_steps() const {
    std::vector<int> matched;
    for (int step = 0; step < std::ssize(run_.steps); ++step) {
      const std::optional<Match>& match = run_.matches[step];
      // Positions and masks stay the same under many a fault.
      if (match && !match->is_forced && source_.summary(match->source).has_floats) matched.push_back(step);
    }
    return ancestors(std::move(matched));
  }

  std::string finding_of(const std::optional<Match>& match, bool is_own_result) const {
    if (!match) return "is the first node whose result has no counterpart in the source, and nothing after it has one";
    const std::string subject = is_own_result ? "its result" : "the first result after it that the source also has";
    if (std::isinf(match->distance.rms)) return subject + " differs from the source's in where it is NaN or infinite";
    const std::string by =
        fmt::format("on the source's values, {} differs by up to {:.3g}", subject, match->distance.peak);
    return std::isfinite(match->ratio) && match->ratio > 1
               ? fmt::format("{}, {:.3g} times the rounding noise", by, match->ratio)
               : by;
  }

  void add_fault(const StepSet& segment, const StepSet& source_segment, const Witness& witness) {
    std::optional<int> blamed = most_suspect(segment, run_.steps, source_segment, source_.steps, vouched_steps());
    if (!blamed) return;
    if (*blamed != witness.step && has_wrong_offset(witness)) blamed = witness.step;
    const Step& step = run_.steps[*blamed];
    StepSet alike = source_segment;
    std::erase_if(alike, [&](int other) {
      return !source_.steps[other].node() || !source_.steps[other].node()->is(step.node()->op());
    });
    // Among several nodes on each side, a shared op may be a coincidence.
    const bool has_namesake = !alike.empty() && (segment.size() == 1 || alike.size() == 1);
    const std::optional<int> counterpart =
        most_suspect(has_namesake ? alike : source_segment, source_.steps, segment, run_.steps);
    Culprit culprit = culprit_at(*step.node(), counterpart ? source_.steps[*counterpart].node() : nullptr,
                                 finding_of(witness.match, *blamed == witness.step));
    const auto is_same = [&](const Culprit& known) { return known.node == culprit.node; };
    if (std::any_of(findings_.culprits.begin(), findings_.culprits.end(), is_same)) return;
    culprit.iteration = step.iteration;
    std::vector<const Node*> nodes{step.node()};
    for (const int member : segment) {
      if (!run_.steps[member].is_plumbing() && witness.match) nodes.push_back(run_.steps[member].node());
    }
    culprit.suspects = suspects_among(nodes);
    culprit_results_.insert(run_.steps[witness.step].value);
    findings_.culprits.push_back(std::move(culprit));
    findings_.faults.push_back({segment_of(segment, run_.steps), segment_of(source_segment, source_.steps)});
  }

  void add_slips() {
    for (const auto& [step, match] : run_.slips) {
      if (findings_.faults.size() < kMaxFaults + kMaxSlips) add_fault({step}, {match.source}, {step, match});
    }
  }

  /// Small errors can each pass for noise, and still add up to a wrong output.
  void blame_worst_match() {
    const auto ratio = [](const std::optional<Match>& match) { return match ? match->ratio : 0; };
    const auto worst = std::max_element(run_.matches.begin(), run_.matches.end(),
                                        [&](const auto& a, const auto& b) { return ratio(a) < ratio(b); });
    if (worst == run_.matches.end() || ratio(*worst) < 1.5) return;
    const int step = worst - run_.matches.begin();
    add_fault(ancestors({step}), source_ancestors({(*worst)->source}), {step, *worst});
  }

  void add_profile() {
    std::map<const Value*, size_t> positions;
    for (int index = 0; index < std::ssize(run_.steps); ++index) {
      const Step& step = run_.steps[index];
      const auto slip = run_.slips.find(index);
      const std::optional<Match> match = slip != run_.slips.end() ? slip->second : run_.matches[index];
      const bool is_culprit = culprit_results_.contains(step.value);
      if (!match || !step.node() || (step.is_plumbing() && !is_culprit)) continue;
      const double scale = source_.summary(match->source).rms;
      if (scale == 0 || match->noise == 0) continue;
      const Origin origin = origin_of(*step.node());
      const ProfilePoint point{origin.name, origin.op, match->distance.rms / scale, match->noise / scale, is_culprit};
      const auto [position, is_new] = positions.emplace(step.value, findings_.profile.size());
      if (is_new) findings_.profile.push_back(point);
      if (point.error > findings_.profile[position->second].error) findings_.profile[position->second] = point;
    }
  }

  Matcher matcher_;
  Recording& source_;
  const std::vector<bool>& is_wrong_;
  Repairs repairs_;
  MatchedRun run_;  // With all repairs so far.
  std::set<const Value*> culprit_results_;
  Findings findings_;
};

}  // namespace

std::vector<Fault> locate_faults(const Graph& source, const Graph& converted, std::span<const Tensor> inputs,
                                 const Options& options, ModelResult& result) {
  std::vector<bool> is_wrong;
  for (const TensorResult& tensor : result.tensors) {
    if (!tensor.is_intermediate) is_wrong.push_back(tensor.verdict == Verdict::fail);
  }
  const bool has_failed = std::ranges::count(is_wrong, true) > 0;
  Findings findings;
  for (const Follow follow : {Follow::data, Follow::everything}) {
    findings = Locator({source, inputs, follow, options.max_trips}, {converted, inputs, follow, options.max_trips},
                       is_wrong, options.precision)
                   .search(has_failed);
    for (Fault& fault : findings.faults) fault.follow = follow;
    if (!findings.faults.empty() || !has_failed) break;
  }
  result.culprits = std::move(findings.culprits);
  result.profile = std::move(findings.profile);
  return std::move(findings.faults);
}

}  // namespace assay
