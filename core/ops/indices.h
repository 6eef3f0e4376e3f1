#pragma once

#include "core/parallel.h"
#include "core/tensor.h"

namespace assay {

/// The indices of a gather or scatter as i64, in scratch memory. Each `resolve` checks every coordinate and turns them,
/// in place, into row-major positions; call one of them, once. Use this as a local variable only.
class Indices {
 public:
  /// With `strict`, a negative index is an error; otherwise it counts from the end.
  Indices(const Tensor& indices, bool strict);

  /// Each index is a position on one axis of this length.
  std::span<const int64_t> resolve_on_axis(int64_t length);
  /// The last axis of the indices holds the coordinates of one position in a box of shape `dims`.
  /// `count` is the number of those tuples.
  std::span<const int64_t> resolve_tuples(std::span<const int64_t> dims, int64_t count);
  /// Each index replaces its own coordinate on `axis`, and so names an element of a tensor with `dims` and `strides`.
  std::span<const int64_t> resolve_elements(const Dims& dims, const Dims& strides, int axis);

 private:
  int64_t checked(int64_t index, int64_t length) const;

  const Tensor& tensor_;
  bool strict_;
  Scratch scratch_;
  int64_t* values_;
};

}  // namespace assay
