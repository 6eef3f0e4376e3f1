#include "formats/tensors/hdf5_dataset.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "formats/tensors/readers.h"

namespace assay::hdf5 {
namespace {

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

/// HDF5 reads for one thread at a time, and only from an open dataset. What needs no conversion is read without it.
class Source {
 public:
  Source(std::shared_ptr<const InputFile> file, std::string path, const Dataset& dataset)
      : file_(std::move(file)), path_(std::move(path)), dtype_(dataset.contents.dtype), offset_(dataset.offset) {}

  Tensor read(int64_t first_row, Dims block) const {
    return within([&] { return fmt::format("at {} in {}", path_, file_->path.string()); },
                  [&] {
                    Tensor tensor(dtype_, std::move(block));
                    if (tensor.size() == 0) return tensor;
                    offset_ ? copy(first_row, tensor) : convert(first_row, tensor);
                    normalize_booleans(tensor);
                    return tensor;
                  });
  }

 private:
  void copy(int64_t first_row, Tensor& tensor) const {
    const int64_t size = tensor.byte_size(), start = *offset_ + (first_row > 0 ? size / tensor.dim(0) * first_row : 0);
    for (int64_t done = 0; done < size;) {
      const int64_t count = pread(file_->descriptor, tensor.mutable_bytes() + done, size - done, start + done);
      if (count <= 0) fail("{}", count < 0 ? std::strerror(errno) : "the file ends before its elements do");
      done += count;
    }
  }

  void convert(int64_t first_row, Tensor& tensor) const {
    const auto held = lock();
    if (!dataset_) dataset_.emplace(open_object(file_->root, path_));
    checked(H5Dread(*dataset_, memory_type(dtype_), make_space(tensor.dims()),
                    select_rows(*dataset_, first_row, tensor.dims()), H5P_DEFAULT, tensor.mutable_bytes()));
  }

  std::shared_ptr<const InputFile> file_;
  std::string path_;
  DType dtype_;
  std::optional<int64_t> offset_;
  mutable std::optional<Handle> dataset_;  // Kept open for its cache of chunks.
};

}  // namespace

InputFile::InputFile(const std::filesystem::path& path)
    : path(path), root(H5Fopen(path.c_str(), H5F_ACC_RDONLY, file_access())) {
  void* handle = nullptr;
  checked(H5Fget_vfd_handle(root, H5P_DEFAULT, &handle));
  descriptor = *static_cast<int*>(handle);
}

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

Dataset describe(hid_t dataset, Role role, const std::string& name, std::string member) {
  require_readable_storage(dataset);
  const Handle type(H5Dget_type(dataset));
  const DType dtype = dtype_of_type(type);
  Dims dims = dims_of(dataset);
  require_written(dataset, dtype, dims);

  const haddr_t offset = H5Dget_offset(dataset);  // Only contiguous elements have one.
  const bool is_plain = offset <= INT64_MAX / 2 && checked(H5Tequal(type, memory_type(dtype))) > 0 &&
                        H5Dget_storage_size(dataset) / size_of(dtype) == static_cast<hsize_t>(element_count(dims));
  return {
      {role, text_attribute(dataset, "name").value_or(name), std::nullopt, std::move(member), dtype, std::move(dims)},
      is_plain ? std::optional<int64_t>(offset) : std::nullopt};
}

StoredTensor stored_tensor(std::shared_ptr<const InputFile> file, const std::string& group, const Dataset& dataset) {
  const Contents& contents = dataset.contents;
  StoredTensor stored{contents.role, contents.name, contents.position, {contents.dtype, contents.dims}};
  stored.location = {Location::Container::hdf5, file->path, group + contents.member};
  const auto source = std::make_shared<const Source>(std::move(file), stored.location.member, dataset);
  stored.read = [source, dims = contents.dims](const Type&) { return source->read(0, dims); };
  stored.read_rows = [source, dims = contents.dims](int64_t begin, int64_t end) {
    if (dims.empty() || end > dims[0]) fail("a tensor of shape {} has no row {}", to_string(dims), end - 1);
    Dims block = dims;
    block[0] = end - begin;
    return source->read(begin, std::move(block));
  };
  return stored;
}

}  // namespace assay::hdf5
