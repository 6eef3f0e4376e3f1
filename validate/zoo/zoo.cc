#include "validate/zoo/zoo.h"

#include <algorithm>

#include "core/stopwatch.h"
#include "formats/paths.h"
#include "validate/zoo/cache.h"
#include "validate/zoo/config_tree.h"
#include "validate/zoo/pool.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

/// A case before it runs.
struct PlannedCase {
  std::string name;
  Case files;
  fs::path inputs;
  std::optional<Shard> sample_shard;
  CaseSettings settings;
  std::string error;  // Why it cannot run, if so.
};

Options combined(Options from_file, const ZooOptions& zoo) {
  Options options = zoo.options;
  options.read.shapes.merge(from_file.read.shapes);
  options.renamed.merge(from_file.renamed);
  options.tensor_tolerances.merge(from_file.tensor_tolerances);
  if (!options.tolerance) options.tolerance = from_file.tolerance;
  if (!options.samples) options.samples = from_file.samples;
  if (options.precision == DType::f32 && !zoo.is_precision_given) options.precision = from_file.precision;
  return options;
}

CaseTask task_of(const PlannedCase& plan, const ZooOptions& options) {
  return {{plan.name, plan.files, plan.inputs, combined(plan.settings.options, options), options.cache,
           options.update && plan.settings.expected == Verdict::pass, plan.sample_shard},
          options.timeout ? options.timeout : plan.settings.timeout};
}

Report gather(const std::vector<PlannedCase>& plans, std::vector<std::optional<CaseResult>> results,
              bool is_interrupted) {
  Report report{.error = is_interrupted ? "the run was interrupted" : ""};
  for (size_t i = 0; i < plans.size(); ++i) {
    std::optional<CaseResult>& result = results[i];
    if (result) {
      report.models.push_back(std::move(*result));
    } else {
      report.not_run.push_back(plans[i].name);
    }
  }
  return report;
}

Report run_cases(const std::vector<PlannedCase>& plans, const ZooOptions& options) {
  select_passes(options.options.passes);  // A wrong name is one error, not one per case.
  std::vector<std::optional<CaseResult>> results(plans.size());
  Progress progress{.total = static_cast<int64_t>(plans.size())};
  const auto record = [&](size_t index, CaseResult result) {
    result.expected = plans[index].settings.expected;
    result.expected_because = plans[index].settings.expected_because;
    ++progress.done;
    progress.problems += result.is_problem() ? 1 : 0;
    results[index] = std::move(result);
  };

  std::vector<CaseTask> tasks;
  std::vector<size_t> plan_of;
  double total_work = 0;
  for (size_t i = 0; i < plans.size(); ++i) {
    if (!plans[i].error.empty()) {
      record(i, error_result(plans[i].name, plans[i].error));
      continue;
    }
    total_work += tasks.emplace_back(task_of(plans[i], options)).estimated_work();
    plan_of.push_back(i);
  }

  bool is_interrupted = false;
  const auto on_result = [&](size_t task, CaseResult result) {
    progress.share_done += tasks[task].estimated_work() / total_work;
    record(plan_of[task], std::move(result));
  };
  run_tasks(tasks, options, on_result, [&] {
    if (options.on_progress) options.on_progress(progress);
    is_interrupted = is_interrupted || (options.is_interrupted && options.is_interrupted());
    return !is_interrupted && !(options.fail_fast && progress.problems > 0);
  });
  return gather(plans, std::move(results), is_interrupted);
}

void require_reference(const Case& files) {
  if (!files.reference.empty()) return;
  fail("{} has no reference (reference.h5, reference.npz or test_data_set_N)\n  to record one, use `assay run`",
       files.model.string());
}

PlannedCase plan_case(const FoundCase& found, std::string name, const ConfigTree& configs) {
  PlannedCase plan{.name = std::move(name), .files = found.files, .error = found.error};
  try {
    configs.apply(found, plan.settings);
    if (plan.error.empty()) require_reference(plan.files);
  } catch (const Error& error) {
    plan.error = error.what();
  }
  return plan;
}

std::optional<Shard> shard_of(const ZooOptions& options) {
  const std::optional<Shard>& shard = options.shard;
  if (shard && (shard->index < 1 || shard->index > shard->count)) {
    fail("there is no shard {0}/{1}: they are numbered from 1/{1} to {1}/{1}", shard->index, shard->count);
  }
  return shard;
}

bool passes_filters(const std::string& name, const std::vector<std::string>& filters) {
  return filters.empty() || std::any_of(filters.begin(), filters.end(), [&](const std::string& filter) {
           return name.find(filter) != std::string::npos || matches_pattern(filter, name);
         });
}

}  // namespace

Report check_zoo(const fs::path& root, const ZooOptions& options) {
  const Stopwatch stopwatch;
  std::optional<Shard> shard = shard_of(options);
  const std::vector<FoundCase> cases = find_cases(root);
  if (cases.empty()) fail("no cases in {}: a case is a folder with a model and a reference", root.string());
  const ConfigTree configs(root, options.config, cases);

  std::vector<PlannedCase> plans;
  std::string chosen_names;
  int64_t chosen = 0;
  for (const FoundCase& found : cases) {
    const std::string name = case_name(root, found.name, cases.size() == 1);
    if (!passes_filters(name, options.filters)) continue;
    chosen_names += name + '\0';
    ++chosen;
    if (!shard || (chosen - shard->index) % shard->count == 0) plans.push_back(plan_case(found, name, configs));
  }
  if (chosen == 0) fail("no cases in {} match --filter", root.string());

  Report report = run_cases(plans, options);
  if (shard) shard->zoo = hash_of(chosen_names);
  report.shard = shard;
  report.seconds = stopwatch.seconds();
  return report;
}

Report check_one(const GivenFiles& files, const ZooOptions& options) {
  const Stopwatch stopwatch;
  if (!options.filters.empty()) fail("--filter chooses among the cases of a folder, but this is one model");
  PlannedCase plan{.name = files.model.string(), .inputs = files.inputs, .sample_shard = shard_of(options)};
  try {
    plan.files = find_case(files.model, files.reference, files.source);
    apply_config_of(plan.files.model, options.config, plan.settings);
    require_reference(plan.files);
  } catch (const Error& error) {
    plan.error = error.what();
  }

  ZooOptions alone = options;
  alone.cache.clear();
  if (!options.timeout && !plan.settings.timeout && !options.memory) alone.worker_command.clear();
  Report report = run_cases({plan}, alone);
  if (const std::optional<Shard>& shard = plan.sample_shard) {
    const std::string whole =
        fmt::format("{}\n{}\n{}", plan.name, files.reference.string(), options.options.samples.value_or(0));
    report.shard = {shard->index, shard->count, hash_of(whole), /*is_of_samples=*/true};
    std::erase_if(report.models,
                  [](const CaseResult& part) { return part.verdict == Verdict::pass && part.samples == 0; });
  }
  report.seconds = stopwatch.seconds();
  return report;
}

fs::path default_cache_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && cache[0] == '/') return fs::path(cache) / "assay";
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] == '/' ? fs::path(home) / ".cache" / "assay" : fs::path();
}

}  // namespace assay
