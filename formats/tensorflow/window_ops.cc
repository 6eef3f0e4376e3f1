// Convolutions and pools. The core's are channels-first, so NHWC ones get a Transpose on each side, which passes
// cancel.
#include <algorithm>
#include <limits>

#include "formats/tensorflow/op_table.h"

namespace assay::tf {
namespace {

using composite::join_dims;

// The layout and the geometry that a node's attributes give. The vectors have one entry per spatial axis.
class Window {
 public:
  Window(const Call& c, int axes, const Dims& all_strides, const Dims& all_dilations)
      : axes_(axes), channels_last_(c.is_channels_last()) {
    strides = spatial(all_strides, "strides");
    dilations = all_dilations.empty() ? Dims(axes, 1) : spatial(all_dilations, "dilations");
    pads.assign(2 * static_cast<size_t>(axes), 0);
    const size_t padding = c.choice("padding", {"VALID", "SAME", "EXPLICIT"});
    is_same = padding == 1;
    if (padding == 2) read_pads(c.attrs.integers("explicit_paddings"));
  }
  Window(const Call& c, int axes) : Window(c, axes, c.attrs.integers("strides"), c.attrs.integers("dilations")) {}

  // The spatial entries of a list that has one for each axis of the tensor.
  Dims spatial(const Dims& all, std::string_view name) const {
    if (std::ssize(all) != axes_ + 2 || all[0] != 1 || all[channel_axis()] != 1) {
      fail("{} is {}, but must have {} entries, with 1 for the batch and the channels", name, to_string(all),
           axes_ + 2);
    }
    if (std::any_of(all.begin(), all.end(), [](int64_t entry) { return entry < 1 || entry > INT32_MAX; })) {
      fail("{} is {}, but must be positive and fit 32 bits", name, to_string(all));
    }
    return {all.begin() + first_spatial_axis(), all.begin() + first_spatial_axis() + axes_};
  }

  int first_spatial_axis() const { return channels_last_ ? 1 : 2; }
  int channel_axis() const { return channels_last_ ? axes_ + 1 : 1; }

  Expr to_channels_first(Expr x) const { return channels_last_ ? x.transpose(with_spatial({0, axes_ + 1}, 1, {})) : x; }
  Expr to_own_layout(Expr x) const { return channels_last_ ? x.transpose(with_spatial({0}, 2, {1})) : x; }
  // Filters are [spatial..., a, b] in TensorFlow, and [b, a, spatial...] in the core.
  Expr filter(Expr weights) const { return weights.transpose(with_spatial({axes_ + 1, axes_}, 0, {})); }

  Attributes attributes() const {
    return {{"strides", strides},
            {"dilations", dilations},
            is_same ? Attribute("auto_pad", "same_upper") : Attribute("pads", pads)};
  }

  Dims strides, dilations;
  Dims pads;  // The starts, then the ends.
  bool is_same;

 private:
  // A permutation with the spatial axes, which start at `first`, in its middle.
  Dims with_spatial(Dims before, int64_t first, const Dims& after) const {
    for (int i = 0; i < axes_; ++i) before.push_back(first + i);
    before.insert(before.end(), after.begin(), after.end());
    return before;
  }

  void read_pads(const Dims& pairs) {
    const auto is_padded = [&](size_t axis) { return pairs[2 * axis] != 0 || pairs[2 * axis + 1] != 0; };
    if (std::ssize(pairs) != 2 * (axes_ + 2) || is_padded(0) || is_padded(channel_axis())) {
      fail("explicit_paddings is {}, but must have a pair for each axis, and pad only spatial ones", to_string(pairs));
    }
    for (int i = 0; i < 2 * axes_; ++i) pads[i] = pairs[2 * (first_spatial_axis() + i % axes_) + i / axes_];
  }

  int axes_;
  bool channels_last_;
};

Data convolve(const Call& c, const Window& window, Expr filter, int64_t groups) {
  const Expr x = window.to_channels_first(c[0]);
  return {
      window.to_own_layout(x.apply(op::kConv, {window.filter(filter)}, window.attributes().set({"groups", groups})))};
}

// A filter that is shallower than the input means groups.
template <int kAxes>
Data conv(const Call& c) {
  const Window window(c, kAxes);
  const Dim groups = divide_exactly(c[0]->shape()[window.channel_axis()], c[1]->shape()[kAxes]);
  return convolve(c, window, c[1], groups.is_known() ? groups.value() : 1);
}

// (x, size?, paddings, filter), as `optimize_for_inference` joins them.
Data resize_pad_and_convolve(const Call& c) {
  Call step = c;
  if (c.size() == 4) {
    const char* coordinates = c.attrs.flag("resize_align_corners") ? "align_corners" : "asymmetric";
    step.inputs[0] = c[0].apply(op::kResize, {c.vector(1)},
                                {{"mode", "linear"}, {"coordinates", coordinates}, {"axes", Dims{1, 2}}});
  }
  step.inputs = {step.inputs[0], c[c.size() - 2]};
  step.inputs = {find_mapping("MirrorPad")->convert(step)[0], c[c.size() - 1]};
  return conv<2>(step);
}

// The filter is [height, width, channels, multiplier].
Data depthwise_conv(const Call& c) {
  const Expr filter = c[1];
  Value* shape = join_dims(c.b, {filter.dim(0), filter.dim(1), 1, filter.dim(2) * filter.dim(3)});
  return convolve(c, Window(c, 2), filter.reshape_to(shape), static_length(filter, 2));
}

// The gradient of a convolution for its input, whose sizes are given. The full transposed convolution is cropped by
// the forward one's padding, and extended over the positions that no window reached.
template <int kAxes>
Data conv_backprop_input(const Call& c) {
  const Window window(c, kAxes);
  const Expr x = window.to_channels_first(c[2]), filter = window.filter(c[1]);
  const int first = c[0]->shape()[0].is(kAxes) ? 0 : window.first_spatial_axis();
  const Expr sizes = c.vector(0).slice(0, first, first + kAxes), strides = c.expr(c.b.i64s(window.strides));
  const Expr reach = (filter.shape().slice(0, 2, INT64_MAX) - 1) * c.b.i64s(window.dilations) + 1;
  const Expr pads = c.expr(c.b.i64s(window.pads)), pads_before = pads.slice(0, 0, kAxes);
  const Expr span = window.is_same ? sizes - 1 : sizes + pads_before + pads.slice(0, kAxes, INT64_MAX) - reach;
  const Expr last_step = span.apply(op::kFloorDiv, {strides}), full = last_step * strides + reach;
  add_check(c, x.shape().slice(0, 2, INT64_MAX).equals(last_step + 1), "input_sizes does not fit the gradient's shape");
  const Expr before = window.is_same ? (full - sizes).apply(op::kMax, {0}) / 2 : pads_before,
             after = full - before - sizes;

  const Dim channels = c[0]->fact.elements() && first > 0
                           ? c.vector(0).apply(op::kGather, {window.channel_axis()})->fact.element()
                           : Dim();
  const Dim groups = divide_exactly(channels, filter->shape()[1]);
  Attributes attrs = {
      {"strides", window.strides}, {"dilations", window.dilations}, {"groups", groups.is_known() ? groups.value() : 1}};
  const std::optional<Dims> crops = join_dims(c.b, {before, after.apply(op::kMax, {0})})->fact.ints();
  const std::optional<Dims> extension = (-after).apply(op::kMax, {0})->fact.ints();
  if (crops && extension) {
    attrs.set({"pads", *crops}).set({"output_padding", *extension});
    return {window.to_own_layout(x.apply(op::kConvTranspose, {filter}, attrs))};
  }
  const Expr whole = x.apply(op::kConvTranspose, {filter}, attrs);
  return {window.to_own_layout(whole.apply(op::kPad, {join_dims(c.b, {0, 0, -before, 0, 0, -after}), 0}))};
}

// MaxPoolV2 has the sizes and the strides as inputs.
Data pool_by(const OpDef& op, int axes, const Call& c) {
  const bool has_inputs = c.size() > 1;
  const Window window(c, axes, has_inputs ? c.known_ints(2) : c.attrs.integers("strides"), {});
  const Dims kernel = window.spatial(has_inputs ? c.known_ints(1) : c.attrs.integers("ksize"), "ksize");
  return {
      window.to_own_layout(window.to_channels_first(c[0]).apply(op, {}, window.attributes().set({"kernel", kernel})))};
}
template <const OpDef& kOp, int kAxes>
Data pool(const Call& c) {
  return pool_by(kOp, kAxes, c);
}

// The core counts positions in NCHW, and TensorFlow in NHWC.
Data max_pool_with_argmax(const Call& c) {
  const Window window(c, 2);
  Attributes attrs = window.attributes();
  attrs.set({"kernel", window.spatial(c.attrs.integers("ksize"), "ksize")}).set({"with_indices", true});
  const Node* pooled = c.b.add_node(op::kMaxPool, {window.to_channels_first(c[0])}, attrs);
  const Expr found = window.to_own_layout(c.expr(pooled->output(1))), area = c[0].dim(1) * c[0].dim(2),
             depth = c[0].dim(3);
  const Expr plane = found / area;
  Expr position = found.apply(op::kMod, {area}) * depth + plane.apply(op::kMod, {depth});
  if (c.attrs.flag("include_batch_in_index")) position = position + plane / depth * area * depth;
  return {window.to_own_layout(c.expr(pooled->output(0))), position.cast(c.attrs.dtype("Targmax", DType::i64))};
}

// Of x[N, H, W, C], the windows: [N, rows, columns, kernel height, kernel width, C].
Expr patches_of(const Call& c, const Window& window, const Dims& kernel, double padding) {
  Expr x = c[0];
  for (const int i : {1, 0}) {
    const Expr length = x.dim(1 + i), stride = length.like(c.b.i64(window.strides[i]));
    const Expr offsets = c.expr(composite::iota(c.b, c.b.i64(kernel[i]))) * window.dilations[i];
    const Expr reach = length.like(c.b.i64(kernel[i] - 1)) * window.dilations[i] + 1;
    const Expr count = ((window.is_same ? length - 1 : length - reach) + stride).apply(op::kMax, {0}) / stride;
    const Expr missing = ((count - 1) * stride + reach - length).apply(op::kMax, {0}), before = missing / 2;
    const Expr is_this_axis = c.expr(c.b.i64s(composite::axis_range(0, x->rank()))).equals(1 + i);
    Value* pads = join_dims(c.b, {before.where(is_this_axis, 0), (missing - before).where(is_this_axis, 0)});
    const Expr starts = c.expr(composite::iota(c.b, count)) * stride;
    x = x.apply(op::kPad, {pads, padding}).apply(op::kGather, {starts.unsqueeze({1}) + offsets}, {{"axis", 1 + i}});
  }
  return x.transpose({0, 1, 3, 2, 4, 5});
}

Data extract_image_patches(const Call& c) {
  const Window window(c, 2, c.attrs.integers("strides"), c.attrs.integers("rates"));
  const Expr patches = patches_of(c, window, window.spatial(c.attrs.integers("ksizes"), "ksizes"), 0);
  return {
      patches.reshape_to(join_dims(c.b, {patches.shape().slice(0, 0, 3), composite::count_of(c.b, patches, 3, 6)}))};
}

Data dilation(const Call& c) {
  if (!is_float(c[0]->dtype())) fail("only floats are supported, not {}", c[0]->type());
  const Window window(c, 2, c.attrs.integers("strides"), c.attrs.integers("rates"));
  const Dims kernel = {static_length(c[1], 0), static_length(c[1], 1)};
  return {(patches_of(c, window, kernel, -std::numeric_limits<double>::infinity()) + c[1])
              .reduce(op::kReduceMax, {3, 4}, false)};
}

constexpr std::string_view kConv = "strides padding explicit_paddings dilations data_format use_cudnn_on_gpu";
constexpr std::string_view kPool = "ksize strides padding explicit_paddings data_format";

constexpr Mapping kOps[] = {
    {"Conv2D", 2, conv<2>, kConv},
    {"Conv3D", 2, conv<3>, kConv},
    {"FusedPadConv2D", 3, resize_pad_and_convolve, "mode strides padding"},
    {"FusedResizeAndPadConv2D", 4, resize_pad_and_convolve, "resize_align_corners mode strides padding"},
    {"DepthwiseConv2dNative", 2, depthwise_conv, kConv},
    {"Conv2DBackpropInput", 3, conv_backprop_input<2>, kConv},
    {"Conv3DBackpropInputV2", 3, conv_backprop_input<3>, kConv},
    {"MaxPool", 1, pool<op::kMaxPool, 2>, kPool},
    {"MaxPoolV2", 3, pool<op::kMaxPool, 2>, kPool},
    {"MaxPool3D", 1, pool<op::kMaxPool, 3>, kPool},
    {"AvgPool", 1, pool<op::kAveragePool, 2>, kPool},
    {"AvgPool3D", 1, pool<op::kAveragePool, 3>, kPool},
    {"MaxPoolWithArgmax", 1, max_pool_with_argmax, "ksize strides padding include_batch_in_index", "output argmax"},
    {"ExtractImagePatches", 1, extract_image_patches, "ksizes strides rates padding"},
    {"Dilation2D", 2, dilation, "strides rates padding"},
};

}  // namespace

std::span<const Mapping> window_ops() { return kOps; }

}  // namespace assay::tf
