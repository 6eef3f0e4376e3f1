// Elementwise ops, reductions and normalizations.

#include <cmath>
#include <numbers>

#include "formats/openvino/direct_ops.h"
#include "formats/openvino/net_writer.h"

namespace assay::openvino {
namespace {

Attributes broadcasting() { return {{"auto_broadcast", "numpy"}}; }

Values divide(NodeWriter& out, bool floors) {
  return out.as_layer({"Divide", 1, broadcasting().set({"m_pythondiv", boolean_text(floors)})});
}

Values export_floor_div(NodeWriter& out) {
  if (is_float(out.type().dtype)) return {(out.input(0) / out.input(1)).apply(op::kFloor)};
  return divide(out, /*floors=*/true);
}

Values export_cast(NodeWriter& out) {
  Values result = out.as_layer({"Convert", 1, {{"destination_type", out.type().dtype}}});
  if (out.input(0)->is_compressed) append_mark(out.net.last_layer(), "decompression");
  return result;
}

// These two forms keep their precision near 0, where exp(x) - 1 and log(1 + x) lose it.
Values export_expm1(NodeWriter& out) {
  const Expr x = out.input(0);
  return {(x * 0.5).apply(op::kTanh) * (x.apply(op::kExp) + 1)};
}

Values export_log1p(NodeWriter& out) {
  const Expr x = out.input(0), half = (x / (x + 2)).apply(op::kAtanh);
  return {(half + half).where(x.apply(op::kAbs) < 0.5, (x + 1).apply(op::kLog))};
}

Values export_atan2(NodeWriter& out) {
  const Expr y = out.input(0), x = out.input(1);
  const auto is_negative = [](Expr v) { return (v < 0) | (v.like(1) / v < 0); };  // The second test finds -0.
  const Expr slope = y.where(y.equals(0), y / x), angle = slope.apply(op::kAtan);
  return {(angle + y.like(-std::numbers::pi).where(is_negative(y), std::numbers::pi)).where(is_negative(x), angle)};
}

Values export_hard_sigmoid(NodeWriter& out) {
  const Expr x = out.input(0);
  return out.as_layer({"HardSigmoid"}, {x, x.like(out.attrs.real("alpha")), x.like(out.attrs.real("beta"))});
}

// IR lays a vector of slopes along the channels if it can.
Values export_prelu(NodeWriter& out) {
  const Expr x = out.input(0), slope = out.input(1);
  if (!is_float(x->dtype()) || !provably_equal(x->shape(), out.type().shape)) return {(x * slope).where(x < 0, x)};
  return out.as_layer({"PReLU"}, {x, slope->shape().has_rank(1) && x->rank() > 1 ? slope.unsqueeze({0}) : slope});
}

Values export_clip(NodeWriter& out) {
  const auto finite_bound = [&](int i) {
    const Tensor* bound = out.input(i)->known();
    return bound && bound->rank() == 0 && std::isfinite(bound->item<double>()) ? bound->item<double>() : NAN;
  };
  const double low = finite_bound(1), high = finite_bound(2);
  if (out.type().dtype == DType::f32 && low <= high)
    return out.as_layer({"Clamp", 1, {{"min", low}, {"max", high}}}, {out.input(0)});
  return {out.input(0).apply(op::kMax, {out.input(1)}).apply(op::kMin, {out.input(2)})};
}

Values export_reduction(NodeWriter& out, std::string_view type) {
  if (out.input(1)->shape().element_count().is(0)) return {out.input(0)};
  if (out.type().dtype == DType::boolean) type = out.node.is(op::kReduceMax) ? "ReduceLogicalOr" : "ReduceLogicalAnd";
  return out.as_layer({type, 1, {{"keep_dims", boolean_text(out.attrs.flag("keep_dims"))}}},
                      {out.input(0), out.vector_input(1)});
}

Values export_arg_extreme(NodeWriter& out) {
  const int64_t axis = out.attrs.integer("axis");
  const bool is_last = out.attrs.flag("last");
  const Expr x = out.input(0);
  const Node* best = out.b.add_node(op::kTopK, {is_last ? out.b.reverse(x, {axis}) : x, out.b.i64(1)},
                                    {{"axis", axis}, {"smallest", out.node.is(op::kArgMin)}});
  const Expr index = is_last ? x.dim(axis) - 1 - best->output(1) : x.like(best->output(1));
  return {out.attrs.flag("keep_dims") ? index : index.squeeze({axis})};
}

Values export_cum_sum(NodeWriter& out) {
  const Attributes data = {{"exclusive", boolean_text(out.attrs.flag("exclusive"))},
                           {"reverse", boolean_text(out.attrs.flag("reverse"))}};
  return out.as_layer({"CumSum", 3, data}, {out.input(0), out.index_input(1).reshape({})});
}

Values export_layer_norm(NodeWriter& out) {
  const Expr x = out.input(0);
  const int64_t axis = out.attrs.integer("axis");
  const Attributes data = {
      {"eps", out.attrs.real("epsilon")}, {"normalize_variance", "true"}, {"eps_mode", "INSIDE_SQRT"}};
  Expr y = out.net.add_layer({"MVN", 6, data}, {x, out.b.i64s(composite::axis_range(axis, axis < 0 ? 0 : x->rank()))},
                             x->type());
  if (out.has_input(1)) y = y * out.input(1);
  return {out.has_input(2) ? y + out.input(2) : y};
}

Values export_batch_norm(NodeWriter& out) {
  const int64_t axis = out.attrs.integer("axis", 1);
  const double epsilon = out.attrs.real("epsilon");
  if (axis == 1) return out.as_layer({"BatchNormInference", 5, {{"epsilon", epsilon}}});
  const auto parameter = [&](int i) {
    return axis == -1 ? out.input(i)
                      : Expr(out.b, composite::along_axis(out.b, out.input(i), axis, out.input(0)->rank()));
  };
  return {(out.input(0) - parameter(3)) * (parameter(1) / (parameter(4) + epsilon).apply(op::kSqrt)) + parameter(2)};
}

Values export_dft(NodeWriter& out) {
  return out.as_layer({out.attrs.flag("inverse") ? "IDFT" : "DFT", 7},
                      {out.input(0), out.b.i64s({out.input(0)->rank() - 2})});
}

Values export_random_uniform(NodeWriter& out) {
  const DType dtype = out.type().dtype;
  return out.as_layer({"RandomUniform", 8, {{"output_type", dtype}, {"global_seed", 0}, {"op_seed", 0}}},
                      {out.vector_input(0), out.b.scalar(0, dtype), out.b.scalar(1, dtype)});
}

// By the inverse, which is all that IR has.
Values export_solve(NodeWriter& out) { return {out.input(0).apply(op::kInverse).apply(op::kMatMul, {out.input(1)})}; }

Exporter as_layer(LayerSpec spec) {
  return [spec = std::move(spec)](NodeWriter& out) { return out.as_layer(spec); };
}

// The same, with one of the node's attributes.
Exporter as_layer_with(std::string_view type, int opset, const char* attribute) {
  return [=](NodeWriter& out) { return out.as_layer({type, opset, {{attribute, *out.attrs.find(attribute)}}}); };
}

}  // namespace

Exporters math_exporters() {
  Exporters rows = {
      {&op::kArgMax, export_arg_extreme},
      {&op::kArgMin, export_arg_extreme},
      {&op::kAtan2, export_atan2},
      {&op::kBatchNorm, export_batch_norm},
      {&op::kBitNot, as_layer({"BitwiseNot", 13})},
      {&op::kCast, export_cast},
      {&op::kClip, export_clip},
      {&op::kCumSum, export_cum_sum},
      {&op::kDft, export_dft},
      {&op::kDiv, [](NodeWriter& out) { return divide(out, /*floors=*/false); }},
      {&op::kElu, as_layer_with("Elu", 1, "alpha")},
      {&op::kErfc, [](NodeWriter& out) -> Values { return {out.input(0).like(1) - out.input(0).apply(op::kErf)}; }},
      {&op::kExpm1, export_expm1},
      {&op::kFloorDiv, export_floor_div},
      {&op::kGelu,
       [](NodeWriter& out) {
         return out.as_layer({"Gelu", 7, {{"approximation_mode", out.attrs.flag("tanh") ? "TANH" : "ERF"}}});
       }},
      // The CPU plugin finds NaN greater than any number, but never less.
      {&op::kGreater, [](NodeWriter& out) -> Values { return {out.input(1) < out.input(0)}; }},
      {&op::kGreaterEqual, [](NodeWriter& out) -> Values { return {out.input(1) <= out.input(0)}; }},
      {&op::kHardSigmoid, export_hard_sigmoid},
      {&op::kInverse, as_layer({"Inverse", 14, {{"adjoint", "false"}}})},
      {&op::kIsInf, as_layer({"IsInf", 10, {{"detect_negative", "true"}, {"detect_positive", "true"}}})},
      {&op::kLayerNorm, export_layer_norm},
      {&op::kLeakyRelu,
       [](NodeWriter& out) {
         return out.as_layer({"PReLU"}, {out.input(0), out.input(0).like(out.attrs.real("alpha"))});
       }},
      {&op::kLog1p, export_log1p},
      {&op::kLogSoftmax, as_layer_with("LogSoftmax", 5, "axis")},
      {&op::kPRelu, export_prelu},
      {&op::kRandomUniform, export_random_uniform},
      {&op::kReciprocal, [](NodeWriter& out) -> Values { return {out.input(0).like(1) / out.input(0)}; }},
      {&op::kRound, as_layer({"Round", 5, {{"mode", "half_to_even"}}})},
      {&op::kSelect, as_layer({"Select", 1, broadcasting()})},
      {&op::kSoftmax, as_layer_with("SoftMax", 8, "axis")},
      {&op::kSolve, export_solve},
      {&op::kSwish, as_layer({"Swish", 4})},
  };
  for (const DirectOp& row : kUnaryOps) rows.emplace(row.op, as_layer({row.type, row.opset}));
  for (const DirectOp& row : kBinaryOps) rows.emplace(row.op, as_layer({row.type, row.opset, broadcasting()}));
  for (const DirectOp& row : kReduceOps)
    rows.emplace(row.op, [&row](NodeWriter& out) { return export_reduction(out, row.type); });
  return rows;
}

}  // namespace assay::openvino
