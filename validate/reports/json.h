#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "validate/reports/report.h"

namespace assay {

struct Conversion;
struct Inspection;
struct ReducedCase;
struct RunSummary;

/// Each has a "version" and a "producer". JSON has no infinity or NaN, so the largest double stands for those.
std::string to_json(const Report& report);
std::string to_json(const Conversion& conversion);
std::string to_json(const ReducedCase& reduction);
std::string to_json(const RunSummary& summary);
std::string to_json(const Inspection& inspection);
std::string to_json(const std::map<std::string, std::vector<std::string>>& ops_by_format);

/// These fail, naming the label or the file, on what is no report, or one of a newer version.
Report parse_report(std::string_view text, const std::string& label);
Report read_report(const std::filesystem::path& path);

/// A binary form of a `CaseJob`, a `CaseResult` or a `CacheEntry`, which keeps names and paths that are not UTF-8.
template <class T>
std::string encode(const T& value);
template <class T>
T decode(std::string_view bytes);

}  // namespace assay
