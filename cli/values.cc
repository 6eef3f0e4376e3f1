#include "cli/values.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace assay::cli {
namespace {

template <class T>
std::optional<T> parse_whole(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

[[noreturn]] void fail_as_not(std::string_view text, std::string_view kind) { fail("'{}' is not {}", text, kind); }

}  // namespace

int64_t parse_count(std::string_view text, int64_t lowest, int64_t highest) {
  const std::optional<int64_t> count = parse_whole<int64_t>(text);
  if (count && *count >= lowest && *count <= highest) return *count;
  fail_as_not(
      text, fmt::format("a whole number from {}{}", lowest, highest < INT64_MAX ? fmt::format(" to {}", highest) : ""));
}

uint64_t parse_seed(std::string_view text) {
  if (const std::optional<uint64_t> seed = parse_whole<uint64_t>(text)) return *seed;
  fail_as_not(text, "a whole number from 0");
}

double parse_number(std::string_view text) {
  const double number = parse_whole<double>(text).value_or(-1);
  if (!std::isfinite(number) || number < 0) fail_as_not(text, "a finite number from 0");
  return number;
}

double parse_seconds(std::string_view text) {
  const double seconds = parse_number(text);
  if (seconds == 0) fail_as_not(text, "a number of seconds above 0");
  return seconds;
}

int64_t parse_bytes(std::string_view text) {
  const size_t unit = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string_view suffix = text.substr(std::min(unit + 1, text.size()));
  const size_t power = unit < text.size() ? std::string_view("KMGT").find(std::toupper(text[unit])) + 1 : 0;
  const double bytes = parse_whole<double>(text.substr(0, unit)).value_or(0) * std::pow(1024, power);
  if (power == 0 || !(suffix.empty() || suffix == "B" || suffix == "iB") || bytes < 1 || bytes > 1e18) {
    fail_as_not(text, "a size such as 512M or 4G");
  }
  return static_cast<int64_t>(bytes);
}

Shard parse_shard(std::string_view text) {
  const size_t slash = text.find('/');
  if (slash == std::string_view::npos) fail_as_not(text, "of the form I/N, such as 1/4");
  return {parse_count(text.substr(0, slash), 0), parse_count(text.substr(slash + 1), 1)};
}

std::pair<std::string, std::string> parse_pair(std::string_view text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos || equals == 0) fail_as_not(text, "of the form NAME=VALUE");
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

Dims parse_dims(std::string_view text) {
  constexpr std::string_view kSeparators = ",x []()";
  Dims dims;
  for (size_t at = 0; (at = text.find_first_not_of(kSeparators, at)) != std::string_view::npos;) {
    const std::string_view word = text.substr(at, text.find_first_of(kSeparators, at) - at);
    const int64_t length = word == "?" ? -1 : parse_whole<int64_t>(word).value_or(-2);
    if (length < -1) fail_as_not(text, "a shape such as 1,3,224,224");
    dims.push_back(length);
    at += word.size();
  }
  return dims;
}

}  // namespace assay::cli
