#pragma once

#include "formats/common/expr.h"

/// Ops that address each element of each window of an image by its position.
namespace assay::composite {

/// One entry for each spatial axis; of the pads, the starts and then the ends.
struct Spacing {
  Dims strides, dilations, pads;
};

/// Sums columns[N, C * kernel elements, windows] into an image [N, C, ...]. Its lengths and the kernel's are i64
/// vectors.
Expr add_patches(Expr columns, Expr image, Expr kernel, const Spacing& spacing);

struct Deformation {
  Value* offsets;
  Value* mask = nullptr;
  Value* bias = nullptr;
  int64_t groups = 1;
  int64_t offset_groups = 1;
};
/// In two spatial axes, with zeros around the image.
Expr deformable_conv(Expr x, Expr weights, const Spacing& spacing, const Deformation& deformation);

}  // namespace assay::composite
