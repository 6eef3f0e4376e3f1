#include "validate/bench.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/stopwatch.h"
#include "runtime/program_state.h"
#include "runtime/trace.h"
#include "validate/samples/dataset.h"
#include "validate/samples/inputs.h"

namespace assay {
namespace {

constexpr int64_t kStoredSamples = 32;

double seconds_of(FunctionRef<void()> work) {
  const Stopwatch stopwatch;
  work();
  return stopwatch.seconds();
}

std::vector<Tensors> read_samples(const StoredData& data, const Model& model) {
  const Dataset dataset(data, model, Dataset::Use::inputs_only);
  std::vector<Tensors> samples;
  for (int64_t i = 0; i < dataset.size(); ++i) samples.push_back(dataset.sample(i).inputs);
  return samples;
}

void measure_latency(const Program& program, const std::vector<Tensors>& samples, double budget, Benchmark& result) {
  std::vector<double> times;
  double total = 0;
  do {
    for (const Tensors& sample : samples) total += times.emplace_back(seconds_of([&] { program.run(sample); }));
  } while (total < budget);
  std::sort(times.begin(), times.end());
  const auto percentile = [&](size_t percent) { return times[(times.size() - 1) * percent / 100]; };
  result.runs = std::ssize(times);
  result.latency_mean = total / static_cast<double>(times.size());
  result.latency_p50 = percentile(50);
  result.latency_p90 = percentile(90);
  result.latency_p99 = percentile(99);
}

void measure_throughput(const Program& program, const std::vector<Tensors>& samples, double budget, Benchmark& result) {
  result.merged_batch = program.preferred_batch(samples[0]);
  std::vector<Tensors> batch;
  while (std::ssize(batch) < 4 * result.merged_batch * result.threads)
    batch.insert(batch.end(), samples.begin(), samples.end());
  program.run_many(batch);
  double total = 0, count = 0;
  do {
    total += seconds_of([&] { program.run_many(batch); });
    count += static_cast<double>(batch.size());
  } while (total < budget);
  result.samples_per_second = count / total;
}

std::vector<ProfileEntry> summed(const std::vector<TraceEvent>& events, double runs, bool by_node) {
  std::map<std::pair<std::string, std::string>, ProfileEntry> totals;
  for (const TraceEvent& event : events) {
    if (event.category == "Loop" || event.category == "If") continue;
    ProfileEntry& entry = totals[{by_node ? event.name : "", event.category}];
    entry.calls += 1 / runs;
    entry.seconds += static_cast<double>(event.duration_ns) / 1e9 / runs;
    entry.flops += event.flops / runs;
  }
  std::vector<ProfileEntry> entries;
  for (auto& [key, entry] : totals) {
    std::tie(entry.name, entry.op) = key;
    entries.push_back(std::move(entry));
  }
  std::stable_sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) { return a.seconds > b.seconds; });
  return entries;
}

void measure_profile(const Program& program, const std::vector<Tensors>& samples, Benchmark& result) {
  const SerialScope one_thread;
  for (const Tensors& sample : {samples.front(), samples.back()}) program.run(sample);  // Merged loops plan anew here.
  start_trace();
  for (const Tensors& sample : samples) program.run(sample);
  std::vector<TraceEvent> events = stop_trace();
  std::erase_if(events,
                [](const TraceEvent& event) { return event.category == "phase" || event.category == "prepare"; });
  result.nodes = summed(events, static_cast<double>(samples.size()), true);
  result.ops = summed(events, static_cast<double>(samples.size()), false);
}

}  // namespace

double Benchmark::speedup_bound(int cores) const {
  return critical_path_seconds > 0 ? std::clamp<double>(work_seconds / critical_path_seconds, 1, cores) : 1;
}

Benchmark bench(const ModelSource& source, const DataSource& data, const Options& options, double seconds) {
  Benchmark result{.threads = thread_count()};
  Options limited = options;
  limited.samples = options.samples.value_or(data ? kStoredSamples : 1);

  std::optional<StoredData> stored;
  if (data) stored.emplace(data.open(), limited);
  Model model;
  result.read_seconds = seconds_of([&] { model = source.read(stored ? stored->read_options() : options.read); });
  if (!stored) stored.emplace(generate_inputs(model, limited).file, limited);
  const std::vector<Tensors> samples = read_samples(*stored, model);
  result.samples = std::ssize(samples);
  result.passes = run_passes(*model.graph, options.passes);

  std::optional<Program> program;
  std::shared_ptr<const Executable> executable;
  result.plan_seconds = seconds_of([&] {
    program.emplace(*model.graph, ProgramOptions{options.max_trips});
    executable = program->state().executable(samples[0], 0);
    const Frame prepared(executable->plan());
  });
  result.work_seconds = executable->plan().cost().nanoseconds() / 1e9;
  result.critical_path_seconds = executable->plan().critical_path_ns() / 1e9;

  for (const Tensors& sample : samples) program->run(sample);
  measure_latency(*program, samples, seconds / 2, result);
  measure_throughput(*program, samples, seconds / 2, result);
  measure_profile(*program, samples, result);
  return result;
}

}  // namespace assay
