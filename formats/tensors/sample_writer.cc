#include "formats/tensors/sample_writer.h"

#include <algorithm>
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

Handle link_creation() {
  Handle list(H5Pcreate(H5P_LINK_CREATE));
  checked(H5Pset_create_intermediate_group(list, 1));
  checked(H5Pset_char_encoding(list, H5T_CSET_UTF8));
  return list;
}

/// `taken` holds the paths that are in use below `parent`.
Handle create_dataset(hid_t parent, const NamedTensor& named, const Dims& dims, std::set<std::string>& taken) {
  if (named.tensor.is_list()) fail("'{}' is a list of tensors, which a reference file cannot hold", named.name);
  if (named.role == Role::unstated) fail("'{}' must be an input, an output or an intermediate", named.name);
  const std::string stem = fmt::format("{}/{}", kRoleGroups[static_cast<int>(named.role)], link_name(named.name));
  std::string path = stem;
  while (!taken.insert(path).second) path += fmt::format("_{}", taken.size());

  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  checked(H5Pset_obj_track_times(creation, false));  // So that equal tensors give equal files.
  Handle dataset(H5Dcreate2(parent, path.c_str(), hdf5::memory_type(named.tensor.dtype()), hdf5::make_space(dims),
                            link_creation(), creation, H5P_DEFAULT));
  hdf5::set_attribute(dataset, "name", named.name);
  return dataset;
}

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
  std::vector<Column> columns;
};

SampleWriter::SampleWriter(const std::filesystem::path& path, const std::string& producer) {
  writing(path, [&] {
    state_ = std::make_unique<State>(
        State{path, Handle(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, hdf5::file_access()))});
    hdf5::set_attribute(state_->file, hdf5::kFormatVersionName, hdf5::kFormatVersion);
    hdf5::set_attribute(state_->file, "producer", producer.empty() ? producer_name() : producer);
  });
}

SampleWriter::~SampleWriter() = default;

void SampleWriter::add_sample(const std::string& id, std::span<const NamedTensor> tensors) {
  writing(state_->path, [&] {
    const std::string path = "samples/" + link_name(id);
    const Handle group(H5Gcreate2(state_->file, path.c_str(), link_creation(), H5P_DEFAULT, H5P_DEFAULT));
    std::set<std::string> taken;
    for (const NamedTensor& named : tensors) {
      Handle dataset = create_dataset(group, named, named.tensor.dims(), taken);
      hdf5::write_rows(dataset, 0, named.tensor);
      checked(H5Dclose(dataset.release()));  // Small writes are buffered until here.
    }
  });
}

void SampleWriter::add_rows(std::span<const NamedTensor> tensors, int64_t samples, int64_t total_samples) {
  writing(state_->path, [&] {
    std::set<std::string> taken;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Tensor& tensor = tensors[i].tensor;
      if (i == state_->columns.size()) {
        Dims dims = tensor.dims();
        if (!dims.empty()) dims[0] = dims[0] / samples * total_samples;
        state_->columns.push_back({create_dataset(state_->file, tensors[i], dims, taken)});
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
    checked(H5Fclose(state_->file.release()));
  });
}

}  // namespace assay
