#include "validate/zoo/job.h"

#include "core/stopwatch.h"
#include "validate/check.h"
#include "validate/reports/wording.h"
#include "validate/run.h"
#include "validate/samples/dataset.h"
#include "validate/zoo/cache.h"

namespace assay {
namespace {

DataSource reference_of(const CaseJob& job) {
  if (job.inputs.empty()) return job.files.reference;
  return join_tensor_files(open_tensor_file(job.inputs), open_tensor_file(job.files.reference));
}

CaseResult check_files(const CaseJob& job) {
  return {check(job.files.model, reference_of(job), job.files.source, job.options)};
}

CaseResult update(const CaseJob& job, CaseResult before) {
  if (before.offending_rule) {
    before.notes.emplace_back("the reference is kept, because the model agrees with it when no pass runs");
    return before;
  }
  record_again(job.files.model, reference_of(job), job.options);
  CaseResult after = check_files(job);
  after.is_updated = true;
  for (const TensorResult& tensor : before.tensors) {
    if (tensor.verdict == Verdict::pass) continue;
    after.notes.push_back(fmt::format("updated '{}': it changed in {} of {}, by up to {}", tensor.name,
                                      tensor.differing_samples, counted(tensor.samples, "sample"),
                                      figure(tensor.max_abs_error)));
  }
  return after;
}

int64_t count_samples(const CaseJob& job) {
  TensorFile file = reference_of(job).open();
  if (file.layout == Layout::per_sample && !file.ids.empty()) {
    return std::min<int64_t>(file.ids.size(), job.options.samples.value_or(INT64_MAX));
  }
  const StoredData data(std::move(file), job.options);
  return Dataset(data, read_model(job.files.model, data.read_options())).size();
}

CaseResult check_or_recall(const CaseJob& job) {
  const std::optional<CacheSlot> slot = job.cache.empty() ? std::nullopt : std::optional(CacheSlot(job));
  if (std::optional<CaseResult> known = slot ? slot->recall() : std::nullopt) return std::move(*known);
  CaseResult result = check_files(job);
  if (job.update && result.verdict == Verdict::fail) return update(job, std::move(result));
  if (slot) slot->remember(result);
  return result;
}

/// The first few shards get one sample more than the others.
CaseResult check_shard(CaseJob job, const Shard& shard) {
  const int64_t total = count_samples(job), each = total / shard.count, spare = total % shard.count;
  job.options.first_sample = (shard.index - 1) * each + std::min(shard.index - 1, spare);
  job.options.samples = each + (shard.index <= spare ? 1 : 0);
  return job.options.samples == 0 ? CaseResult{{.verdict = Verdict::pass}} : check_or_recall(job);
}

}  // namespace

CaseResult run_job(const CaseJob& job) {
  const Stopwatch stopwatch;
  CaseResult result;
  try {
    result = job.sample_shard ? check_shard(job, *job.sample_shard) : check_or_recall(job);
  } catch (const std::exception& error) {
    result.error = cause_of(error);
  }
  result.name = job.name;
  result.seconds = stopwatch.seconds();
  return result;
}

CaseResult error_result(std::string name, std::string cause) {
  return {{.name = std::move(name), .verdict = Verdict::error, .error = std::move(cause)}};
}

}  // namespace assay
