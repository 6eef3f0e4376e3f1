#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/dim.h"
#include "core/dtype.h"

namespace assay {

/// The shape of a tensor that exists; also any short list of integers.
using Dims = std::vector<int64_t>;

/// The product of `dims`. Fails if one is negative or the product overflows.
int64_t element_count(std::span<const int64_t> dims);
/// Row-major strides, in elements.
Dims strides_of(std::span<const int64_t> dims);
/// "[1,3,224,224]".
std::string to_string(std::span<const int64_t> dims);
inline std::string to_string(const Dims& dims) { return to_string(std::span<const int64_t>(dims)); }
/// Maps [-rank, rank) onto [0, rank), and fails outside it.
int normalize_axis(int64_t axis, int rank);

/// What is known about a shape before a run: perhaps not even its rank.
class Shape {
 public:
  Shape() = default;  ///< Unknown rank.
  Shape(std::vector<Dim> dims) : dims_(std::move(dims)), has_rank_(true) {}
  Shape(const Dims& dims) : dims_(dims.begin(), dims.end()), has_rank_(true) {}
  static Shape of(std::initializer_list<Dim> dims) { return std::vector<Dim>(dims); }
  static Shape scalar() { return of({}); }
  static Shape of_rank(int rank) { return std::vector<Dim>(rank); }

  bool has_rank() const { return has_rank_; }
  /// Fails if the rank is unknown.
  int rank() const;
  bool has_rank(int rank) const { return has_rank_ && static_cast<int>(dims_.size()) == rank; }
  /// Empty if the rank is unknown.
  const std::vector<Dim>& dims() const { return dims_; }
  std::vector<Dim>& dims() { return dims_; }
  /// A negative axis counts from the end; a bad one fails. Unknown if the rank is.
  Dim operator[](int64_t axis) const;

  bool is_static() const;
  /// Fails unless `is_static()`.
  Dims static_dims() const;
  Dim element_count() const;
  /// Whether a tensor of shape `dims` fits: equal rank, and equal lengths where they are numbers.
  bool accepts(std::span<const int64_t> dims) const;

  bool operator==(const Shape&) const = default;

 private:
  std::vector<Dim> dims_;
  bool has_rank_ = false;
};

/// "[batch,?,3]"; "[*]" for an unknown rank.
std::string to_string(const Shape& shape);
bool provably_equal(const Shape& a, const Shape& b);
/// What follows when both describe the same thing; nothing if they contradict each other.
std::optional<Dim> merge(Dim a, Dim b);
std::optional<Shape> merge(const Shape& a, const Shape& b);
/// What holds whichever of the two applies.
Shape generalize(const Shape& a, const Shape& b);
/// NumPy broadcasting. Fails on a provable mismatch.
Shape broadcast(const Shape& a, const Shape& b);

/// The type of a value: a tensor, or a list of tensors that each fit `dtype` and `shape`.
struct Type {
  DType dtype = DType::f32;
  Shape shape;
  bool is_list = false;

  /// A tensor whose shape is all numbers.
  bool is_static() const { return !is_list && shape.is_static(); }
  bool operator==(const Type&) const = default;
};

/// "f32[batch,3]" or "list<f32[3]>".
std::string to_string(const Type& type);

}  // namespace assay

template <>
struct fmt::formatter<assay::Shape> : assay::FormatAsString {};
template <>
struct fmt::formatter<assay::Type> : assay::FormatAsString {};
