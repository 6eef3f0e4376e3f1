#pragma once

#include "validate/convert.h"
#include "validate/inspect.h"
#include "validate/reduce.h"
#include "validate/run.h"
#include "validate/zoo/cache.h"

/// The keys of each structure in JSON. `visit(key, member)` writes a member or reads it.
namespace assay {

/// A text that is null in JSON when it is empty.
struct NullIfEmpty {
  std::string& text;
};

void fields(WorstElement& worst, auto& visit) {
  visit("sample", worst.sample)("index", worst.index)("got", worst.got)("want", worst.want);
}

void fields(HistogramBin& bin, auto& visit) { visit("exponent", bin.exponent)("count", bin.count); }

void fields(HeatMap& map, auto& visit) { visit("rows", map.rows)("columns", map.columns)("cells", map.cells); }

void fields(TensorResult& tensor, auto& visit) {
  visit("name", tensor.name)("verdict", tensor.verdict)("finding", tensor.finding)("type", tensor.type);
  visit("intermediate", tensor.is_intermediate);
  visit("elements", tensor.elements)("differing_elements", tensor.differing_elements);
  visit("samples", tensor.samples)("differing_samples", tensor.differing_samples);
  visit("max_abs_error", tensor.max_abs_error)("mean_abs_error", tensor.mean_abs_error)("max_ulps", tensor.max_ulps);
  visit("cosine_similarity", tensor.cosine_similarity)("top1_agreement", tensor.top1_agreement);
  visit("max_noise_ratio", tensor.max_noise_ratio)("rms_noise_ratio", tensor.rms_noise_ratio);
  visit("passing_tolerance", tensor.passing_tolerance)("worst", tensor.worst);
  if (tensor.verdict != Verdict::pass) visit("histogram", tensor.histogram)("heat_map", tensor.heat_map);
}

void fields(NodeSummary& node, auto& visit) {
  visit("name", node.name)("op", node.op)("attributes", node.attributes)("inputs", node.inputs);
}

void fields(Culprit& culprit, auto& visit) {
  visit("node", culprit.node)("op", culprit.op)("attributes", culprit.attributes);
  visit("source_node", NullIfEmpty{culprit.source_node})("source_op", NullIfEmpty{culprit.source_op});
  visit("source_attributes", culprit.source_attributes)("iteration", culprit.iteration)("sample", culprit.sample);
  visit("finding", culprit.finding)("suspects", culprit.suspects)("neighbourhood", culprit.neighbourhood);
}

void fields(ProfilePoint& point, auto& visit) {
  visit("node", point.node)("op", point.op)("error", point.error)("noise", point.noise)("culprit", point.is_culprit);
}

void fields(OffendingRule& rule, auto& visit) {
  visit("pass", rule.pass)("rule", rule.rule)("node", rule.node)("op", rule.op);
}

void fields(CaseResult& result, auto& visit) {
  visit("name", result.name)("verdict", result.verdict)("error", NullIfEmpty{result.error})("method", result.method);
  visit("samples", result.samples)("seconds", result.seconds)("cached", result.is_cached)("updated", result.is_updated);
  visit("expected", result.expected)("expected_because", NullIfEmpty{result.expected_because});
  visit("notes", result.notes)("tensors", result.tensors)("not_compared", result.not_compared);
  std::optional<Culprit> first;  // Only written: it is among the culprits too.
  if (result.verdict != Verdict::pass && !result.culprits.empty()) first = result.culprits[0];
  visit("culprit", first)("culprits", result.culprits)("offending_rule", result.offending_rule);
  visit("profile", result.profile);
}

void fields(Shard& shard, auto& visit) {
  visit("index", shard.index)("count", shard.count)("zoo", shard.zoo)("of_samples", shard.is_of_samples);
}

void fields(Change& change, auto& visit) { visit("name", change.name)("kind", change.kind)("detail", change.detail); }

void fields(Report& report, auto& visit) {
  Verdict verdict = report.verdict();  // Only written: it follows from the rest.
  visit("verdict", verdict)("error", NullIfEmpty{report.error})("seconds", report.seconds)("shard", report.shard);
  visit("changes", report.changes)("not_run", report.not_run)("models", report.models);
}

void fields(RunSummary& run, auto& visit) {
  visit("samples", run.samples)("inputs", run.inputs)("outputs", run.outputs)("intermediates", run.intermediates);
  visit("seconds", run.seconds)("notes", run.notes);
}

void fields(TensorSummary& tensor, auto& visit) {
  visit("role", tensor.role)("name", tensor.name)("type", tensor.type)("remark", tensor.remark);
}

void fields(OpCount& op, auto& visit) { visit("op", op.op)("count", op.count)("supported", op.supported); }

void fields(Inspection& inspection, auto& visit) {
  visit("file", inspection.file)("format", NullIfEmpty{inspection.format})("bytes", inspection.bytes);
  visit("tensors", inspection.tensors)("ops", inspection.ops)("loops", inspection.loops);
  visit("weights", inspection.weights)("weight_bytes", inspection.weight_bytes);
  visit("file_producer", NullIfEmpty{inspection.producer})("samples", inspection.records);
}

// Workers and the cache's keys must see every option. With these bindings, a new one that is not listed here does not
// compile.

void fields(Tolerance& tolerance, auto& visit) {
  auto& [rtol, atol] = tolerance;
  visit("rtol", rtol)("atol", atol);
}

void fields(ReadOptions& options, auto& visit) {
  auto& [inputs, outputs, shapes, frozen, stored_outputs, stored_input_shapes] = options;
  visit("inputs", inputs)("outputs", outputs)("shapes", shapes)("frozen", frozen);
  visit("stored_outputs", stored_outputs)("stored_input_shapes", stored_input_shapes);
}

void fields(PassOptions& options, auto& visit) {
  auto& [passes, skipped, max_rewrites, extra_rules] = options;
  if (!extra_rules.empty()) fail("extra rules can go neither to a worker process nor into the cache");
  visit("passes", passes)("skipped", skipped)("max_rewrites", max_rewrites);
}

void fields(Options& options, auto& visit) {
  auto& [read, passes, renamed, tolerance, tensor_tolerances, precision, samples, seed, max_trips, first_sample] =
      options;
  visit("read", read)("passes", passes)("renamed", renamed)("tolerance", tolerance);
  visit("tensor_tolerances", tensor_tolerances)("precision", precision)("samples", samples)("seed", seed);
  visit("max_trips", max_trips)("first_sample", first_sample);
}

void fields(CaseJob& job, auto& visit) {
  visit("name", job.name)("model", job.files.model)("reference", job.files.reference)("source", job.files.source);
  visit("inputs", job.inputs)("options", job.options)("cache", job.cache)("update", job.update);
  visit("threads", job.threads)("memory_limit", job.memory_limit)("sample_shard", job.sample_shard);
}

void fields(CacheEntry& entry, auto& visit) {
  visit("build", entry.build)("files", entry.files)("result", entry.result);
}

}  // namespace assay
