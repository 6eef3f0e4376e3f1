// Constants, and the changes of type that decompress them.

#include <algorithm>
#include <array>

#include "core/limits.h"
#include "formats/openvino/importer.h"

namespace assay::openvino {
namespace {

// A type of which several elements share a byte. Each is widened to the smallest type that holds its values.
struct PackedType {
  std::string_view name;
  int bits;
  DType widened;
  std::array<float, 16> values;
};

constexpr PackedType kPackedTypes[] = {
    {"u1", 1, DType::u8, {0, 1}},
    {"u2", 2, DType::u8, {0, 1, 2, 3}},
    {"u4", 4, DType::u8, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}},
    {"i4", 4, DType::i8, {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1}},
    {"f4e2m1", 4, DType::f16, {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6}},
    {"nf4",
     4,
     DType::f32,
     {-1.0f, -0.6961928009986877f, -0.5250730514526367f, -0.39491748809814453f, -0.28444138169288635f,
      -0.18477343022823334f, -0.09105003625154495f, 0.0f, 0.07958029955625534f, 0.16093020141124725f,
      0.24611230194568634f, 0.33791524171829224f, 0.44070982933044434f, 0.5626170039176941f, 0.7229568362236023f,
      1.0f}},
};

Tensor unpack(const PackedType& type, const Dims& dims, std::string_view bytes) {
  const Tensor table = Tensor::of({16}, std::vector(type.values.begin(), type.values.end()), type.widened);
  Tensor tensor(type.widened, dims);
  const size_t width = size_of(type.widened);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int64_t bit = i * type.bits;
    const int shift = type.bits == 1 ? 7 - bit % 8 : bit % 8;  // Only u1 fills its bytes from the top.
    const int code = static_cast<uint8_t>(bytes[bit / 8]) >> shift & ((1 << type.bits) - 1);
    std::copy_n(table.bytes() + code * width, width, tensor.mutable_bytes() + i * width);
  }
  return tensor;
}

std::string_view stored_bytes(LayerReader& in, const Dims& dims, int64_t bits) {
  const int64_t offset = in.integer("offset"), size = in.integer("size"), count = element_count(dims);
  if (count > limits::kTensorBytes || size < (count * bits + 7) / 8) {
    fail("{} bytes are too few for the shape {}", size, to_string(dims));
  }
  return count == 0 ? std::string_view() : in.importer.weights()->range(offset, size);
}

Values import_constant(LayerReader& in) { return {in.b.constant(read_constant(in))}; }

Values import_convert(LayerReader& in) {
  const Expr x = in.input(0);
  const DType dtype = in.dtype("destination_type");
  if (in.layer.mark("decompression") && x->is_constant() && is_float(x->dtype()) &&
      size_of(dtype) > size_of(x->dtype())) {
    x->is_compressed = true;
  }
  return {x.cast(dtype)};
}

}  // namespace

Tensor read_constant(LayerReader& in) {
  const Dims dims = in.integers("shape");
  const std::string type = in.text("element_type");
  const auto* packed = std::ranges::find(kPackedTypes, type, &PackedType::name);
  if (packed != std::end(kPackedTypes)) return unpack(*packed, dims, stored_bytes(in, dims, packed->bits));

  const DType dtype = in.dtype("element_type");
  const std::string_view bytes = stored_bytes(in, dims, size_of(dtype) * 8);
  if (bytes.empty()) return {dtype, dims};
  // Any byte but 0 is true in the file, while ours must be 1.
  const DType stored = dtype == DType::boolean ? DType::u8 : dtype;
  return Tensor::view(stored, dims, bytes.data(), in.importer.weights()).cast(dtype);
}

Mappings constant_layers() {
  return {
      {"Const", import_constant},
      {"Constant", import_constant},
      {"Convert", import_convert},
      {"ConvertLike", [](LayerReader& in) -> Values { return {in.input(0).cast(in.input(1)->dtype())}; }},
  };
}

}  // namespace assay::openvino
