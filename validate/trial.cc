#include "validate/trial.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/parallel.h"
#include "validate/candidate.h"
#include "validate/locate/blame.h"
#include "validate/locate/locate.h"
#include "validate/reports/wording.h"
#include "validate/unrounded_trial.h"
#include "validate/verdict/compressed.h"
#include "validate/verdict/judge.h"

namespace assay {
namespace {

/// A block of stacked samples should be worth a task and a read, and stay in the second-level cache.
constexpr int64_t kBlockBytes = 1 << 19;

/// Whether the passes moved some tensor by a good part of its error. If not, they cannot be what made it fail.
bool passes_matter(const Batch& plain, const Batch& rewritten) {
  const auto distance = [](const Tensor& a, const Tensor& b) {
    return mismatch_of(a, b) ? INFINITY : Agreement::of(flattened(a), flattened(b), {}).max_error;
  };
  for (size_t i = 0; i < plain.got.size(); ++i) {
    const double moved = distance(plain.got[i], rewritten.got[i]);
    if (plain.want[i] && moved > 0 && 4 * moved >= distance(rewritten.got[i], plain.want[i])) return true;
  }
  return false;
}

class Hearing {
 public:
  Hearing(const Trial& trial, const Options& options)
      : trial_(trial),
        options_(options),
        candidate_(trial, options.passes, options.max_trips),
        declared_{.precision = options.precision, .of_compressed = count_compressed(*trial.model.graph) > 0} {
    // Only the model itself has its intermediates, and its compressed constants.
    basis_.is_source =
        trial.source && !declared_.of_compressed && trial.source_targets().size() == trial.targets.size();
    basis_.has_narrow_floats = basis_.is_source && shows_narrow_floats(*trial.model.graph);
    basis_.is_declared = options.precision != DType::f32;
    basis_.narrow_epsilon = std::max({narrow_epsilon_of(basis_.is_source ? *trial.source : *trial.model.graph),
                                      basis_.is_declared ? FloatFormat::of(options.precision).epsilon : 0,
                                      declared_.of_compressed ? FloatFormat::of(DType::f16).epsilon : 0});
    std::vector<std::vector<std::string>> names;
    for (const Target& target : trial.targets) names.push_back({target.name, target.value});
    const std::vector<std::optional<Tolerance>> tolerances = tolerances_for(names, options);
    for (size_t i = 0; i < trial.targets.size(); ++i) {
      const Target& target = trial.targets[i];
      criteria_.push_back({target.name, target.is_intermediate, tolerances[i], candidate_.is_random(target)});
    }
  }

  /// Judges each sample alone. The judge must not outlive this.
  Judge judge_all() {
    Judge judge = new_judge();
    const int64_t group = group_size();
    int64_t next = 0;
    run_stream(
        [&]() -> StreamTask {
          if (next == trial_.samples) return {};
          const int64_t begin = next, end = next = std::min(trial_.samples, begin + group);
          return [&, begin, end]() -> StreamFinish {
            std::vector<Judge::Screened> screened;
            for (Batch& batch : run_group(begin, end)) screened.push_back(judge.screen(std::move(batch)));
            return [&judge, screened = std::move(screened)] {
              const SerialScope spread_measurements(false);
              for (const Judge::Screened& batch : screened) judge.settle(batch);
            };
          };
        },
        (trial_.samples + group - 1) / group);
    return judge;
  }

  /// If the sample passes without any rewrite, finds the first rewrite after which it does not.
  std::optional<OffendingRule> bisect_rewrites(int64_t index) {
    const Sample sample = trial_.sample(index);
    std::optional<Measurement> measurement;
    std::optional<Rewrite> breaking = candidate_.passes().last_rewrite;
    const auto after = [&](int64_t rewrites) {
      PassOptions passes = options_.passes;
      passes.max_rewrites = rewrites;
      return Candidate(trial_, passes, options_.max_trips);
    };
    const auto holds = [&](const Candidate& candidate) {
      Judge judge(criteria_, trial_.id, cached_measure(measurement), basis_);
      judge.settle(judge.screen(candidate.run(index, sample)));
      if (judge.failing_sample()) breaking = candidate.passes().last_rewrite;
      return !judge.failing_sample();
    };
    int64_t good = 0, bad = candidate_.passes().rewrites;
    if (bad == 0 || !passes_matter(after(0).run(index, sample), candidate_.run(index, sample)) || !holds(after(0)))
      return std::nullopt;
    while (bad - good > 1) {
      const int64_t middle = good + (bad - good) / 2;
      (holds(after(middle)) ? good : bad) = middle;
    }
    const Origin place = breaking->origins.empty() ? Origin{"", std::string(breaking->op)} : *breaking->origins.front();
    return OffendingRule{std::string(breaking->pass), std::string(breaking->rule), place.name, place.op};
  }

  bool has_random_targets() const {
    return std::any_of(criteria_.begin(), criteria_.end(), [](const Criterion& each) { return each.is_random; });
  }

 private:
  Judge new_judge() {
    return {criteria_, trial_.id, [this](Tensors inputs) { return measure(std::move(inputs)); }, basis_};
  }

  Judge::Measure cached_measure(std::optional<Measurement>& cache) {
    return [this, &cache](Tensors inputs) {
      if (!cache) {
        cache = measure(std::move(inputs));
        cache->refine();
      }
      return *cache;
    };
  }

  Measurement measure(Tensors inputs) {
    if (!measured_) {
      std::vector<int> all(trial_.targets.size());
      std::iota(all.begin(), all.end(), 0);
      measured_.emplace(basis_.is_source ? trial_.source->clone() : trial_.graph_for(all), declared_,
                        options_.max_trips);
    }
    return {*measured_, std::move(inputs)};
  }

  int64_t group_size() const {
    const int64_t fair_share = trial_.samples / thread_count();
    if (fair_share <= 1) return 1;
    const Sample first = trial_.sample(0);
    int64_t bytes = 1;
    for (const Tensors* tensors : {&first.inputs, &first.expected}) {
      for (const Tensor& tensor : *tensors) bytes += tensor && !tensor.is_list() ? tensor.byte_size() : 0;
    }
    const int64_t preferred = in_sample(0, [&] { return candidate_.program().preferred_batch(first.inputs); });
    const int64_t worth_a_read = trial_.block ? std::min(kBlockBytes / bytes, fair_share / 8) : 1;
    return std::clamp<int64_t>(std::max(preferred, worth_a_read), 1, fair_share);
  }

  template <class Work>
  std::invoke_result_t<Work> in_sample(int64_t index, const Work& work) const {
    return within([&] { return fmt::format("in sample {}", trial_.id(index)); }, work);
  }

  std::vector<Batch> run_group(int64_t begin, int64_t end) const {
    try {
      if (end - begin > 1 && trial_.block) return {candidate_.run(begin, trial_.block(begin, end), end - begin)};
      if (end - begin > 1) {
        std::vector<Sample> samples;
        for (int64_t i = begin; i < end; ++i) samples.push_back(trial_.sample(i));
        return candidate_.run_many(begin, std::move(samples));
      }
    } catch (const Error&) {
      // One by one, either the error names its sample, or it was only that the outputs' shapes differ.
    }
    std::vector<Batch> batches;
    for (int64_t i = begin; i < end; ++i)
      batches.push_back(in_sample(i, [&] { return candidate_.run(i, trial_.sample(i)); }));
    return batches;
  }

  const Trial& trial_;
  const Options& options_;
  Candidate candidate_;
  Jitter declared_;
  NoiseBasis basis_;
  std::vector<Criterion> criteria_;
  std::optional<MeasuredGraph> measured_;  // The source, or the model as read with one output per target.
};

void account_for_rounding(Trial& trial, const Options& options, ModelResult& result) {
  result.method = options.tolerance ? to_string(*options.tolerance) : "measured rounding noise";
  if (options.tolerance) return;
  if (options.precision != DType::f32) {
    result.notes.push_back(fmt::format("rounding of operands and results to {} counts as noise", options.precision));
  }
  if (const Node* cast = trial.source ? nullptr : find_narrowing_cast(*trial.model.graph)) {
    result.notes.push_back(fmt::format(
        "the model rounds to {} {}, and computing in that type counts as noise; a source model would sharpen the test",
        cast->output()->dtype(), place_of(*cast)));
  }
  widen_compressed(*trial.model.graph);
  if (const int64_t restored = trial.source ? restore_compressed(*trial.model.graph, *trial.source) : 0) {
    result.notes.push_back(
        fmt::format("f16 values were replaced by the source's wherever they are those, rounded, in {}",
                    counted(restored, "constant")));
  }
  if (const int64_t left = count_compressed(*trial.model.graph)) {
    result.notes.push_back(fmt::format("the rounding of {} that the file stores in f16 counts as noise{}",
                                       counted(left, "constant"),
                                       trial.source ? "" : "; a source model would sharpen the test"));
  }
}

void find_culprits(const Trial& trial, const Options& options, int64_t index, bool has_failed, ModelResult& result) {
  const Sample sample = trial.sample(index);
  const std::vector<int> compared = trial.source_targets();
  if (trial.source) {
    const std::unique_ptr<Graph> converted = trial.graph_for(compared);
    locate_faults(*trial.source, *converted, sample.inputs, options, result);
  } else if (compared.size() < trial.targets.size()) {
    blame_by_intermediates(trial, sample, options, result);
  }
  if (has_failed) blame_first_non_finite(trial, sample, options, result);
  for (Culprit& culprit : result.culprits) culprit.sample = trial.id(index);
}

/// The result of `unrounded_trial`, if there is one and it fails.
std::optional<ModelResult> unrounded_failure(const Trial& trial, int64_t index, const Options& options, Search search,
                                             std::vector<std::string>& notes) {
  try {
    std::optional<Trial> smooth = unrounded_trial(trial, index, options.max_trips);
    ModelResult result;
    if (smooth && run_trial(*smooth, options, std::min(search, Search::on_failure), result)) return result;
  } catch (const Error& error) {
    notes.push_back(fmt::format("the models could not be compared without their roundings: {}", error.what()));
  }
  return std::nullopt;
}

void add_unrounded_failure(const Trial& trial, ModelResult failure, ModelResult& result) {
  const std::vector<int> compared = trial.source_targets();
  for (size_t i = 0; i < compared.size(); ++i) {
    TensorResult& tensor = result.tensors[compared[i]];
    if (failure.tensors[i].verdict != Verdict::fail || tensor.verdict == Verdict::fail) continue;
    tensor = std::move(failure.tensors[i]);
    tensor.finding += "; that is against the source, with the roundings taken out of both";
  }
  result.verdict = std::max(result.verdict, Verdict::fail);
  result.culprits = std::move(failure.culprits);
  result.profile = std::move(failure.profile);
  result.offending_rule = std::move(failure.offending_rule);
}

}  // namespace

std::vector<int> Trial::source_targets() const {
  std::vector<int> positions;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (!targets[i].is_intermediate) positions.push_back(i);
  }
  return positions;
}

std::unique_ptr<Graph> Trial::graph_for(const std::vector<int>& positions) const {
  std::unique_ptr<Graph> graph = model.graph->clone();
  Values outputs;
  for (const int position : positions) outputs.push_back(graph->outputs()[*targets[position].output]);
  graph->set_outputs(std::move(outputs));
  graph->erase_dead_nodes();
  return graph;
}

std::optional<int64_t> run_trial(Trial& trial, const Options& options, Search search, ModelResult& result) {
  account_for_rounding(trial, options, result);
  result.samples = trial.samples;
  std::optional<Hearing> hearing(std::in_place, trial, options);
  Judge judge = hearing->judge_all();
  const bool fails_alone = judge.failing_sample().has_value();
  if (const std::optional<int64_t> tied = trial.source ? judge.tied_sample() : std::nullopt) {
    if (std::optional<ModelResult> failure = unrounded_failure(trial, *tied, options, search, result.notes)) {
      judge.conclude(result);
      add_unrounded_failure(trial, std::move(*failure), result);
      return judge.failing_sample().value_or(*tied);
    }
  }
  judge.review_ties();
  judge.conclude(result);
  const std::optional<int64_t> failing = judge.failing_sample();
  const bool looks_anyway = search == Search::always && !hearing->has_random_targets();
  if (search == Search::never || (!failing && !looks_anyway)) return failing;
  try {
    if (fails_alone) result.offending_rule = hearing->bisect_rewrites(*failing);
    hearing.reset();  // Its packed weights are not needed for the search.
    if (!result.offending_rule) find_culprits(trial, options, failing.value_or(0), failing.has_value(), result);
  } catch (const Error& error) {
    result.notes.push_back(fmt::format("the search for the node at fault stopped: {}", error.what()));
  }
  return failing;
}

}  // namespace assay
