#include "core/shape.h"

#include <fmt/format.h>

#include <algorithm>

namespace assay {

int64_t element_count(std::span<const int64_t> dims) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t dim : dims) {
    if (dim < 0) fail("the shape {} has a negative length", to_string(dims));
    // Lengths beside a zero must not overflow either, because strides multiply them.
    if (dim == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, dim, &count)) {
      fail("the shape {} has too many elements", to_string(dims));
    }
  }
  return empty ? 0 : count;
}

Dims strides_of(std::span<const int64_t> dims) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * dims[axis - 1];
  return strides;
}

std::string to_string(std::span<const int64_t> dims) { return fmt::format("[{}]", fmt::join(dims, ",")); }

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

int Shape::rank() const {
  if (!has_rank_) fail("the rank of a tensor is needed here, but it is unknown; --shape can give an input's");
  return static_cast<int>(dims_.size());
}

Dim Shape::operator[](int64_t axis) const { return has_rank_ ? dims_[normalize_axis(axis, rank())] : Dim(); }

bool Shape::is_static() const {
  return has_rank_ && std::all_of(dims_.begin(), dims_.end(), [](Dim dim) { return dim.is_known(); });
}

Dims Shape::static_dims() const {
  if (!is_static()) fail("the shape {} must be fully known here", *this);
  Dims result(dims_.size());
  std::transform(dims_.begin(), dims_.end(), result.begin(), [](Dim dim) { return dim.value(); });
  return result;
}

Dim Shape::element_count() const {
  if (!has_rank_) return {};
  Dim count = 1;
  for (const Dim dim : dims_) count = count * dim;
  return count;
}

bool Shape::accepts(std::span<const int64_t> dims) const {
  return !has_rank_ || std::equal(dims_.begin(), dims_.end(), dims.begin(), dims.end(),
                                  [](Dim dim, int64_t length) { return !dim.is_known() || dim.is(length); });
}

std::string to_string(const Shape& shape) {
  return shape.has_rank() ? fmt::format("[{}]", fmt::join(shape.dims(), ",")) : "[*]";
}

bool provably_equal(const Shape& a, const Shape& b) {
  return a.has_rank() && a == b &&
         std::none_of(a.dims().begin(), a.dims().end(), [](Dim dim) { return dim.is_unknown(); });
}

std::optional<Dim> merge(Dim a, Dim b) {
  if (provably_different(a, b)) return std::nullopt;
  return a.is_unknown() || b.is_known() ? b : a;
}

std::optional<Shape> merge(const Shape& a, const Shape& b) {
  if (!a.has_rank()) return b;
  if (!b.has_rank()) return a;
  if (a.rank() != b.rank()) return std::nullopt;
  Shape result = a;
  for (size_t axis = 0; axis < a.dims().size(); ++axis) {
    const std::optional<Dim> dim = merge(a.dims()[axis], b.dims()[axis]);
    if (!dim) return std::nullopt;
    result.dims()[axis] = *dim;
  }
  return result;
}

Shape generalize(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank(a.rank())) return {};
  Shape result = a;
  for (size_t axis = 0; axis < a.dims().size(); ++axis) {
    if (a.dims()[axis] != b.dims()[axis]) result.dims()[axis] = Dim::unknown();
  }
  return result;
}

Shape broadcast(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return {};
  const bool a_is_longer = a.rank() >= b.rank();
  Shape result = a_is_longer ? a : b;
  const std::vector<Dim>& shorter = (a_is_longer ? b : a).dims();
  auto dim = result.dims().end() - static_cast<ptrdiff_t>(shorter.size());
  for (const Dim other : shorter) {
    if (dim->is(1) || (other.is_known() && !other.is(1) && !dim->is_known())) {
      *dim = other;
    } else if (!other.is(1) && *dim != other) {
      if (other.is_known()) fail("the shapes {} and {} do not broadcast", a, b);
      if (!dim->is_known()) *dim = Dim::broadcast_of(*dim, other);
    }
    ++dim;
  }
  return result;
}

std::string to_string(const Type& type) {
  const std::string element = to_string(type.dtype) + to_string(type.shape);
  return type.is_list ? "list<" + element + ">" : element;
}

}  // namespace assay
