#include "validate/case.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/error.h"
#include "formats/paths.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

using Paths = std::vector<fs::path>;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// The name with its extension in lower case.
std::string plain_name(const fs::path& path) { return path.stem().string() + extension_of(path); }

/// Reports and data share the extensions .xml and .pb with models.
bool looks_like_model(const fs::path& path) {
  const std::string extension = extension_of(path);
  const std::string stem = path.stem().string();
  if (extension == ".pb") return stem != "fingerprint" && stem != "keras_metadata";
  if (extension != ".xml") return extension == ".onnx" || extension == ".pbtxt" || extension == ".ir";
  try {
    return stem == "model" || stem == "source" || first_bytes(path, 4096).find("<net") != std::string::npos;
  } catch (const Error&) {
    return true;  // Its case will say why it cannot be read.
  }
}

bool holds_model(const fs::path& folder) {
  const Paths entries = entries_of(folder);
  return std::any_of(entries.begin(), entries.end(), looks_like_model);
}

struct Contents {
  explicit Contents(const fs::path& folder) {
    for (const fs::path& entry : entries_of(folder)) {
      if (is_test_data_set(entry)) {
        has_test_data = true;
      } else if (is_folder(entry)) {
        (entry.filename() == "source" && holds_model(entry) ? sources : subfolders).push_back(entry);
      } else if (looks_like_model(entry)) {
        (entry.stem() == "source" ? sources : models).push_back(entry);
      } else if (plain_name(entry) == "reference.h5" || plain_name(entry) == "reference.npz") {
        references.push_back(entry);
      }
    }
    if (has_test_data && references.empty()) references.push_back(folder.empty() ? "." : folder);
  }

  Paths models, sources, references, subfolders;
  bool has_test_data = false;
};

/// Empty if there is none.
fs::path only_one(const Paths& paths, std::string_view kind) {
  if (paths.size() <= 1) return paths.empty() ? fs::path() : paths[0];
  std::vector<std::string> names;
  for (const fs::path& path : paths) names.push_back(path.filename().string());
  fail("{} holds more than one {}: {}", paths[0].parent_path().string(), kind, fmt::to_string(fmt::join(names, ", ")));
}

/// The first of the usual names that is there, else the only file.
fs::path choose(const Paths& paths, std::initializer_list<std::string_view> usual_names, std::string_view kind) {
  for (const std::string_view name : usual_names) {
    const auto found =
        std::find_if(paths.begin(), paths.end(), [&](const fs::path& path) { return plain_name(path) == name; });
    if (found != paths.end()) return *found;
  }
  return only_one(paths, kind);
}

fs::path model_in(const fs::path& folder, const Contents& contents) {
  fs::path model =
      choose(contents.models, {"model.onnx", "model.pb", "model.pbtxt", "model.xml", "saved_model.pb"}, "model");
  if (model.empty()) fail("{} holds no model (.onnx, .pb, .pbtxt, .xml or .ir)", folder.string());
  return model;
}

}  // namespace

fs::path find_model(const fs::path& path) { return is_folder(path) ? model_in(path, Contents(path)) : path; }

Case find_case(const fs::path& path) {
  std::error_code error;
  if (!fs::exists(fs::status(path, error))) fail("cannot read {}: {}", path.string(), error.message());
  const bool is_case_folder = is_folder(path);
  const Contents contents(is_case_folder ? path : path.parent_path());
  Case found{is_case_folder ? model_in(path, contents) : path,
             choose(contents.references, {"reference.h5", "reference.npz"}, "reference")};
  if (found.model.stem() != "source") found.source = find_model(only_one(contents.sources, "source"));
  return found;
}

Paths find_case_folders(const fs::path& root) {
  Paths cases;
  // Each folder comes with those above it, so that a link back to one of them is not followed.
  std::vector<std::pair<fs::path, std::set<fs::path>>> pending = {{root, {}}};
  while (!pending.empty()) {
    auto [folder, above] = std::move(pending.back());
    pending.pop_back();
    if (!above.insert(fs::canonical(folder)).second) continue;
    Contents contents(folder);
    if (!contents.models.empty() || !contents.references.empty()) {
      cases.push_back(folder);
    } else {  // With no model beside it, a folder named "source" is no origin.
      std::copy_if(contents.sources.begin(), contents.sources.end(), std::back_inserter(contents.subfolders),
                   is_folder);
    }
    for (const fs::path& subfolder : contents.subfolders) pending.emplace_back(subfolder, above);
  }
  std::sort(cases.begin(), cases.end());
  return cases;
}

}  // namespace assay
