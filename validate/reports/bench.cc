#include "validate/bench.h"

#include <nlohmann/json.hpp>

#include "validate/reports/table.h"
#include "validate/reports/wording.h"

namespace assay {
namespace {

// Kernels take far less than the milliseconds in which reports count.
std::string fine_duration(double seconds) {
  if (seconds < 1e-3) return figure(seconds * 1e6) + " us";
  return seconds < 1 ? figure(seconds * 1e3) + " ms" : figure(seconds) + " s";
}

double per_second(double amount, double seconds) { return seconds > 0 ? amount / seconds : 0; }

std::string passes_as_text(const PassReport& report) {
  Table table("lrrrrrr", 2);
  table.add({"pass", "time", "nodes/s", "rewrites", "added", "removed", "new constants"});
  for (const PassStatistics& pass : report.passes) {
    table.add({pass.name, fine_duration(pass.seconds), figure(per_second(pass.nodes_examined, pass.seconds)),
               std::to_string(pass.rewrites), std::to_string(pass.nodes_added), std::to_string(pass.nodes_removed),
               byte_size(pass.constant_bytes)});
  }
  return fmt::format("Passes: {} to {} in {} ({} nodes/s)\n", counted(report.nodes_before, "node"), report.nodes_after,
                     fine_duration(report.seconds), figure(per_second(report.nodes_before, report.seconds))) +
         (report.passes.empty() ? "" : table.to_text());
}

std::string profile_as_text(const std::vector<ProfileEntry>& entries, size_t rows, bool by_node) {
  double total = 0;
  for (const ProfileEntry& entry : entries) total += entry.seconds;
  Table table("lrrrrl", 2);
  table.add({"op", "calls", "time", "share", "GFLOP/s", by_node ? "node" : ""});
  for (const ProfileEntry& entry : std::span(entries).first(std::min(rows, entries.size()))) {
    table.add({entry.op, fmt::format("{:.0f}", entry.calls), fine_duration(entry.seconds),
               fmt::format("{:.1f}%", 100 * per_second(entry.seconds, total)),
               fmt::format("{:.1f}", per_second(entry.flops, entry.seconds) / 1e9), entry.name});
  }
  return table.to_text();
}

nlohmann::ordered_json profile_as_json(const std::vector<ProfileEntry>& entries) {
  auto rows = nlohmann::ordered_json::array();
  for (const ProfileEntry& entry : entries) {
    rows.push_back({{"op", entry.op}, {"calls", entry.calls}, {"seconds", entry.seconds}, {"flops", entry.flops}});
    if (!entry.name.empty()) rows.back()["node"] = entry.name;
  }
  return rows;
}

}  // namespace

std::string to_text(const Benchmark& result, size_t rows) {
  Table summary("ll", 2);
  summary.add({"load", fmt::format("{} (read {}, passes {}, plan and pack {})", fine_duration(result.load_seconds()),
                                   fine_duration(result.read_seconds), fine_duration(result.passes.seconds),
                                   fine_duration(result.plan_seconds))});
  summary.add({"latency", fmt::format("{} median, {} p90, {} p99, over {}", fine_duration(result.latency_p50),
                                      fine_duration(result.latency_p90), fine_duration(result.latency_p99),
                                      counted(result.runs, "run"))});
  summary.add({"throughput", fmt::format("{:.1f} samples/s ({} each), up to {} merged", result.samples_per_second,
                                         fine_duration(1 / result.samples_per_second), result.merged_batch)});
  summary.add({"plan", fmt::format("estimated work {}, critical path {}", fine_duration(result.work_seconds),
                                   fine_duration(result.critical_path_seconds))});
  summary.add(
      {"", fmt::format("one sample can gain at most {:.1f}x on 16 cores, {:.1f}x on 64 (a bound, not a measurement)",
                       result.speedup_bound(16), result.speedup_bound(64))});
  return fmt::format("{}\nInference: {} on {}\n{}\nBy op, per sample on one thread\n{}\nSlowest nodes\n{}",
                     passes_as_text(result.passes), counted(result.samples, "sample"),
                     counted(result.threads, "thread"), summary.to_text(), profile_as_text(result.ops, rows, false),
                     profile_as_text(result.nodes, rows, true));
}

std::string to_json(const Benchmark& result) {
  using Json = nlohmann::ordered_json;
  Json passes = Json::array();
  for (const PassStatistics& pass : result.passes.passes) {
    passes.push_back({{"name", pass.name},
                      {"seconds", pass.seconds},
                      {"nodes_per_second", per_second(pass.nodes_examined, pass.seconds)},
                      {"rewrites", pass.rewrites},
                      {"nodes_added", pass.nodes_added},
                      {"nodes_removed", pass.nodes_removed},
                      {"constant_bytes", pass.constant_bytes}});
  }
  const Json json = {{"version", 1},
                     {"threads", result.threads},
                     {"samples", result.samples},
                     {"load_seconds", result.load_seconds()},
                     {"read_seconds", result.read_seconds},
                     {"passes_seconds", result.passes.seconds},
                     {"plan_seconds", result.plan_seconds},
                     {"nodes_before", result.passes.nodes_before},
                     {"nodes_after", result.passes.nodes_after},
                     {"passes", passes},
                     {"latency_seconds",
                      {{"mean", result.latency_mean},
                       {"p50", result.latency_p50},
                       {"p90", result.latency_p90},
                       {"p99", result.latency_p99}}},
                     {"samples_per_second", result.samples_per_second},
                     {"merged_batch", result.merged_batch},
                     {"estimated_work_seconds", result.work_seconds},
                     {"estimated_critical_path_seconds", result.critical_path_seconds},
                     {"speedup_bound", {{"16", result.speedup_bound(16)}, {"64", result.speedup_bound(64)}}},
                     {"ops", profile_as_json(result.ops)},
                     {"nodes", profile_as_json(result.nodes)}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace assay
