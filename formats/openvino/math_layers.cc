// Elementwise layers, reductions, normalizations and products.

#include <algorithm>
#include <cmath>

#include "core/ops/shape_rules.h"
#include "formats/openvino/direct_ops.h"
#include "formats/openvino/layer_reader.h"

namespace assay::openvino {
namespace {

using composite::axis_range;

// Lines `x` up with `whole` from an axis on, as PaddlePaddle does.
Expr align_from_axis(Expr x, Value* whole, int64_t axis) {
  const int rank = x->rank(), whole_rank = whole->rank();
  if (axis == -1) axis = whole_rank - rank;
  if (axis < 0 || axis > whole_rank) fail("cannot line {} up with {} from axis {}", x->type(), whole->type(), axis);
  if (axis + rank > whole_rank) return x.squeeze(axis_range(whole_rank - axis, rank));
  return x.unsqueeze(axis_range(rank, whole_rank - axis));
}

// All inputs, prepared so that NumPy's rule broadcasts them as `auto_broadcast` says. `widest` matters to pdpd only.
Values broadcast_inputs(LayerReader& in, int count, int widest = 0) {
  const std::string mode = in.choice("auto_broadcast", {"numpy", "none", "explicit", "pdpd"});
  const int64_t axis = in.integer("auto_broadcast.auto_broadcast_axis", in.integer("auto_broadcast_axis", 0));
  const Expr whole = in.input(widest);
  Values inputs;
  for (int i = 0; i < count; ++i) {
    const Expr x = mode == "pdpd" && i != widest ? align_from_axis(in.input(i), whole, axis) : in.input(i);
    inputs.push_back(x);
    if (mode != "numpy" &&
        !merge(whole->shape(), mode == "pdpd" ? broadcast(whole->shape(), x->shape()) : x->shape())) {
      fail("with auto_broadcast=\"{}\", {} does not fit {}", mode, x->type(), whole->type());
    }
  }
  return inputs;
}

// On booleans, the bitwise layers are the logical ones.
const OpDef& for_type(const OpDef& op, DType dtype) {
  if (dtype != DType::boolean) return op;
  if (&op == &op::kBitAnd) return op::kAnd;
  if (&op == &op::kBitOr) return op::kOr;
  if (&op == &op::kBitXor) return op::kXor;
  return &op == &op::kBitNot ? op::kNot : op;
}

Expr binary(LayerReader& in, const OpDef& op) {
  return in.expr(in.b.add(for_type(op, in.input(0)->dtype()), broadcast_inputs(in, 2)));
}

Values import_divide(LayerReader& in) {
  const bool floors = in.flag("m_pythondiv", true) && is_integer(in.input(0)->dtype());
  return {binary(in, floors ? op::kFloorDiv : op::kDiv)};
}

Values import_squared_difference(LayerReader& in) {
  const Expr difference = binary(in, op::kSub);
  return {difference * difference};
}

Values import_bitwise_not(LayerReader& in) { return {in.input(0).apply(for_type(op::kBitNot, in.input(0)->dtype()))}; }

// An integer bound is rounded inwards, and limited to what the type holds.
Value* clamp_bound(Builder& b, double bound, DType dtype, bool is_lower) {
  if (is_float(dtype)) return b.scalar(bound, dtype);
  const int bits = static_cast<int>(size_of(dtype)) * 8 - (is_unsigned(dtype) ? 0 : 1);
  const double limit = std::ldexp(1, bits), rounded = is_lower ? std::ceil(bound) : std::floor(bound);
  return b.scalar(std::clamp(rounded, is_unsigned(dtype) ? 0 : -limit, limit - 1), dtype);
}

Values import_clamp(LayerReader& in) {
  const Expr x = in.input(0);
  return {x.apply(op::kClip, {clamp_bound(in.b, in.real("min"), x->dtype(), true),
                              clamp_bound(in.b, in.real("max"), x->dtype(), false)})};
}

Values import_round(LayerReader& in) {
  const Expr x = in.input(0);
  const bool to_even = in.choice("mode", {"half_to_even", "half_away_from_zero"}) == "half_to_even";
  if (!is_float(x->dtype())) return {x};
  const Expr even = x.apply(op::kRound);
  if (to_even) return {even};
  return {(x + x.apply(op::kSign) * 0.5).where((x - even).apply(op::kAbs).equals(0.5), even)};
}

Values import_is_inf(LayerReader& in) {
  const Expr x = in.input(0);
  const bool negative = in.flag("detect_negative", true), positive = in.flag("detect_positive", true);
  if (negative && positive) return {x.apply(op::kIsInf)};
  return {x.equals(negative ? -INFINITY : positive ? INFINITY : NAN)};
}

Values import_prelu(LayerReader& in) {
  const Expr x = in.input(0), slope = in.input(1);
  // A vector belongs to the channels, unless its length shows that it cannot.
  const bool per_channel = slope->shape().has_rank(1) && !slope->shape()[0].is(1) && x->rank() > 2 &&
                           !provably_different(slope->shape()[0], x->shape()[1]);
  return {x.apply(op::kPRelu, {per_channel ? composite::along_axis(in.b, slope, 1, x->rank()) : slope})};
}

Values import_gelu(LayerReader& in) {
  return {in.input(0).apply(op::kGelu, {}, {{"tanh", in.choice("approximation_mode", {"erf", "tanh"}) == "tanh"}})};
}

Values import_swish(LayerReader& in) {
  const Expr x = in.input(0);
  const Tensor* beta = in.has_input(1) ? in.input(1)->known() : nullptr;
  if (!in.has_input(1) || (beta && beta->item<double>() == 1)) return {x.apply(op::kSwish)};
  return {x * (x * in.input(1)).apply(op::kSigmoid)};
}

Values hard_sigmoid(Expr x, double alpha, double beta) {
  return {x.apply(op::kHardSigmoid, {}, {{"alpha", alpha}, {"beta", beta}})};
}

Values import_hard_sigmoid(LayerReader& in) {
  return hard_sigmoid(in.input(0), in.constant(1).item<double>(), in.constant(2).item<double>());
}

Values import_selu(LayerReader& in) {
  return {composite::selu(in.b, in.input(0), in.constant(1).item<double>(), in.constant(2).item<double>())};
}

Values import_fake_quantize(LayerReader& in) {
  const int64_t levels = in.integer("levels");
  if (levels < 2) fail("there must be at least 2 levels, not {}", levels);
  const Values inputs = broadcast_inputs(in, 5);
  const Expr x = in.expr(inputs[0]), low = in.expr(inputs[1]), high = in.expr(inputs[2]);
  const Expr out_low = in.expr(inputs[3]), out_high = in.expr(inputs[4]);
  const Expr level = ((x - low) / (high - low) * (levels - 1)).apply(op::kRound);
  const Expr inside = level / (levels - 1) * (out_high - out_low) + out_low;
  return {out_low.where(x <= low.apply(op::kMin, {high}), out_high.where(x > low.apply(op::kMax, {high}), inside))};
}

Values reduce(LayerReader& in, const OpDef& op) {
  return {in.input(0).apply(op, {in.vector_input(1)}, {{"keep_dims", in.flag("keep_dims")}})};
}

Values reduce_with(LayerReader& in, Value* (*lowering)(Builder&, Value*, Value*, bool)) {
  return {lowering(in.b, in.input(0), in.vector_input(1), in.flag("keep_dims"))};
}

Values softmax(LayerReader& in, const OpDef& op) {
  return {in.input(0).apply(op, {}, {{"axis", in.integer("axis", 1)}})};
}

Values import_cum_sum(LayerReader& in) {
  return {in.input(0).apply(op::kCumSum, {in.has_input(1) ? in.input(1) : in.b.i64(0)},
                            {{"exclusive", in.flag("exclusive")}, {"reverse", in.flag("reverse")}})};
}

Values import_mvn(LayerReader& in) {
  const Expr x = in.input(0);
  const bool is_inside = in.choice("eps_mode", {"inside_sqrt", "outside_sqrt"}) == "inside_sqrt";
  const bool divides = in.flag("normalize_variance");
  const double epsilon = in.real("eps");
  Dims axes = in.has_input(1) ? in.constant_ints(1) : in.integers("reduction_axes");
  const int first = in.flag("across_channels") ? 1 : 2;
  if (axes.empty() && !in.has_input(1)) axes = axis_range(first, x->rank());
  axes = distinct_axes(axes, x->rank());
  std::ranges::sort(axes);
  if (divides && is_inside && !axes.empty() && axes == axis_range(axes[0], x->rank())) {
    return {x.apply(op::kLayerNorm, {}, {{"axis", axes[0]}, {"epsilon", epsilon}})};
  }
  const Expr centered = x - x.reduce(op::kReduceMean, axes, true);
  if (!divides) return {centered};
  const Expr variance = (centered * centered).reduce(op::kReduceMean, axes, true);
  return {centered / (is_inside ? (variance + epsilon).apply(op::kSqrt) : variance.apply(op::kSqrt) + epsilon)};
}

Values normalize_l2(Expr x, Value* axes, const OpDef& combine, double epsilon) {
  const Expr squares = x.like(composite::reduce_sum_square(x.builder(), x, axes, true));
  return {x / squares.apply(combine, {epsilon}).apply(op::kSqrt)};
}

Values import_normalize_l2(LayerReader& in) {
  const OpDef& combine = in.choice("eps_mode", {"add", "max"}) == "add" ? op::kAdd : op::kMax;
  const double epsilon = in.real("eps");
  const Expr x = in.input(0), axes = in.vector_input(1);
  if (axes->shape()[0].is(0)) return {x.equals(0).apply(op::kNot).cast(x->dtype())};
  return normalize_l2(x, axes, combine, epsilon);
}

Values import_lrn(LayerReader& in) {
  const Dims axes = in.constant_ints(1);
  const int64_t size = in.integer("size");
  if (axes.size() != 1 || size < 1) fail("only a window of positive size along one axis is supported");
  return {composite::local_response_norm(in.b, in.input(0), axes[0], (size - 1) / 2, (size - 1) / 2, in.real("bias"),
                                         in.real("alpha") / size, in.real("beta"))};
}

Values import_batch_norm(LayerReader& in) {
  // The first version lists the data third. Files differ in that, but only the data has more than one axis.
  const int data = in.layer.opset < 5 && in.input(0)->shape().has_rank(1) ? 2 : 0, scale = data == 0 ? 1 : 0;
  return {in.input(data).apply(op::kBatchNorm, {in.input(scale), in.input(scale + 1), in.input(3), in.input(4)},
                               {{"epsilon", in.real("epsilon")}})};
}

Values import_group_norm(LayerReader& in) {
  return {
      composite::group_norm(in.b, in.input(0), in.integer("num_groups"), in.input(1), in.input(2), in.real("epsilon"))};
}

Values import_matmul(LayerReader& in) {
  const Expr left = in.input(0), right = in.input(1);
  const bool transposes_left = in.flag("transpose_a") && !left->shape().has_rank(1);
  const bool transposes_right = in.flag("transpose_b") && !right->shape().has_rank(1);
  return {left.apply(op::kMatMul, {right}, {{"transpose_a", transposes_left}, {"transpose_b", transposes_right}})};
}

Values import_attention(LayerReader& in) {
  composite::AttentionOptions options{.causal = in.flag("causal")};
  if (in.has_input(3)) {
    // A scalar 0 holds the place of a mask when only the scale is given.
    const Expr mask = in.input(3);
    const bool is_filler = mask->shape().has_rank(0) && mask->known() && mask->known()->item<double>() == 0;
    if (!options.causal && !is_filler) options.mask = mask;
  }
  if (in.has_input(4)) options.scale = in.b.as_scalar(in.input(4));
  return {composite::attention(in.b, in.input(0), in.input(1), in.input(2), options)};
}

Values import_inverse(LayerReader& in) {
  const Expr inverse = in.input(0).apply(op::kInverse);
  return {in.flag("adjoint") ? composite::move_axis(in.b, inverse, -1, -2) : inverse};
}

Values import_random_uniform(LayerReader& in) {
  in.ignore({"global_seed", "op_seed", "alignment"});
  const DType dtype = in.dtype("output_type"), real = is_float(dtype) ? dtype : DType::f64;
  const Expr low = in.input(1).reshape({}), span = (in.input(2).reshape({}) - low).cast(real);
  return {(in.input(0).apply(op::kRandomUniform, {}, {{"dtype", real}}) * span).cast(dtype) + low};
}

Mapping lowered(std::string_view type, Value* (*lowering)(Builder&, Value*)) {
  return {type, [lowering](LayerReader& in) -> Values { return {lowering(in.b, in.input(0))}; }};
}

}  // namespace

Mappings math_layers() {
  Mappings rows = {
      {"BatchNormInference", import_batch_norm},
      {"BitwiseNot", import_bitwise_not},
      {"Clamp", import_clamp},
      {"CumSum", import_cum_sum},
      {"Divide", import_divide},
      {"Einsum",
       [](LayerReader& in) -> Values { return {composite::einsum(in.b, in.exact_text("equation"), in.all_inputs())}; }},
      {"Elu",
       [](LayerReader& in) -> Values {
         return {in.input(0).apply(op::kElu, {}, {{"alpha", in.real("alpha")}})};
       }},
      {"FakeQuantize", import_fake_quantize},
      {"GRN", [](LayerReader& in) { return normalize_l2(in.input(0), in.b.i64s({1}), op::kAdd, in.real("bias")); }},
      {"Gelu", import_gelu},
      {"GroupNormalization", import_group_norm},
      {"HSigmoid", [](LayerReader& in) { return hard_sigmoid(in.input(0), 1.0 / 6, 0.5); }},
      {"HardSigmoid", import_hard_sigmoid},
      {"Inverse", import_inverse},
      lowered("IsFinite", composite::is_finite),
      {"IsInf", import_is_inf},
      {"LRN", import_lrn},
      {"LogSoftmax", [](LayerReader& in) { return softmax(in, op::kLogSoftmax); }},
      {"MVN", import_mvn},
      {"MatMul", import_matmul},
      lowered("Mish", composite::mish),
      {"NormalizeL2", import_normalize_l2},
      {"NotEqual", [](LayerReader& in) -> Values { return {binary(in, op::kEqual).apply(op::kNot)}; }},
      {"PReLU", import_prelu},
      {"RandomUniform", import_random_uniform},
      {"ReduceL1", [](LayerReader& in) { return reduce_with(in, composite::reduce_l1); }},
      {"ReduceL2", [](LayerReader& in) { return reduce_with(in, composite::reduce_l2); }},
      {"ReduceLogicalAnd", [](LayerReader& in) { return reduce(in, op::kReduceMin); }},
      {"ReduceLogicalOr", [](LayerReader& in) { return reduce(in, op::kReduceMax); }},
      {"Round", import_round},
      {"ScaledDotProductAttention", import_attention},
      {"Select",
       [](LayerReader& in) -> Values { return {in.b.add(op::kSelect, broadcast_inputs(in, 3, /*widest=*/1))}; }},
      {"Selu", import_selu},
      {"SoftMax", [](LayerReader& in) { return softmax(in, op::kSoftmax); }},
      lowered("SoftSign", composite::softsign),
      {"SquaredDifference", import_squared_difference},
      {"Swish", import_swish},
      {"Xor", [](LayerReader& in) -> Values { return {binary(in, op::kXor)}; }},
  };
  for (const DirectOp& row : kUnaryOps) {
    rows.push_back({row.type, [&row](LayerReader& in) -> Values { return {in.input(0).apply(*row.op)}; }});
  }
  for (const DirectOp& row : kBinaryOps) {
    rows.push_back({row.type, [&row](LayerReader& in) -> Values { return {binary(in, *row.op)}; }});
  }
  for (const DirectOp& row : kReduceOps)
    rows.push_back({row.type, [&row](LayerReader& in) { return reduce(in, *row.op); }});
  return rows;
}

}  // namespace assay::openvino
