#include "validate/reports/report.h"

#include <algorithm>
#include <cmath>
#include <functional>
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

/// The description is that of the part that is furthest off.
TensorResult joined(const TensorResult& a, const TensorResult& b) {
  const auto badness = [](const TensorResult& part) {
    return std::tuple(part.verdict, part.max_noise_ratio, part.max_abs_error);
  };
  const auto mean = [&](double of_a, double of_b) {
    return a.elements + b.elements == 0 ? 0 : (of_a * a.elements + of_b * b.elements) / (a.elements + b.elements);
  };
  TensorResult whole = badness(a) < badness(b) ? b : a;
  whole.type = a.type;
  for (const auto count : {&TensorResult::elements, &TensorResult::differing_elements, &TensorResult::samples,
                           &TensorResult::differing_samples}) {
    whole.*count = a.*count + b.*count;
  }
  for (const auto most : {&TensorResult::max_ulps, &TensorResult::max_noise_ratio, &TensorResult::rms_noise_ratio,
                          &TensorResult::passing_tolerance}) {
    whole.*most = std::max(a.*most, b.*most);
  }
  whole.max_abs_error = std::max(a.max_abs_error, b.max_abs_error);
  whole.mean_abs_error = mean(a.mean_abs_error, b.mean_abs_error);
  whole.cosine_similarity.reset();
  if (a.top1_agreement && b.top1_agreement) whole.top1_agreement = mean(*a.top1_agreement, *b.top1_agreement);
  return whole;
}

bool holds(const std::vector<std::string>& texts, const std::string& text) {
  return std::find(texts.begin(), texts.end(), text) != texts.end();
}

/// The error and the culprits are those of the first part that has the worst verdict.
CaseResult joined(const CaseResult& a, const CaseResult& b) {
  CaseResult whole = a.verdict < b.verdict ? b : a;
  whole.samples = a.samples + b.samples;
  whole.seconds = std::max(a.seconds, b.seconds);
  whole.notes = a.notes;
  for (const std::string& note : b.notes) {
    if (!holds(a.notes, note)) whole.notes.push_back(note);
  }
  std::erase_if(whole.not_compared,
                [&](const std::string& name) { return !holds(a.not_compared, name) || !holds(b.not_compared, name); });
  whole.tensors = a.tensors;
  std::map<std::pair<std::string, bool>, size_t> places;
  for (size_t i = 0; i < a.tensors.size(); ++i) places[{a.tensors[i].name, a.tensors[i].is_intermediate}] = i;
  for (const TensorResult& tensor : b.tensors) {
    if (const auto place = places.extract({tensor.name, tensor.is_intermediate})) {
      whole.tensors[place.mapped()] = joined(a.tensors[place.mapped()], tensor);
    } else {
      whole.tensors.push_back(tensor);
    }
  }
  return whole;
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
  std::vector<std::reference_wrapper<const Report>> in_order(reports.begin(), reports.end());
  std::stable_sort(in_order.begin(), in_order.end(), [](const Report& a, const Report& b) {
    return a.shard && b.shard && a.shard->index < b.shard->index;
  });
  Report merged;
  for (const Report& report : in_order) {
    for (const CaseResult& result : report.models) {
      if (report.shard && report.shard->is_of_samples && !merged.models.empty()) {
        merged.models[0] = joined(merged.models[0], result);
      } else {
        merged.models.push_back(result);
      }
    }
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
