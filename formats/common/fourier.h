#pragma once

#include "formats/common/expr.h"

/// Fourier transforms. Complex numbers are pairs along a last axis, which `axes` do not count.
namespace assay::composite {

/// Crops an axis, or pads it with zeros. The axis must not be negative.
Expr with_length(Expr x, int64_t axis, Expr length);
Expr as_complex(Expr real);

/// Each axis is first given its size, unless that is -1. With `is_real` the signal is real, and the spectrum has only
/// the first half of the last of `axes`.
Expr fourier(Expr x, const Dims& axes, const Dims& sizes, bool is_real, bool is_inverse);

}  // namespace assay::composite
