#include "cli/commands.h"

#include "cli/interruption.h"
#include "cli/terminal.h"
#include "runtime/trace.h"
#include "validate/bench.h"
#include "validate/case.h"
#include "validate/check.h"
#include "validate/convert.h"
#include "validate/inspect.h"
#include "validate/reduce.h"
#include "validate/reports/json.h"
#include "validate/reports/wording.h"
#include "validate/run.h"

namespace assay::cli {
namespace fs = std::filesystem;
namespace {

std::string notes_as_text(const std::vector<std::string>& notes) {
  std::string text;
  for (const std::string& note : notes) text += fmt::format("  note  {}\n", printable(note));
  return text;
}

/// An error that left nothing to show is told once, on standard error.
void show_single(const Report& report, const Outputs& outputs) {
  for (const CaseResult& result : report.models) {
    const bool is_bare_error = result.verdict == Verdict::error && result.tensors.empty() && !result.is_excused();
    if (!is_bare_error) outputs.show(to_text(result, outputs.style()));
  }
  if (report.changes) outputs.show(to_text(*report.changes));
}

/// The table follows the errors, so that its summary is the last line.
int conclude_with_table(const Report& report, Outputs& outputs) {
  const int code = outputs.conclude(report);
  outputs.show(to_text(report, outputs.style()));
  return code;
}

Report named_report(ModelResult result, const fs::path& name) {
  result.name = name.string();
  return report_of(std::move(result));
}

std::optional<Report> baseline_of(const Arguments& arguments) {
  return arguments.baseline.empty() ? std::nullopt : std::optional(read_report(arguments.baseline));
}

Report check_folder(const Arguments& arguments, ZooOptions options) {
  if (options.cache.empty()) options.cache = default_cache_folder();
  if (arguments.no_cache || !arguments.trace.empty()) options.cache.clear();
  if (!options.worker_command.empty()) defer_interruption();
  ProgressBar bar;
  options.on_progress = [&](const Progress& now) { bar.show(now.share_done, now.done, now.total, now.problems); };
  options.is_interrupted = was_interrupted;
  return check_zoo(arguments.operands[0], options);
}

GivenFiles given_files(const Arguments& arguments) {
  const std::vector<fs::path>& operands = arguments.operands;
  if (operands.size() == 1) return {operands[0], arguments.data, arguments.source};
  return {operands[0], operands[1], arguments.source, arguments.data};
}

int check_command(const Arguments& arguments, Outputs& outputs) {
  const std::optional<Report> baseline = baseline_of(arguments);
  ZooOptions options = arguments.zoo;
  // A trace is of one process.
  if (arguments.trace.empty()) options.worker_command = {fs::read_symlink("/proc/self/exe"), "worker"};

  const GivenFiles files = given_files(arguments);
  const bool is_folder = fs::is_directory(files.model) && files.reference.empty() && files.source.empty();
  Report report = is_folder ? check_folder(arguments, options) : check_one(files, options);
  if (baseline)
    report.changes = changes_since(*baseline, report, is_folder && !options.shard && options.filters.empty());
  if (!is_folder || (report.models.size() == 1 && report.not_run.empty() && !report.shard)) {
    show_single(report, outputs);
    return outputs.conclude(report);
  }
  return conclude_with_table(report, outputs);
}

int diff_command(const Arguments& arguments, Outputs& outputs) {
  const fs::path &source = arguments.operands[0], &converted = arguments.operands[1];
  const Options& options = arguments.zoo.options;
  const bool compares_tensors = is_tensor_file(source) && is_tensor_file(converted);
  if (compares_tensors && !arguments.data.empty()) fail("--data feeds models, but these are tensor files");
  const Report report =
      named_report(compares_tensors ? diff_tensor_files(source, converted, options)
                                    : diff(find_model(source), find_model(converted), arguments.data, options),
                   converted);
  show_single(report, outputs);
  return outputs.conclude(report);
}

int run_model_command(const Arguments& arguments, Outputs& outputs) {
  const RunSummary summary = [&] {
    ProgressBar bar;
    const auto show = [&](int64_t done, int64_t total) { bar.show(static_cast<double>(done) / total, done, total); };
    return run(find_model(arguments.operands[0]), arguments.data, arguments.out, arguments.zoo.options,
               {arguments.keep, show});
  }();
  const std::string kept = summary.intermediates > 0 ? ", " + counted(summary.intermediates, "intermediate") : "";
  outputs.show(fmt::format("wrote {}  {} in {}: {}, {}{}\n{}", printable(arguments.out.string()),
                           counted(summary.samples, "sample"), duration(summary.seconds),
                           counted(summary.inputs, "input"), counted(summary.outputs, "output"), kept,
                           notes_as_text(summary.notes)));
  outputs.write(arguments.json, [&] { return to_json(summary); });
  return EXIT_SUCCESS;
}

int convert_command(const Arguments& arguments, Outputs& outputs) {
  Conversion conversion = convert(find_model(arguments.operands[0]), arguments.out, arguments.data,
                                  arguments.zoo.options, !arguments.no_check);
  if (conversion.check) conversion.check->name = arguments.out.string();
  const Report report = conversion.check ? report_of(*conversion.check) : Report();
  show_single(report, outputs);
  outputs.show(fmt::format("{} {}  {}, from {}{}\n{}", conversion.is_written ? "wrote" : "did not write",
                           printable(arguments.out.string()), counted(conversion.passes.nodes_after, "node"),
                           conversion.passes.nodes_before, conversion.check ? "" : "; unchecked",
                           notes_as_text(conversion.notes)));
  if (conversion.check) return outputs.conclude(report, to_json(conversion));
  outputs.conclude(report, to_json(conversion));
  return EXIT_SUCCESS;
}

/// Its job is the small case, so writing one that fails is success.
int reduce_command(const Arguments& arguments, Outputs& outputs) {
  ReducedCase reduction = reduce(find_model(arguments.operands[0]), find_model(arguments.operands[1]), arguments.out,
                                 arguments.data, arguments.zoo.options);
  reduction.original.name = arguments.operands[1].string();
  if (reduction.reduced) reduction.reduced->name = arguments.out.string();
  Report report = report_of(reduction.original);
  show_single(report, outputs);
  if (reduction.reduced && reduction.reduced->verdict == Verdict::fail) {
    outputs.show(fmt::format("wrote {}  {} of {}, which still fails\n", printable(arguments.out.string()),
                             counted(reduction.nodes_after, "node"), reduction.nodes_before));
    outputs.conclude(report, to_json(reduction));
    return EXIT_SUCCESS;
  }
  if (report.verdict() != Verdict::error) {
    report.error = report.verdict() == Verdict::pass ? "the models agree, so there is no fault to cut out"
                                                     : "no smaller case that still fails was found";
  }
  return outputs.conclude(report);
}

int bench_command(const Arguments& arguments, Outputs& outputs) {
  const Benchmark benchmark =
      bench(find_model(arguments.operands[0]), arguments.data, arguments.zoo.options, arguments.bench_seconds);
  outputs.show(arguments.is_verbose ? to_text(benchmark, benchmark.nodes.size()) : to_text(benchmark));
  outputs.write(arguments.json, [&] { return to_json(benchmark); });
  return EXIT_SUCCESS;
}

int inspect_command(const Arguments& arguments, Outputs& outputs) {
  if (arguments.lists_ops == !arguments.operands.empty()) fail("inspect takes either a file or --ops");
  if (arguments.lists_ops) {
    outputs.show(supported_ops_as_markdown());
    outputs.write(arguments.json, [] { return to_json(supported_ops()); });
    return EXIT_SUCCESS;
  }
  const Inspection inspection = inspect(arguments.operands[0], arguments.zoo.options.read);
  outputs.show(to_text(inspection));
  outputs.write(arguments.json, [&] { return to_json(inspection); });
  return EXIT_SUCCESS;
}

int report_command(const Arguments& arguments, Outputs& outputs) {
  std::vector<Report> reports;
  for (const fs::path& path : arguments.operands) reports.push_back(read_report(path));
  Report report = merge_reports(reports);
  if (const std::optional<Report> baseline = baseline_of(arguments))
    report.changes = changes_since(*baseline, report, /*is_whole_zoo=*/true);
  return conclude_with_table(report, outputs);
}

}  // namespace

int run_command(const Arguments& arguments, Outputs& outputs) {
  const std::map<std::string, int (*)(const Arguments&, Outputs&)> commands = {
      {"check", check_command},   {"diff", diff_command},   {"run", run_model_command},   {"convert", convert_command},
      {"reduce", reduce_command}, {"bench", bench_command}, {"inspect", inspect_command}, {"report", report_command}};
  if (!arguments.trace.empty()) start_trace();
  const int code = commands.at(arguments.command)(arguments, outputs);
  outputs.write(arguments.trace, [] { return to_chrome_trace(stop_trace()); });
  return code;
}

}  // namespace assay::cli
