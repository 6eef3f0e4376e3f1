#include <pugixml.hpp>
#include <sstream>

#include "validate/reports/render.h"
#include "validate/reports/wording.h"

namespace assay {
namespace {

pugi::xml_node add_test(pugi::xml_node suite, const std::string& name, double seconds) {
  pugi::xml_node test = suite.append_child("testcase");
  test.append_attribute("classname") = "assay";
  test.append_attribute("name") = printable(name).c_str();
  test.append_attribute("time") = fmt::format("{:.3f}", seconds).c_str();
  return test;
}

/// `kind` is "failure", "error" or "skipped".
void add_outcome(pugi::xml_node test, const char* kind, const std::string& message, const std::string& text = {}) {
  pugi::xml_node outcome = test.append_child(kind);
  outcome.append_attribute("message") = printable(message).c_str();
  if (!text.empty()) outcome.text() = printable_lines(text).c_str();
}

void add_case(pugi::xml_node suite, const CaseResult& result) {
  pugi::xml_node test = add_test(suite, result.name, result.seconds);
  if (result.is_excused()) return add_outcome(test, "skipped", headline(result));
  if (result.verdict == Verdict::error) return add_outcome(test, "error", headline(result), result.error);
  if (result.verdict == Verdict::fail) return add_outcome(test, "failure", headline(result), to_text(result));
  if (!details_of(result).empty()) test.append_child("system-out").text() = to_text(result).c_str();
}

void add_totals(pugi::xml_node node, pugi::xml_node suite, double seconds) {
  const auto count = [&](const char* path) { return suite.select_nodes(path).size(); };
  node.append_attribute("name") = "assay";
  node.append_attribute("tests") = count("testcase");
  node.append_attribute("failures") = count("testcase/failure");
  node.append_attribute("errors") = count("testcase/error");
  node.append_attribute("skipped") = count("testcase/skipped");
  node.append_attribute("time") = fmt::format("{:.3f}", seconds).c_str();
}

}  // namespace

std::string to_junit(const Report& report) {
  pugi::xml_document document;
  pugi::xml_node suites = document.append_child("testsuites");
  const pugi::xml_node suite = suites.append_child("testsuite");
  for (const CaseResult& result : report.models) add_case(suite, result);
  for (const std::string& name : report.not_run) add_outcome(add_test(suite, name, 0), "skipped", "not run");
  if (!report.error.empty()) add_outcome(add_test(suite, "the run as a whole", 0), "error", report.error);
  for (const pugi::xml_node node : {suites, suite}) add_totals(node, suite, report.seconds);

  std::ostringstream text;
  document.save(text, "  ");
  return text.str();
}

}  // namespace assay
