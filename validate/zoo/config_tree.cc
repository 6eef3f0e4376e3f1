#include "validate/zoo/config_tree.h"

#include "formats/paths.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

struct Split {
  std::string folder, below;
};

/// "a/b" lies in "" as "a/b", in "a" as "b", and in "a/b" as "".
std::vector<Split> splits_of(const std::string& name) {
  std::vector<Split> splits = {{"", name}};
  for (size_t slash = 0; (slash = name.find('/', slash)) != std::string::npos; ++slash) {
    splits.push_back({name.substr(0, slash), name.substr(slash + 1)});
  }
  if (!name.empty()) splits.push_back({name, ""});
  return splits;
}

fs::path file_in(const fs::path& folder) {
  std::error_code ignored;
  fs::path file = folder / "assay.toml";
  return fs::exists(fs::symlink_status(file, ignored)) ? file : fs::path();
}

}  // namespace

std::string case_name(const fs::path& root, const std::string& below, bool is_only_case) {
  return !below.empty() ? below : is_only_case ? name_of(root) : ".";
}

ConfigTree::ConfigTree(fs::path root, const fs::path& given, std::span<const FoundCase> cases)
    : root_(std::move(root)) {
  for (const FoundCase& found : cases) {
    for (const auto& [folder, below] : splits_of(found.name)) {
      const auto [entry, is_new] = folders_.try_emplace(folder);
      if (is_new) entry->second.file = folder.empty() && !given.empty() ? given : file_in(root_ / folder);
      if (!entry->second.file.empty()) entry->second.cases.push_back(below);
    }
  }
  for (auto& [name, folder] : folders_) {
    try {
      if (!folder.file.empty()) read(name, folder);
    } catch (const Error& error) {
      if (name.empty()) throw;
      folder.error = error.what();
    }
  }
}

void ConfigTree::read(const std::string& name, Folder& folder) const {
  std::vector<std::string> names;
  for (const std::string& below : folder.cases)
    names.push_back(case_name(root_ / name, below, folder.cases.size() == 1));
  folder.config.emplace(folder.file).require_known_cases(names);
}

void ConfigTree::apply(const FoundCase& found, CaseSettings& settings) const {
  for (const auto& [name, below] : splits_of(found.name)) {
    const Folder& folder = folders_.at(name);
    if (!folder.error.empty()) throw Error(folder.error);
    if (folder.config) folder.config->apply(case_name(root_ / name, below, folder.cases.size() == 1), settings);
  }
}

void apply_config_of(const fs::path& model, const fs::path& given, CaseSettings& settings) {
  const fs::path folder = fs::absolute(model).lexically_normal().parent_path();
  const fs::path file = given.empty() ? file_in(model.parent_path()) : given;
  if (file.empty()) return;
  const std::string below = folder.lexically_relative(fs::absolute(file).lexically_normal().parent_path());
  Config(file).apply(case_name(folder, below == "." ? "" : below, /*is_only_case=*/true), settings);
}

}  // namespace assay
