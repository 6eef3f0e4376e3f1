#include "validate/locate/matcher.h"

#include <algorithm>
#include <cmath>

#include "validate/verdict/compare.h"
#include "validate/verdict/compressed.h"

namespace assay {
namespace {

constexpr size_t kMaxCandidates = 6, kMaxScanned = 64;
/// Beyond this relative difference, two steps with one op on the same values are two ways to split a computation.
constexpr double kLargestSlip = 0.02;

/// The error of a match was made by a few nodes, and its noise by all before them, so a small margin will do. The
/// noise of a few elements is a rough estimate, though.
bool is_within_noise(const Match& match, int64_t size) { return match.ratio <= (size < 32 ? 16 : 4); }

}  // namespace

class Matcher::Run : public SteppedRun {
 public:
  Run(Matcher& matcher, const Repairs& repairs, const std::set<int>& keep)
      : SteppedRun(matcher.converted_), matcher_(matcher), source_(matcher.source_), repairs_(repairs), keep_(keep) {}

  MatchedRun result;

 private:
  void visit(int index, Tensor& tensor) override {
    const Step& step = steps[index];
    std::optional<Match>& match = result.matches.emplace_back();
    if (step.size < 0) return;
    if (keep_.contains(index)) result.kept[index] = tensor;
    match = forced_match(step, tensor);
    if (!match) {
      match = best_match(step, tensor);
      look_for_slip(index, tensor);
    }
    if (!match) return;
    if (!match->is_forced) result.matched_sources.insert(match->source);
    if (match->distance.peak == 0) return;
    tensor = match->arrangement.apply(source_.entry(match->source).tensor, tensor.dims()).cast(tensor.dtype());
  }

  std::optional<Match> forced_match(const Step& step, const Tensor& tensor) {
    const auto repair = repairs_.find(step.value);
    if (repair == repairs_.end()) return std::nullopt;
    const Arrangement& arrangement = repair->second.arrangement;
    const std::optional<int> source = source_.find({repair->second.source, step.count + repair->second.count_offset});
    if (!source || source_.steps[*source].size != step.size) return std::nullopt;
    if (!arrangement.keeps_order() && element_count(arrangement.view) != step.size) return std::nullopt;
    Match match = matcher_.compare(step, tensor, *source, arrangement);
    match.is_forced = true;
    return match;
  }

  std::optional<Match> best_match(const Step& step, const Tensor& tensor) {
    std::optional<Match> best;
    // Among equals: the same shape and order, then a step that is still free, then the earliest.
    const auto rank = [&](const Match& match) {
      const bool is_alike =
          match.arrangement.keeps_order() && source_.entry(match.source).tensor.dims() == tensor.dims();
      return std::tuple(match.distance.rms, !is_alike, result.matched_sources.contains(match.source), match.source);
    };
    std::optional<decltype(rank(*best))> best_rank;
    for (const int candidate : matcher_.candidates_for(tensor, result.matched_sources)) {
      // A loop that takes its slices in the wrong order computes the right values, but in the wrong iterations.
      const std::optional<int64_t>& iteration = source_.steps[candidate].iteration;
      if (step.iteration && iteration && step.iteration != iteration) continue;
      // Plumbing always holds the right elements. It matches only if it also puts them in the source's places.
      const bool moves_only = step.is_plumbing() && step.node() && step.node()->regions.empty();
      if (moves_only && source_.entry(candidate).tensor.dims() != tensor.dims()) continue;
      const Match match =
          matcher_.compare(step, tensor, candidate, moves_only ? std::optional(Arrangement{}) : std::nullopt);
      if (!is_within_noise(match, step.size) || (best && rank(match) >= *best_rank)) continue;
      best = match;
      best_rank = rank(match);
      if (*best_rank <= std::tuple(0.0, false, false, candidate)) break;
    }
    return best;
  }

  void look_for_slip(int index, const Tensor& tensor) {
    const Step& step = steps[index];
    const std::optional<Match>& found = result.matches[index];
    if (step.is_plumbing() || !is_float(tensor.dtype()) || (found && found->distance.peak == 0)) return;
    for (const int twin : matcher_.readers_of(result.sources_read_by(step))) {
      const Step& other = source_.steps[twin];
      if (!other.node() || !other.node()->is(step.node()->op()) || other.size != step.size ||
          other.node()->inputs().size() != step.node()->inputs().size() || (found && found->source != twin)) {
        continue;
      }
      const Match match = found ? *found : matcher_.compare(step, tensor, twin);
      const double scale = source_.summary(twin).rms;
      // A sum's rounding depends on how its operands are laid out; any other op gives the same bits on the same values.
      const bool may_round = step.node()->op().has(Trait::sums) || matcher_.has_declared_rounding();
      const bool has_slipped = may_round ? !is_within_noise(match, step.size)
                                         : match.distance.rms > 4 * FloatFormat::of(tensor.dtype()).epsilon * scale;
      if (has_slipped && (found || match.distance.rms < kLargestSlip * scale)) result.slips.emplace(index, match);
    }
  }

  Matcher& matcher_;
  Recording& source_;
  const Repairs& repairs_;
  const std::set<int>& keep_;
};

std::vector<int> MatchedRun::sources_read_by(const Step& step) const {
  std::vector<int> sources;
  for (const int input : step.inputs) {
    if (!matches[input]) return {};
    sources.push_back(matches[input]->source);
  }
  std::sort(sources.begin(), sources.end());
  return sources;
}

Matcher::Matcher(const RunSetup& source, const RunSetup& converted, DType precision)
    : converted_(converted), precision_(precision), source_(source, {.gain = 1, .precision = precision}) {
  if (count_compressed(converted.graph) > 0) compressed_.emplace(converted, Jitter{.of_compressed = true});
  for (int i = 0; i < std::ssize(source_.steps); ++i) {
    const Step& step = source_.steps[i];
    if (step.size < 0) continue;
    by_size_and_rms_.emplace(std::pair(step.size, source_.summary(i).rms), i);
    std::vector<int> inputs = step.inputs;
    std::sort(inputs.begin(), inputs.end());
    if (!inputs.empty()) by_inputs_.emplace(std::move(inputs), i);
  }
}

std::vector<int> Matcher::readers_of(const std::vector<int>& source_steps) const {
  std::vector<int> readers;
  auto [entry, end] = by_inputs_.equal_range(source_steps);
  for (; entry != end && readers.size() < kMaxScanned; ++entry) readers.push_back(entry->second);
  return readers;
}

std::vector<int> Matcher::candidates_for(const Tensor& tensor, const std::set<int>& taken) const {
  const Summary summary = Summary::of(tensor);
  // The figures of a match differ by a small share at most.
  const double reach = summary.rms * (has_declared_rounding() ? 0.1 : 0.01);
  std::vector<std::tuple<double, bool, int>> near;
  const auto consider = [&](const auto& entry) {
    const Summary& other = source_.summary(entry.second);
    const double peak_gap = summary.peak > 0 ? std::abs(other.peak / summary.peak - 1) * summary.rms : 0;
    const double gap = std::max({std::abs(other.rms - summary.rms), std::abs(other.mean - summary.mean), peak_gap});
    // Fetching a value that is not held repeats the source's run, which only a very close one is worth.
    const double allowed = source_.holds(entry.second) ? reach : reach / 1000;
    if (gap <= allowed && other.has_floats == summary.has_floats) {
      // The order of summation alone moves these figures a little.
      near.emplace_back(std::max(gap, summary.rms * 1e-12), taken.contains(entry.second), entry.second);
    }
    return std::abs(other.rms - summary.rms) <= reach;
  };
  const auto middle = by_size_and_rms_.lower_bound({tensor.size(), summary.rms});
  size_t scanned = 0;
  for (auto up = middle; up != by_size_and_rms_.end() && up->first.first == tensor.size() && scanned++ < kMaxScanned;
       ++up) {
    if (!consider(*up)) break;
  }
  scanned = 0;
  for (auto down = std::make_reverse_iterator(middle);
       down != by_size_and_rms_.rend() && down->first.first == tensor.size() && scanned++ < kMaxScanned; ++down) {
    if (!consider(*down)) break;
  }
  std::sort(near.begin(), near.end());
  std::vector<int> candidates;
  for (size_t i = 0; i < std::min(near.size(), kMaxCandidates); ++i) candidates.push_back(std::get<int>(near[i]));
  return candidates;
}

Match Matcher::compare(const Step& step, const Tensor& tensor, int source_step,
                       std::optional<Arrangement> arrangement) {
  const Recording::Entry& entry = source_.entry(source_step);
  Match match{source_step, arrangement ? *arrangement : Arrangement::between(entry.tensor, tensor)};
  const Tensor arranged = match.arrangement.apply(entry.tensor, tensor.dims());
  if (!identical(tensor, arranged)) match.distance = Distance::between(tensor, arranged);
  Distance noise = entry.noise;
  if (const std::optional<int> own = compressed_ ? compressed_->find(step) : std::nullopt) {
    noise.raise_to(compressed_->entry(*own).noise);
  }
  match.ratio = match.distance.over(noise);
  match.noise = noise.rms;
  return match;
}

MatchedRun Matcher::run(const Repairs& repairs, const std::set<int>& keep) {
  Run run(*this, repairs, keep);
  run.makes_recipes = true;
  const std::vector<Tensor> outputs = run.run_all();
  MatchedRun& result = run.result;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<int> ours = run.step_of(converted_.graph.outputs()[i]), theirs = source_.outputs[i];
    result.outputs.push_back(ours);
    const bool is_comparable = ours && theirs && !outputs[i].is_list() && source_.steps[*theirs].size >= 0 &&
                               source_.entry(*theirs).tensor.dims() == outputs[i].dims();
    result.output_agrees.push_back(
        is_comparable &&
        is_within_noise(compare(run.steps[*ours], outputs[i], *theirs, Arrangement{}), outputs[i].size()));
  }
  result.steps = std::move(run.steps);
  return std::move(result);
}

}  // namespace assay
