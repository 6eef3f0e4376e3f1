#pragma once

#include <hdf5.h>

#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "core/tensor.h"

/// HDF5's C API with ownership and exceptions, for the reader and the writer alone.
namespace assay::hdf5 {

/// Of the files that assay writes. It is the root's attribute of this name.
inline constexpr int64_t kFormatVersion = 1;
inline constexpr const char* kFormatVersionName = "assay_format_version";

/// Hold this around all calls: not every build of HDF5 is thread-safe. It also stops HDF5 from printing errors.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock();

/// Fails with the cause that HDF5 gives for its last error.
[[noreturn]] void fail_with_cause();

template <class Status>
Status checked(Status status) {
  if (status < 0) fail_with_cause();
  return status;
}

/// Owns an identifier of any kind.
class Handle {
 public:
  /// Fails if the call that returned `id` did.
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  ~Handle();

  operator hid_t() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_;
};

/// How elements of that type lie in memory, and in the files that assay writes.
Handle memory_type(DType dtype);
/// The element type of a dataset's type. Fails for strings, records and the like.
DType dtype_of_type(hid_t type);

Handle make_space(const Dims& dims);
/// The dataset's space, with a block of shape `dims` selected that starts at `first_row`.
Handle select_rows(hid_t dataset, int64_t first_row, const Dims& dims);
void write_rows(hid_t dataset, int64_t first_row, const Tensor& tensor);
Handle file_access();

/// Nothing if the attribute is absent or of another kind.
std::optional<std::string> text_attribute(hid_t object, const char* name);
std::optional<int64_t> integer_attribute(hid_t object, const char* name);
void set_attribute(hid_t object, const char* name, const std::string& text);
void set_attribute(hid_t object, const char* name, int64_t number);

}  // namespace assay::hdf5
