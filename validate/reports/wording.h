#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "validate/reports/report.h"

/// The phrases that all reports share. They hold users' text as it came: each report escapes it in its own way.
namespace assay {

/// Control characters, marks that reorder text and bytes that are not UTF-8 become escapes such as `\x1b`.
std::string printable(std::string_view text);
/// The same, but line breaks stay.
std::string printable_lines(std::string_view text);

/// What any exception means to a user.
std::string cause_of(const std::exception& error);

/// Three significant digits.
std::string figure(double value);
/// "12 ms", "1.4 s", "3 min 20 s".
std::string duration(double seconds);
/// "419 MB".
std::string byte_size(int64_t bytes);
/// "1 sample", "1,024 samples".
std::string counted(int64_t count, std::string_view noun);
/// "'a', 'b' and 20 more", or "none".
std::string quoted_list(const std::vector<std::string>& names);

/// "pass", "FAIL", "ERROR", or "xfail" for what assay.toml foresees.
std::string status_of(const CaseResult& result);
/// One line on what is wrong with a case; empty for a plain pass.
std::string headline(const CaseResult& result);
/// "12 cases: 10 passed, 1 failed, 1 error".
std::string tally(const Report& report);

struct Detail {
  std::string label, text;
};
/// Where and by how much a tensor differs.
std::vector<Detail> details_of(const TensorResult& tensor);
/// Culprits, the offending rule, what was not compared, and notes.
std::vector<Detail> details_of(const CaseResult& result);

}  // namespace assay
