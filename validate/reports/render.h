#pragma once

#include <string>

#include "validate/reports/report.h"

/// A report in each of its forms. Users' text stays text in all of them.
namespace assay {

struct TextStyle {
  bool has_colour = false;
  bool is_verbose = false;  ///< Lists every case and tensor, however many pass.
};

/// For a terminal. The causes of errors are left to `errors_as_text`.
std::string to_text(const CaseResult& result, const TextStyle& style = {});
std::string to_text(const Report& report, const TextStyle& style = {});
std::string to_text(const std::vector<Change>& changes);
/// Each unforeseen error in full; empty if there is none.
std::string errors_as_text(const Report& report, const TextStyle& style = {});

/// The results, of a lone case in detail, and then the errors.
std::string whole_text(const Report& report);

std::string to_junit(const Report& report);
/// A summary that fits a comment on a pull request.
std::string to_markdown(const Report& report);
/// One page that loads nothing else.
std::string to_html(const Report& report);

}  // namespace assay
