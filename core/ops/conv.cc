#include "core/ops/ops.h"
#include "core/ops/products.h"

namespace assay {
namespace {

int64_t groups_of(const Attributes& attrs) {
  const int64_t groups = attrs.integer("groups", 1);
  if (groups < 1) fail("groups must be positive, but is {}", groups);
  return groups;
}

template <WindowKind kKind>
void infer_conv(Inference& node) {
  const DType dtype = node.common_dtype({0, 1, 2});
  if (kKind == WindowKind::transposed || dtype == DType::boolean) node.require_float(0);
  node.require_min_rank(0, 3);
  node.require_min_rank(1, 3);
  const int64_t groups = groups_of(node.attrs);
  if (!node.shape(0).has_rank() && !node.shape(1).has_rank()) return node.add_output(dtype, Shape());

  const int rank = node.shape(node.shape(0).has_rank() ? 0 : 1).rank();
  node.require_rank(1, rank);
  const auto dims = [&](int i) { return (node.shape(i).has_rank() ? node.shape(i) : Shape::of_rank(rank)).dims(); };
  const bool channels_last = node.attrs.flag("channels_last");
  const Image<Dim> x(dims(0), channels_last), weights(dims(1), false);
  const Dim grouped = weights.batch, per_group = weights.channels;
  if (grouped.is_known() && grouped.value() % groups != 0) {
    fail("the first axis of {} must be a multiple of groups, which is {}", node.describe(1), groups);
  }
  const Dim channels = kKind == WindowKind::forward ? per_group * groups : grouped;
  const Dim filters = kKind == WindowKind::forward ? grouped : per_group * groups;
  if (per_group.is_known() && (per_group * groups).is_unknown()) fail("groups is too large: {}", groups);
  if (provably_different(x.channels, channels)) {
    fail("{} has {} channels, but {} with groups={} takes {}", node.describe(0), x.channels, node.describe(1), groups,
         channels);
  }
  check_bias(node, filters);
  const Image<Dim> y(x.batch, filters, window_output(node.attrs, x.spatial, weights.spatial, kKind));
  node.add_output(dtype, y.dims(channels_last));
}

Kernel prepare_plain_conv(const Signature& signature) {
  if (is_float(signature.dtype(0))) return prepare_conv(signature, Fusion::plain(signature));
  const Dims weights = signature.dims(1);
  return prepare_through_floats(signature, element_count(weights) / weights[0], 1, [](Inputs, Outputs) {
    fail("a convolution of integers is supported only where its sums stay below 2^52");
  });
}

Kernel prepare_conv_transpose(const Signature& signature) {
  const ConvShape shape = conv_shape(signature.attrs, signature.dims(0), signature.dims(1), WindowKind::transposed);
  return with_float(signature.dtype(0), [&]<class T>() {
    return conv_kernel<T>(signature, TransposedConv<T>(shape), Fusion::plain(signature));
  });
}

// Each element of the output, or for ConvTranspose of the input, meets one slice of the weights' first axis.
double flops_over(const Dims& elements, const Signature& signature) {
  const Dims weights = signature.dims(1);
  return 2.0 * element_count(elements) * element_count(std::span(weights).subspan(1));
}

}  // namespace

ConvShape conv_shape(const Attributes& attrs, const Dims& x, const Dims& weights, WindowKind kind) {
  const Image<int64_t> image(x, attrs.flag("channels_last") && !attrs.flag("planar_input")), filters(weights, false);
  const int64_t groups = groups_of(attrs);
  ConvShape shape{.batch = image.batch,
                  .channels = image.channels,
                  .filters = kind == WindowKind::forward ? weights[0] : weights[1] * groups,
                  .groups = groups,
                  .window = resolve_window(attrs, image.spatial, filters.spatial, kind),
                  .planar_input = attrs.flag("planar_input")};
  if (shape.channels == 0) {
    // Only the bias is left. The weights are empty, so nothing bounds their other lengths.
    shape.groups = 1;
    for (WindowAxis& axis : shape.window) axis = {.input = axis.output, .output = axis.output};
  }
  return shape;
}

Kernel prepare_conv(const Signature& signature, const Fusion& fusion) {
  const ConvShape shape = conv_shape(signature.attrs, signature.dims(0), signature.dims(1));
  return with_float(signature.dtype(0), [&]<class T>() {
    if (shape.is_depthwise()) return conv_kernel<T>(signature, DepthwiseConv<T>(shape), fusion);
    return conv_kernel<T>(signature, DirectConv<T>(shape), fusion);
  });
}

constinit const OpDef op::kConv{
    .name = "Conv",
    .inputs = "x weights bias?",
    .attributes = "strides dilations pads auto_pad channels_last groups",
    .traits = Trait::widens | Trait::rounds | Trait::sums,
    .infer = infer_conv<WindowKind::forward>,
    .prepare = prepare_plain_conv,
    .flops = [](const Signature& signature) { return flops_over(signature.output_dims(), signature); },
};

constinit const OpDef op::kConvTranspose{
    .name = "ConvTranspose",
    .inputs = "x weights bias?",
    .attributes = "strides dilations pads auto_pad channels_last groups output_padding output_size",
    .traits = Trait::widens | Trait::rounds | Trait::sums,
    .infer = infer_conv<WindowKind::transposed>,
    .prepare = prepare_conv_transpose,
    .flops = [](const Signature& signature) { return flops_over(signature.dims(0), signature); },
};

}  // namespace assay
