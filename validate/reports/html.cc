#include <algorithm>
#include <cmath>

#include "formats/producer.h"
#include "validate/reports/html_parts.h"
#include "validate/reports/render.h"
#include "validate/reports/wording.h"

namespace assay {

std::string html::escaped(std::string_view text) {
  std::string result;
  for (const char letter : printable_lines(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    result += is_markup ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return result;
}

namespace {

using html::escaped;

/// Charts make up most of the page's size, so only this many failures get them.
constexpr int kChartedCases = 50;
constexpr int kChartedTensors = 3;

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --ink: #1f2328; --soft: #656d76; --rule: #d8dee4; --paper: #fff;
        --good: #1a7f37; --bad: #cf222e; --odd: #9a6700 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --soft: #9198a1; --rule: #3d444d; --paper: #0d1117; --good: #3fb950; --bad: #f85149; --odd: #d29922 }
}
body { font: 14px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1060px;
       margin: 24px auto; padding: 0 20px }
h1 { font-size: 22px; margin: 0 } h2 { font-size: 17px; margin: 0 } h3 { font-size: 14px; margin: 14px 0 2px }
p { margin: 2px 0 12px; color: var(--soft) } a { color: inherit }
table { border-collapse: collapse; width: 100%; margin-bottom: 18px }
th, td { text-align: left; padding: 3px 14px 3px 0; border-bottom: 1px solid var(--rule); vertical-align: top }
th button { font: inherit; color: var(--soft); background: none; border: 0; padding: 0; cursor: pointer }
th[aria-sort=ascending] button::after { content: " ▲" } th[aria-sort=descending] button::after { content: " ▼" }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.pass, .fail, .error, .xfail { font-weight: 600 }
.pass { color: var(--good) } .fail { color: var(--bad) } .error { color: var(--odd) } .xfail { color: var(--soft) }
section { border: 1px solid var(--rule); border-radius: 8px; padding: 14px 18px; margin-bottom: 18px }
dl { display: grid; grid-template-columns: 56px 1fr; margin: 4px 0 } dt { color: var(--soft) } dd { margin: 0 }
dd, td:last-child, h2, h3, pre { overflow-wrap: anywhere } pre { white-space: pre-wrap; margin: 6px 0 }
.charts { display: flex; flex-wrap: wrap; gap: 4px 40px } figure { margin: 8px 0 0; max-width: 100% }
figcaption { color: var(--soft); font-size: 12px } svg { display: block; max-width: 100%; height: auto }
svg text { font-size: 11px; fill: var(--soft); pointer-events: none } svg .bad { fill: var(--bad) }
svg .op { fill: var(--ink); font-weight: 600 } svg .cell { shape-rendering: crispEdges }
svg .grid { stroke: var(--rule); fill: none } svg .edge { stroke: var(--soft); fill: none }
svg .error { stroke: var(--bad); stroke-width: 1.8; fill: none }
svg .noise { stroke: var(--soft); stroke-dasharray: 4 3; fill: none } svg .marker { stroke: var(--bad); opacity: .35 }
svg .hover { fill: var(--soft); opacity: 0 } svg .hover:hover { opacity: .15 }
svg .node { fill: var(--paper); stroke: var(--soft) } svg .culprit { stroke: var(--bad); stroke-width: 2 }
</style>
)";

constexpr std::string_view kSortScript = R"(<script>
for (const head of document.querySelectorAll("#cases th")) head.onclick = () => {
  const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1, body = head.closest("table").tBodies[0];
  for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const order = (a, b) => a.dataset.key ? a.dataset.key - b.dataset.key
                                        : a.textContent.localeCompare(b.textContent, undefined, {numeric: true});
  for (const row of [...body.rows].sort((a, b) => sign * order(a.cells[head.cellIndex], b.cells[head.cellIndex]))) body.append(row);
};
</script>
)";

std::string badge(const CaseResult& result) {
  const std::string word = result.is_excused() ? "xfail" : to_string(result.verdict);
  return fmt::format(R"(<span class="{0}">{0}</span>)", word);
}

/// Problems come first.
int urgency(const CaseResult& result) {
  return result.is_problem() ? static_cast<int>(result.verdict) : headline(result).empty() ? 4 : 3;
}

std::string number_cell(double key, const std::string& text) {
  return fmt::format(R"(<td class="number" data-key="{}">{}</td>)", std::isfinite(key) ? key : 1e308, text);
}

std::string case_row(const CaseResult& result, size_t index, bool has_section) {
  const std::string name = escaped(result.name);
  const std::optional<double> error = largest_error(result);
  return fmt::format("<tr><td data-key=\"{}\">{}</td><td>{}</td>{}{}{}<td>{}</td></tr>\n", urgency(result),
                     badge(result), has_section ? fmt::format(R"(<a href="#case{}">{}</a>)", index, name) : name,
                     number_cell(static_cast<double>(result.samples), std::to_string(result.samples)),
                     number_cell(error.value_or(-1), error ? figure(*error) : ""),
                     number_cell(result.seconds, result.is_cached ? "cached" : duration(result.seconds)),
                     escaped(headline(result)));
}

std::string changes_table(const std::vector<Change>& changes) {
  if (changes.empty()) return "<p>Nothing changed since the baseline.</p>\n";
  std::string rows;
  for (const Change& change : changes) {
    rows += fmt::format("<tr><td>{}</td><td>{}</td><td>{}</td></tr>\n", escaped(change.kind), escaped(change.name),
                        escaped(change.detail));
  }
  return "<h2>Since the baseline</h2><table>" + rows + "</table>\n";
}

std::string list_of(const std::vector<Detail>& details) {
  std::string items;
  for (const Detail& detail : details)
    items += fmt::format("<dt>{}</dt><dd>{}</dd>", detail.label, escaped(detail.text));
  return "<dl>" + items + "</dl>\n";
}

std::string captioned(std::string_view caption, const std::string& chart) {
  return chart.empty() ? "" : fmt::format("<figure><figcaption>{}</figcaption>{}</figure>\n", caption, chart);
}

std::string tensor_part(const TensorResult& tensor, bool has_charts) {
  std::string text = fmt::format(R"(<h3><span class="{0}">{0}</span> {1} {2}: {3}</h3>)", tensor.verdict,
                                 escaped(tensor.name), escaped(tensor.type), escaped(tensor.finding));
  if (tensor.verdict == Verdict::pass) return text;
  text += list_of(details_of(tensor));
  if (!has_charts) return text;
  return text + R"(<div class="charts">)" +
         captioned("Elements of the worst sample, by their error", html::histogram_chart(tensor.histogram)) +
         captioned("Where in the tensor", html::heat_map_chart(tensor.heat_map)) + "</div>";
}

std::string case_section(const CaseResult& result, size_t index, bool has_charts) {
  std::string text = fmt::format(R"(<section id="case{}"><h2>{} {}</h2>)", index, badge(result), escaped(result.name));
  if (result.samples > 0)
    text += fmt::format("<p>{}, judged by {}</p>", counted(result.samples, "sample"), escaped(result.method));
  if (!result.error.empty()) text += "<pre>" + escaped(result.error) + "</pre>";
  text += list_of(details_of(result));
  if (has_charts) {
    text += captioned("The relative error that each node adds", html::profile_chart(result.profile));
    for (const Culprit& culprit : result.culprits)
      text += captioned("Around the culprit", html::neighbourhood_chart(culprit));
  }
  int charted = 0;
  for (const TensorResult& tensor : result.tensors) {
    if (tensor.verdict == Verdict::pass && tensor.is_intermediate) continue;
    text += tensor_part(tensor, has_charts && tensor.verdict != Verdict::pass && ++charted <= kChartedTensors);
  }
  return text + "</section>\n";
}

}  // namespace

std::string to_html(const Report& report) {
  std::vector<const CaseResult*> cases;
  for (const CaseResult& result : report.models) cases.push_back(&result);
  std::stable_sort(cases.begin(), cases.end(), [](const auto* a, const auto* b) { return urgency(*a) < urgency(*b); });
  std::string rows, sections;
  for (size_t i = 0; i < cases.size(); ++i) {
    const bool has_section = cases.size() == 1 || cases[i]->verdict != Verdict::pass || !details_of(*cases[i]).empty();
    rows += case_row(*cases[i], i, has_section);
    if (has_section) sections += case_section(*cases[i], i, i < kChartedCases);
  }

  std::string page = fmt::format(R"({0}<meta name="generator" content="{1}"><title>assay: {2}</title></head>
<body><h1>assay: <span class="{2}">{2}</span></h1><p>{3} ({4})</p>
)",
                                 kHead, producer_name(), report.verdict(), tally(report), duration(report.seconds));
  if (!report.error.empty()) page += R"(<pre class="error">)" + escaped(report.error) + "</pre>\n";
  if (report.changes) page += changes_table(*report.changes);
  page += R"(<table id="cases"><thead><tr><th><button>verdict</button></th><th><button>case</button></th>
<th class="number"><button>samples</button></th><th class="number"><button>max error</button></th>
<th class="number"><button>time</button></th><th><button>finding</button></th></tr></thead><tbody>
)";
  return page + rows + "</tbody></table>\n" + sections + std::string(kSortScript) + "</body></html>\n";
}

}  // namespace assay
