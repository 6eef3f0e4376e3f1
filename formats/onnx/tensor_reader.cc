#include "formats/onnx/tensor_reader.h"

#include <algorithm>
#include <charconv>

#include "assay_onnx.pb.h"
#include "core/limits.h"
#include "core/ops/ops.h"
#include "core/signature.h"
#include "core/tensor_list.h"
#include "formats/common/wire.h"
#include "formats/onnx/messages.h"
#include "formats/onnx/onnx.h"

namespace assay::onnx {
namespace {

using wire::Field;
using wire::Fields;

/// The last occurrence of a field; empty if there is none.
std::string_view bytes_of(std::string_view message, int number) {
  std::string_view bytes;
  for (const Field& field : Fields(message)) {
    if (field.number() == number) bytes = field.bytes();
  }
  return bytes;
}

uint64_t parse_count(std::string_view key, std::string_view text) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) fail("the external data's {} is '{}'", key, text);
  return count;
}

void require_size(size_t found, size_t needed, const Dims& dims, DType dtype) {
  if (found != needed) fail("{}{} needs {} bytes, but {} are stored", dtype, to_string(dims), needed, found);
}

Tensor view_of(DType dtype, Dims dims, std::string_view bytes, std::shared_ptr<const void> owner) {
  // Kernels rely on booleans being 0 or 1.
  const bool has_odd_booleans =
      dtype == DType::boolean && std::any_of(bytes.begin(), bytes.end(), [](char byte) { return (byte & ~1) != 0; });
  if (has_odd_booleans) return Tensor::view(DType::u8, std::move(dims), bytes.data(), std::move(owner)).cast(dtype);
  return Tensor::view(dtype, std::move(dims), bytes.data(), std::move(owner));
}

}  // namespace

/// The fields of a TensorProto.
struct TensorReader::Parts {
  explicit Parts(std::string_view message);

  std::string_view name;
  Dims dims;
  int64_t type_code = 0;
  bool is_external = false;
  Texts external_entries;
  Texts pieces;                   // Little-endian elements: the raw data, or floats, which may come in several runs.
  size_t piece_width = 0;         // Of those floats.
  std::vector<int64_t> integers;  // Also the bits of 16-bit floats.
};

TensorReader::Parts::Parts(std::string_view message) {
  std::string_view raw;
  for (const Field& field : Fields(message)) {
    switch (field.number()) {
      case proto::Tensor::kNameFieldNumber:
        name = field.bytes();
        break;
      case proto::Tensor::kDimsFieldNumber:
        field.append_to(dims);
        break;
      case proto::Tensor::kDataTypeFieldNumber:
        type_code = field.integer();
        break;
      case proto::Tensor::kRawDataFieldNumber:
        raw = field.bytes();
        break;
      case proto::Tensor::kFloatDataFieldNumber:
      case proto::Tensor::kDoubleDataFieldNumber:
        piece_width = field.number() == proto::Tensor::kFloatDataFieldNumber ? sizeof(float) : sizeof(double);
        pieces.push_back(field.fixed(piece_width));
        break;
      case proto::Tensor::kInt32DataFieldNumber:
      case proto::Tensor::kInt64DataFieldNumber:
      case proto::Tensor::kUint64DataFieldNumber:
        field.append_to(integers);
        break;
      case proto::Tensor::kExternalDataFieldNumber:
        external_entries.push_back(field.bytes());
        break;
      case proto::Tensor::kDataLocationFieldNumber:
        is_external = field.integer() == 1;
        break;
      case proto::Tensor::kSegmentFieldNumber:
        fail("tensors in segments are not supported");
    }
  }
  if (raw.empty()) return;
  pieces = {raw};
  piece_width = 0;
  integers.clear();
}

NamedTensor TensorReader::read(std::string_view message) {
  Parts parts(message);
  return within([&] { return fmt::format("in the tensor '{}'", parts.name); },
                [&] {
                  return NamedTensor{parts.name, decode(parts)};
                });
}

Tensor TensorReader::decode(Parts& parts) {
  const DType dtype = dtype_from_code(parts.type_code);
  const int64_t count = element_count(parts.dims);
  if (count > limits::kTensorBytes / static_cast<int64_t>(size_of(dtype))) {
    fail("{}{} is past the limit of {} bytes", dtype, to_string(parts.dims), limits::kTensorBytes);
  }
  const size_t size = count * size_of(dtype);
  if (parts.is_external) return read_external(parts, dtype, size);

  const bool is_wide_float = dtype == DType::f32 || dtype == DType::f64;
  if ((parts.piece_width != 0 && (!is_wide_float || parts.piece_width != size_of(dtype))) ||
      (!parts.integers.empty() && is_wide_float)) {
    fail("the elements are stored in a field that is not for {}", dtype);
  }
  if (!parts.integers.empty()) {
    require_size(parts.integers.size() * size_of(dtype), size, parts.dims, dtype);
    Tensor tensor(dtype, std::move(parts.dims));
    convert_elements(parts.integers.data(), DType::i64, tensor.mutable_bytes(), is_float(dtype) ? DType::u16 : dtype,
                     count);
    return tensor;
  }

  size_t stored = 0;
  for (const std::string_view piece : parts.pieces) stored += piece.size();
  require_size(stored, size, parts.dims, dtype);
  if (parts.pieces.size() == 1) return view_of(dtype, std::move(parts.dims), parts.pieces[0], owner_);
  Tensor tensor(dtype, std::move(parts.dims));
  char* next = tensor.mutable_data<char>();
  for (const std::string_view piece : parts.pieces) next = std::copy(piece.begin(), piece.end(), next);
  return tensor;
}

Tensor TensorReader::read_external(Parts& parts, DType dtype, size_t size) {
  if (path_.empty()) fail("a model in memory cannot have external data: give its path instead");
  std::string_view location;
  uint64_t offset = 0;
  for (const std::string_view entry : parts.external_entries) {
    const std::string_view key = bytes_of(entry, proto::Tensor::Entry::kKeyFieldNumber);
    const std::string_view value = bytes_of(entry, proto::Tensor::Entry::kValueFieldNumber);
    if (key == "location") location = value;
    if (key == "offset") offset = parse_count(key, value);
    if (key == "length") require_size(parse_count(key, value), size, parts.dims, dtype);
  }
  if (location.empty()) fail("the external data has no location");

  auto file = external_.find(location);
  if (file == external_.end()) {
    file = external_.emplace(location, MappedFile::open(companion_file(path_, location))).first;
  }
  return view_of(dtype, std::move(parts.dims), file->second->range(offset, size), file->second);
}

NamedTensor TensorReader::read_sparse(std::string_view message) {
  const auto [name, values] = read(bytes_of(message, proto::SparseTensor::kValuesFieldNumber));
  const Tensor indices = read(bytes_of(message, proto::SparseTensor::kIndicesFieldNumber)).tensor;
  Dims dims;
  for (const Field& field : Fields(message)) {
    if (field.number() == proto::SparseTensor::kDimsFieldNumber) field.append_to(dims);
  }
  // A vector of indices holds flat positions.
  const Tensor shape = Tensor::i64s(indices.rank() == 1 ? Dims{element_count(dims)} : dims);
  const Tensor dense = compute(op::kSparseToDense, {indices, shape, values, Tensor::zeros(values.dtype(), {})});
  return {name, dense.reshaped(dims)};
}

std::vector<std::filesystem::path> TensorReader::external_files() const {
  std::vector<std::filesystem::path> paths;
  for (const auto& [location, file] : external_) paths.push_back(file->path());
  return paths;
}

std::string_view TensorReader::name_of(std::string_view message) {
  return bytes_of(message, proto::Tensor::kNameFieldNumber);
}

std::string_view TensorReader::name_of_sparse(std::string_view message) {
  return name_of(bytes_of(message, proto::SparseTensor::kValuesFieldNumber));
}

namespace {

std::vector<Tensor> read_elements(TensorReader& reader, std::string_view container) {
  std::vector<Tensor> elements;
  for (const Field& field : Fields(container)) {
    if (field.number() == proto::Container::kTensorValuesFieldNumber) {
      elements.push_back(reader.read(field.bytes()).tensor);
    } else if (field.number() > proto::Container::kTensorValuesFieldNumber &&
               field.number() != proto::Container::kSequenceValueFieldNumber) {
      fail("expected a sequence or an optional of tensors");
    }
  }
  return elements;
}

OnnxValue read_container(TensorReader& reader, std::string_view message, DType expected) {
  const std::string_view sequence = bytes_of(message, proto::Container::kSequenceValueFieldNumber);
  const std::vector<Tensor> elements = read_elements(reader, sequence.empty() ? message : sequence);
  if (!sequence.empty() && elements.empty()) fail("an optional that holds an empty sequence is not supported");
  const DType dtype = elements.empty() ? expected : elements[0].dtype();
  for (const Tensor& element : elements) {
    if (element.dtype() != dtype) fail("the sequence holds both {} and {}", dtype, element.dtype());
  }
  return {std::string(bytes_of(message, proto::Container::kNameFieldNumber)), as_tensor(TensorList(elements), dtype)};
}

}  // namespace
}  // namespace assay::onnx

namespace assay {

OnnxValue read_onnx_value(const std::filesystem::path& path, const Type& expected) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  onnx::TensorReader reader(file, path);
  return within([&] { return "in " + path.string(); },
                [&]() -> OnnxValue {
                  if (expected.is_list) return onnx::read_container(reader, file->contents(), expected.dtype);
                  auto [name, tensor] = reader.read(file->contents());
                  return {std::string(name), std::move(tensor)};
                });
}

}  // namespace assay
