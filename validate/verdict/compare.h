#pragma once

#include <cmath>
#include <limits>
#include <optional>
#include <string>

#include "core/tensor.h"
#include "validate/options.h"
#include "validate/result.h"
#include "validate/verdict/blocks.h"

/// Comparing two tensors, element by element.
namespace assay {

/// The spacing of a float type.
struct FloatFormat {
  static FloatFormat of(DType dtype);
  /// Of whichever type has fewer digits.
  static FloatFormat coarser(DType a, DType b);

  /// The distance from `value` to its neighbour, and at least `tiny`.
  double ulp(double value) const;

  double epsilon;  ///< The ulp of 1.
  double tiny;     ///< Runtimes may flush anything smaller to zero.
};

/// Why two results cannot be compared at all: their kinds of element, shapes or lists' lengths differ.
std::optional<std::string> mismatch_of(const Tensor& got, const Tensor& want);

/// A tensor as it is; a list's elements, one after another.
Tensor flattened(const Tensor& value);

/// |got - want|, where NaN equals NaN and an infinity itself, and either is infinitely far from anything else.
template <class T>
T error_between(T got, T want) {
  const T error = std::abs(got - want);
  const bool got_nan = std::isnan(got), want_nan = std::isnan(want);
  const bool same = (got == want) | (got_nan & want_nan);
  return same ? 0 : std::isnan(error) ? std::numeric_limits<T>::infinity() : error;
}
/// That, for some elements of two tensors of one kind and size. Integers are subtracted exactly.
Block errors_between(const Tensor& got, const Tensor& want, Part part);

/// What a tolerance allows beside `want`.
inline double allowance(const Tolerance& tolerance, double want) {
  const double magnitude = std::abs(want);
  return tolerance.atol + tolerance.rtol * (std::isfinite(magnitude) ? magnitude : 0);
}
/// Whether just one of two tensors holds 16-bit floats.
bool only_one_is_narrow(const Tensor& a, const Tensor& b);
/// A few ulps: agreement that needs no further argument.
Tolerance screen_for(const Tensor& got, const Tensor& want);

/// The errors of one sample that exceed a tolerance. The tensors may hold other samples too.
struct Excess {
  /// Parts count from the sample's first element.
  Block wanted(Part part) const { return {want, {sample.first + part.first, part.size}}; }
  /// The other errors are zero.
  Block errors(Part part, const Block& wanted) const;

  const Tensor &got, &want;
  Tolerance tolerance;
  Part sample;
};

/// Sums over pairs of elements, from which a tensor's statistics follow.
struct Agreement {
  /// Of two tensors of one kind and size. Integers exceed any tolerance unless they are equal.
  static Agreement of(const Tensor& got, const Tensor& want, const Tolerance& tolerance);
  /// Counts the rows along the last axis, and those whose largest elements are at the same position.
  void add_top1(const Tensor& got, const Tensor& want);
  void add(const Agreement& other);
  void report(TensorResult& result) const;

  int64_t elements = 0, exceeding = 0, rows = 0, agreeing_rows = 0;
  double error_sum = 0, max_error = 0;
  bool has_floats = false;
  double max_ulps = 0, max_mixed_error = 0, products = 0, got_squares = 0, want_squares = 0;
};

}  // namespace assay
