#include <nanobind/ndarray.h>

#include "core/tensor_list.h"
#include "formats/onnx/onnx.h"
#include "python/bindings.h"
#include "validate/case.h"

namespace assay::python {
namespace {

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = dtype == DType::boolean ? Code::Bool
                    : dtype == DType::bf16  ? Code::Bfloat
                    : is_float(dtype)       ? Code::Float
                    : is_unsigned(dtype)    ? Code::UInt
                                            : Code::Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

using DenseArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

Tensor view_of_dense(const DenseArray& array) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (dlpack_type(static_cast<DType>(i)) != array.dtype()) continue;
    return Tensor::view(static_cast<DType>(i), {array.shape_ptr(), array.shape_ptr() + array.ndim()}, array.data(),
                        nullptr);
  }
  fail("an array must hold booleans, integers or real floats");
}

}  // namespace

Tensor view_of(nb::handle array) {
  DenseArray dense;
  if (nb::try_cast(array, dense, /*convert=*/false)) return view_of_dense(dense);
  const nb::object made = nb::module_::import_("numpy").attr("asarray")(array);
  const nb::object native = made.attr("astype")(made.attr("dtype").attr("newbyteorder")("="), "C");
  if (!nb::try_cast(native, dense))
    fail("expected an array of numbers, but found {}", nb::repr(made.attr("dtype")).c_str());
  return view_of_dense(dense).copy();
}

nb::object to_numpy(const Tensor& tensor) {
  if (!tensor) return nb::none();
  if (tensor.is_list()) {
    nb::list elements;
    for (int64_t i = 0; i < tensor.list().length(); ++i) elements.append(to_numpy(tensor.list()[i].copy()));
    return elements;
  }
  auto* kept = new Tensor(tensor.dtype() == DType::bf16 ? tensor.cast(DType::f32) : tensor);
  const nb::capsule owner(kept, [](void* address) noexcept { delete static_cast<Tensor*>(address); });
  const std::vector<size_t> shape(kept->dims().begin(), kept->dims().end());
  return nb::ndarray<nb::numpy>(kept->mutable_bytes(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_type(kept->dtype()))
      .cast();
}

ModelArgument::ModelArgument(nb::handle value) {
  if (value.is_none()) return;
  if (nb::isinstance<LoadedModel>(value)) {
    source = nb::cast<const LoadedModel&>(value).model;
  } else if (nb::isinstance<nb::bytes>(value)) {
    const auto bytes = nb::borrow<nb::bytes>(value);
    const auto owned = std::make_shared<const std::string>(bytes.c_str(), bytes.size());
    parsed_ = read_onnx_bytes(*owned, owned);
    source = parsed_;
  } else {
    source = find_model(nb::cast<std::filesystem::path>(value));
  }
}

std::vector<NamedTensor> record_argument(nb::handle record) {
  static const std::map<std::string, Role> kRoles = {
      {"inputs", Role::input}, {"outputs", Role::output}, {"tensors", Role::intermediate}, {"", Role::unstated}};
  std::vector<NamedTensor> tensors;
  for (const nb::handle entry : record) {
    const auto name = nb::cast<std::string>(entry[1]);
    const Tensor tensor =
        within([&] { return fmt::format("in the array '{}'", name); }, [&] { return view_of(nb::object(entry[2])); });
    tensors.push_back({kRoles.at(nb::cast<std::string>(entry[0])), name, tensor});
  }
  return tensors;
}

DataSource data_argument(nb::handle value) {
  if (value.is_none()) return {};
  if (!nb::isinstance<nb::tuple>(value)) return nb::cast<std::filesystem::path>(value);
  std::vector<std::vector<NamedTensor>> records;
  for (const nb::handle record : value[1]) {
    // The library may keep what it is given, so each tensor gets an owner. The caller holds the arrays throughout.
    for (NamedTensor& entry : records.emplace_back(record_argument(record))) {
      const Tensor& view = entry.tensor;
      if (!view.owns_elements())
        entry.tensor = Tensor::view(view.dtype(), view.dims(), view.bytes(), std::make_shared<char>());
    }
  }
  return tensors_in_memory(std::move(records), nb::cast<bool>(value[0]) ? Layout::arrays : Layout::per_sample);
}

}  // namespace assay::python
