#include "validate/case.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/parallel.h"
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

bool holds_model(const fs::path& folder) {
  const std::vector<FolderEntry> entries = entries_of(folder);
  return std::any_of(entries.begin(), entries.end(),
                     [](const FolderEntry& entry) { return looks_like_model(entry.path); });
}

struct Contents {
  explicit Contents(const fs::path& folder) : entries(entries_of(folder)) {
    bool has_test_data = false;
    for (const FolderEntry& entry : entries) {
      if (entry.is_test_data_set()) {
        has_test_data = true;
      } else if (entry.is_folder) {
        (entry.name == "source" && holds_model(entry.path) ? sources : subfolders).push_back(entry.path);
      } else if (looks_like_model(entry.path)) {
        (entry.path.stem() == "source" ? sources : models).push_back(entry.path);
      } else if (plain_name(entry.path) == "reference.h5" || plain_name(entry.path) == "reference.npz") {
        references.push_back(entry.path);
      }
    }
    if (has_test_data) references.push_back(folder.empty() ? "." : folder);
  }

  std::vector<FolderEntry> entries;
  Paths models, sources, references, subfolders;
};

/// Empty if there is none.
fs::path only_one(const Paths& paths, std::string_view kind) {
  if (paths.size() <= 1) return paths.empty() ? fs::path() : paths[0];
  std::vector<std::string> names;
  for (const fs::path& path : paths) names.push_back(path.filename().string());
  fail("{} holds more than one {}: {}", paths[0].parent_path().string(), kind, fmt::to_string(fmt::join(names, ", ")));
}

/// The first of the usual names that is there, else the only model.
fs::path model_in(const fs::path& folder, const Contents& contents) {
  if (contents.models.empty()) fail("{} holds no model (.onnx, .pb, .pbtxt, .xml or .ir)", folder.string());
  for (const std::string_view name : {"model.onnx", "model.pb", "model.pbtxt", "model.xml", "saved_model.pb"}) {
    for (const fs::path& model : contents.models) {
      if (plain_name(model) == name) return model;
    }
  }
  return only_one(contents.models, "model");
}

/// Of two references, one would go unread, so the choice is the user's.
Case case_of(const fs::path& model, const Contents& contents, const fs::path& reference = {}, fs::path source = {}) {
  if (reference.empty() && contents.references.size() > 1) {
    fail("{} has more than one of reference.h5, reference.npz and test_data_set_N: keep one, or name it",
         model.string());
  }
  if (source.empty() && model.stem() != "source") source = only_one(contents.sources, "source");
  return {model, reference.empty() ? only_one(contents.references, "reference") : reference,
          source.empty() ? source : find_model(source)};
}

void add_sizes(const std::vector<FolderEntry>& entries, Case& files) {
  for (const FolderEntry& entry : entries) {
    std::error_code error;
    if (entry.is_folder && entry.name == "variables") add_sizes(entries_of(entry.path), files);
    const uintmax_t size = entry.is_folder ? 0 : fs::file_size(entry.path, error);
    if (!error)
      (entry.path == files.reference ? files.reference_bytes : files.model_bytes) += static_cast<int64_t>(size);
  }
}

/// A folder in the search for cases.
struct Visit {
  void look() try {
    Contents contents(found.folder);
    is_case = !contents.models.empty() || !contents.references.empty() ||
              !std::all_of(contents.sources.begin(), contents.sources.end(), is_folder);
    if (!is_case) {  // With no model beside it, a folder named "source" is no origin.
      contents.subfolders.insert(contents.subfolders.end(), contents.sources.begin(), contents.sources.end());
      // A link that leads nowhere may stand for cases, so it is visited, and is then an error.
      for (const FolderEntry& entry : contents.entries) {
        std::error_code ignored;
        if (!entry.is_folder && !fs::exists(entry.path, ignored)) contents.subfolders.push_back(entry.path);
      }
    }
    if (!contents.subfolders.empty() && !above.insert(fs::canonical(found.folder)).second) {
      is_case = false;
      return;
    }
    subfolders = contents.subfolders;
    if (!is_case) return;
    found.files = case_of(model_in(found.folder, contents), contents);
    add_sizes(contents.entries, found.files);
  } catch (const Error& error) {
    is_case = true;  // What cannot be listed may hold cases, so it is never passed over in silence.
    found.error = error.what();
  }

  FoundCase found;
  std::set<fs::path> above;  // So that a link back to one of these is not followed.
  bool is_case = false;
  Paths subfolders;
};

}  // namespace

bool looks_like_model(const fs::path& path) {
  const std::string extension = extension_of(path);
  const std::string stem = path.stem().string();
  if (extension == ".pb") return stem != "fingerprint" && stem != "keras_metadata";
  if (extension != ".xml") return extension == ".onnx" || extension == ".pbtxt" || extension == ".ir";
  try {
    return stem == "model" || stem == "source" || first_bytes(path, 4096).find("<net") != std::string::npos;
  } catch (const Error&) {
    std::error_code ignored;
    return fs::exists(fs::symlink_status(path, ignored));  // Its case will say why it cannot be read.
  }
}

fs::path find_model(const fs::path& path) { return is_folder(path) ? model_in(path, Contents(path)) : path; }

Case find_case(const fs::path& path, const fs::path& reference, const fs::path& source) {
  std::error_code error;
  if (!fs::exists(fs::status(path, error))) fail("cannot read {}: {}", path.string(), error.message());
  const bool is_case_folder = is_folder(path);
  const Contents contents(is_case_folder ? path : path.parent_path());
  return case_of(is_case_folder ? model_in(path, contents) : path, contents, reference, source);
}

std::vector<FoundCase> find_cases(const fs::path& root) {
  constexpr double kNanosecondsPerFolder = 20'000;
  std::vector<FoundCase> cases;
  for (std::vector<Visit> level = {{{root}}}, next; !level.empty(); level = std::exchange(next, {})) {
    parallel_for(level.size(), kNanosecondsPerFolder, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) level[i].look();
    });
    for (Visit& visit : level) {
      const std::string prefix = visit.found.name.empty() ? "" : visit.found.name + '/';
      for (const fs::path& folder : visit.subfolders) next.push_back({{folder, prefix + name_of(folder)}, visit.above});
      if (visit.is_case) cases.push_back(std::move(visit.found));
    }
  }
  std::sort(cases.begin(), cases.end(), [](const FoundCase& a, const FoundCase& b) { return a.name < b.name; });
  return cases;
}

}  // namespace assay
