#include <algorithm>
#include <limits>

#include "core/ops/window.h"
#include "formats/common/composites.h"
#include "formats/onnx/activations.h"
#include "formats/onnx/export_table.h"

namespace assay::onnx {
namespace {

using composite::axis_move;

/// An operand with its last two axes swapped, in one step with a Transpose that it comes from.
Ref transposed(Exporter& e, const Value& matrices) {
  const int rank = matrices.rank();
  if (rank < 2) return e.ref(matrices);
  const Node* earlier = matrices.producer_if(op::kTranspose);
  Dims order = earlier ? earlier->attrs.integers("perm") : composite::axis_range(0, rank);
  for (int64_t& axis : order) axis = normalize_axis(axis, rank);
  std::swap(order[rank - 1], order[rank - 2]);
  return e.ref(earlier ? *earlier->input(0) : matrices).transpose(order);
}

Ref export_matmul(Exporter& e) {
  const bool transpose_a = e.attrs().flag("transpose_a"), transpose_b = e.attrs().flag("transpose_b");
  const bool are_matrices = e.value(0).shape().has_rank(2) && e.value(1).shape().has_rank(2);
  if (are_matrices && is_float(e.result().dtype()) && (transpose_a || transpose_b || e.has_input(2))) {
    return e.draft.add("Gemm", e.inputs(), {{"transA", transpose_a}, {"transB", transpose_b}});
  }
  Ref product = transpose_a || transpose_b ? Ref() : integer_product(e, "MatMulInteger", {});
  if (!product) {
    const Ref a = transpose_a ? transposed(e, e.value(0)) : e.input(0);
    product = a.apply("MatMul", {transpose_b ? transposed(e, e.value(1)) : e.input(1)});
  }
  return e.has_input(2) ? product + e.input(2) : product;
}

/// The lengths from the third axis on, if they are numbers.
std::optional<Dims> spatial_lengths(const Value& value) {
  if (!value.shape().has_rank()) return std::nullopt;
  const Shape spatial(std::vector<Dim>(value.shape().dims().begin() + 2, value.shape().dims().end()));
  return spatial.is_static() ? std::optional(spatial.static_dims()) : std::nullopt;
}

std::optional<Dims> kernel_of(const Exporter& e) {
  return e.attrs().has("kernel") ? e.attrs().integers("kernel") : spatial_lengths(e.value(1));
}

/// Runtimes disagree on automatic padding with dilations, long strides and transposed windows, so it is spelled out
/// wherever the lengths are known.
Attributes with_explicit_pads(const Exporter& e) {
  Attributes attrs = e.attrs();
  const std::optional<Dims> kernel = kernel_of(e);
  const std::optional<Dims> input = spatial_lengths(e.value(0));
  if (!input || !kernel || (!attrs.has("auto_pad") && !attrs.has("output_size"))) return attrs;
  const bool is_transposed = e.node().is(op::kConvTranspose);
  Dims pads, ends, extra;
  for (const WindowAxis& axis :
       resolve_window(attrs, *input, *kernel, is_transposed ? WindowKind::transposed : WindowKind::forward)) {
    if (axis.pad_begin < 0 || -axis.pad_end >= axis.stride) return attrs;
    pads.push_back(axis.pad_begin);
    ends.push_back(std::max<int64_t>(axis.pad_end, 0));
    extra.push_back(ends.back() - axis.pad_end);
  }
  pads.insert(pads.end(), ends.begin(), ends.end());
  attrs.erase("auto_pad").erase("output_size").erase("ceil_mode").set({"pads", pads});
  if (is_transposed) attrs.set({"output_padding", extra});
  return attrs;
}

/// At this opset, shape inference counts a last window that starts in the padding, although runtimes drop it. So the
/// flag is left off where it adds no window.
bool needs_ceil_mode(const Exporter& e, const Attributes& attrs) {
  const std::optional<Dims> input = spatial_lengths(e.value(0));
  if (!attrs.flag("ceil_mode") || !input) return attrs.flag("ceil_mode");
  const Window window = resolve_window(attrs, *input, attrs.integers("kernel"));
  return std::any_of(window.begin(), window.end(), [](const WindowAxis& axis) {
    return axis.source(axis.output - 1, axis.kernel - 1) >= axis.input + axis.pad_end;
  });
}

/// The same for lengths that are only known at run time: pads the input, and takes `auto_pad` out of `attrs`.
Ref padded_input(Exporter& e, Attributes& attrs) {
  const Ref x = e.input(0);
  const std::optional<Dims> kernel = kernel_of(e);
  if (!attrs.has("auto_pad") || !kernel || e.node().is(op::kConvTranspose)) return x;
  const Dims ones(kernel->size(), 1), strides = attrs.integers("strides", ones),
                                      dilations = attrs.integers("dilations", ones);
  Dims overlaps;  // Of neighbouring windows.
  for (size_t i = 0; i < ones.size(); ++i) overlaps.push_back(((*kernel)[i] - 1) * dilations[i] + 1 - strides[i]);
  if (dilations == ones && *std::min_element(overlaps.begin(), overlaps.end()) >= -1) return x;

  const bool is_max = e.node().is(op::kMaxPool);
  if (is_max ? attrs.flag("with_indices") || !is_float(x.dtype)
             : e.node().is(op::kAveragePool) && !attrs.flag("count_pads")) {
    fail("runtimes disagree on the automatic padding of this window: fix the input's shape");
  }
  const Ref lengths = x.apply("Shape", {}, {{"start", 2}}, DType::i64);
  const Ref total = (lengths.apply("Neg").apply("Mod", {e.draft.i64s(strides)}) + e.draft.i64s(overlaps))
                        .apply("Max", {lengths.like(0)});
  const Ref before = (attrs.text("auto_pad") == "same_upper" ? total : total + total.like(1)) / total.like(2);
  attrs.erase("auto_pad").erase("ceil_mode");
  return x.apply("Pad", {before.apply("Concat", {total - before}, {{"axis", 0}}),
                         x.like(is_max ? -std::numeric_limits<double>::infinity() : 0),
                         e.draft.i64s(composite::axis_range(2, std::ssize(ones) + 2))});
}

Attrs window_attributes(const Exporter& e, const Attributes& attrs) {
  if (e.attrs().flag("channels_last")) fail("ONNX has no windows with the channels last");
  Attrs written;
  if (const std::optional<Dims> kernel = kernel_of(e)) written.emplace_back("kernel_shape", *kernel);
  for (const std::string_view name : {"strides", "dilations", "pads", "output_padding"}) {
    if (attrs.has(name)) written.emplace_back(name, attrs.integers(name));
  }
  if (attrs.has("auto_pad"))
    written.emplace_back("auto_pad", attrs.text("auto_pad") == "same_upper" ? "SAME_UPPER" : "SAME_LOWER");
  if (attrs.has("output_size")) written.emplace_back("output_shape", attrs.integers("output_size"));
  if (attrs.has("groups")) written.emplace_back("group", attrs.integer("groups"));
  if (needs_ceil_mode(e, attrs)) written.emplace_back("ceil_mode", 1);
  if (attrs.flag("count_pads")) written.emplace_back("count_include_pad", 1);
  return written;
}

Refs export_window(Exporter& e) {
  Attributes attrs = with_explicit_pads(e);
  Refs inputs = e.inputs();
  inputs[0] = padded_input(e, attrs);
  if (attrs.flag("with_indices"))
    return e.draft.add("MaxPool", inputs, window_attributes(e, attrs), {std::nullopt, DType::i64});
  return {e.draft.add(e.node().op().name, inputs, window_attributes(e, attrs))};
}

Ref export_conv(Exporter& e) {
  const Ref sums = is_float(e.result().dtype())
                       ? Ref()
                       : integer_product(e, "ConvInteger", window_attributes(e, with_explicit_pads(e)));
  if (!sums) return export_window(e)[0];
  return e.has_input(2) ? sums + e.input(2).unsqueeze(composite::axis_range(1, e.value(1).rank() - 1)) : sums;
}

Ref export_layer_norm(Exporter& e) {
  const int64_t axis = e.attrs().integer("axis");
  const Ref x = e.input(0);
  const Shape& shape = e.value(0).shape();
  const Shape normalized =
      shape.has_rank()
          ? Shape(std::vector<Dim>(shape.dims().begin() + normalize_axis(axis, shape.rank()), shape.dims().end()))
          : Shape();
  const auto fits = [&](size_t i) {
    return !e.has_input(i) || provably_equal(e.value(i).shape(), normalized) ||
           (axis == -1 && e.value(i).shape().has_rank(1) && !e.value(i).shape()[0].is(1));
  };
  const Attrs attrs = {{"axis", axis}, {"epsilon", e.attrs().real("epsilon")}};
  if (e.has_input(1) && fits(1) && fits(2)) return e.draft.add("LayerNormalization", e.inputs(), attrs);

  const auto is_per_channel = [&](size_t i) {
    const Tensor* known = e.has_input(i) ? e.value(i).known() : nullptr;
    return known && known->rank() > 1 && shape.has_rank(known->rank() + 1) && known->dim(0) == known->size() &&
           shape[1].is(known->size());
  };
  if (axis == 2 && is_per_channel(1) && is_per_channel(2)) {
    const auto channels = [&](size_t i) { return e.draft.constant(e.value(i).known()->reshaped({shape[1].value()})); };
    return x.apply("InstanceNormalization", {channels(1), channels(2)}, {attrs[1]});
  }

  const Ref lengths = normalized.is_static() ? e.draft.i64s(normalized.static_dims())
                                             : x.apply("Shape", {}, {{"start", axis}}, DType::i64);
  Ref y = x.apply("LayerNormalization", {x.like(1).apply("Expand", {lengths})}, attrs);
  if (e.has_input(1)) y = y * e.input(1);
  return e.has_input(2) ? y + e.input(2) : y;
}

Ref export_batch_norm(Exporter& e) {
  const int64_t axis = e.attrs().integer("axis", 1);
  const Attrs attrs = {{"epsilon", e.attrs().real("epsilon")}};
  Refs inputs = e.inputs();
  if (axis == 1 || normalize_axis(axis, e.value(0).rank()) == 1)
    return e.draft.add("BatchNormalization", inputs, attrs);
  // Behind a new first axis, even a vector has a second one.
  const int rank = e.value(0).rank() + 1, channels = normalize_axis(axis, rank - 1) + 1;
  inputs[0] = inputs[0].unsqueeze({0}).transpose(axis_move(rank, channels, 1));
  return e.draft.add("BatchNormalization", inputs, attrs).transpose(axis_move(rank, 1, channels)).squeeze({0});
}

Ref export_resize(Exporter& e) {
  const Attributes& attrs = e.attrs();
  const std::string_view mode = attrs.text("mode", "nearest");
  std::string_view coordinates = attrs.text("coordinates", "half_pixel"),
                   rounding = attrs.text("rounding", "round_prefer_floor");
  if (coordinates == "tf_half_pixel_for_nn") {
    if (mode != "nearest" || rounding != "floor") fail("ONNX (opset {}) has no such coordinates", kWrittenOpset);
    // floor(p + 0.5) is p rounded, with halves going up.
    coordinates = "half_pixel";
    rounding = "round_prefer_ceil";
  }
  Attrs written = {{"mode", mode},
                   {"coordinate_transformation_mode", coordinates},
                   {"nearest_mode", rounding},
                   {"cubic_coeff_a", attrs.real("cubic_a", -0.75)},
                   {"exclude_outside", attrs.flag("exclude_outside")},
                   {"antialias", attrs.flag("antialias")},
                   {"extrapolation_value", attrs.real("extrapolation", 0)},
                   {"keep_aspect_ratio_policy", attrs.text("aspect", "stretch")}};
  if (attrs.has("axes")) {
    Dims axes = attrs.integers("axes");
    for (int64_t& axis : axes) axis = axis < 0 ? axis + e.value(0).rank() : axis;
    written.emplace_back("axes", axes);
  }
  const bool has_scales = is_float(e.value(1).dtype());
  return e.input(0).apply("Resize",
                          {e.has_input(2) ? e.input(2).cast(DType::f32) : Ref(),
                           has_scales ? e.input(1).cast(DType::f32) : Ref(), has_scales ? Ref() : e.vector(1)},
                          written);
}

Ref export_grid_sample(Exporter& e) {
  return e.draft.add("GridSample", e.inputs(),
                     {{"mode", e.attrs().text("mode", "linear")},
                      {"padding_mode", e.attrs().text("padding", "zeros")},
                      {"align_corners", e.attrs().flag("align_corners")}});
}

Ref export_roi_align(Exporter& e) {
  const Attributes& attrs = e.attrs();
  return e.input(0).apply(
      "RoiAlign", {e.input(1), e.vector(2)},
      {{"output_height", attrs.integer("height")},
       {"output_width", attrs.integer("width")},
       {"sampling_ratio", attrs.integer("sampling_ratio", 0)},
       {"spatial_scale", attrs.real("scale", 1)},
       {"mode", attrs.text("mode", "avg")},
       {"coordinate_transformation_mode", attrs.flag("half_pixel") ? "half_pixel" : "output_half_pixel"}});
}

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(front.size() + 1, text.size()));
  return front;
}

/// From the core's notation, "HardSigmoid:0.2:0.5,Tanh".
void add_activations(std::string_view list, Attrs& attrs) {
  std::vector<std::string> names;
  std::vector<float> parameters[2];
  while (!list.empty()) {
    std::string_view entry = take_until(list, ',');
    const Activation& activation = activation_named(take_until(entry, ':'));
    names.emplace_back(activation.name);
    for (int k = 0; k < activation.parameter_count; ++k) {
      parameters[k].push_back(static_cast<float>(std::strtod(std::string(take_until(entry, ':')).c_str(), nullptr)));
    }
  }
  attrs.emplace_back("activations", names);
  if (!parameters[0].empty()) attrs.emplace_back("activation_alpha", parameters[0]);
  if (!parameters[1].empty()) attrs.emplace_back("activation_beta", parameters[1]);
}

Refs export_recurrent(Exporter& e) {
  const Attributes& attrs = e.attrs();
  const Dim width = e.value(2).shape()[1];
  if (!width.is_known()) fail("ONNX needs the width of a recurrent layer to be fixed");
  Attrs written = {{"hidden_size", width.value()}, {"direction", attrs.flag("reverse") ? "reverse" : "forward"}};
  if (attrs.has("clip")) written.emplace_back("clip", attrs.real("clip"));
  if (attrs.flag("linear_before_reset")) written.emplace_back("linear_before_reset", 1);
  if (attrs.flag("couple_input_forget")) written.emplace_back("input_forget", 1);
  if (attrs.has("activations")) add_activations(attrs.text("activations"), written);

  constexpr size_t kLengths = 4;
  Refs inputs = e.inputs();
  for (size_t i = 1; i < inputs.size(); ++i)
    inputs[i] = i == kLengths ? inputs[i].cast(DType::i32) : inputs[i].unsqueeze({0});
  const Node* spread = e.value(kLengths).producer_if(op::kBroadcast);
  if (spread && provably_equal(spread->input(0)->fact.element(), e.value(0).shape()[0])) inputs[kLengths] = {};

  const std::string_view cell = attrs.text("cell");
  Refs outputs = cell == "lstm"
                     ? e.draft.add("LSTM", inputs, written, {std::nullopt, std::nullopt, std::nullopt})
                     : e.draft.add(cell == "gru" ? "GRU" : "RNN", inputs, written, {std::nullopt, std::nullopt});
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = outputs[i].squeeze({i == 0 ? 1 : 0});
  return outputs;
}

constexpr Export kExports[] = {
    {op::kAveragePool, export_window},   {op::kBatchNorm, export_batch_norm},   {op::kConv, export_conv},
    {op::kConvTranspose, export_window}, {op::kGridSample, export_grid_sample}, {op::kLayerNorm, export_layer_norm},
    {op::kMatMul, export_matmul},        {op::kMaxPool, export_window},         {op::kRecurrent, export_recurrent},
    {op::kResize, export_resize},        {op::kRoiAlign, export_roi_align},
};

}  // namespace

constinit const ExportTable kLayerExports = kExports;

}  // namespace assay::onnx
