#include <algorithm>

#include "formats/common/patches.h"
#include "formats/onnx/lowering.h"

namespace assay::onnx {
namespace {

Dims tail_of(const Dims& dims, size_t count) { return Dims(dims.end() - std::min(count, dims.size()), dims.end()); }

/// An attribute with `per_axis` entries for each spatial axis, none below `least`, which is also the default.
Dims spatial_attribute(Call& call, std::string_view name, size_t axes, int64_t least, size_t per_axis = 1) {
  Dims values = call.integers(name, Dims(axes * per_axis, least));
  const auto is_bad = [&](int64_t value) { return value < least || value > INT32_MAX; };
  if (values.size() != axes * per_axis || std::any_of(values.begin(), values.end(), is_bad)) {
    fail("the attribute '{}' cannot be {} with {} spatial axes", name, to_string(values), axes);
  }
  return values;
}

/// The kernel's shape is that of the weights; the attribute only repeats it.
void check_kernel_shape(Call& call, const Value* weights) {
  const Dims kernel = call.integers("kernel_shape", {});
  for (size_t i = 0; i < kernel.size(); ++i) {
    if (provably_different(weights->shape()[i + 2], kernel[i])) {
      fail("kernel_shape is {}, but the weights are {}", to_string(kernel), weights->type());
    }
  }
}

/// What convolutions and pools share.
Attributes window_attributes(Call& call) {
  Attributes attrs;
  const auto carry_over = [&](std::string_view name) {
    if (Dims values = call.integers(name, {}); !values.empty()) attrs.set({name, std::move(values)});
  };
  carry_over("strides");
  carry_over("dilations");
  carry_over("pads");
  const std::string_view padding = call.choice("auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (!padding.empty() && padding != "NOTSET") attrs.erase("pads");
  if (padding.starts_with("SAME")) attrs.set({"auto_pad", padding == "SAME_UPPER" ? "same_upper" : "same_lower"});
  return attrs;
}

Attributes convolution_attributes(Call& call, const Value* weights) {
  check_kernel_shape(call, weights);
  Attributes attrs = window_attributes(call);
  if (const int64_t groups = call.integer("group", 1); groups != 1) attrs.set({"groups", groups});
  return attrs;
}

Value* import_conv(Call& call) { return convolve(call, call.input(0), call.input(1), call.optional_input(2)); }

Value* import_conv_transpose(Call& call) {
  const Expr weights = call.input(1);
  Attributes attrs = convolution_attributes(call, weights);
  if (call.has("output_padding")) attrs.set({"output_padding", call.integers("output_padding")});
  if (call.has("output_shape")) {
    // Some exporters put the batch and the channels in front.
    attrs.erase("pads").set({"output_size", tail_of(call.integers("output_shape"), weights->rank() - 2)});
  }
  return call.b.add(op::kConvTranspose, call.inputs(), attrs);
}

Attributes pool_attributes(Call& call) {
  Attributes attrs = window_attributes(call).set({"kernel", call.integers("kernel_shape")});
  if (call.flag("ceil_mode") && !attrs.has("auto_pad")) attrs.set({"ceil_mode", true});
  return attrs;
}

Value* import_average_pool(Call& call) { return average_pool(call, call.input(0)); }

/// Turns positions in the flattened x into those with the spatial axes in the opposite order.
Value* column_major_positions(Expr x, Value* positions) {
  Dims order = axis_range(0, x->rank());
  std::reverse(order.begin() + 2, order.end());
  const Expr numbers = x.like(iota(x.builder(), composite::count_of(x.builder(), x, 0, x->rank())));
  return gather(numbers.reshape_to(x.builder().dims_of(x, order)).transpose(order).reshape({-1}), positions);
}

Values import_max_pool(Call& call) {
  Attributes attrs = pool_attributes(call);
  const bool is_column_major = call.flag("storage_order");
  if (call.wants_output(1)) attrs.set({"with_indices", true});
  Values results = call.b.add_node(op::kMaxPool, {call.input(0)}, attrs)->outputs();
  if (call.wants_output(1) && is_column_major) results[1] = column_major_positions(call.input(0), results[1]);
  return results;
}

/// The sum of each window.
Expr sum_pool(Expr x, Attributes attrs) {
  Builder& b = x.builder();
  const Dims kernel = attrs.integers("kernel");
  const auto volume = static_cast<double>(element_count(kernel));
  const Expr means = x.apply(op::kAveragePool, {}, attrs.set({"count_pads", true}));
  if (!attrs.flag("ceil_mode")) return means * volume;

  // A window that hangs over the end is divided by less than its volume, unless zeros are added there.
  const size_t axes = kernel.size();
  Dims pads(2 * (axes + 2), 0);
  const Dims strides = attrs.integers("strides", Dims(axes, 1));
  std::copy(strides.begin(), strides.end(), pads.end() - axes);
  const Expr longer = x.apply(op::kPad, {b.i64s(pads), 0}).apply(op::kAveragePool, {}, attrs.erase("ceil_mode"));
  const Dims zeros(axes + 2, 0), ones(axes + 2, 1);
  return longer.apply(op::kSlice, {b.i64s(zeros), means.shape(), composite::all_axes(b, means), b.i64s(ones)}) * volume;
}

Value* spatial_axes(Expr x) {
  if (x->shape().has_rank()) return x.builder().i64s(axis_range(2, x->rank()));
  return x.builder().slice(composite::all_axes(x.builder(), x), 0, 2, INT64_MAX);
}

Expr global_pool(const OpDef& op, Expr x) { return x.apply(op, {spatial_axes(x)}, {{"keep_dims", true}}); }

template <const OpDef& kOp>
Value* import_global_pool(Call& call) {
  return global_pool(kOp, call.input(0));
}

Value* import_lp_pool(Call& call) {
  const auto p = static_cast<double>(call.has("p") ? call.positive("p") : 2);
  const Expr powers = as_real(call.b, call.input(0)).apply(op::kAbs).apply(op::kPow, {p});
  const Expr sums =
      call.has("kernel_shape") ? sum_pool(powers, pool_attributes(call)) : global_pool(op::kReduceSum, powers);
  return sums.apply(op::kPow, {1 / p}).cast(call.input(0)->dtype());
}

Value* import_max_unpool(Call& call) {
  Builder& b = call.b;
  const Expr x = call.input(0);
  const size_t axes = call.integers("kernel_shape").size();
  const Dims kernel = spatial_attribute(call, "kernel_shape", axes, 1),
             strides = spatial_attribute(call, "strides", axes, 1), pads = spatial_attribute(call, "pads", axes, 0, 2);
  Value* shape = call.optional_input(2);
  if (shape == nullptr) {
    shape = b.dims_of(x, {0, 1});
    for (size_t i = 0; i < axes; ++i) {
      shape = join_dims(b, {shape, (x.dim(i + 2) - 1) * strides[i] + (kernel[i] - pads[i] - pads[axes + i])});
    }
  }
  const Expr zeros = filled(b, shape, 0, x->dtype()).reshape({-1});
  return zeros.apply(op::kScatterElements, {call.input(1).reshape({-1}), x.reshape({-1})}).reshape_to(shape);
}

composite::Spacing spacing_of(Call& call, size_t axes) {
  return {spatial_attribute(call, "strides", axes, 1), spatial_attribute(call, "dilations", axes, 1),
          spatial_attribute(call, "pads", axes, 0, 2)};
}

Value* import_col2im(Call& call) {
  const Expr image = call.input(1);
  if (!image->shape()[0].is_known() || image->shape()[0].value() > 8) fail("the image must have a fixed, small rank");
  return composite::add_patches(call.input(0), image, call.input(2), spacing_of(call, image->shape()[0].value()));
}

Value* import_deform_conv(Call& call) {
  check_kernel_shape(call, call.input(1));
  const auto optional = [&](int i) { return call.has_input(i) ? static_cast<Value*>(call.input(i)) : nullptr; };
  return composite::deformable_conv(call.input(0), call.input(1), spacing_of(call, 2),
                                    {.offsets = call.input(2),
                                     .mask = optional(4),
                                     .bias = optional(3),
                                     .groups = call.integer("group", 1),
                                     .offset_groups = call.integer("offset_group", 1)});
}

std::string interpolation_mode(Call& call, std::string_view fallback) {
  const std::string_view mode = call.text("mode", fallback);
  return std::string(mode == "bilinear" || mode == "bicubic" ? mode.substr(2) : mode);
}

/// Upsample, and Resize at opset 10. Nearest neighbours round down where an axis grows and up where it shrinks.
Value* import_upsample(Call& call) {
  const std::vector<float> listed = call.reals("scales");
  const Expr scales = listed.empty() ? call.input(1) : call(call.b.constant(Tensor::of({std::ssize(listed)}, listed)));
  Attributes attrs = {
      {"mode", interpolation_mode(call, "nearest")}, {"coordinates", "asymmetric"}, {"rounding", "floor"}};
  const Expr x = call.input(0);
  const std::vector<float> known = scales->known() ? scales->known()->to_vector<float>() : std::vector<float>{0};
  const bool only_grows = std::all_of(known.begin(), known.end(), [](float scale) { return scale >= 1; });
  if (only_grows || attrs.text("mode") != "nearest") return x.apply(op::kResize, {scales}, attrs);
  const Expr grown = x.apply(op::kResize, {scales.apply(op::kMax, {1})}, attrs);
  return grown.apply(op::kResize, {scales.apply(op::kMin, {1})}, attrs.set({"rounding", "ceil"}));
}

Value* import_resize(Call& call) {
  if (call.opset < 11) return import_upsample(call);
  const std::string coordinates(call.text("coordinate_transformation_mode", "half_pixel"));
  Attributes attrs = {{"mode", interpolation_mode(call, "nearest")},
                      {"coordinates", coordinates},
                      {"rounding", std::string(call.text("nearest_mode", "round_prefer_floor"))},
                      {"cubic_a", call.real("cubic_coeff_a", -0.75)},
                      {"exclude_outside", call.flag("exclude_outside")},
                      {"antialias", call.flag("antialias")},
                      {"extrapolation", call.real("extrapolation_value", 0)},
                      {"aspect", std::string(call.text("keep_aspect_ratio_policy", "stretch"))}};
  if (call.has("axes")) attrs.set({"axes", call.integers("axes")});

  // An empty tensor stands for an absent input.
  const auto given = [&](int position) {
    Value* input = call.optional_input(position);
    return input != nullptr && input->shape().element_count().is(0) ? nullptr : input;
  };
  Value *roi = given(1), *scales = given(2), *sizes = given(3);
  if (sizes == nullptr && scales == nullptr) fail("there are neither scales nor sizes");
  if (sizes == nullptr) attrs.erase("aspect");
  Values inputs = {call.input(0), sizes ? sizes : scales};
  if (roi != nullptr && coordinates == "tf_crop_and_resize") inputs.push_back(roi);
  return call.b.add(op::kResize, inputs, attrs);
}

Value* import_grid_sample(Call& call) {
  return call.b.add(op::kGridSample, call.inputs(),
                    {{"mode", interpolation_mode(call, "linear")},
                     {"padding", std::string(call.text("padding_mode", "zeros"))},
                     {"align_corners", call.flag("align_corners")}});
}

Value* import_affine_grid(Call& call) {
  Builder& b = call.b;
  const Expr theta = call.input(0), size = call.input(1);
  const Dim rank = size->shape()[0];
  if (!rank.is(4) && !rank.is(5)) fail("the size must have 4 or 5 entries");
  const int axes = static_cast<int>(rank.value()) - 2;
  const bool align_corners = call.flag("align_corners");
  const Expr lengths = size.slice(0, 2, INT64_MAX);

  Values columns;  // x, y, perhaps z, and 1, for each point.
  for (int i = axes - 1; i >= 0; --i) {
    const Expr count = gather(lengths, b.i64(i)), length = count.cast(theta->dtype());
    const Expr steps = call(iota(b, count)).cast(theta->dtype()) * 2;
    const Expr line = align_corners ? steps / (length - 1).apply(op::kMax, {1}) - 1 : (steps + 1) / length - 1;
    columns.push_back(call(along_axis(b, line, i, axes)).apply(op::kBroadcast, {lengths}).reshape({-1, 1}));
  }
  columns.push_back(filled(b, b.shape_of(columns[0]), 1, theta->dtype()));
  const Expr points = call(b.concat(columns, 1)).apply(op::kMatMul, {theta}, {{"transpose_b", true}});
  return points.reshape_to(join_dims(b, {theta.dim(0), lengths, axes}));
}

Value* import_roi_align(Call& call) {
  const bool half_pixel = call.opset >= 16 && call.choice("coordinate_transformation_mode",
                                                          {"half_pixel", "output_half_pixel"}) == "half_pixel";
  return call.b.add(op::kRoiAlign, call.inputs(),
                    {{"height", call.integer("output_height", 1)},
                     {"width", call.integer("output_width", 1)},
                     {"sampling_ratio", call.integer("sampling_ratio", 0)},
                     {"scale", call.real("spatial_scale", 1)},
                     {"mode", std::string(call.text("mode", "avg"))},
                     {"half_pixel", half_pixel}});
}

constexpr Import kImports[] = {
    custom("AffineGrid", import_affine_grid),
    custom("AveragePool", import_average_pool),
    custom("Col2Im", import_col2im),
    custom("Conv", import_conv),
    custom("ConvTranspose", import_conv_transpose),
    custom("DeformConv", import_deform_conv),
    custom("GlobalAveragePool", import_global_pool<op::kReduceMean>),
    custom("GlobalLpPool", import_lp_pool),
    custom("GlobalMaxPool", import_global_pool<op::kReduceMax>),
    custom("GridSample", import_grid_sample),
    custom("LpPool", import_lp_pool),
    custom("MaxPool", import_max_pool),
    custom("MaxUnpool", import_max_unpool),
    custom("Resize", import_resize),
    custom("RoiAlign", import_roi_align),
    custom("Upsample", import_upsample),
};

}  // namespace

constinit const ImportTable kWindowImports = kImports;

Expr average_pool(Call& call, Expr x) {
  Attributes attrs = pool_attributes(call);
  if (call.flag("count_include_pad")) attrs.set({"count_pads", true});
  return x.apply(op::kAveragePool, {}, attrs);
}

Expr convolve(Call& call, Value* x, Value* weights, Value* bias) {
  Values inputs = {x, weights};
  if (bias != nullptr) inputs.push_back(bias);
  return call(call.b.add(op::kConv, std::move(inputs), convolution_attributes(call, weights)));
}

}  // namespace assay::onnx
