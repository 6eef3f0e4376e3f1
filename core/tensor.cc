#include "core/tensor.h"

#include <algorithm>
#include <mutex>

#include "core/kernels/row_kernel.h"
#include "core/limits.h"
#include "core/parallel.h"
#include "core/tensor_list.h"

namespace assay {
namespace {

// The owner of every tensor whose elements are not aligned for their type.
struct Misaligned {
  std::shared_ptr<const void> owner;
  const std::byte* start;
  size_t size;
  mutable std::once_flag copied;
  mutable std::shared_ptr<std::byte> copy;
};

bool is_aligned(const void* data, DType dtype) { return reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0; }

int64_t checked_size(DType dtype, const Dims& dims) {
  if (dims.size() > limits::kRank) fail("a tensor has {} axes, above the limit of {}", dims.size(), limits::kRank);
  const int64_t size = element_count(dims);
  if (size > limits::kTensorBytes / static_cast<int64_t>(size_of(dtype))) {
    fail("a tensor of type {}{} is above the limit of {} GiB", dtype, to_string(dims), limits::kTensorBytes >> 30);
  }
  return size;
}

Tensor cast_list(const TensorList& list, DType dtype) {
  std::vector<Tensor> elements(list.length());
  for (int64_t i = 0; i < list.length(); ++i) {
    if (list[i]) elements[i] = list[i].cast(dtype);
  }
  return as_tensor(TensorList(elements, list.element_shape), dtype);
}

}  // namespace

Tensor::Tensor(DType dtype, Dims dims) : dims_(std::move(dims)), size_(checked_size(dtype, dims_)), dtype_(dtype) {
  std::shared_ptr<std::byte> memory = allocate_bytes(byte_size());
  data_ = memory.get();
  owner_ = std::move(memory);
}

Tensor::Tensor(std::shared_ptr<const TensorList> list, DType dtype)
    : owner_(std::move(list)), size_(0), dtype_(dtype), is_list_(true) {}

Tensor Tensor::view(DType dtype, Dims dims, const void* data, std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.size_ = checked_size(dtype, dims);
  tensor.dims_ = std::move(dims);
  tensor.dtype_ = dtype;
  tensor.rebind(data);
  if (is_aligned(data, dtype)) {
    tensor.owner_ = std::move(owner);
    return tensor;
  }
  if (!owner) return tensor.copy();
  auto misaligned = std::make_shared<Misaligned>();
  misaligned->owner = std::move(owner);
  misaligned->start = tensor.data_;
  misaligned->size = tensor.byte_size();
  tensor.owner_ = std::move(misaligned);
  return tensor;
}

Tensor Tensor::zeros(DType dtype, Dims dims) {
  Tensor tensor(dtype, std::move(dims));
  std::memset(tensor.data_, 0, tensor.byte_size());
  return tensor;
}

const std::byte* Tensor::aligned_copy() const {
  if (is_aligned(data_, dtype_)) return data_;
  const auto& misaligned = *static_cast<const Misaligned*>(owner_.get());
  std::call_once(misaligned.copied, [&] {
    misaligned.copy = allocate_bytes(misaligned.size);
    std::memcpy(misaligned.copy.get(), misaligned.start, misaligned.size);
  });
  return misaligned.copy.get() + (data_ - misaligned.start);
}

Type Tensor::type() const { return is_list_ ? Type{dtype_, list().element_shape, true} : Type{dtype_, dims_}; }

Tensor Tensor::reshaped(Dims dims) const {
  if (is_list_ || checked_size(dtype_, dims) != size_) fail("cannot reshape {} to {}", type(), to_string(dims));
  Tensor result = *this;
  result.dims_ = std::move(dims);
  return result;
}

Tensor Tensor::rows(int64_t begin, int64_t end) const {
  if (dims_.empty() || begin < 0 || end < begin || end > dims_[0]) {
    fail("{} has no positions {} to {} on its first axis", type(), begin, end - 1);
  }
  Tensor result = *this;
  const int64_t row_size = dims_[0] == 0 ? 0 : size_ / dims_[0];
  result.dims_[0] = end - begin;
  result.size_ = row_size * (end - begin);
  result.data_ += begin * row_size * size_of(dtype_);
  return result;
}

Tensor Tensor::row(int64_t index) const {
  Tensor result = rows(index, index + 1);
  result.dims_.erase(result.dims_.begin());
  return result;
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  if (is_list_) return cast_list(list(), dtype);
  Tensor result(dtype, dims_);
  const RowKernel convert = cast_row(dtype_, dtype);
  parallel_for(size_, convert.nanoseconds, [&](int64_t begin, int64_t end) {
    convert(data_ + begin * size_of(dtype_), result.data_ + begin * size_of(dtype), end - begin);
  });
  return result;
}

Tensor Tensor::copy() const {
  if (is_list_ || !*this) return *this;
  Tensor result(dtype_, dims_);
  if (size_ > 0) std::memcpy(result.data_, data_, byte_size());
  return result;
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.size() != b.size() || a.dims() != b.dims() || a.is_list() != b.is_list()) {
    return false;
  }
  if (!a.is_list()) return a.size() <= 0 || a.bytes() == b.bytes() || !std::memcmp(a.bytes(), b.bytes(), a.byte_size());
  if (a.list().length() != b.list().length() || a.list().element_shape != b.list().element_shape) return false;
  for (int64_t i = 0; i < a.list().length(); ++i) {
    if (!identical(a.list()[i], b.list()[i])) return false;
  }
  return true;
}

Tensor stack(std::span<const Tensor> tensors) {
  const Tensor& first = tensors.front();
  Dims dims = first.dims();
  dims.insert(dims.begin(), static_cast<int64_t>(tensors.size()));
  Tensor result(first.dtype(), std::move(dims));
  std::byte* next = result.mutable_bytes();
  for (const Tensor& tensor : tensors) {
    if (tensor.is_list() || tensor.dtype() != first.dtype() || tensor.dims() != first.dims()) {
      fail("cannot stack {} on {}", tensor.type(), first.type());
    }
    next = std::copy_n(tensor.bytes(), tensor.byte_size(), next);
  }
  return result;
}

}  // namespace assay
