#include "formats/tensors/sample_writer.h"

#include <algorithm>
#include <map>
#include <set>

#include "formats/producer.h"
#include "formats/tensors/hdf5_api.h"
#include "formats/tensors/readers.h"

namespace assay {
namespace {

using hdf5::checked;
using hdf5::Handle;

/// A link cannot hold every name, so the true one of a tensor is its attribute.
std::string link_name(std::string name) {
  std::replace(name.begin(), name.end(), '/', '_');
  return name.empty() || name == "." ? "_" : name;
}

hid_t link_creation() {
  static const hid_t creation = [] {
    const hid_t list = checked(H5Pcreate(H5P_LINK_CREATE));
    checked(H5Pset_char_encoding(list, H5T_CSET_UTF8));
    return list;
  }();
  return creation;
}

/// So that equal tensors give equal files.
hid_t without_times(hid_t list_class) {
  const hid_t list = checked(H5Pcreate(list_class));
  checked(H5Pset_obj_track_times(list, false));
  return list;
}

Handle create_group(hid_t parent, const std::string& name) {
  static const hid_t creation = without_times(H5P_GROUP_CREATE);
  return Handle(H5Gcreate2(parent, name.c_str(), link_creation(), creation, H5P_DEFAULT));
}

/// Makes the datasets of one record, in a group for each role.
class RecordWriter {
 public:
  explicit RecordWriter(hid_t parent) : parent_(parent) {}

  Handle create_dataset(const NamedTensor& named, const Dims& dims) {
    if (named.tensor.is_list()) fail("'{}' is a list of tensors, which a reference file cannot hold", named.name);
    if (named.role == Role::unstated) fail("'{}' must be an input, an output or an intermediate", named.name);
    if (!groups_.contains(named.role))
      groups_.emplace(named.role, create_group(parent_, kRoleGroups[static_cast<int>(named.role)]));
    std::string link = link_name(named.name);
    while (!taken_.emplace(named.role, link).second) link += fmt::format("_{}", taken_.size());

    static const hid_t creation = without_times(H5P_DATASET_CREATE);
    Handle dataset(H5Dcreate2(groups_.at(named.role), link.c_str(), hdf5::memory_type(named.tensor.dtype()),
                              hdf5::make_space(dims), link_creation(), creation, H5P_DEFAULT));
    hdf5::set_attribute(dataset, "name", named.name);
    return dataset;
  }

 private:
  hid_t parent_;
  std::map<Role, Handle> groups_;
  std::set<std::pair<Role, std::string>> taken_;
};

template <class Work>
void writing(const std::filesystem::path& path, const Work& work) {
  const auto held = hdf5::lock();
  within([&] { return "while writing " + path.filename().string(); }, work);
}

}  // namespace

struct SampleWriter::State {
  struct Column {
    Handle dataset;
    int64_t rows_written = 0;
  };

  std::filesystem::path path;
  Handle file;
  std::optional<Handle> samples;
  std::vector<Column> columns;
};

SampleWriter::SampleWriter(const std::filesystem::path& path, const std::string& producer) {
  writing(path, [&] {
    const Handle access = hdf5::file_access();
    // In the formats before HDF5 1.8, each small group takes a tree and a heap.
    checked(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18));
    const Handle creation(without_times(H5P_FILE_CREATE));
    state_ = std::make_unique<State>(State{path, Handle(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation, access))});
    hdf5::set_attribute(state_->file, hdf5::kFormatVersionName, hdf5::kFormatVersion);
    hdf5::set_attribute(state_->file, "producer", producer.empty() ? producer_name() : producer);
  });
}

SampleWriter::~SampleWriter() = default;

void SampleWriter::add_sample(const std::string& id, std::span<const NamedTensor> tensors) {
  writing(state_->path, [&] {
    if (!state_->samples) state_->samples.emplace(create_group(state_->file, "samples"));
    const Handle group = create_group(*state_->samples, link_name(id));
    RecordWriter record(group);
    for (const NamedTensor& named : tensors) {
      Handle dataset = record.create_dataset(named, named.tensor.dims());
      hdf5::write_rows(dataset, 0, named.tensor);
      checked(H5Dclose(dataset.release()));  // Small writes are buffered until here.
    }
  });
}

void SampleWriter::add_rows(std::span<const NamedTensor> tensors, int64_t samples, int64_t total_samples) {
  writing(state_->path, [&] {
    RecordWriter record(state_->file);
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Tensor& tensor = tensors[i].tensor;
      if (i == state_->columns.size()) {
        Dims dims = tensor.dims();
        if (!dims.empty()) dims[0] = dims[0] / samples * total_samples;
        state_->columns.push_back({record.create_dataset(tensors[i], dims)});
      }
      State::Column& column = state_->columns[i];
      hdf5::write_rows(column.dataset, column.rows_written, tensor);
      if (tensor.rank() > 0) column.rows_written += tensor.dim(0);
    }
  });
}

void SampleWriter::close() {
  writing(state_->path, [&] {
    for (State::Column& column : state_->columns) checked(H5Dclose(column.dataset.release()));
    if (state_->samples) checked(H5Gclose(state_->samples->release()));
    checked(H5Fclose(state_->file.release()));
  });
}

}  // namespace assay
