#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "validate/options.h"
#include "validate/result.h"

namespace assay {

/// What assay.toml says of a case.
struct CaseSettings {
  Options options;
  std::optional<double> timeout;
  Verdict expected = Verdict::pass;
  std::string expected_because;
};

/// An assay.toml, which docs/zoo.md describes.
class Config {
 public:
  /// Fails, with the line, on bad syntax, an unknown key or a value of the wrong kind.
  explicit Config(const std::filesystem::path& path);

  /// Applies the keys outside `[cases]`, and then the tables that match the name, in the order of the file.
  void apply(const std::string& name, CaseSettings& settings) const;
  /// Fails if a `[cases]` table matches none of the names.
  void require_known_cases(const std::vector<std::string>& names) const;

 private:
  struct Document;
  std::shared_ptr<const Document> document_;
};

}  // namespace assay
