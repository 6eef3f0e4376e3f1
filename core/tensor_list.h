#pragma once

#include <memory>
#include <vector>

#include "core/tensor.h"

namespace assay {

/// The one list type behind TensorArray, TensorList and ONNX sequences. It is persistent: `with` leaves the original
/// unchanged, shares most of it and takes logarithmic time, so a loop that fills a list stays near linear.
class TensorList {
 public:
  /// `length` slots that are all unset.
  explicit TensorList(int64_t length = 0, Shape element_shape = {});
  explicit TensorList(const std::vector<Tensor>& elements, Shape element_shape = {});

  int64_t length() const { return length_; }
  /// Converts to false for an unset slot. Requires an index within the length.
  const Tensor& operator[](int64_t index) const;
  /// Sets one slot (copying a tensor that does not own its elements), and grows the list to reach it.
  TensorList with(int64_t index, const Tensor& element) const;
  /// Drops slots from the end, or adds unset ones.
  TensorList resized(int64_t length) const;

  /// What every element must fit.
  Shape element_shape;

 private:
  struct Branch;
  std::shared_ptr<const Branch> root_;
  int64_t length_ = 0;
  int depth_ = 0;
};

inline Tensor as_tensor(TensorList list, DType dtype) {
  return Tensor(std::make_shared<const TensorList>(std::move(list)), dtype);
}

}  // namespace assay
