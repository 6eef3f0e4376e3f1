#pragma once

#include <filesystem>
#include <optional>
#include <string>

#define ASSAY_API __attribute__((visibility("default")))

/// The public C++ interface. Nothing here throws on bad input: the outcome is then `error`.
namespace assay::api {

/// In the order of the program's exit codes.
enum class Outcome { pass, fail, error };

struct Settings {
  /// With either, an element passes if |got - want| <= atol + rtol * |want|. Otherwise rounding noise is measured.
  std::optional<double> rtol, atol;
  std::string passes = "default";
};

struct Result {
  Outcome outcome = Outcome::error;
  std::string culprit;  ///< The first node at fault, if one was found.
  std::string text;     ///< What the program would print.
  std::string json;

  bool passed() const { return outcome == Outcome::pass; }
};

/// Judges a model against `reference` (by default the one beside it), or every case below a folder, in this process.
ASSAY_API Result check(const std::filesystem::path& model, const std::filesystem::path& reference = {},
                       const Settings& settings = {});

/// Runs two models on the inputs in `data` (by default on generated ones), and names the first node at fault.
ASSAY_API Result diff(const std::filesystem::path& source, const std::filesystem::path& converted,
                      const std::filesystem::path& data = {}, const Settings& settings = {});

}  // namespace assay::api
