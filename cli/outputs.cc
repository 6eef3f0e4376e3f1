#include "cli/outputs.h"

#include <set>

#include "cli/terminal.h"
#include "formats/files.h"
#include "formats/paths.h"
#include "formats/staged_output.h"
#include "formats/tensors/tensor_file.h"
#include "validate/case.h"
#include "validate/reports/json.h"

namespace assay::cli {
namespace fs = std::filesystem;
namespace {

bool is_stdout(const fs::path& path) { return path == "-" || path == "/dev/stdout"; }

/// Such as /dev/null, a pipe or /dev/stderr, wherever that leads: it is written to, not replaced.
bool is_special(const fs::path& path) {
  std::error_code ignored;
  return path == "/dev/stderr" || path.parent_path() == "/dev/fd" || fs::is_other(fs::status(path, ignored));
}

/// A folder run finds its inputs only later, so they are told by their looks.
void refuse_case_file(const fs::path& path) {
  static const std::set<std::string> kExtensions = {".bin", ".data", ".toml"};
  if (kExtensions.contains(extension_of(path)) || is_tensor_file(path) || looks_like_model(path)) {
    fail("{} looks like an input, not like a report: choose another name", path.string());
  }
}

}  // namespace

Outputs::Outputs(const Arguments& arguments) : arguments_(arguments), inputs_(arguments.operands) {
  inputs_.insert(inputs_.end(), {arguments.data, arguments.source, arguments.baseline, arguments.zoo.config});
  std::set<fs::path> taken = {arguments.out.lexically_normal()};
  for (const fs::path& path : {arguments.json, arguments.junit, arguments.html, arguments.markdown, arguments.trace}) {
    if (path.empty() || (is_special(path) && !is_stdout(path))) continue;
    if (!taken.insert(is_stdout(path) ? "-" : path.lexically_normal()).second)
      fail("two outputs go to {}", path.string());
    if (is_stdout(path)) {
      is_stdout_taken_ = true;
      continue;
    }
    const StagedOutput trial(path, inputs_);
    refuse_case_file(path);
  }
}

TextStyle Outputs::style() const { return {takes_colour(stdout), arguments_.is_verbose}; }

void Outputs::show(const std::string& text) const {
  if (!is_stdout_taken_) print(text);
}

void Outputs::write(const fs::path& path, FunctionRef<std::string()> make) const {
  if (path.empty()) return;
  const std::string text = make();

  if (is_stdout(path)) return print(text);
  if (is_special(path)) return write_file(path, text);
  StagedOutput output(path, inputs_);
  write_file(output.path(), text);
  output.commit();
}

int Outputs::conclude(const Report& report, const std::string& json) {
  print_aside(errors_as_text(report, {takes_colour(stderr)}));
  for (const CaseResult& result : report.models)
    inputs_.insert(inputs_.end(), result.files.begin(), result.files.end());
  write(arguments_.json, [&] { return json.empty() ? to_json(report) : json; });
  write(arguments_.junit, [&] { return to_junit(report); });
  write(arguments_.html, [&] { return to_html(report); });
  write(arguments_.markdown, [&] { return to_markdown(report); });
  return static_cast<int>(report.verdict());
}

}  // namespace assay::cli
