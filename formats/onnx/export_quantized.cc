// The core spells quantization out as arithmetic. Runtimes take their 8-bit kernels only for ONNX's own ops, so those
// are found again here. Each computes exactly what the nodes that it stands for do.
#include <algorithm>
#include <unordered_map>

#include "core/signature.h"
#include "formats/onnx/export_table.h"
#include "formats/onnx/lowering.h"

namespace assay::onnx {
namespace {

bool is_byte(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }

/// An i32 operand that is known to be a byte minus a zero point, which is what ONNX's integer products take.
struct Bytes {
  Ref values, zero_point;
};

/// The bytes that a value was cast from; absent if it was not.
Ref bytes_behind(Exporter& e, const Value& value) {
  const Node* cast = value.producer_if(op::kCast);
  return cast && is_byte(cast->input(0)->dtype()) ? e.ref(*cast->input(0)) : Ref();
}

/// Unsigned, since runtimes saturate sums of signed bytes on some processors.
std::optional<Bytes> constant_as_bytes(Exporter& e, const Tensor& constant) {
  if (constant.size() == 0) return std::nullopt;
  const auto [least, most] = std::minmax_element(constant.data<int32_t>(), constant.data<int32_t>() + constant.size());
  const int64_t low = std::min(*least, 0);
  if (std::max(*most, 0) - low > UINT8_MAX) return std::nullopt;
  const Tensor zero_point = Tensor::scalar(-low, DType::i32);
  return Bytes{e.draft.constant(compute(op::kAdd, {constant, zero_point}).cast(DType::u8)),
               e.draft.constant(zero_point.cast(DType::u8))};
}

std::optional<Bytes> as_bytes(Exporter& e, const Value& value) {
  if (value.dtype() != DType::i32) return std::nullopt;
  if (value.known()) return constant_as_bytes(e, *value.known());
  if (const Ref values = bytes_behind(e, value)) return Bytes{values};
  const Node* difference = value.producer_if(op::kSub);
  if (difference == nullptr || !difference->input(1)->shape().has_rank(0)) return std::nullopt;
  const Ref values = bytes_behind(e, *difference->input(0));
  if (!values) return std::nullopt;

  const Value& offset = *difference->input(1);
  if (const Ref zero_point = bytes_behind(e, offset); zero_point && zero_point.dtype == values.dtype) {
    return Bytes{values, zero_point};
  }
  const bool fits = offset.known() && identical(offset.known()->cast(values.dtype).cast(DType::i32), *offset.known());
  return fits ? std::optional(Bytes{values, e.ref(offset).cast(values.dtype)}) : std::nullopt;
}

/// The node behind the first input of `node`, if both are there and it is an `op`; else null.
const Node* preceded_by(const Node* node, const OpDef& op) { return node ? node->input(0)->producer_if(op) : nullptr; }

/// The axis of `data` along which a scale or a zero point varies, if it broadcasts into that shape. One that does not
/// vary gives 0.
std::optional<int64_t> axis_of(const Tensor& parameter, const Shape& data) {
  if (parameter.rank() > std::ssize(data.dims()) || parameter.size() == 0) return std::nullopt;
  if (parameter.size() == 1) return 0;
  const auto varying = std::ranges::find(parameter.dims(), parameter.size());
  const int64_t axis = data.rank() - (parameter.dims().end() - varying);
  return varying != parameter.dims().end() && data[axis].is(parameter.size()) ? std::optional(axis) : std::nullopt;
}

/// A zero point that the graph holds as a float, in the quantized type; no tensor if it is no such constant.
Tensor zero_point_of(const Value* value, DType dtype) {
  if (value == nullptr) return Tensor::zeros(dtype, {});
  const Node* cast = value->producer_if(op::kCast);
  const Tensor* known = (cast && cast->input(0)->dtype() == dtype ? cast->input(0) : value)->known();
  return known && identical(known->cast(dtype).cast(known->dtype()), *known) ? known->cast(dtype) : Tensor();
}

/// QuantizeLinear or DequantizeLinear of `data`; absent unless the parameters are constants that the op can take.
Ref linear_op(Exporter& e, std::string_view op, const Value& data, const Value& scale, const Tensor& zero_point) {
  if (!scale.known() || scale.dtype() != DType::f32 || !zero_point) return {};
  const Tensor& scales = *scale.known();
  const std::optional<int64_t> axis = axis_of(scales, data.shape());
  const bool fits = zero_point.dims() == scales.dims() || (zero_point.size() == 1 && axis_of(zero_point, data.shape()));
  if (!axis || !fits || !std::ranges::all_of(scales.to_vector<float>(), [](float each) { return each > 0; })) return {};
  const Dims dims = scales.size() == 1 ? Dims{} : Dims{scales.size()};
  const Tensor zero_points =
      zero_point.size() == 1 ? compute(op::kBroadcast, {zero_point.reshaped({}), Tensor::i64s(dims)}) : zero_point;
  const Refs inputs = {e.ref(data), e.draft.constant(scales.reshaped(dims)),
                       e.draft.constant(zero_points.reshaped(dims))};
  return e.draft.add_exactly(op, inputs, dims.empty() ? Attrs{} : Attrs{{"axis", *axis}}, {e.result().dtype()})[0];
}

/// For `cast(clip(round(x / scale) + zero_point))`, with the limits of the result's type.
Ref as_quantize(Exporter& e) {
  const DType dtype = e.result().dtype();
  const Node* clip = preceded_by(&e.node(), op::kClip);
  const Node* sum = preceded_by(clip, op::kAdd);
  const Node* quotient = preceded_by(preceded_by(sum ? sum : clip, op::kRound), op::kDiv);
  const auto has_limit = [&](int position, float limit) {
    return clip->input(position)->known() && identical(*clip->input(position)->known(), Tensor::scalar(limit));
  };
  const float lowest = dtype == DType::u8 ? 0 : INT8_MIN;
  if (quotient == nullptr || !has_limit(1, lowest) || !has_limit(2, lowest + UINT8_MAX)) return {};
  return linear_op(e, "QuantizeLinear", *quotient->input(0), *quotient->input(1),
                   zero_point_of(sum ? sum->input(1) : nullptr, dtype));
}

/// For `(cast(bytes) - zero_point) * scale`. An input of the model is left out: that is an image being normalized.
Ref as_dequantize(Exporter& e) {
  const Node* difference = preceded_by(&e.node(), op::kSub);
  const Node* cast = preceded_by(difference ? difference : &e.node(), op::kCast);
  if (cast == nullptr || !is_byte(cast->input(0)->dtype()) || cast->input(0)->is_input()) return {};
  return linear_op(e, "DequantizeLinear", *cast->input(0), e.value(1),
                   zero_point_of(difference ? difference->input(1) : nullptr, cast->input(0)->dtype()));
}

using Counterparts = std::unordered_map<const Value*, const Value*>;

/// Whether `value` is computed as `pattern` is in its own, small graph, whose inputs stand for any value.
bool matches(const Value& pattern, const Value& value, Counterparts& found) {
  if (pattern.known()) return value.known() && identical(*pattern.known(), *value.known());
  if (const auto [entry, is_new] = found.emplace(&pattern, &value); !is_new) return entry->second == &value;
  const Node *wanted = pattern.producer(), *node = value.producer();
  if (wanted == nullptr) return pattern.dtype() == value.dtype();
  return node && node->is(wanted->op()) && node->attrs == wanted->attrs &&
         std::ranges::equal(wanted->inputs(), node->inputs(),
                            [&](const Value* a, const Value* b) { return matches(*a, *b, found); });
}

/// The reader's own lowering is the pattern. Later nodes get the scale and the zero point from the op too.
Ref as_dynamic_quantize(Exporter& e) {
  Graph pattern;
  Builder builder(pattern);
  Value* x = pattern.add_input(Type{DType::f32, e.result().shape()});
  const auto [values, scale, zero_point] = quantize_dynamically({builder, x});
  Counterparts found;
  if (!matches(*values, e.result(), found)) return {};
  const Refs results =
      e.draft.add_exactly("DynamicQuantizeLinear", Refs{e.ref(*found[x])}, {}, {DType::u8, DType::f32, DType::u8});
  e.bind(*found[scale], results[1]);
  e.bind(*found[zero_point], results[2]);
  return results[0];
}

Ref export_cast(Exporter& e) {
  const DType to = e.result().dtype();
  Ref result = is_byte(to) ? as_quantize(e) : Ref();
  if (!result && to == DType::u8 && e.value(0).producer_if(op::kClip)) result = as_dynamic_quantize(e);
  return result ? result : e.input(0).apply("Cast", {}, {{"to", to}}, to);
}

Ref export_mul(Exporter& e) {
  const Ref dequantized = as_dequantize(e);
  return dequantized ? dequantized : e.input(0) * e.input(1);
}

constexpr Export kExports[] = {{op::kCast, export_cast}, {op::kMul, export_mul}};

}  // namespace

constinit const ExportTable kQuantizedExports = kExports;

Ref integer_product(Exporter& e, std::string_view op, const Attrs& attrs) {
  const std::optional<Bytes> a = as_bytes(e, e.value(0)), b = a ? as_bytes(e, e.value(1)) : std::nullopt;
  return b ? a->values.apply(op, {b->values, a->zero_point, b->zero_point}, attrs, DType::i32) : Ref();
}

}  // namespace assay::onnx
