#include <algorithm>

#include "validate/reports/render.h"
#include "validate/reports/wording.h"

namespace assay {
namespace {

/// Two full tables stay below the 65,536 characters that GitHub allows a comment.
constexpr size_t kMaxTableBytes = 30'000;

/// Character references are never markup, links or table borders. A word joiner keeps "@name" from being a mention.
std::string escaped(std::string_view text) {
  constexpr std::string_view kMarkup = "\\`*_[]<>|&~#$!\"@:";
  std::string result;
  for (const char letter : printable(text)) {
    // After a letter, an underscore cannot open emphasis.
    const bool is_harmless = letter == '_' && !result.empty() && std::isalnum(static_cast<uint8_t>(result.back())) != 0;
    result += is_harmless || kMarkup.find(letter) == std::string_view::npos
                  ? std::string(1, letter)
                  : fmt::format("&#{};", static_cast<int>(letter));
    if (letter == '@') result += "&#8288;";
  }
  return result;
}

std::string table(std::string_view head, const std::vector<std::string>& rows) {
  if (rows.empty()) return "";
  std::string text(head);
  size_t shown = 0;
  for (; shown < rows.size() && text.size() + rows[shown].size() < kMaxTableBytes; ++shown) text += rows[shown];
  return shown == rows.size() ? text : text + fmt::format("\nAnd {}.\n", counted(rows.size() - shown, "more case"));
}

}  // namespace

std::string to_markdown(const Report& report) {
  std::string text =
      fmt::format("### assay: {}\n\n{} ({})\n", report.verdict(), tally(report), duration(report.seconds));
  if (!report.error.empty()) text += fmt::format("\n**Error:** {}\n", escaped(report.error));

  std::vector<std::string> changes;
  for (const Change& change : report.changes.value_or(std::vector<Change>())) {
    changes.push_back(
        fmt::format("| {} | {} | {} |\n", escaped(change.kind), escaped(change.name), escaped(change.detail)));
  }
  if (report.changes && changes.empty()) text += "\nNothing changed since the baseline.\n";
  text += table("\n| Since the baseline | Case | Detail |\n|---|---|---|\n", changes);

  std::vector<std::string> problems, others;
  for (const CaseResult& result : report.models) {
    const std::string finding = headline(result);
    if (finding.empty()) continue;
    const std::optional<double> error = largest_error(result);
    (result.is_problem() ? problems : others)
        .push_back(fmt::format("| {} | {} | {} | {} |\n", status_of(result), escaped(result.name),
                               error ? figure(*error) : "", escaped(finding)));
  }
  problems.insert(problems.end(), others.begin(), others.end());
  return text + table("\n| Verdict | Case | Max error | Finding |\n|---|---|--:|---|\n", problems);
}

}  // namespace assay
