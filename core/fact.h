#pragma once

#include <optional>
#include <vector>

#include "core/tensor.h"

namespace assay {

/// Inference follows the elements of tensors up to this size, which covers shapes, axes and scalars.
inline constexpr int64_t kMaxTrackedElements = 64;

/// Everything that is known about a value before a run.
struct Fact {
  Fact() = default;
  Fact(Type type) : type(std::move(type)) {}
  Fact(const Tensor& tensor) : type(tensor.type()), known(tensor) {}

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }

  /// The elements of a known tensor, as integers.
  std::optional<Dims> ints() const;
  /// One entry per element of a small integer or boolean tensor of static shape, each as far as it is known.
  std::optional<std::vector<Dim>> elements() const;
  /// The element of a one-element tensor, as far as it is known.
  Dim element() const;

  /// Known tensors compare by their bits.
  bool operator==(const Fact& other) const;

  Type type;
  Tensor known;              ///< The whole value, if it is known.
  std::vector<Dim> partial;  ///< Otherwise, if any element is known or symbolic, all of them.
};

}  // namespace assay
