// Products, windows, resampling and recurrent layers.

#include <algorithm>

#include "core/ops/shape_rules.h"
#include "core/ops/window.h"
#include "formats/openvino/net.h"
#include "formats/openvino/net_writer.h"

namespace assay::openvino {
namespace {

using composite::join_dims;

Values export_matmul(NodeWriter& out) {
  const Attributes data = {{"transpose_a", boolean_text(out.attrs.flag("transpose_a"))},
                           {"transpose_b", boolean_text(out.attrs.flag("transpose_b"))}};
  const Expr product = out.net.add_layer({"MatMul", 1, data}, {out.input(0), out.input(1)}, out.type());
  return {out.has_input(2) ? product + out.input(2) : product};
}

Attributes window_data(const Attributes& attrs, size_t rank) {
  if (attrs.flag("channels_last")) fail("OpenVINO IR has no windows over channels that come last");
  const Dims pads = attrs.integers("pads", Dims(2 * rank));
  return {{"strides", attrs.integers("strides", Dims(rank, 1))},
          {"dilations", attrs.integers("dilations", Dims(rank, 1))},
          {"pads_begin", axes_between(pads, 0, rank)},
          {"pads_end", axes_between(pads, rank, 2 * rank)},
          {"auto_pad", std::string(attrs.text("auto_pad", "explicit"))}};
}

Expr convolve(NodeWriter& out, const std::string& type, const Attributes& data, const Type& result) {
  const int64_t groups = out.attrs.integer("groups", 1);
  const Expr weights = out.input(1);
  if (groups == 1) return out.net.add_layer({type, 1, data}, {out.input(0), weights}, result);
  Value* shape = join_dims(out.b, {groups, weights.dim(0) / groups, weights.shape().slice(0, 1, INT64_MAX)});
  Value* grouped = weights->known() && shape->known()
                       ? out.b.constant(weights->known()->reshaped(shape->known()->to_vector<int64_t>()))
                       : weights.reshape_to(shape);
  return out.net.add_layer({"Group" + type, 1, data}, {out.input(0), grouped}, result);
}

Values with_bias(NodeWriter& out, Expr y) {
  return {out.has_input(2) ? y + composite::along_axis(out.b, out.input(2), 1, out.input(1)->rank()) : y};
}

Values export_conv(NodeWriter& out) {
  return with_bias(out, convolve(out, "Convolution", window_data(out.attrs, out.input(1)->rank() - 2), out.type()));
}

// IR reads `auto_pad` and an output size in its own way, so the pads are spelled out.
Values export_conv_transpose(NodeWriter& out) {
  const int rank = out.input(1)->rank();
  Dims input, kernel = axes_between(out.input(1)->shape().static_dims(), 2, rank);
  for (int axis = 2; axis < rank; ++axis) {
    const Dim length = out.input(0)->shape()[axis];
    if (!length.is_known() && out.attrs.has("output_size"))
      fail("OpenVINO IR needs a fixed input size for this output size");
    input.push_back(length.is_known() ? length.value()
                                      : 1 << 10);  // Without an output size, any length gives the same pads.
  }
  Dims begins, ends, extra;
  for (const WindowAxis& axis : resolve_window(out.attrs, input, kernel, WindowKind::transposed)) {
    if (axis.pad_begin < 0) fail("OpenVINO IR cannot add positions before the start of a transposed convolution");
    begins.push_back(axis.pad_begin);
    ends.push_back(std::max<int64_t>(axis.pad_end, 0));
    extra.push_back(ends.back() - axis.pad_end);
  }
  Attributes data = window_data(out.attrs, rank - 2);
  data.set({"auto_pad", "explicit"}).set({"pads_begin", begins}).set({"pads_end", ends}).set({"output_padding", extra});
  return with_bias(out, convolve(out, "ConvolutionBackpropData", data, out.type()));
}

Attributes pool_data(const Attributes& attrs) {
  const Dims& kernel = attrs.integers("kernel");
  return window_data(attrs, kernel.size())
      .set({"kernel", kernel})
      .set({"rounding_type", attrs.flag("ceil_mode") ? "ceil_torch" : "floor"});
}

Values export_max_pool(NodeWriter& out) {
  const Attributes data = pool_data(out.attrs).set({"index_element_type", DType::i64}).set({"axis", 0});
  Values results = out.net.add_layer({"MaxPool", out.attrs.flag("ceil_mode") ? 14 : 8, data}, {out.input(0)},
                                     std::vector<Type>{out.type(), {DType::i64, out.type().shape}});
  results.resize(out.node.outputs().size());
  return results;
}

// OpenVINO would also count the padding that rounding up adds, so the zeros that do count become part of the input.
Values pool_with_explicit_zeros(NodeWriter& out, const Dims& pads) {
  const Expr x = out.input(0);
  const size_t rank = pads.size() / 2;
  const Expr before = x.like(out.b.i64s(axes_between(pads, 0, rank)));
  const Expr strides = x.like(out.b.i64s(out.attrs.integers("strides", Dims(rank, 1))));
  const Expr padded =
      x.apply(op::kPad, {join_dims(out.b, {0, 0, before, 0, 0, out.b.i64s(axes_between(pads, rank, 2 * rank))}), 0});
  const Expr most_windows = (x.shape().slice(0, 2, INT64_MAX) + before + strides - 1) / strides;
  return {padded.apply(op::kAveragePool, {}, Attributes(out.attrs).erase("pads").erase("count_pads"))
              .apply(op::kSlice, {out.b.i64s(Dims(rank, 0)), most_windows,
                                  out.b.i64s(composite::axis_range(2, 2 + rank)), out.b.i64s(Dims(rank, 1))})};
}

Values export_average_pool(NodeWriter& out) {
  if (out.attrs.flag("ceil_mode") && out.attrs.flag("count_pads") && out.attrs.has("pads")) {
    return pool_with_explicit_zeros(out, out.attrs.integers("pads"));
  }
  Attributes data = pool_data(out.attrs).set({"exclude-pad", boolean_text(!out.attrs.flag("count_pads"))});
  if (element_count(data.integers("dilations")) != 1) return out.as_layer({"AvgPool", 16, data});
  return out.as_layer({"AvgPool", out.attrs.flag("ceil_mode") ? 14 : 1, data.erase("dilations")});
}

// The filters that smooth as they shrink take their scales from the sizes.
const char* filter_of(const Attributes& attrs, bool by_scales) {
  const std::string_view mode = attrs.text("mode", "nearest"), coordinates = attrs.text("coordinates", "half_pixel");
  const bool antialias = attrs.flag("antialias"), excludes = attrs.flag("exclude_outside");
  if (coordinates != "tf_crop_and_resize" && coordinates != "half_pixel_symmetric" &&
      attrs.text("aspect", "stretch") == "stretch") {
    if (mode == "nearest") return "nearest";
    if (!antialias && mode == "linear") return "linear_onnx";
    if (!antialias && !excludes) return "cubic";
    const bool is_pillow = antialias && excludes && coordinates == "half_pixel" && !by_scales;
    if (is_pillow && mode == "linear") return "bilinear_pillow";
    if (is_pillow && attrs.real("cubic_a", -0.75) == -0.5) return "bicubic_pillow";
  }
  fail("OpenVINO IR cannot resize with {}", to_string(attrs));
}

Values export_resize(NodeWriter& out) {
  const Expr x = out.input(0), target = out.input(1);
  const bool by_scales = is_float(target->dtype());
  const Attributes data = {{"mode", filter_of(out.attrs, by_scales)},
                           {"shape_calculation_mode", by_scales ? "scales" : "sizes"},
                           {"coordinate_transformation_mode", std::string(out.attrs.text("coordinates", "half_pixel"))},
                           {"nearest_mode", std::string(out.attrs.text("rounding", "round_prefer_floor"))},
                           {"antialias", "false"},
                           {"pads_begin", Dims{0}},
                           {"pads_end", Dims{0}},
                           {"cube_coeff", out.attrs.real("cubic_a", -0.75)}};
  const Dims axes = distinct_axes(out.attrs.integers("axes", composite::axis_range(0, x->rank())), x->rank());
  return out.as_layer({"Interpolate", 11, data},
                      {x, target.cast(by_scales ? DType::f32 : DType::i64), out.b.i64s(axes)});
}

Values export_grid_sample(NodeWriter& out) {
  if (out.input(0)->rank() != 4) fail("OpenVINO IR samples grids of two axes only");
  const std::string mode(out.attrs.text("mode", "linear"));
  return out.as_layer({"GridSample",
                       9,
                       {{"mode", mode == "nearest" ? mode : "bi" + mode},
                        {"padding_mode", std::string(out.attrs.text("padding", "zeros"))},
                        {"align_corners", boolean_text(out.attrs.flag("align_corners"))}}});
}

Values export_roi_align(NodeWriter& out) {
  if (out.attrs.text("mode", "avg") != "avg") fail("OpenVINO IR takes the maximum of a region in another way");
  return out.as_layer({"ROIAlign",
                       9,
                       {{"pooled_h", out.attrs.integer("height")},
                        {"pooled_w", out.attrs.integer("width")},
                        {"sampling_ratio", out.attrs.integer("sampling_ratio", 0)},
                        {"spatial_scale", out.attrs.real("scale", 1)},
                        {"mode", "avg"},
                        {"aligned_mode", out.attrs.flag("half_pixel") ? "half_pixel_for_nn" : "asymmetric"}}});
}

Attributes sequence_data(const NodeWriter& out, std::string_view cell) {
  const Dim width = out.input(2)->shape()[1];
  if (!width.is_known() || out.has_input(7) || out.attrs.flag("couple_input_forget")) {
    fail("OpenVINO IR's recurrent layers have a fixed width, no peepholes and no coupled gates");
  }
  const char* usual = cell == "lstm" ? "sigmoid,tanh,tanh" : cell == "gru" ? "sigmoid,tanh" : "tanh";
  const std::string activations = lower_case(out.attrs.text("activations", usual));
  for (const std::string_view name : split_list(activations)) {
    if (name != "sigmoid" && name != "tanh" && name != "relu")
      fail("OpenVINO IR's recurrent layers lack the activation {}", name);
  }
  Attributes data = {{"hidden_size", width.value()},
                     {"direction", out.attrs.flag("reverse") ? "reverse" : "forward"},
                     {"activations", activations},
                     {"clip", out.attrs.real("clip", 0)}};
  if (cell == "gru") data.set({"linear_before_reset", boolean_text(out.attrs.flag("linear_before_reset"))});
  return data;
}

// IR holds the sum of the two biases, but for the one that linear_before_reset keeps apart.
Expr joined_bias(Expr both, bool keeps_last_apart) {
  const Expr halves = both.reshape({2, -1}), sum = halves.reduce(op::kReduceSum, {0}, false);
  if (!keeps_last_apart) return sum;
  const Expr last_gates = both.reshape({2, 3, -1}).slice(1, 2, 3).reshape({-1});
  return both.like(both.builder().concat({sum.reshape({3, -1}).slice(0, 0, 2).reshape({-1}), last_gates}, 0));
}

Values export_recurrent(NodeWriter& out) {
  const std::string_view cell = out.attrs.text("cell");
  const Attributes data = sequence_data(out, cell);
  const size_t states = out.node.outputs().size() - 1;
  Values inputs = {out.input(0).transpose({1, 0, 2})};
  for (size_t i = 0; i < states; ++i) inputs.push_back(out.input(5 + i).unsqueeze({1}));
  inputs.push_back(out.index_input(4));
  for (Expr gates : {out.input(1), out.input(2), joined_bias(out.input(3), out.attrs.flag("linear_before_reset"))}) {
    // From the order i o f c to f i c o.
    if (cell == "lstm")
      gates = gates.reshape({4, -1}).apply(op::kGather, {out.b.i64s({2, 0, 3, 1})}).reshape_to(gates.shape());
    inputs.push_back(gates.unsqueeze({0}));
  }

  const Shape& steps = out.type().shape;
  std::vector<Type> types(1 + states, {out.type().dtype, Shape::of({steps[1], 1, steps[2]})});
  types[0].shape = Shape::of({steps[1], 1, steps[0], steps[2]});
  Values results = out.net.add_layer({cell == "lstm"  ? "LSTMSequence"
                                      : cell == "gru" ? "GRUSequence"
                                                      : "RNNSequence",
                                      5, data},
                                     inputs, types);
  for (Value*& result : results) result = out.b.squeeze(result, {1});
  results[0] = out.b.transpose(results[0], {1, 0, 2});
  return results;
}

}  // namespace

Exporters network_exporters() {
  return {
      {&op::kAveragePool, export_average_pool},
      {&op::kConv, export_conv},
      {&op::kConvTranspose, export_conv_transpose},
      {&op::kGridSample, export_grid_sample},
      {&op::kMatMul, export_matmul},
      {&op::kMaxPool, export_max_pool},
      {&op::kRecurrent, export_recurrent},
      {&op::kResize, export_resize},
      {&op::kRoiAlign, export_roi_align},
  };
}

}  // namespace assay::openvino
