#include <algorithm>
#include <set>

#include "formats/tensors/hdf5_dataset.h"
#include "formats/tensors/readers.h"

namespace assay {
namespace {

using hdf5::checked;
using hdf5::Handle;
using hdf5::local_links;
using hdf5::open_object;

/// HDF5 walks nested groups by recursion.
constexpr int kMaxGroupDepth = 256;

bool has_link(hid_t group, const char* name) { return checked(H5Lexists(group, name, local_links())) > 0; }

Handle open_group(hid_t parent, const std::string& name) {
  Handle group = open_object(parent, name);
  if (H5Iget_type(group) != H5I_GROUP) fail("'{}' must be a group, but is a dataset", name);
  return group;
}

bool has_group(hid_t parent, const char* name) {
  return has_link(parent, name) && H5Iget_type(open_object(parent, name)) == H5I_GROUP;
}

struct Link {
  std::string path;
  bool is_hard = true;
};

std::vector<Link> links_of(hid_t group, bool nested) {
  std::vector<Link> links;
  const auto add = [](hid_t, const char* name, const H5L_info_t* info, void* found) -> herr_t {
    const Link& link = static_cast<std::vector<Link>*>(found)->emplace_back(Link{name, info->type == H5L_TYPE_HARD});
    return std::count(link.path.begin(), link.path.end(), '/') > kMaxGroupDepth ? 1 : 0;
  };
  const herr_t stopped = checked(nested ? H5Lvisit(group, H5_INDEX_NAME, H5_ITER_NATIVE, add, &links)
                                        : H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add, &links));
  if (stopped > 0) fail("groups are nested more than {} deep", kMaxGroupDepth);
  std::sort(links.begin(), links.end(), [](const Link& a, const Link& b) { return numbers_first(a.path, b.path); });
  return links;
}

std::vector<std::string> member_names(hid_t group) {
  std::vector<std::string> names;
  for (Link& link : links_of(group, /*nested=*/false)) names.push_back(std::move(link.path));
  return names;
}

/// Other groups are the user's own, but one that is nearly a role's would leave its tensors unjudged.
std::optional<Role> role_of_group(const std::string& name) {
  std::string plural = name.ends_with('s') ? name : name + 's';
  if (!plural.empty()) plural[0] = static_cast<char>(std::tolower(static_cast<uint8_t>(plural[0])));
  for (const Role role : {Role::input, Role::output, Role::intermediate}) {
    const char* group = kRoleGroups[static_cast<int>(role)];
    if (name == group) return role;
    if (plural == group || plural == to_string(role) + 's')
      fail("the group '{}' must be named '{}' to be read", name, group);
  }
  return std::nullopt;
}

void add_unread(hid_t root, const std::string& path, TensorFile& file) {
  for (const std::string& name : member_names(open_group(root, path + "/"))) {
    if (!role_of_group(name) && path + "/" + name != "/samples") file.unread.push_back(path + "/" + name);
  }
}

using Datasets = std::vector<hdf5::Dataset>;
using File = std::shared_ptr<const hdf5::InputFile>;

/// The open group of a record.
class RecordGroup {
 public:
  /// The root's path is empty.
  RecordGroup(const File& file, std::string path)
      : file_(*file), path_(std::move(path)), group_(open_group(file->root, path_.empty() ? "/" : path_)) {}

  /// All its datasets, at any depth.
  Datasets all(Role role) const {
    Datasets datasets;
    add_below(group_, "", role, datasets);
    return datasets;
  }

  /// Its inputs, outputs and intermediates.
  Datasets by_role() const {
    Datasets datasets;
    for (const std::string& name : member_names(group_)) {
      const auto place = [&] { return place_of("/"); };
      const std::optional<Role> role = within(place, [&] { return role_of_group(name); });
      if (role) add_below(within(place, [&] { return open_group(group_, name); }), "/" + name, *role, datasets);
    }
    return datasets;
  }

  /// Samsung ONE numbers its datasets, and keeps their names as attributes of /name.
  Datasets by_position(Role role) const {
    Datasets datasets = all(role);
    for (size_t i = 0; i < datasets.size(); ++i) {
      hdf5::Contents& contents = datasets[i].contents;
      if (contents.name != std::to_string(i)) fail("{} has '{}' where dataset {} should be", path_, contents.name, i);
      contents.position = static_cast<int>(i);
      if (!has_group(file_.root, "name")) continue;
      contents.name =
          hdf5::text_attribute(open_group(file_.root, "name"), contents.name.c_str()).value_or(contents.name);
    }
    return datasets;
  }

 private:
  std::string place_of(const std::string& member) const {
    return fmt::format("at {}{} in {}", path_, member, file_.path.string());
  }

  void add_below(hid_t group, const std::string& prefix, Role role, Datasets& datasets) const {
    for (const Link& link : links_of(group, /*nested=*/true)) {
      const std::string member = prefix + "/" + link.path;
      within([&] { return place_of(member); },
             [&] {
               const Handle object = open_object(group, link.path);
               if (H5Iget_type(object) == H5I_DATASET) {
                 datasets.push_back(hdf5::describe(object, role, link.path, member));
               } else if (!link.is_hard) {
                 fail("a soft link may lead only to a dataset here");
               }
             });
    }
  }

  const hdf5::InputFile& file_;
  std::string path_;
  Handle group_;
};

using List = Datasets (*)(const RecordGroup&);

TensorFile record_at(const File& file, const std::string& path, Layout layout, std::string format, List list) {
  std::vector<StoredTensor> tensors;
  for (const hdf5::Dataset& each : list({file, path})) tensors.push_back(stored_tensor(file, path, each));
  return single_record(std::move(tensors), layout, std::move(format));
}

/// Listing a small record takes far longer than running it, and most are asked for twice. So each is remembered, in a
/// few bytes for each tensor.
class Records {
 public:
  Records(File file, List list, size_t count) : file_(std::move(file)), list_(list), entries_(count) {}

  std::vector<StoredTensor> at(int64_t index, const std::string& path) {
    std::vector<StoredTensor> tensors;
    for (const Entry& entry : entries_at(index, path))
      tensors.push_back(stored_tensor(file_, path, {*entry.contents, entry.offset}));
    return tensors;
  }

 private:
  struct Entry {
    const hdf5::Contents* contents;
    std::optional<int64_t> offset;
  };

  const std::vector<Entry>& entries_at(int64_t index, const std::string& path) {
    const auto held = hdf5::lock();
    std::optional<std::vector<Entry>>& entries = entries_.at(index);
    if (entries) return *entries;
    const Datasets datasets = list_({file_, path});
    entries.emplace().reserve(datasets.size());
    for (const hdf5::Dataset& each : datasets)
      entries->push_back({&*distinct_.insert(each.contents).first, each.offset});
    return *entries;
  }

  File file_;
  List list_;
  std::set<hdf5::Contents> distinct_;
  std::vector<std::optional<std::vector<Entry>>> entries_;
};

/// One record per member of a group.
TensorFile records_below(const File& file, const std::string& group, std::string format, List list) {
  TensorFile all{.format = std::move(format), .ids = member_names(open_group(file->root, group))};
  all.record = [group, ids = std::make_shared<const std::vector<std::string>>(all.ids),
                records = std::make_shared<Records>(file, list, all.ids.size())](int64_t index) {
    return records->at(index, group + "/" + ids->at(index));
  };
  return all;
}

TensorFile open_one_layout(const File& file) {
  constexpr const char* kFormat = "HDF5, Samsung ONE";
  if (!has_group(open_group(file->root, "value"), "0")) {
    return record_at(file, "/value", Layout::per_sample, kFormat,
                     [](const RecordGroup& group) { return group.by_position(Role::unstated); });
  }
  return records_below(file, "/value", kFormat,
                       [](const RecordGroup& group) { return group.by_position(Role::input); });
}

TensorFile open_layout(const File& file) {
  const hid_t root = file->root;
  const auto by_role = [](const RecordGroup& group) { return group.by_role(); };
  const bool is_stacked = std::any_of(std::begin(kRoleGroups), std::end(kRoleGroups),
                                      [&](const char* name) { return has_group(root, name); });
  if (has_group(root, "samples")) {
    if (is_stacked) fail("it has both /samples and stacked tensors (/inputs, /outputs or /tensors): keep one layout");
    TensorFile samples = records_below(file, "/samples", "HDF5, per sample", by_role);
    add_unread(root, "", samples);
    if (!samples.ids.empty()) add_unread(root, "/samples/" + samples.ids[0], samples);
    return samples;
  }
  if (is_stacked) {
    TensorFile stacked = record_at(file, "", Layout::stacked, "HDF5, stacked", by_role);
    add_unread(root, "", stacked);
    return stacked;
  }
  if (has_group(root, "value")) return open_one_layout(file);
  if (has_group(root, "model_weights") || hdf5::text_attribute(root, "keras_version")) {
    fail("it is a Keras model, not a tensor file; to check that model, export it as a SavedModel");
  }
  return record_at(file, "", Layout::arrays, "HDF5, plain arrays",
                   [](const RecordGroup& group) { return group.all(Role::unstated); });
}

}  // namespace

TensorFile open_hdf5(const std::filesystem::path& path) {
  const auto held = hdf5::lock();
  const auto input = std::make_shared<const hdf5::InputFile>(path);
  const int64_t version = hdf5::integer_attribute(input->root, hdf5::kFormatVersionName).value_or(0);
  const std::string producer = hdf5::text_attribute(input->root, "producer").value_or("");
  if (version > hdf5::kFormatVersion) {
    fail("its format version is {} (from '{}'), but this assay reads up to {}: upgrade assay", version, producer,
         hdf5::kFormatVersion);
  }
  TensorFile file = open_layout(input);
  file.producer = producer;
  file.files = {path};
  return file;
}

}  // namespace assay
