#include "formats/tensors/editor.h"

#include <fmt/format.h>

#include <deque>

#include "formats/files.h"
#include "formats/onnx/onnx.h"
#include "formats/producer.h"
#include "formats/tensors/hdf5_api.h"
#include "formats/tensors/libzip.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

using hdf5::checked;
using hdf5::Handle;

std::string to_npy(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::bf16 || tensor.is_list()) fail("NumPy's files cannot hold {}", tensor.type());
  std::string header = fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}{})}}", to_string(dtype)[0],
                                   size_of(dtype), fmt::join(tensor.dims(), ", "), tensor.rank() == 1 ? "," : "");
  constexpr size_t kLeadBytes = 10, kAlignment = 64;
  header.append(kAlignment - 1 - (kLeadBytes + header.size()) % kAlignment, ' ') += '\n';
  std::string bytes("\x93NUMPY\x01\x00", 8);
  bytes += {static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  return (bytes + header).append(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
}

using Replacements = std::vector<Replacement>;

void replace_in_npz(const fs::path& path, const Replacements& replacements) {
  std::deque<std::string> contents;  // libzip reads them when it closes the archive.
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(ASSAY_ZIP(zip_open)(path.c_str(), 0, nullptr),
                                                         ASSAY_ZIP(zip_discard));
  if (!archive) fail("the archive cannot be opened");
  for (const auto& [location, tensor] : replacements) {
    const std::string& bytes = contents.emplace_back(to_npy(tensor));
    zip_source_t* source = ASSAY_ZIP(zip_source_buffer)(archive.get(), bytes.data(), bytes.size(), 0);
    if (ASSAY_ZIP(zip_file_add)(archive.get(), location.member.c_str(), source, ZIP_FL_OVERWRITE) < 0) {
      ASSAY_ZIP(zip_source_free)(source);
      fail("{}", ASSAY_ZIP(zip_strerror)(archive.get()));
    }
  }
  if (ASSAY_ZIP(zip_close)(archive.get()) != 0) fail("{}", ASSAY_ZIP(zip_strerror)(archive.get()));
  std::ignore = archive.release();
}

herr_t copy_attribute(hid_t from, const char* name, const H5A_info_t*, void* to) try {
  const Handle attribute(H5Aopen(from, name, H5P_DEFAULT));
  const Handle type(H5Aget_type(attribute)), space(H5Aget_space(attribute));
  std::vector<std::byte> value(H5Tget_size(type) * checked(H5Sget_simple_extent_npoints(space)) + 1);
  checked(H5Aread(attribute, type, value.data()));
  const Handle copy(H5Acreate2(*static_cast<hid_t*>(to), name, type, space, H5P_DEFAULT, H5P_DEFAULT));
  const herr_t status = H5Awrite(copy, type, value.data());
  H5Dvlen_reclaim(type, space, H5P_DEFAULT, value.data());
  return status;
} catch (const std::exception&) {
  return -1;
}

/// Makes a new dataset, since the shape may differ and other links may lead to the old one.
void replace_dataset(hid_t file, const std::string& member, const Tensor& tensor) {
  if (tensor.is_list()) fail("a reference file cannot hold a list of tensors");
  const Handle old(H5Oopen(file, member.c_str(), H5P_DEFAULT));
  checked(H5Ldelete(file, member.c_str(), H5P_DEFAULT));
  Handle dataset(H5Dcreate2(file, member.c_str(), hdf5::memory_type(tensor.dtype()), hdf5::make_space(tensor.dims()),
                            H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  hid_t target = dataset;
  checked(H5Aiterate2(old, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, copy_attribute, &target));
  hdf5::write_rows(dataset, 0, tensor);
  checked(H5Dclose(dataset.release()));
}

void replace_in_hdf5(const fs::path& path, const Replacements& replacements) {
  const auto held = hdf5::lock();
  Handle file(H5Fopen(path.c_str(), H5F_ACC_RDWR, hdf5::file_access()));
  for (const auto& [location, tensor] : replacements) replace_dataset(file, location.member, tensor);
  if (hdf5::text_attribute(file, "producer") != producer_name()) hdf5::set_attribute(file, "producer", producer_name());
  if (!hdf5::integer_attribute(file, hdf5::kFormatVersionName)) {
    hdf5::set_attribute(file, hdf5::kFormatVersionName, hdf5::kFormatVersion);
  }
  checked(H5Fclose(file.release()));
}

/// All of `replacements` lie in the one file that `copy` stands for.
void replace_in(const fs::path& copy, const Replacements& replacements) {
  const auto& [location, tensor] = replacements.back();
  switch (location.container) {
    case Location::Container::hdf5:
      return replace_in_hdf5(copy, replacements);
    case Location::Container::npz:
      return replace_in_npz(copy, replacements);
    case Location::Container::onnx:
      return write_onnx_value({location.member, tensor}, copy);
    default:
      return write_file(copy, to_npy(tensor));
  }
}

}  // namespace

const fs::path& TensorFileEditor::copy_of(const fs::path& file) {
  fs::path& copy = copies_[file];
  if (!copy.empty()) return copy;
  copy = staged_ ? staged_->add(file) : staged_.emplace(file).path();
  write_file(copy, MappedFile::open(file)->contents());
  fs::permissions(copy, fs::status(file).permissions() | fs::perms::owner_write);
  return copy;
}

void TensorFileEditor::replace(const std::vector<Replacement>& replacements) {
  std::map<fs::path, Replacements> by_file;
  for (const Replacement& replacement : replacements) {
    const Location& location = replacement.location;
    if (location.container == Location::Container::none) fail("tensors in memory cannot be recorded again");
    by_file[location.file].push_back(replacement);
  }
  for (const auto& entry : by_file) {
    const fs::path& copy = copy_of(entry.first);
    within([&] { return "while writing " + entry.first.string(); }, [&] { replace_in(copy, entry.second); });
  }
}

void TensorFileEditor::commit() {
  if (staged_) staged_->commit();
}

}  // namespace assay
