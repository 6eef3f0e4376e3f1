#pragma once

#include "core/tensor.h"

namespace assay {

/// Figures of a tensor's finite elements that do not depend on their order.
struct Summary {
  static Summary of(const Tensor& tensor);

  double rms = 0, mean = 0, peak = 0;
  bool has_floats = false;
};

/// How far one tensor is from another of its size.
struct Distance {
  static Distance between(const Tensor& tensor, const Tensor& reference);
  /// That of one epsilon of its type at each element of a tensor; zero for integers.
  static Distance of_rounding(const Summary& summary, DType dtype);
  /// The largest quotient of the three figures.
  double over(const Distance& noise) const;
  void raise_to(const Distance& other);

  double rms = 0, peak = 0;
  /// The mean of the elements' relative errors, each capped: it sees small elements beside large.
  double relative = 0;
};

}  // namespace assay
