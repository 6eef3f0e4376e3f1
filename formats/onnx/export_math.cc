#include <limits>
#include <numbers>

#include "formats/common/composites.h"
#include "formats/onnx/export_table.h"

namespace assay::onnx {
namespace {

Ref is_negative(Ref x) { return x.compare("Less", x.like(0)); }
Ref is_zero(Ref x) { return x.compare("Equal", x.like(0)); }

Ref rounded(Exporter& e, std::string_view op) {
  return is_float(e.result().dtype()) ? e.input(0).apply(op) : e.input(0);
}

Ref export_relu(Exporter& e) {
  const Ref x = e.input(0);
  return is_float(x.dtype) ? x.apply("Relu") : x.apply("Max", {x.like(0)});
}

/// exp(x) - 1 would cancel near zero.
Ref export_expm1(Exporter& e) {
  const Ref x = e.input(0);
  return (x * x.like(0.5)).apply("Tanh") * (x.apply("Exp") + x.like(1));
}

/// The quotient makes up for what was lost in rounding 1 + x.
Ref export_log1p(Exporter& e) {
  const Ref x = e.input(0), sum = x + x.like(1), kept = sum - x.like(1);
  const Ref is_extreme =
      is_zero(kept).apply("Or", {x.compare("Equal", x.like(std::numeric_limits<double>::infinity()))});
  return x.where(is_extreme, sum.apply("Log") * (x / kept));
}

Ref export_erfc(Exporter& e) { return e.input(0).like(1) - e.input(0).apply("Erf"); }

Ref export_swish(Exporter& e) { return e.input(0) * e.input(0).apply("Sigmoid"); }

Ref export_gelu(Exporter& e) {
  return e.input(0).apply("Gelu", {}, {{"approximate", e.attrs().flag("tanh") ? "tanh" : "none"}});
}

Ref export_bitcast(Exporter& e) {
  const DType from = e.value(0).dtype(), to = e.result().dtype();
  if (from != to && (!is_integer(from) || !is_integer(to) || size_of(from) != size_of(to))) {
    fail("ONNX (opset {}) cannot reinterpret {} as {}", kWrittenOpset, from, to);
  }
  return e.input(0).cast(to);
}

/// With the sign of a. Runtimes compute `fmod` on integers through doubles, which loses the large ones.
Ref remainder(Ref a, Ref b) { return is_float(a.dtype) ? a.apply("Mod", {b}, {{"fmod", 1}}) : a - a / b * b; }

/// Whether truncating division rounded up, given its remainder.
Ref was_rounded_up(Ref rest, Ref divisor) {
  return is_zero(rest).apply("Not").apply("And", {is_negative(rest).apply("Xor", {is_negative(divisor)})});
}

Ref export_mod(Exporter& e) { return remainder(e.input(0), e.input(1)); }

Ref export_floor_mod(Exporter& e) {
  const Ref a = e.input(0), b = e.input(1);
  if (!is_float(a.dtype)) return a.apply("Mod", {b});
  const Ref rest = remainder(a, b);
  return (rest + b).where(was_rounded_up(rest, b), rest);
}

Ref export_floor_div(Exporter& e) {
  const Ref a = e.input(0), b = e.input(1), quotient = a / b;
  if (is_float(a.dtype)) return quotient.apply("Floor");
  return is_unsigned(a.dtype) ? quotient : quotient - was_rounded_up(a - quotient * b, b).cast(a.dtype);
}

Ref export_atan2(Exporter& e) {
  const Ref y = e.input(0), x = e.input(1);
  const auto has_sign = [](Ref z) { return is_negative(z).apply("Or", {is_negative(z.like(1) / z)}); };
  const Ref slope = y.where(is_zero(y).apply("And", {is_zero(x)}), y / x), angle = slope.apply("Atan");
  const Ref half_turn = y.like(-std::numbers::pi).where(has_sign(y), y.like(std::numbers::pi));
  return (angle + half_turn).where(has_sign(x), angle);
}

Ref export_prelu(Exporter& e) {
  const Ref x = e.input(0), slope = e.input(1);
  // ONNX's slope may not widen the result.
  if (is_float(x.dtype) && provably_equal(e.value(0).shape(), e.result().shape())) return x.apply("PRelu", {slope});
  return (x * slope).where(is_negative(x), x);
}

Ref export_clip(Exporter& e) {
  if (e.value(1).shape().has_rank(0) && e.value(2).shape().has_rank(0)) return e.draft.add("Clip", e.inputs());
  return e.input(0).apply("Max", {e.input(1)}).apply("Min", {e.input(2)});
}

/// ONNX shifts only unsigned integers.
Ref shift(Ref x, Ref amount, std::string_view direction) {
  constexpr int kToUnsigned = static_cast<int>(DType::u8) - static_cast<int>(DType::i8);
  const DType bits = is_unsigned(x.dtype) ? x.dtype : static_cast<DType>(static_cast<int>(x.dtype) + kToUnsigned);
  return x.cast(bits).apply("BitShift", {amount.cast(bits)}, {{"direction", direction}}).cast(x.dtype);
}

Ref export_shift_left(Exporter& e) { return shift(e.input(0), e.input(1), "LEFT"); }

Ref export_shift_right(Exporter& e) {
  const Ref x = e.input(0);
  if (is_unsigned(x.dtype)) return shift(x, e.input(1), "RIGHT");
  const Ref sign = x.like(-1).where(is_negative(x), x.like(0));
  return shift(x.apply("BitwiseXor", {sign}), e.input(1), "RIGHT").apply("BitwiseXor", {sign});
}

Ref export_reduction(Exporter& e) {
  const Dim axis_count = e.value(1).shape().element_count();
  if (axis_count.is(0)) return e.input(0);
  Attrs attrs = {{"keepdims", e.attrs().flag("keep_dims")}};
  if (!axis_count.is_known()) attrs.emplace_back("noop_with_empty_axes", 1);
  return e.input(0).apply(e.node().op().name, {e.vector(1)}, attrs);
}

/// Runtimes keep their fast image layouts through a global pool, but not through a reduction.
Ref export_reduce_mean(Exporter& e) {
  const Value& x = e.value(0);
  const bool is_global_pool = is_float(x.dtype()) && x.shape().has_rank(4) && e.attrs().flag("keep_dims") &&
                              e.value(1).fact.ints() == Dims{2, 3};
  return is_global_pool ? e.input(0).apply("GlobalAveragePool") : export_reduction(e);
}

Ref export_extremum_position(Exporter& e) {
  const Attributes& attrs = e.attrs();
  return e.input(0).apply(e.node().op().name, {},
                          {{"axis", attrs.integer("axis")},
                           {"keepdims", attrs.flag("keep_dims")},
                           {"select_last_index", attrs.flag("last")}},
                          DType::i64);
}

Ref export_cum_sum(Exporter& e) {
  return e.input(0).apply("CumSum", {e.scalar(1)},
                          {{"exclusive", e.attrs().flag("exclusive")}, {"reverse", e.attrs().flag("reverse")}});
}

/// A Loop over the slices along the axis.
Ref export_cum_prod(Exporter& e) {
  if (!e.value(1).known()) fail("ONNX (opset {}) needs the axis of CumProd to be fixed", kWrittenOpset);
  const int rank = e.value(0).rank(), axis = normalize_axis(e.value(1).known()->item<int64_t>(), rank);
  const auto oriented = [&](Ref x) {
    if (!e.attrs().flag("reverse")) return x;
    return x.apply("Slice", {e.draft.i64s({-1}), e.draft.i64s({INT64_MIN}), e.draft.i64s({0}), e.draft.i64s({-1})});
  };
  const Ref steps = oriented(e.input(0).transpose(composite::axis_move(rank, axis, 0)));
  const Ref ones = steps.like(1).apply("Expand", {steps.apply("Shape", {}, {{"start", 1}}, DType::i64)});
  const Type slice{steps.dtype, Shape::of_rank(rank - 1)};
  const Refs results = e.draft.loop(steps.dim(0), {}, {{ones, slice}}, [&](Ref i, const Refs& before) {
    const Ref after = before[0] * steps.apply("Gather", {i});
    return Declarations{{}, {after, slice}, {e.attrs().flag("exclusive") ? before[0] : after, slice}};
  });
  const Ref products = results[1].apply("Reshape", {steps.shape()}, {{"allowzero", 1}});
  return oriented(products).transpose(composite::axis_move(rank, 0, axis));
}

Ref export_dft(Exporter& e) {
  return e.input(0).apply("DFT", {{}, e.draft.i64(-2)}, {{"inverse", e.attrs().flag("inverse")}});
}

Ref draw(Exporter& e, std::string_view op) {
  return e.draft.constant(Tensor::scalar(0, e.result().dtype())).apply("Expand", {e.vector(0)}).apply(op);
}

constexpr Export kExports[] = {
    {op::kAbs, "Abs"},
    {op::kAcos, "Acos"},
    {op::kAcosh, "Acosh"},
    {op::kAsin, "Asin"},
    {op::kAsinh, "Asinh"},
    {op::kAtan, "Atan"},
    {op::kAtanh, "Atanh"},
    {op::kBitNot, "BitwiseNot"},
    {op::kBitcast, export_bitcast},
    {op::kCeil, [](Exporter& e) { return rounded(e, "Ceil"); }},
    {op::kCos, "Cos"},
    {op::kCosh, "Cosh"},
    {op::kElu, "Elu"},
    {op::kErf, "Erf"},
    {op::kErfc, export_erfc},
    {op::kExp, "Exp"},
    {op::kExpm1, export_expm1},
    {op::kFloor, [](Exporter& e) { return rounded(e, "Floor"); }},
    {op::kGelu, export_gelu},
    {op::kHardSigmoid, "HardSigmoid"},
    {op::kHardSwish, "HardSwish"},
    {op::kIsInf, "IsInf"},
    {op::kIsNan, "IsNaN"},
    {op::kLeakyRelu, "LeakyRelu"},
    {op::kLog, "Log"},
    {op::kLog1p, export_log1p},
    {op::kNeg, "Neg"},
    {op::kNot, "Not"},
    {op::kReciprocal, "Reciprocal"},
    {op::kRelu, export_relu},
    {op::kRound, [](Exporter& e) { return rounded(e, "Round"); }},
    {op::kSigmoid, "Sigmoid"},
    {op::kSign, "Sign"},
    {op::kSin, "Sin"},
    {op::kSinh, "Sinh"},
    {op::kSoftplus, "Softplus"},
    {op::kSqrt, "Sqrt"},
    {op::kSwish, export_swish},
    {op::kTan, "Tan"},
    {op::kTanh, "Tanh"},

    {op::kAdd, "Add"},
    {op::kAnd, "And"},
    {op::kAtan2, export_atan2},
    {op::kBitAnd, "BitwiseAnd"},
    {op::kBitOr, "BitwiseOr"},
    {op::kBitXor, "BitwiseXor"},
    {op::kClip, export_clip},
    {op::kDiv, "Div"},
    {op::kEqual, "Equal"},
    {op::kFloorDiv, export_floor_div},
    {op::kFloorMod, export_floor_mod},
    {op::kGreater, "Greater"},
    {op::kGreaterEqual, "GreaterOrEqual"},
    {op::kLess, "Less"},
    {op::kLessEqual, "LessOrEqual"},
    {op::kMax, [](Exporter& e) { return e.draft.add("Max", e.inputs()); }},
    {op::kMin, [](Exporter& e) { return e.draft.add("Min", e.inputs()); }},
    {op::kMod, export_mod},
    {op::kOr, "Or"},
    {op::kPRelu, export_prelu},
    {op::kPow, "Pow"},
    {op::kSelect, [](Exporter& e) { return e.draft.add("Where", e.inputs()); }},
    {op::kShiftLeft, export_shift_left},
    {op::kShiftRight, export_shift_right},
    {op::kSub, "Sub"},
    {op::kXor, "Xor"},

    {op::kArgMax, export_extremum_position},
    {op::kArgMin, export_extremum_position},
    {op::kCumProd, export_cum_prod},
    {op::kCumSum, export_cum_sum},
    {op::kLogSoftmax, "LogSoftmax"},
    {op::kReduceMax, export_reduction},
    {op::kReduceMean, export_reduce_mean},
    {op::kReduceMin, export_reduction},
    {op::kReduceProd, export_reduction},
    {op::kReduceSum, export_reduction},
    {op::kSoftmax, "Softmax"},

    {op::kDeterminant, "Det"},
    {op::kDft, export_dft},
    {op::kRandomNormal, [](Exporter& e) { return draw(e, "RandomNormalLike"); }},
    {op::kRandomUniform, [](Exporter& e) { return draw(e, "RandomUniformLike"); }},
};

}  // namespace

constinit const ExportTable kMathExports = kExports;

}  // namespace assay::onnx
