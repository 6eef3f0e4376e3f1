#pragma once

#include <fmt/core.h>

#include <exception>
#include <string>
#include <utility>

namespace assay {

/// Bad input: a model, a tensor file or an option. The check states the fact; its callers add the place.
class Error : public std::exception {
 public:
  explicit Error(std::string cause) : text_(std::move(cause)) {}
  const char* what() const noexcept override { return text_.c_str(); }

  /// Appends a line such as "at Conv 'stem'" or "in model.onnx".
  void add_place(const std::string& place) { text_ += "\n  " + place; }

 private:
  std::string text_;
};

[[noreturn]] void fail_formatted(fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  fail_formatted(format, fmt::make_format_args(args...));
}

/// Runs `work`; if it throws Error, adds the place that `describe()` returns.
template <class Describe, class Work>
decltype(auto) within(const Describe& describe, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (Error& error) {
    error.add_place(describe());
    throw;
  }
}

/// Base of the fmt formatters of types that have a `to_string`.
struct FormatAsString : fmt::formatter<fmt::string_view> {
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(to_string(value), context);
  }
};

}  // namespace assay
