#pragma once

#include <cassert>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "core/shape.h"

namespace assay {

class TensorList;

/// Uninitialized memory, aligned to 64 bytes. Fails with Error when there is none.
std::shared_ptr<std::byte> allocate_bytes(size_t size);

/// A dense row-major array, or a list of them (see `is_list`). Copies share the elements.
/// Only the code that made a tensor writes to it; from then on it is immutable.
class Tensor {
 public:
  Tensor() = default;  ///< No tensor: converts to false.
  /// Uninitialized elements. Fails past the limits on rank and size.
  Tensor(DType dtype, Dims dims);
  explicit Tensor(std::shared_ptr<const TensorList> list, DType dtype);
  /// Elements that stay where they are, at any alignment, for as long as `owner` lives (a mapped file, say).
  /// With no owner, the caller keeps them alive.
  static Tensor view(DType dtype, Dims dims, const void* data, std::shared_ptr<const void> owner);
  static Tensor zeros(DType dtype, Dims dims);

  /// Copies `values`, converting them to `dtype`.
  template <class T>
  static Tensor of(Dims dims, const std::vector<T>& values, DType dtype = dtype_of<T>()) {
    Tensor tensor(dtype, std::move(dims));
    assert(tensor.size() == static_cast<int64_t>(values.size()));
    convert_elements(values.data(), dtype_of<T>(), tensor.mutable_bytes(), dtype, tensor.size());
    return tensor;
  }
  template <class T>
  static Tensor scalar(T value, DType dtype = dtype_of<T>()) {
    Tensor tensor(dtype, {});
    convert_elements(&value, dtype_of<T>(), tensor.mutable_bytes(), dtype, 1);
    return tensor;
  }
  /// A vector of i64.
  static Tensor i64s(const Dims& values) { return of({static_cast<int64_t>(values.size())}, values); }

  explicit operator bool() const { return size_ >= 0; }
  DType dtype() const { return dtype_; }
  const Dims& dims() const { return dims_; }
  int rank() const { return static_cast<int>(dims_.size()); }
  /// A negative axis counts from the end.
  int64_t dim(int axis) const { return dims_[axis < 0 ? axis + rank() : axis]; }
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * size_of(dtype_); }
  Type type() const;

  /// The elements where they lie, perhaps misaligned. Use this to copy, pack or write large weights.
  const std::byte* bytes() const { return data_; }
  std::byte* mutable_bytes() { return data_; }
  /// The elements, aligned for `T`. Misaligned mapped weights are copied once, on first use.
  template <class T>
  const T* data() const {
    const bool aligned = reinterpret_cast<uintptr_t>(data_) % alignof(T) == 0;
    return reinterpret_cast<const T*>(aligned ? data_ : aligned_copy());
  }
  template <class T>
  T* mutable_data() {
    return reinterpret_cast<T*>(data_);
  }

  /// All elements, converted to `T` (not bool).
  template <class T>
  std::vector<T> to_vector() const {
    std::vector<T> values(size_);
    convert_elements(data_, dtype_, values.data(), dtype_of<T>(), size_);
    return values;
  }
  /// The element at a flat index, converted to `T`.
  template <class T>
  T at(int64_t index) const {
    T value;
    convert_elements(data_ + index * size_of(dtype_), dtype_, &value, dtype_of<T>(), 1);
    return value;
  }
  /// The only element, converted to `T`. Fails if there is not exactly one.
  template <class T>
  T item() const {
    if (size_ != 1) fail("expected one element, but found {}", type());
    return at<T>(0);
  }

  /// These three share the elements.
  Tensor reshaped(Dims dims) const;
  /// Positions [begin, end) of the first axis.
  Tensor rows(int64_t begin, int64_t end) const;
  /// One position of the first axis, without that axis.
  Tensor row(int64_t index) const;

  /// Shares the elements if the type is already `dtype`. Lists are converted element by element.
  Tensor cast(DType dtype) const;
  /// A tensor with elements of its own. Lists are immutable, so they are shared.
  Tensor copy() const;
  /// Points a tensor without an owner at other, aligned elements of the same shape.
  void rebind(const void* data) { data_ = static_cast<std::byte*>(const_cast<void*>(data)); }
  /// False for views whose elements may be overwritten later: `copy()` those to keep them.
  bool owns_elements() const { return owner_ != nullptr; }

  bool is_list() const { return is_list_; }
  const TensorList& list() const { return *static_cast<const TensorList*>(owner_.get()); }

 private:
  const std::byte* aligned_copy() const;

  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  Dims dims_;
  int64_t size_ = -1;
  DType dtype_ = DType::f32;
  bool is_list_ = false;
};

/// Same type, shape and bits (so 0.0 differs from -0.0, and a NaN equals itself).
bool identical(const Tensor& a, const Tensor& b);
/// Joins tensors of one type and shape along a new first axis. There must be at least one.
Tensor stack(std::span<const Tensor> tensors);

}  // namespace assay
