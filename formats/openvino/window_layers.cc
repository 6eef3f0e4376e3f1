// Convolutions, pools and resampling.

#include <algorithm>
#include <cmath>

#include "core/ops/shape_rules.h"
#include "core/ops/window.h"
#include "formats/common/patches.h"
#include "formats/openvino/layer_reader.h"

namespace assay::openvino {
namespace {

using composite::axis_range;
using composite::join_dims;

bool is_all_zero(const Dims& pads) { return std::ranges::count(pads, 0) == std::ssize(pads); }

Dims pads_of(LayerReader& in) {
  Dims pads = in.integers("pads_begin");
  const Dims ends = in.integers("pads_end");
  if (pads.size() != ends.size()) fail("pads_begin and pads_end differ in length");
  pads.insert(pads.end(), ends.begin(), ends.end());
  return pads;
}

// The pads in the file count only if they are explicit.
Attributes window_of(LayerReader& in) {
  Attributes attrs;
  for (const char* name : {"strides", "dilations"}) {
    if (const Dims values = in.integers(name); !values.empty()) attrs.set({name, values});
  }
  const Dims pads = pads_of(in);
  const std::string padding = in.choice("auto_pad", {"explicit", "notset", "valid", "same_upper", "same_lower"});
  if (padding.starts_with("same")) attrs.set({"auto_pad", padding});
  if ((padding == "explicit" || padding == "notset") && !pads.empty()) attrs.set({"pads", pads});
  return attrs;
}

// Grouped weights have the groups as an axis of their own.
Value* weights_of(LayerReader& in, bool is_grouped, Attributes& attrs) {
  const Expr weights = in.input(1);
  if (!is_grouped) return weights;
  const Dim groups = weights->shape()[0];
  if (!groups.is_known()) fail("the number of groups must be fixed, but the weights are {}", weights->type());
  attrs.set({"groups", groups.value()});
  return weights.reshape_to(join_dims(in.b, {-1, weights.shape().slice(0, 2, INT64_MAX)}));
}

Values convolve(LayerReader& in, bool is_grouped) {
  Attributes attrs = window_of(in);
  Value* weights = weights_of(in, is_grouped, attrs);
  return {in.input(0).apply(op::kConv, {weights}, attrs)};
}

Values convolve_backwards(LayerReader& in, bool is_grouped) {
  Attributes attrs = window_of(in);
  Value* weights = weights_of(in, is_grouped, attrs);
  if (const Dims extra = in.integers("output_padding"); !extra.empty()) attrs.set({"output_padding", extra});
  if (!in.has_input(2)) return {in.input(0).apply(op::kConvTranspose, {weights}, attrs.erase("auto_pad"))};
  const Dims size = in.constant_ints(2);
  if (attrs.has("auto_pad")) {
    // Here "upper" puts the odd one of the removed positions at the start.
    attrs.set({"auto_pad", attrs.text("auto_pad") == "same_upper" ? "same_lower" : "same_upper"});
    return {in.input(0).apply(op::kConvTranspose, {weights}, attrs.set({"output_size", size}))};
  }
  // Only the pads at the start hold; the size decides where the result ends.
  Dims starts = attrs.integers("pads", Dims(2 * size.size()));
  starts.resize(size.size());
  const Expr whole = in.input(0).apply(op::kConvTranspose, {weights}, attrs.erase("pads"));
  const Expr before = in.expr(in.b.i64s(starts));
  const Expr after = before + in.b.i64s(size) - whole.shape().slice(0, 2, INT64_MAX);
  return {whole.apply(op::kPad, {join_dims(in.b, {0, 0, -before, 0, 0, after}), 0})};
}

composite::Spacing spacing_of(LayerReader& in) {
  return {in.integers("strides"), in.integers("dilations"), pads_of(in)};
}

Values import_col2im(LayerReader& in) {
  const Expr columns = in.input(0);
  const bool has_batch = columns->rank() != 2;
  const Expr image = composite::add_patches(has_batch ? columns : columns.unsqueeze({0}), in.vector_input(1),
                                            in.vector_input(2), spacing_of(in));
  return {has_batch ? image : image.squeeze({0})};
}

Values convolve_deformably(LayerReader& in) {
  in.choice("auto_pad", {"explicit", "notset"});
  if (!in.flag("bilinear_interpolation_pad")) fail("only bilinear_interpolation_pad=\"true\" is supported");
  return {composite::deformable_conv(in.input(0), in.input(2), spacing_of(in),
                                     {.offsets = in.input(1),
                                      .mask = in.has_input(3) ? static_cast<Value*>(in.input(3)) : nullptr,
                                      .groups = in.integer("group", 1),
                                      .offset_groups = in.integer("deformable_group", 1)})};
}

// Rounding up is rounding down with more padding at the end. The core's `ceil_mode` serves where that makes no
// difference: OpenVINO keeps a last window that starts in the padding unless told "ceil_torch", and counts the added
// padding too.
Attributes pool_of(LayerReader& in, bool counts_pads) {
  Attributes attrs = window_of(in);
  const Dims kernel = in.integers("kernel");
  attrs.set({"kernel", kernel});
  const std::string rounding = in.choice("rounding_type", {"floor", "ceil", "ceil_torch"});
  if (rounding == "floor" || attrs.has("auto_pad")) return attrs;

  // Only the pads and strides are wanted, so any large input serves.
  const Dims large(kernel.size(), int64_t{1} << (30 / std::max<size_t>(kernel.size(), 1)));
  const Window window = resolve_window(attrs, large, kernel);
  Dims pads = attrs.integers("pads", Dims(2 * kernel.size()));
  bool differs = counts_pads && !is_all_zero(pads);
  for (size_t i = 0; i < window.size(); ++i) {
    const int64_t wanted = window[i].pad_end + window[i].stride - 1, reachable = window[i].extent() - 1;
    pads[window.size() + i] = rounding == "ceil" ? wanted : std::min(wanted, reachable);
    differs |= rounding == "ceil" && wanted > reachable;
  }
  return differs ? attrs.set({"pads", pads}) : attrs.set({"ceil_mode", true});
}

Values import_max_pool(LayerReader& in) {
  const Expr x = in.input(0);
  const int64_t axis = in.integer("axis", 0);
  const DType index_type = in.dtype("index_element_type", DType::i64);
  Attributes attrs = pool_of(in, /*counts_pads=*/false);
  if (!in.is_output_used(1)) return {x.apply(op::kMaxPool, {}, attrs), nullptr};
  const Node* pool = in.b.add_node(op::kMaxPool, {x}, attrs.set({"with_indices", true}));
  Expr indices = in.expr(pool->output(1));
  if (axis != 0)
    indices = indices.apply(op::kMod, {composite::count_of(in.b, x, normalize_axis(axis, x->rank()), x->rank())});
  return {pool->output(0), indices.cast(index_type)};
}

Values import_average_pool(LayerReader& in) {
  const bool counts_pads = !in.flag("exclude-pad", in.flag("exclude_pad", true));
  return {in.input(0).apply(op::kAveragePool, {}, pool_of(in, counts_pads).set({"count_pads", counts_pads}))};
}

// The channels of the result run over the rows of a patch, then its columns, then the input's channels.
Values import_image_patches(LayerReader& in) {
  Expr x = in.input(0);
  const Dims size = Shape::of({x->shape()[2], x->shape()[3]}).static_dims();
  const Window window =
      resolve_window(window_of(in).set({"dilations", in.integers("rates")}), size, in.integers("sizes"));
  const WindowAxis &down = window[0], &across = window[1];
  x = x.apply(op::kPad, {in.b.i64s({0, 0, down.pad_begin, across.pad_begin, 0, 0, down.pad_end, across.pad_end}), 0});
  const auto multiples = [&](int64_t count, int64_t step) {
    return in.expr(composite::iota(in.b, in.b.i64(count))) * step;
  };
  for (const auto& [axis, along] : {std::pair(3, across), {2, down}}) {
    const Expr sources = multiples(along.kernel, along.dilation).unsqueeze({1}) + multiples(along.output, along.stride);
    x = x.apply(op::kGather, {sources}, {{"axis", axis}});
  }
  return {x.transpose({0, 2, 4, 1, 3, 5}).reshape_to(join_dims(in.b, {x.dim(0), -1, down.output, across.output}))};
}

// Pools one axis to `size` windows that may overlap and differ in length.
Expr pool_adaptively(Expr x, int64_t axis, int64_t size, bool is_max) {
  Builder& b = x.builder();
  if (size == 1) return x.reduce(is_max ? op::kReduceMax : op::kReduceMean, {axis}, true);
  const Expr length = x.dim(axis), window = x.like(composite::iota(b, b.i64(size))).unsqueeze({1});
  const Expr position = x.like(composite::iota(b, length));
  const Expr is_inside = ((position >= window * length / size) & (position * size < (window + 1) * length))
                             .unsqueeze(axis_range(2, x->rank() - axis + 1));
  const Expr spread = x.unsqueeze({axis});
  if (is_max) return spread.where(is_inside, -INFINITY).reduce(op::kReduceMax, {axis + 1}, false);
  return spread.where(is_inside, 0).reduce(op::kReduceSum, {axis + 1}, false) /
         is_inside.cast(x->dtype()).reduce(op::kReduceSum, {1}, false);
}

Values adaptive_pool(LayerReader& in, bool is_max) {
  in.ignore({"index_element_type"});
  Expr x = in.input(0);
  const Dims sizes = in.constant_ints(1);
  if (sizes.size() + 2 != x->rank()) fail("there must be one size for each spatial axis of {}", x->type());
  for (size_t i = 0; i < sizes.size(); ++i) x = pool_adaptively(x, 2 + i, sizes[i], is_max);
  return {x, nullptr};
}

// The rounding "simple" goes up where an axis shrinks, and down elsewhere.
const char* simple_rounding(Value* x, Value* target, const Dims& axes) {
  const std::optional<std::vector<Dim>> sizes = target->fact.elements();
  bool shrinks = false, grows = false;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim length = x->shape()[axes[i]];
    if (is_float(target->dtype()) && target->known() && i < target->known()->size()) {
      shrinks |= target->known()->at<double>(i) < 1;
      grows |= target->known()->at<double>(i) > 1;
    } else {
      const Dim growth = sizes && i < sizes->size() ? (*sizes)[i] - length : Dim::unknown();
      shrinks |= !growth.is_non_negative();
      grows |= !(Dim(0) - growth).is_non_negative();
    }
  }
  if (shrinks && grows) fail("nearest_mode=\"simple\" needs axes that are known to all grow or all shrink");
  return shrinks ? "ceil" : "floor";
}

Expr padded_for_resize(LayerReader& in) {
  const Expr x = in.input(0);
  Dims before = in.integers("pads_begin"), after = in.integers("pads_end");
  if (is_all_zero(before) && is_all_zero(after)) return x;
  before.resize(x->rank());
  after.resize(x->rank());
  return x.apply(op::kPad, {join_dims(in.b, {in.b.i64s(before), in.b.i64s(after)}), 0});
}

Dims resized_axes(LayerReader& in) {
  if (in.layer.opset < 4) return in.integers("axes");
  const int position = in.layer.opset < 11 ? 3 : 2;
  return in.has_input(position) ? in.constant_ints(position) : axis_range(0, in.input(0)->rank());
}

// Sizes or scales. Version 4 is given both.
Expr resize_target(LayerReader& in) {
  const bool by_scales = in.choice("shape_calculation_mode", {"sizes", "scales"}) == "scales";
  const Expr sizes = in.input(1), scales = in.input(in.layer.opset >= 4 && in.layer.opset < 11 ? 2 : 1);
  return by_scales ? scales : sizes.cast(DType::i64);
}

// Only the two filters named after Pillow smooth as they shrink, and they follow none of the options.
Values resize_like_pillow(LayerReader& in, Expr x, const Dims& axes, Expr target, const char* filter) {
  in.ignore({"coordinate_transformation_mode", "nearest_mode", "cube_coeff"});
  if (is_float(target->dtype())) target = (target * in.b.cast(in.b.dims_of(x, axes), target->dtype())).cast(DType::i64);
  return {
      x.apply(op::kResize, {target},
              {{"mode", filter}, {"axes", axes}, {"cubic_a", -0.5}, {"antialias", true}, {"exclude_outside", true}})};
}

Values import_interpolate(LayerReader& in) {
  in.ignore({"antialias"});  // As OpenVINO's CPU plugin does.
  const Expr x = padded_for_resize(in), target = resize_target(in);
  const Dims axes = resized_axes(in);
  const std::string mode =
      in.choice("mode", {"nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow", "bicubic_pillow"});
  const char* filter = mode == "nearest" ? "nearest" : mode.find("cubic") == mode.npos ? "linear" : "cubic";
  if (mode.ends_with("pillow")) return resize_like_pillow(in, x, axes, target, filter);

  const bool is_first_version = in.layer.opset < 4;
  std::string coordinates = in.text("coordinate_transformation_mode", "half_pixel");
  if (is_first_version) coordinates = in.flag("align_corners", true) ? "align_corners" : "asymmetric";
  std::string rounding = in.text("nearest_mode", is_first_version ? "simple" : "round_prefer_floor");
  if (rounding == "simple") rounding = mode == "nearest" ? simple_rounding(x, target, axes) : "floor";
  return {x.apply(op::kResize, {target},
                  {{"mode", filter},
                   {"coordinates", coordinates},
                   {"rounding", rounding},
                   {"axes", axes},
                   {"cubic_a", in.real("cube_coeff", -0.75)}})};
}

Values import_grid_sample(LayerReader& in) {
  const std::string mode = in.choice("mode", {"bilinear", "bicubic", "nearest"});
  return {in.input(0).apply(op::kGridSample, {in.input(1)},
                            {{"mode", mode == "nearest" ? mode : mode.substr(2)},
                             {"padding", in.text("padding_mode", "zeros")},
                             {"align_corners", in.flag("align_corners")}})};
}

Values import_roi_align(LayerReader& in) {
  const std::string alignment = in.choice("aligned_mode", {"asymmetric", "half_pixel_for_nn", "half_pixel"});
  // The mode "max" is left out: it takes the largest sample, while the core's takes the largest weighted corner.
  return {in.input(0).apply(op::kRoiAlign, {alignment == "half_pixel" ? in.input(1) + 0.5 : in.input(1), in.input(2)},
                            {{"height", in.integer("pooled_h")},
                             {"width", in.integer("pooled_w")},
                             {"sampling_ratio", in.integer("sampling_ratio")},
                             {"scale", in.real("spatial_scale")},
                             {"mode", in.choice("mode", {"avg"})},
                             {"half_pixel", alignment != "asymmetric"}})};
}

}  // namespace

Mappings window_layers() {
  return {
      {"AdaptiveAvgPool", [](LayerReader& in) { return adaptive_pool(in, /*is_max=*/false); }},
      {"AdaptiveMaxPool", [](LayerReader& in) { return adaptive_pool(in, /*is_max=*/true); }},
      {"AvgPool", import_average_pool},
      {"Col2Im", import_col2im},
      {"Convolution", [](LayerReader& in) { return convolve(in, /*is_grouped=*/false); }},
      {"ConvolutionBackpropData", [](LayerReader& in) { return convolve_backwards(in, /*is_grouped=*/false); }},
      {"DeformableConvolution", convolve_deformably},
      {"ExtractImagePatches", import_image_patches},
      {"GridSample", import_grid_sample},
      {"GroupConvolution", [](LayerReader& in) { return convolve(in, /*is_grouped=*/true); }},
      {"GroupConvolutionBackpropData", [](LayerReader& in) { return convolve_backwards(in, /*is_grouped=*/true); }},
      {"Interpolate", import_interpolate},
      {"MaxPool", import_max_pool},
      {"ROIAlign", import_roi_align},
  };
}

}  // namespace assay::openvino
