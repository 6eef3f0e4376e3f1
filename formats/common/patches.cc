#include "formats/common/patches.h"

#include <algorithm>

#include "formats/common/composites.h"

namespace assay::composite {
namespace {

void check_spacing(const Spacing& spacing, size_t axes) {
  const auto fits = [](const Dims& values, size_t count, int64_t least) {
    return values.size() == count &&
           std::ranges::all_of(values, [&](int64_t v) { return v >= least && v <= INT32_MAX; });
  };
  if (!fits(spacing.strides, axes, 1) || !fits(spacing.dilations, axes, 1) || !fits(spacing.pads, 2 * axes, 0)) {
    fail("the strides {}, dilations {} and pads {} do not suit {} spatial axes", to_string(spacing.strides),
         to_string(spacing.dilations), to_string(spacing.pads), axes);
  }
}

Expr entry(Expr x, int64_t index, int64_t axis = 0) {
  return x.apply(op::kGather, {x.builder().i64(index)}, {{"axis", axis}});
}

/// Along one padded axis: the position that each kernel element (first axis) has in each window (second axis).
Expr window_positions(Expr padded_length, Expr kernel, int64_t stride, int64_t dilation) {
  Builder& b = kernel.builder();
  const Expr windows = (padded_length - (kernel - 1) * dilation - 1) / stride + 1;
  return (kernel.like(iota(b, kernel)) * dilation).unsqueeze({1}) + kernel.like(iota(b, windows)) * stride;
}

}  // namespace

Expr add_patches(Expr columns, Expr image, Expr kernel, const Spacing& spacing) {
  Builder& b = columns.builder();
  const auto& [strides, dilations, pads] = spacing;
  const int64_t axes = std::ssize(strides);
  check_spacing(spacing, axes);
  Value *before = b.i64s(Dims(pads.begin(), pads.begin() + axes)),
        *after = b.i64s(Dims(pads.begin() + axes, pads.end()));
  const Expr padded = image + before + after;

  // Where each element goes in the flattened padded image, as [kernel elements, windows].
  Expr targets = image.like(b.i64s({0})).unsqueeze({0});
  for (int64_t i = 0; i < axes; ++i) {
    const Expr length = entry(padded, i);
    const Expr positions = window_positions(length, entry(kernel, i), strides[i], dilations[i]);
    targets = image.like(flatten(b, targets.unsqueeze({1, 3}) * length + positions.unsqueeze({0, 2}), 2));
  }
  Value* planes = join_dims(b, {columns.dim(0), columns.dim(1) / targets.dim(0)});
  const Expr updates = columns.reshape_to(join_dims(b, {planes, targets.dim(0) * targets.dim(1)}));
  const Expr zeros =
      columns.like(0).apply(op::kBroadcast, {join_dims(b, {planes, padded.reduce(op::kReduceProd, {0}, true)})});
  const Expr sums =
      zeros.apply(op::kScatterElements, {targets.reshape({-1}).apply(op::kBroadcast, {updates.shape()}), updates},
                  {{"axis", 2}, {"reduction", "add"}});
  return sums.reshape_to(join_dims(b, {planes, padded}))
      .apply(op::kPad, {-image.like(join_dims(b, {0, 0, before, 0, 0, after})), 0});
}

// Samples the image where each kernel element lands, and then convolves with a 1x1 kernel.
Expr deformable_conv(Expr x, Expr weights, const Spacing& spacing, const Deformation& deformation) {
  Builder& b = x.builder();
  const auto& [strides, dilations, pads] = spacing;
  const Expr offsets = x.like(deformation.offsets);
  const int64_t offset_groups = deformation.offset_groups;
  if (x->rank() != 4) fail("only two spatial axes are supported");
  if (offset_groups < 1) fail("there must be at least one group of offsets, not {}", offset_groups);
  check_spacing(spacing, 2);
  const Expr images = x.dim(0) * offset_groups, taps = weights.dim(2) * weights.dim(3);
  Value *kernel = b.dims_of(weights, {2, 3}), *windows = b.dims_of(offsets, {2, 3});
  const Expr shifts = offsets.reshape_to(join_dims(b, {images, kernel, 2, windows}));

  Values coordinates;  // x, then y, each from -1 to 1, as [images, kernel..., windows..., 1].
  for (const int i : {1, 0}) {
    const Expr length = x.dim(2 + i);
    const Expr regular =
        window_positions(length + (pads[i] + pads[2 + i]), weights.dim(2 + i), strides[i], dilations[i]) - pads[i];
    const Expr moved = entry(shifts, i, 3) + regular.unsqueeze({1 - i, 3 - i}).cast(x->dtype());
    coordinates.push_back(((moved * 2 + 1) / length.cast(x->dtype()) - 1).unsqueeze({-1}));
  }
  const Expr grid =
      x.like(b.concat(coordinates, -1)).reshape_to(join_dims(b, {images, taps, offsets.dim(2) * offsets.dim(3), 2}));
  const Expr planes = x.reshape_to(join_dims(b, {images, x.dim(1) / offset_groups, b.dims_of(x, {2, 3})}));
  Expr samples = planes.apply(op::kGridSample, {grid});
  if (deformation.mask) {
    samples = samples * x.like(deformation.mask).reshape_to(join_dims(b, {images, 1, b.dims_of(grid, {1, 2})}));
  }

  Values inputs = {samples.reshape_to(join_dims(b, {x.dim(0), x.dim(1) * taps, windows})),
                   x.like(flatten(b, weights, 1)).unsqueeze({2, 3})};
  if (deformation.bias) inputs.push_back(deformation.bias);
  return x.like(b.add(op::kConv, inputs, {{"groups", deformation.groups}}));
}

}  // namespace assay::composite
