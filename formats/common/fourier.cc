#include "formats/common/fourier.h"

#include <algorithm>

#include "core/ops/shape_rules.h"
#include "formats/common/composites.h"

namespace assay::composite {
namespace {

// The whole spectrum of a real signal of this length, from its first half.
Expr mirrored_spectrum(Expr half, int64_t axis, Expr length) {
  Builder& b = half.builder();
  half = with_length(half, axis, length / 2 + 1);
  const Expr mirror =
      half.apply(op::kSlice, {((length - 1) / 2).reshape({1}), b.i64s({0}), b.i64s({axis}), b.i64s({-1})});
  return half.like(b.concat({half, mirror * b.constant(Tensor::i64s({1, -1}).cast(half->dtype()))}, axis));
}

}  // namespace

Expr with_length(Expr x, int64_t axis, Expr length) {
  Builder& b = x.builder();
  Dims is_end(2 * x->rank());
  is_end[x->rank() + axis] = 1;
  return x.apply(op::kPad, {(length - x.dim(axis)) * b.i64s(is_end), 0});
}

Expr as_complex(Expr real) { return with_length(real.unsqueeze({-1}), real->rank(), real.like(real.builder().i64(2))); }

Expr fourier(Expr x, const Dims& axes, const Dims& sizes, bool is_real, bool is_inverse) {
  Builder& b = x.builder();
  if (is_real && !is_inverse) x = as_complex(x);
  if (axes.empty() || sizes.size() != axes.size()) fail("there must be at least one axis, and one size for each");
  for (size_t i = 0; const int64_t axis : distinct_axes(axes, std::max(x->rank() - 1, 0))) {
    const int64_t size = sizes[i++];
    const bool is_halved = is_real && i == axes.size();
    if (is_halved && is_inverse) {
      x = mirrored_spectrum(x, axis, size == -1 ? x.dim(axis) * 2 - 2 : x.like(b.i64(size)));
    } else if (size != -1) {
      x = with_length(x, axis, x.like(b.i64(size)));
    }
    x = x.like(move_axis(b, x, axis, -2)).apply(op::kDft, {}, {{"inverse", is_inverse}});
    x = x.like(move_axis(b, x, -2, axis));
    if (is_halved && !is_inverse) x = with_length(x, axis, x.dim(axis) / 2 + 1);
  }
  return is_real && is_inverse ? x.slice(-1, 0, 1).squeeze({-1}) : x;
}

}  // namespace assay::composite
