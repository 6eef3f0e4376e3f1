#include "formats/tensors/hdf5_api.h"

#include <lzf.h>

#include <vector>

namespace assay::hdf5 {
namespace {

/// h5py's `compression="lzf"`, for reading. Its third parameter is the size of a chunk.
size_t expand_lzf(unsigned flags, size_t count, const unsigned* parameters, size_t size, size_t* capacity,
                  void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0 || count < 3 || parameters[2] == 0) return 0;
  void* expanded = H5allocate_memory(parameters[2], /*clear=*/false);
  if (expanded == nullptr) return 0;
  if (lzf_decompress(*buffer, size, expanded, parameters[2]) != parameters[2]) {
    H5free_memory(expanded);
    return 0;
  }
  H5free_memory(std::exchange(*buffer, expanded));
  return *capacity = parameters[2];
}

void start_library() {
  // Its exit handler crashes on a file that could not be closed, as on a full disk.
  H5dont_atexit();
  static constexpr H5Z_class2_t kLzf{H5Z_CLASS_T_VERS, 32000, 0, 1, "lzf", nullptr, nullptr, expand_lzf};
  H5Zregister(&kLzf);
}

Handle half_type(size_t exponent_bits) {
  const size_t mantissa_bits = 15 - exponent_bits;
  Handle type(H5Tcopy(H5T_NATIVE_FLOAT));
  checked(H5Tset_fields(type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits));
  checked(H5Tset_size(type, 2));
  checked(H5Tset_ebias(type, (size_t{1} << (exponent_bits - 1)) - 1));
  return type;
}

Handle boolean_type() {
  Handle type(H5Tenum_create(H5T_NATIVE_INT8));
  for (const int8_t value : {0, 1}) checked(H5Tenum_insert(type, value != 0 ? "TRUE" : "FALSE", &value));
  return type;
}

/// An attribute that holds one value of that class.
std::optional<Handle> open_attribute(hid_t object, const char* name, H5T_class_t type_class) {
  if (checked(H5Aexists(object, name)) == 0) return std::nullopt;
  Handle attribute(H5Aopen(object, name, H5P_DEFAULT));
  if (H5Tget_class(Handle(H5Aget_type(attribute))) != type_class) return std::nullopt;
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))) != 1) return std::nullopt;
  return attribute;
}

void write_attribute(hid_t object, const char* name, hid_t type, const void* value) {
  if (checked(H5Aexists(object, name)) > 0) checked(H5Adelete(object, name));
  const Handle attribute(H5Acreate2(object, name, type, make_space({}), H5P_DEFAULT, H5P_DEFAULT));
  checked(H5Awrite(attribute, type, value));
}

}  // namespace

std::unique_lock<std::recursive_mutex> lock() {
  static std::recursive_mutex mutex;
  static std::once_flag started;
  std::unique_lock held(mutex);
  std::call_once(started, start_library);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // A setting of each thread.
  return held;
}

void fail_with_cause() {
  std::string cause = "an unknown fault";
  const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);

  // The system's message is the one useful part of a long line about a failed call.
  constexpr std::string_view kLead = "error message = '";
  if (const size_t lead = cause.find(kLead); lead != std::string::npos) {
    cause.erase(0, lead + kLead.size());
    fail("{}", cause.substr(0, cause.find('\'')));
  }
  fail("HDF5: {}", cause);
}

Handle::~Handle() {
  if (id_ < 0) return;
  const auto held = lock();
  H5Idec_ref(id_);
}

Handle memory_type(DType dtype) {
  if (dtype == DType::boolean) return boolean_type();
  if (dtype == DType::f16) return half_type(5);
  if (dtype == DType::bf16) return half_type(8);
  if (is_float(dtype)) return Handle(H5Tcopy(dtype == DType::f32 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE));
  const hid_t integers[] = {H5T_NATIVE_INT8,  H5T_NATIVE_INT16,  H5T_NATIVE_INT32,  H5T_NATIVE_INT64,
                            H5T_NATIVE_UINT8, H5T_NATIVE_UINT16, H5T_NATIVE_UINT32, H5T_NATIVE_UINT64};
  return Handle(H5Tcopy(integers[static_cast<int>(dtype) - static_cast<int>(DType::i8)]));
}

DType dtype_of_type(hid_t type) {
  const size_t bits = 8 * H5Tget_size(type);
  std::optional<DType> dtype;
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
      dtype = parse_dtype(fmt::format("{}{}", H5Tget_sign(type) == H5T_SGN_NONE ? 'u' : 'i', bits));
      break;
    case H5T_FLOAT:
      dtype = bits == 16 && H5Tget_ebias(type) == 127 ? DType::bf16 : parse_dtype(fmt::format("f{}", bits));
      break;
    case H5T_ENUM:
      if (checked(H5Tequal(type, boolean_type())) > 0) dtype = DType::boolean;
      break;
    case H5T_STRING:
      fail("it holds text, not numbers");
    default:
      break;
  }
  if (!dtype) fail("its elements are not booleans, integers or floats of 8 to 64 bits");
  return *dtype;
}

Handle make_space(const Dims& dims) {
  const std::vector<hsize_t> extent(dims.begin(), dims.end());
  return Handle(dims.empty() ? H5Screate(H5S_SCALAR) : H5Screate_simple(extent.size(), extent.data(), nullptr));
}

Handle select_rows(hid_t dataset, int64_t first_row, const Dims& dims) {
  Handle space(H5Dget_space(dataset));
  if (dims.empty()) return space;
  const std::vector<hsize_t> count(dims.begin(), dims.end());
  std::vector<hsize_t> start(dims.size());
  start[0] = first_row;
  checked(H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
  return space;
}

void write_rows(hid_t dataset, int64_t first_row, const Tensor& tensor) {
  if (tensor.size() == 0) return;
  checked(H5Dwrite(dataset, memory_type(tensor.dtype()), make_space(tensor.dims()),
                   select_rows(dataset, first_row, tensor.dims()), H5P_DEFAULT, tensor.bytes()));
}

Handle file_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_fapl_sec2(access));  // Whatever the environment says: its descriptor is used too.
  // Locks fail on many network file systems, and assay never changes a file in place.
  checked(H5Pset_file_locking(access, /*use_file_locking=*/false, /*ignore_when_disabled=*/true));
  // h5py's chunks span many samples: with the default of 1 MB, each would be expanded again for every sample.
  checked(H5Pset_cache(access, 0, /*rdcc_nslots=*/10007, /*rdcc_nbytes=*/size_t{64} << 20, /*rdcc_w0=*/1));
  // Each sample's groups are visited once, so a cache that grows with its misses would only fill memory.
  H5AC_cache_config_t metadata{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  checked(H5Pget_mdc_config(access, &metadata));
  metadata.initial_size = metadata.min_size = 1 << 19;
  metadata.incr_mode = H5C_incr__off;
  checked(H5Pset_mdc_config(access, &metadata));
  return access;
}

std::optional<std::string> text_attribute(hid_t object, const char* name) {
  const std::optional<Handle> attribute = open_attribute(object, name, H5T_STRING);
  if (!attribute) return std::nullopt;
  const Handle type(H5Aget_type(*attribute));
  if (checked(H5Tis_variable_str(type)) > 0) {
    char* characters = nullptr;
    checked(H5Aread(*attribute, type, static_cast<void*>(&characters)));
    std::string text = characters != nullptr ? characters : "";
    H5free_memory(characters);
    return text;
  }
  std::string text(H5Tget_size(type), '\0');
  checked(H5Aread(*attribute, type, text.data()));
  return text.substr(0, text.find('\0'));
}

std::optional<int64_t> integer_attribute(hid_t object, const char* name) {
  const std::optional<Handle> attribute = open_attribute(object, name, H5T_INTEGER);
  if (!attribute) return std::nullopt;
  int64_t number = 0;
  checked(H5Aread(*attribute, H5T_NATIVE_INT64, &number));
  return number;
}

void set_attribute(hid_t object, const char* name, const std::string& text) {
  const Handle type(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(type, H5T_VARIABLE));
  checked(H5Tset_cset(type, H5T_CSET_UTF8));
  const char* characters = text.c_str();
  write_attribute(object, name, type, static_cast<const void*>(&characters));
}

void set_attribute(hid_t object, const char* name, int64_t number) {
  write_attribute(object, name, H5T_NATIVE_INT64, &number);
}

}  // namespace assay::hdf5
