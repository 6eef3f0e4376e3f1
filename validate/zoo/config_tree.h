#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "validate/case.h"
#include "validate/zoo/config.h"

/// Which assay.toml files hold for a case. Each names cases as a run of its own folder would.
namespace assay {

/// What a run of `root` calls the case at the path `below` it, which is empty for the root itself.
std::string case_name(const std::filesystem::path& root, const std::string& below, bool is_only_case);

/// The files of a zoo: the root's, or `given` in its place, and those of the folders below it.
class ConfigTree {
 public:
  /// Fails on a mistake in the root's file.
  ConfigTree(std::filesystem::path root, const std::filesystem::path& given, std::span<const FoundCase> cases);

  /// Applies the files from the root's down to the case's own. Fails on a mistake in one of them.
  void apply(const FoundCase& found, CaseSettings& settings) const;

 private:
  struct Folder {
    std::filesystem::path file;      ///< Empty if it has none.
    std::vector<std::string> cases;  ///< Their paths below it.
    std::optional<Config> config;
    std::string error;
  };

  void read(const std::string& name, Folder& folder) const;

  std::filesystem::path root_;
  std::map<std::string, Folder> folders_;  // By their paths below the root.
};

/// For a model on its own: applies `given`, or else the file beside the model.
void apply_config_of(const std::filesystem::path& model, const std::filesystem::path& given, CaseSettings& settings);

}  // namespace assay
