#include "validate/reports/report.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "validate/reports/wording.h"

namespace assay {
namespace {

/// Rounding alone moves an error by less than this.
constexpr double kNotableGrowth = 2;

void require_all_shards(std::span<const Report> reports) {
  const auto first =
      std::find_if(reports.begin(), reports.end(), [](const Report& each) { return each.shard.has_value(); });
  const std::optional<Shard> model = first == reports.end() ? std::nullopt : first->shard;
  if (!model) return;
  std::set<int64_t> present;
  for (const Report& report : reports) {
    if (!report.shard || report.shard->count != model->count || report.shard->zoo != model->zoo) {
      fail("the reports are not shards of one run: their numbers of shards or their lists of cases differ");
    }
    if (!present.insert(report.shard->index).second)
      fail("shard {}/{} is given twice", report.shard->index, model->count);
  }
  for (int64_t index = 1; index <= model->count; ++index) {
    if (!present.contains(index)) fail("shard {}/{} is missing", index, model->count);
  }
}

/// The tensor whose error grew by the largest factor, if that is notable.
std::optional<std::string> growth_between(const ModelResult& before, const ModelResult& now) {
  std::map<std::string, double> old_errors;
  for (const TensorResult& tensor : before.tensors) old_errors[tensor.name] = tensor.max_abs_error;
  std::optional<std::string> detail;
  double largest = kNotableGrowth;
  for (const TensorResult& tensor : now.tensors) {
    const auto old = old_errors.find(tensor.name);
    if (old == old_errors.end() || !(tensor.max_abs_error / old->second > largest)) continue;
    largest = tensor.max_abs_error / old->second;
    detail = fmt::format("'{}': from {} to {}", tensor.name, figure(old->second), figure(tensor.max_abs_error));
  }
  return detail;
}

std::optional<Change> change_between(const CaseResult* before, const CaseResult& now) {
  const bool passes = now.verdict == Verdict::pass;
  if (!passes && (before == nullptr || before->verdict < now.verdict))
    return Change{now.name, "newly failing", headline(now)};
  if (before == nullptr) return Change{now.name, "new", ""};
  if (passes && before->verdict != Verdict::pass) return Change{now.name, "fixed", "before: " + headline(*before)};
  if (const auto growth = growth_between(*before, now)) return Change{now.name, "error grew", *growth};
  return std::nullopt;
}

}  // namespace

Verdict Report::verdict() const {
  Verdict worst = error.empty() && !models.empty() ? Verdict::pass : Verdict::error;
  for (const CaseResult& model : models) {
    if (model.is_problem()) worst = std::max(worst, model.verdict);
  }
  return worst == Verdict::pass && !not_run.empty() ? Verdict::error : worst;
}

Report report_of(ModelResult result) {
  Report report{.seconds = result.seconds};
  report.models.push_back({std::move(result)});
  return report;
}

Report merge_reports(std::span<const Report> reports) {
  require_all_shards(reports);
  Report merged;
  for (const Report& report : reports) {
    merged.models.insert(merged.models.end(), report.models.begin(), report.models.end());
    merged.not_run.insert(merged.not_run.end(), report.not_run.begin(), report.not_run.end());
    merged.seconds = std::max(merged.seconds, report.seconds);
    if (merged.error.empty()) merged.error = report.error;
  }
  std::sort(merged.models.begin(), merged.models.end(), [](const auto& a, const auto& b) { return a.name < b.name; });
  const auto twice = std::adjacent_find(merged.models.begin(), merged.models.end(),
                                        [](const auto& a, const auto& b) { return a.name == b.name; });
  if (twice != merged.models.end()) fail("the case '{}' is in more than one report", twice->name);
  if (reports.size() == 1) merged.changes = reports[0].changes;
  return merged;
}

std::vector<Change> changes_since(const Report& baseline, const Report& report, bool is_whole_zoo) {
  std::map<std::string, const CaseResult*> before;
  for (const CaseResult& model : baseline.models) before[model.name] = &model;
  std::vector<Change> changes;
  for (const CaseResult& model : report.models) {
    const auto old = before.extract(model.name);
    if (const auto change = change_between(old ? old.mapped() : nullptr, model)) changes.push_back(*change);
  }
  if (is_whole_zoo && report.not_run.empty()) {
    for (const auto& [name, model] : before) changes.push_back({name, "removed", ""});
  }
  const auto rank = [](const Change& change) {
    constexpr std::string_view kOrder[] = {"newly failing", "error grew", "fixed", "new", "removed"};
    return std::find(std::begin(kOrder), std::end(kOrder), change.kind) - std::begin(kOrder);
  };
  std::stable_sort(changes.begin(), changes.end(), [&](const Change& a, const Change& b) { return rank(a) < rank(b); });
  return changes;
}

std::optional<double> largest_error(const ModelResult& result) {
  std::optional<double> largest;
  for (const TensorResult& tensor : result.tensors) {
    const double error =
        std::isnan(tensor.max_abs_error) ? std::numeric_limits<double>::infinity() : tensor.max_abs_error;
    largest = std::max(largest.value_or(0), error);
  }
  return largest;
}

}  // namespace assay
