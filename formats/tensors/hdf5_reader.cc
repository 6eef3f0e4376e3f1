#include <algorithm>

#include "formats/tensors/hdf5_api.h"
#include "formats/tensors/readers.h"

namespace assay {
namespace {

using hdf5::checked;
using hdf5::Handle;

/// HDF5 walks nested groups by recursion.
constexpr int kMaxGroupDepth = 256;

/// Link access that does not leave the file.
hid_t local_links() {
  static const hid_t access = [] {
    const hid_t list = checked(H5Pcreate(H5P_LINK_ACCESS));
    const auto refuse = [](const char*, const char*, const char*, const char*, unsigned*, hid_t, void*) -> herr_t {
      H5Epush2(H5E_DEFAULT, "", "", 0, H5E_ERR_CLS, H5E_LINK, H5E_TRAVERSE,
               "an external link leads to another file, which is not read");
      return -1;
    };
    checked(H5Pset_elink_cb(list, refuse, nullptr));
    return list;
  }();
  return access;
}

Handle open_object(hid_t parent, const std::string& name) {
  return Handle(H5Oopen(parent, name.c_str(), local_links()));
}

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

void require_readable_storage(hid_t dataset) {
  const Handle creation(H5Dget_create_plist(dataset));
  if (H5Pget_layout(creation) == H5D_VIRTUAL || checked(H5Pget_external_count(creation)) > 0) {
    fail("it uses external or virtual storage in other files, which are not read");
  }
  for (int i = checked(H5Pget_nfilters(creation)) - 1; i >= 0; --i) {
    char name[64] = "";
    const H5Z_filter_t filter = H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, sizeof name - 1, name, nullptr);
    if (H5Zfilter_avail(filter) <= 0) fail("its filter {} '{}' is not supported: use gzip or lzf", filter, name);
  }
}

Dims dims_of(hid_t dataset) {
  const Handle space(H5Dget_space(dataset));
  if (H5Sget_simple_extent_type(space) == H5S_NULL) fail("it has no shape (h5py.Empty)");
  std::vector<hsize_t> extent(checked(H5Sget_simple_extent_ndims(space)));
  checked(H5Sget_simple_extent_dims(space, extent.data(), nullptr));
  return {extent.begin(), extent.end()};
}

/// Parts that were never written read as zeros, so a tiny file could fill all memory. Deflate shrinks by 1032 at most.
void require_written(hid_t dataset, DType dtype, const Dims& dims) {
  constexpr int64_t kHarmlessElements = int64_t{1} << 24;
  constexpr int64_t kMaxCompression = 2048;
  const int64_t count = element_count(dims);
  if (count <= kHarmlessElements) return;
  const uint64_t stored = H5Dget_storage_size(dataset);
  hsize_t file_size = 0;
  checked(H5Fget_filesize(Handle(H5Iget_file_id(dataset)), &file_size));
  if (count / kMaxCompression * size_of(dtype) > std::min<uint64_t>(stored, file_size)) {
    fail("it claims to be {}, but only {} bytes of it were written", Type{dtype, dims}, stored);
  }
}

/// An open dataset, which keeps its file open.
struct Source {
  Tensor read(int64_t first_row, Dims block) const {
    return within(
        [&] { return place; },
        [&] {
          Tensor tensor(dtype, std::move(block));
          if (tensor.size() == 0) return tensor;
          const auto held = hdf5::lock();
          checked(H5Dread(dataset, hdf5::memory_type(dtype), hdf5::make_space(tensor.dims()),
                          hdf5::select_rows(dataset, first_row, tensor.dims()), H5P_DEFAULT, tensor.mutable_bytes()));
          normalize_booleans(tensor);
          return tensor;
        });
  }

  Handle dataset;
  DType dtype;
  Dims dims;
  std::string place;
};

StoredTensor describe(Handle dataset, Role role, const std::string& path, std::string place) {
  require_readable_storage(dataset);
  const DType dtype = hdf5::dtype_of_type(Handle(H5Dget_type(dataset)));
  const Dims dims = dims_of(dataset);
  require_written(dataset, dtype, dims);

  StoredTensor stored{role, hdf5::text_attribute(dataset, "name").value_or(path), std::nullopt, {dtype, dims}};
  const auto source = std::make_shared<const Source>(Source{std::move(dataset), dtype, dims, std::move(place)});
  stored.read = [source](const Type&) { return source->read(0, source->dims); };
  stored.read_rows = [source](int64_t begin, int64_t end) {
    Dims block = source->dims;
    block.at(0) = end - begin;
    return source->read(begin, std::move(block));
  };
  return stored;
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

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path)
      : path_(path), file_(H5Fopen(path.c_str(), H5F_ACC_RDONLY, hdf5::file_access())) {}

  hid_t root() const { return file_; }

  /// The datasets at any depth below a group.
  std::vector<StoredTensor> tensors_below(const std::string& group_path, Role role) const {
    const Handle group = open_group(file_, group_path);
    std::vector<StoredTensor> tensors;
    for (const Link& link : links_of(group, /*nested=*/true)) {
      const Location location{Location::Container::hdf5, path_,
                              (group_path == "/" ? "/" : group_path + "/") + link.path};
      const std::string place = fmt::format("at {} in {}", location.member, path_.string());
      within([&]() -> const std::string& { return place; },
             [&] {
               Handle object = open_object(group, link.path);
               if (H5Iget_type(object) == H5I_DATASET) {
                 tensors.emplace_back(describe(std::move(object), role, link.path, place)).location = location;
               } else if (!link.is_hard) {
                 fail("a soft link may lead only to a dataset here");
               }
             });
    }
    return tensors;
  }

  /// The inputs, outputs and intermediates below a sample's group, or with an empty path below the root.
  std::vector<StoredTensor> tensors_by_role(const std::string& path) const {
    std::vector<StoredTensor> tensors;
    for (const std::string& name : member_names(open_group(file_, path + "/"))) {
      const auto role = within([&] { return fmt::format("at {}/ in {}", path, path_.string()); },
                               [&] { return role_of_group(name); });
      if (!role) continue;
      for (StoredTensor& tensor : tensors_below(path + "/" + name, *role)) tensors.push_back(std::move(tensor));
    }
    return tensors;
  }

  /// Samsung ONE numbers its datasets, and keeps their names as attributes of /name.
  std::vector<StoredTensor> tensors_by_position(const std::string& path, Role role) const {
    std::vector<StoredTensor> tensors = tensors_below(path, role);
    for (size_t i = 0; i < tensors.size(); ++i) {
      StoredTensor& tensor = tensors[i];
      if (tensor.name != std::to_string(i)) fail("{} has '{}' where dataset {} should be", path, tensor.name, i);
      tensor.position = static_cast<int>(i);
      if (!has_group(file_, "name")) continue;
      tensor.name = hdf5::text_attribute(open_group(file_, "name"), tensor.name.c_str()).value_or(tensor.name);
    }
    return tensors;
  }

 private:
  std::filesystem::path path_;
  Handle file_;
};

/// One record per member of a group.
template <class List>
TensorFile records_below(hid_t root, const std::string& group, std::string format, List list) {
  TensorFile file{.format = std::move(format), .ids = member_names(open_group(root, group))};
  file.record = [group, ids = file.ids, list](int64_t index) {
    const auto held = hdf5::lock();
    return list(group + "/" + ids.at(index));
  };
  return file;
}

TensorFile open_one_layout(const std::shared_ptr<const Reader>& reader) {
  constexpr const char* kFormat = "HDF5, Samsung ONE";
  if (!has_group(open_group(reader->root(), "value"), "0")) {
    return single_record(reader->tensors_by_position("/value", Role::unstated), Layout::per_sample, kFormat);
  }
  return records_below(reader->root(), "/value", kFormat,
                       [reader](const std::string& path) { return reader->tensors_by_position(path, Role::input); });
}

TensorFile open_layout(const std::shared_ptr<const Reader>& reader) {
  const hid_t root = reader->root();
  const bool is_stacked = std::any_of(std::begin(kRoleGroups), std::end(kRoleGroups),
                                      [&](const char* name) { return has_group(root, name); });
  if (has_group(root, "samples")) {
    if (is_stacked) fail("it has both /samples and stacked tensors (/inputs, /outputs or /tensors): keep one layout");
    TensorFile file = records_below(root, "/samples", "HDF5, per sample",
                                    [reader](const std::string& path) { return reader->tensors_by_role(path); });
    add_unread(root, "", file);
    if (!file.ids.empty()) add_unread(root, "/samples/" + file.ids[0], file);
    return file;
  }
  if (is_stacked) {
    TensorFile file = single_record(reader->tensors_by_role(""), Layout::stacked, "HDF5, stacked");
    add_unread(root, "", file);
    return file;
  }
  if (has_group(root, "value")) return open_one_layout(reader);
  if (has_group(root, "model_weights") || hdf5::text_attribute(root, "keras_version")) {
    fail("it is a Keras model, not a tensor file; to check that model, export it as a SavedModel");
  }
  return single_record(reader->tensors_below("/", Role::unstated), Layout::arrays, "HDF5, plain arrays");
}

}  // namespace

TensorFile open_hdf5(const std::filesystem::path& path) {
  const auto held = hdf5::lock();
  const auto reader = std::make_shared<const Reader>(path);
  const int64_t version = hdf5::integer_attribute(reader->root(), hdf5::kFormatVersionName).value_or(0);
  const std::string producer = hdf5::text_attribute(reader->root(), "producer").value_or("");
  if (version > hdf5::kFormatVersion) {
    fail("its format version is {} (from '{}'), but this assay reads up to {}: upgrade assay", version, producer,
         hdf5::kFormatVersion);
  }
  TensorFile file = open_layout(reader);
  file.producer = producer;
  file.files = {path};
  return file;
}

}  // namespace assay
