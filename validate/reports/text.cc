#include <algorithm>

#include "validate/reports/render.h"
#include "validate/reports/table.h"
#include "validate/reports/wording.h"

namespace assay {
namespace {

/// Past these numbers, what passes is only counted.
constexpr size_t kListedCases = 50;
constexpr size_t kListedTensors = 10;
/// Failures that are shown in full.
constexpr int kDetailedCases = 3;
constexpr int kDetailedTensors = 3;

Colour in(const TextStyle& style, Colour colour) { return style.has_colour ? colour : Colour::none; }

Colour colour_of(Verdict verdict, const TextStyle& style) {
  return in(style, verdict == Verdict::pass ? Colour::green : verdict == Verdict::fail ? Colour::red : Colour::yellow);
}

Colour colour_of(const CaseResult& result, const TextStyle& style) {
  return result.is_excused() ? in(style, Colour::faint) : colour_of(result.verdict, style);
}

std::string details_table(const std::vector<Detail>& details, int indent, const TextStyle& style) {
  Table table("ll", indent);
  for (const Detail& detail : details) {
    table.add({{detail.label, in(style, Colour::faint)},
               {detail.text, in(style, detail.label == "culprit" ? Colour::bold : Colour::none)}});
  }
  return table.to_text();
}

std::string tensors_table(const ModelResult& result, const TextStyle& style) {
  const bool lists_all = style.is_verbose || result.tensors.size() <= kListedTensors;
  Table table("llll", 2);
  size_t listed = 0, unlisted_passes = 0, unlisted_others = 0;
  int detailed = 0;
  for (const TensorResult& tensor : result.tensors) {
    const bool passes = tensor.verdict == Verdict::pass;
    if (!lists_all && (passes || listed == kListedTensors)) {
      ++(passes ? unlisted_passes : unlisted_others);
      continue;
    }
    ++listed;
    const std::string error =
        passes && tensor.max_abs_error > 0 ? fmt::format(" (max error {})", figure(tensor.max_abs_error)) : "";
    table.add({{to_string(tensor.verdict), colour_of(tensor.verdict, style)},
               tensor.name,
               tensor.type,
               tensor.finding + error});
    if (passes || (++detailed > kDetailedTensors && !style.is_verbose)) continue;
    for (const Detail& detail : details_of(tensor)) table.add({"", fmt::format("{:<8}{}", detail.label, detail.text)});
  }
  if (unlisted_others > 0)
    table.add({{"fail", colour_of(Verdict::fail, style)}, counted(unlisted_others, "more tensor")});
  if (unlisted_passes > 0) table.add({{"pass", colour_of(Verdict::pass, style)}, counted(unlisted_passes, "tensor")});
  return table.to_text();
}

std::string cases_table(const Report& report, const TextStyle& style) {
  const bool lists_all = style.is_verbose || report.models.size() <= kListedCases;
  std::vector<const CaseResult*> listed;
  for (const CaseResult& result : report.models) {
    if (lists_all || result.verdict != Verdict::pass || result.passes_unexpectedly() || result.is_updated)
      listed.push_back(&result);
  }
  if (listed.empty()) return "";

  const Colour faint = in(style, Colour::faint);
  Table table("llrrl");
  table.add({"", {"case", faint}, {"max error", faint}, {"time", faint}, ""});
  for (const CaseResult* result : listed) {
    const std::optional<double> error = largest_error(*result);
    table.add({{status_of(*result), colour_of(*result, style)},
               result->name,
               error ? figure(*error) : "",
               result->is_cached ? "cached" : duration(result->seconds),
               headline(*result)});
  }
  return table.to_text() + '\n';
}

std::string error_text(const std::string& cause, const TextStyle& style) {
  // Only the first line may start in the first column, whatever a name in the message holds.
  std::string text = printable_lines(cause);
  for (size_t at = 0; (at = text.find('\n', at)) != std::string::npos; ++at) {
    if (text[at + 1] != ' ') text.insert(at + 1, "  ");
  }
  return fmt::format("{} {}\n", coloured("error:", in(style, Colour::red)), text);
}

}  // namespace

std::string to_text(const CaseResult& result, const TextStyle& style) {
  std::string text =
      fmt::format("{}  {}", coloured(status_of(result), colour_of(result, style)), printable(result.name));
  if (result.samples > 0) {
    text += coloured(printable(fmt::format("  {} in {}, judged by {}", counted(result.samples, "sample"),
                                           duration(result.seconds), result.method)),
                     in(style, Colour::faint));
  }
  return text + '\n' + tensors_table(result, style) + details_table(details_of(result), 2, style);
}

std::string to_text(const std::vector<Change>& changes) {
  if (changes.empty()) return "Nothing changed since the baseline.\n";
  Table table("lll", 2);
  for (const Change& change : changes) table.add({change.kind, change.name, change.detail});
  return "Since the baseline:\n" + table.to_text();
}

std::string to_text(const Report& report, const TextStyle& style) {
  std::string text = cases_table(report, style);
  int detailed = 0;
  for (const CaseResult& result : report.models) {
    const bool fails = result.is_problem() && result.verdict == Verdict::fail;
    if (result.is_updated || (fails && (++detailed <= kDetailedCases || style.is_verbose)))
      text += to_text(result, style) + '\n';
  }
  if (report.changes) text += to_text(*report.changes) + '\n';
  const std::string shard = report.shard ? fmt::format("shard {}/{}, ", report.shard->index, report.shard->count) : "";
  return text + fmt::format("{}{} ({})\n", shard, coloured(tally(report), colour_of(report.verdict(), style)),
                            duration(report.seconds));
}

std::string whole_text(const Report& report) {
  const bool is_lone_case = report.models.size() == 1 && report.not_run.empty();
  return (is_lone_case ? to_text(report.models[0]) : to_text(report)) + errors_as_text(report);
}

std::string errors_as_text(const Report& report, const TextStyle& style) {
  std::string text;
  for (const CaseResult& result : report.models) {
    if (result.verdict != Verdict::error || result.is_excused()) continue;
    text +=
        error_text(report.models.size() > 1 ? fmt::format("{}: {}", result.name, result.error) : result.error, style);
  }
  if (report.shard && report.models.empty() && report.not_run.empty())
    text += error_text("this shard has nothing to check", style);
  return report.error.empty() ? text : text + error_text(report.error, style);
}

}  // namespace assay
