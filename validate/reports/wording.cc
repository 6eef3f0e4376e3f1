#include "validate/reports/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace assay {
namespace {

/// The length of the UTF-8 character at the start of `text` if it is valid and safe to show; else 0.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7f >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr char32_t kLowest[] = {0, 0, 0xa0, 0x800, 0x10000};  // Below 0xa0 lie more control characters.
  constexpr std::pair<char32_t, char32_t> kUnsafe[] = {
      {0x2028, 0x202e}, {0x2066, 0x2069}, {0xd800, 0xdfff}, {0xfffe, 0xffff}, {0x110000, 0x1fffff}};
  const bool is_unsafe = std::any_of(std::begin(kUnsafe), std::end(kUnsafe),
                                     [&](const auto& range) { return code >= range.first && code <= range.second; });
  return code < kLowest[length] || is_unsafe ? 0 : length;
}

/// CI systems take a line that starts with "::" as a command.
bool is_safe_line_break(std::string_view text) {
  if (text[0] != '\n') return false;
  const size_t next = text.find_first_not_of(' ', 1);
  return next == std::string_view::npos || text[next] != ':';
}

std::string escaped(std::string_view text, bool keeps_lines) {
  std::string result;
  while (!text.empty()) {
    const size_t length = keeps_lines && is_safe_line_break(text) ? 1 : printable_length(text);
    result +=
        length > 0 ? std::string(text.substr(0, length)) : fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string node_phrase(const std::string& op, const std::string& name, const std::string& attributes = {}) {
  return fmt::format("{} '{}'{}", op, name, attributes.empty() ? "" : " (" + attributes + ")");
}

std::string problem_of(const CaseResult& result) {
  if (result.verdict == Verdict::error) return result.error.substr(0, result.error.find('\n'));
  const auto fails = [](const TensorResult& tensor) { return tensor.verdict == Verdict::fail; };
  auto tensor = std::find_if(result.tensors.begin(), result.tensors.end(),
                             [&](const TensorResult& each) { return fails(each) && !each.is_intermediate; });
  if (tensor == result.tensors.end()) tensor = std::find_if(result.tensors.begin(), result.tensors.end(), fails);
  if (tensor == result.tensors.end()) return "it fails";
  const size_t gist = std::min(tensor->finding.find(" ("), tensor->finding.find(';'));  // Asides and hints follow.
  std::string text = fmt::format("'{}' {}", tensor->name, tensor->finding.substr(0, gist));
  if (!result.culprits.empty()) text += ", from " + node_phrase(result.culprits[0].op, result.culprits[0].node);
  return text;
}

void add_culprit(std::vector<Detail>& details, const Culprit& culprit, bool is_hidden) {
  const std::string iteration = culprit.iteration ? fmt::format(", in iteration {}", *culprit.iteration) : "";
  details.push_back(
      {is_hidden ? "differs" : "culprit", node_phrase(culprit.op, culprit.node, culprit.attributes) + iteration});
  if (!culprit.source_node.empty()) {
    details.push_back({"source", node_phrase(culprit.source_op, culprit.source_node, culprit.source_attributes)});
  }
  if (!culprit.finding.empty()) details.push_back({"", culprit.finding});
  if (culprit.suspects.size() > 1) details.push_back({"", "the fault lies among " + quoted_list(culprit.suspects)});
}

}  // namespace

std::string printable(std::string_view text) { return escaped(text, /*keeps_lines=*/false); }
std::string printable_lines(std::string_view text) { return escaped(text, /*keeps_lines=*/true); }

std::string cause_of(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
}

std::string figure(double value) { return fmt::format("{:.3g}", value); }

std::string duration(double seconds) {
  if (seconds < 0.9995) return fmt::format("{:.0f} ms", seconds * 1000);
  if (seconds < 100) return fmt::format("{:.1f} s", seconds);
  return fmt::format("{:.0f} min {:.0f} s", std::floor(seconds / 60), std::floor(std::fmod(seconds, 60)));
}

std::string byte_size(int64_t bytes) {
  constexpr const char* kUnits[] = {"bytes", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto amount = static_cast<double>(bytes);
  int unit = 0;
  for (; amount >= 999.5; ++unit) amount /= 1000;
  return fmt::format("{:.3g} {}", amount, kUnits[unit]);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", fmt::group_digits(count), noun, count == 1 ? "" : "s");
}

std::string quoted_list(const std::vector<std::string>& names) {
  constexpr size_t kShown = 12;
  if (names.empty()) return "none";
  const size_t shown = std::min(names.size(), kShown);
  return fmt::format("'{}'{}", fmt::join(names.begin(), names.begin() + shown, "', '"),
                     shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

std::string status_of(const CaseResult& result) {
  if (result.is_excused()) return "xfail";
  return result.verdict == Verdict::pass ? "pass" : result.verdict == Verdict::fail ? "FAIL" : "ERROR";
}

std::string headline(const CaseResult& result) {
  if (result.is_excused()) return "expected: " + result.expected_because;
  if (result.passes_unexpectedly()) return "now passes, but assay.toml expects it not to: " + result.expected_because;
  if (result.is_updated) return "reference updated";
  if (result.verdict != Verdict::pass) return problem_of(result);
  return result.not_compared.empty() ? "" : "not compared: " + quoted_list(result.not_compared);
}

std::string tally(const Report& report) {
  const auto count = [&](const auto& holds) {
    return std::count_if(report.models.begin(), report.models.end(), holds);
  };
  const auto problems = [&](Verdict verdict) {
    return count([&](const CaseResult& each) { return each.is_problem() && each.verdict == verdict; });
  };
  std::string text =
      fmt::format("{}: {} passed", counted(report.models.size() + report.not_run.size(), "case"),
                  fmt::group_digits(count([](const auto& each) { return each.verdict == Verdict::pass; })));
  const auto add = [&](int64_t number, std::string_view words) {
    if (number > 0) text += fmt::format(", {} {}", fmt::group_digits(number), words);
  };
  add(problems(Verdict::fail), "failed");
  add(problems(Verdict::error), "could not be judged");
  add(count([](const CaseResult& each) { return each.is_excused(); }), "failed as expected");
  add(count([](const CaseResult& each) { return each.passes_unexpectedly(); }), "no longer failing");
  add(count([](const CaseResult& each) { return each.is_updated; }), "updated");
  add(count([](const CaseResult& each) { return each.is_cached; }), "from the cache");
  add(report.not_run.size(), "not run");
  return text;
}

std::vector<Detail> details_of(const TensorResult& tensor) {
  std::vector<Detail> details;
  if (tensor.worst) {
    details.push_back({"worst", fmt::format("sample {} at {}: got {}, expected {}", tensor.worst->sample,
                                            to_string(tensor.worst->index), tensor.worst->got, tensor.worst->want)});
  }
  if (tensor.differing_elements == 0) return details;
  details.push_back(
      {"differ", fmt::format("{} of {}, in {} of {}", fmt::group_digits(tensor.differing_elements),
                             counted(tensor.elements, "element"), fmt::group_digits(tensor.differing_samples),
                             counted(tensor.samples, "sample"))});
  std::string errors = fmt::format("max {}, mean {}", figure(tensor.max_abs_error), figure(tensor.mean_abs_error));
  if (tensor.max_ulps) errors += fmt::format(", {} ulps", figure(*tensor.max_ulps));
  if (tensor.cosine_similarity) errors += fmt::format(", cosine {:.6f}", *tensor.cosine_similarity);
  if (tensor.top1_agreement) errors += fmt::format(", same top-1 in {:.4g}%", *tensor.top1_agreement * 100);
  details.push_back({"error", errors});
  if (tensor.passing_tolerance && std::isfinite(*tensor.passing_tolerance)) {
    details.push_back({"", fmt::format("would pass with --rtol {0} --atol {0}", figure(*tensor.passing_tolerance))});
  }
  return details;
}

std::vector<Detail> details_of(const CaseResult& result) {
  std::vector<Detail> details;
  for (const Culprit& culprit : result.culprits) add_culprit(details, culprit, result.verdict == Verdict::pass);
  if (const std::optional<OffendingRule>& rule = result.offending_rule) {
    details.push_back({"rule", fmt::format("assay's own rule '{}' broke it at {}: try --skip-pass {}", rule->rule,
                                           node_phrase(rule->op, rule->node), rule->pass)});
  }
  if (!result.not_compared.empty()) details.push_back({"note", "not compared: " + quoted_list(result.not_compared)});
  if (result.is_excused() || result.passes_unexpectedly()) details.push_back({"note", headline(result)});
  for (const std::string& note : result.notes) details.push_back({"note", note});
  return details;
}

}  // namespace assay
