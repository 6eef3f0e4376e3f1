#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "core/shape.h"
#include "validate/reports/report.h"

/// The values of options, as people type them. Each function fails with what it expected.
namespace assay::cli {

int64_t parse_count(std::string_view text, int64_t lowest, int64_t highest = INT64_MAX);
uint64_t parse_seed(std::string_view text);
/// Finite, and not negative.
double parse_number(std::string_view text);
double parse_seconds(std::string_view text);
/// "512M", "4G" or "4GB".
int64_t parse_bytes(std::string_view text);

/// "2/4".
Shard parse_shard(std::string_view text);
/// "name=value".
std::pair<std::string, std::string> parse_pair(std::string_view text);
/// "1,3,224,224", "[1,3,224,224]" or "1x3x224x224". "?" and -1 leave a length open.
Dims parse_dims(std::string_view text);

}  // namespace assay::cli
