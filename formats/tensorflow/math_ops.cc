// Elementwise ops, reductions and random numbers.
#include "formats/tensorflow/op_table.h"

namespace assay::tf {
namespace {

Data rsqrt(const Call& c) { return {c[0].apply(op::kSqrt).apply(op::kReciprocal)}; }
Data square(const Call& c) { return {c[0] * c[0]}; }
Data is_finite(const Call& c) { return {composite::is_finite(c.b, c[0])}; }
Data not_equal(const Call& c) { return {c[0].equals(c[1]).apply(op::kNot)}; }
Data bitcast(const Call& c) { return {c[0].apply(op::kBitcast, {}, {{"to", c.attrs.dtype("type")}})}; }

// Rounding leaves integers as they are.
Data round(const Call& c) { return {is_float(c[0]->dtype()) ? c[0].apply(op::kRound) : c[0]}; }
Data reciprocal(const Call& c) { return {is_float(c[0]->dtype()) ? c[0].apply(op::kReciprocal) : c[0].like(1) / c[0]}; }

Data truncate_div(const Call& c) {
  const Expr quotient = c[0] / c[1];
  if (!is_float(quotient->dtype())) return {quotient};
  return {quotient.apply(op::kCeil).where(quotient < 0, quotient.apply(op::kFloor))};
}

Data cast(const Call& c) {
  const DType to = c.attrs.dtype("DstT");
  if (c.attrs.flag("Truncate") && is_float(to) && to != c[0]->dtype()) fail("casting by truncation is not supported");
  if (c.attrs.dtype("SrcT", c[0]->dtype()) != c[0]->dtype())
    fail("the input, {}, does not have the type SrcT", c[0]->type());
  return {c[0].cast(to)};
}

Data squared_difference(const Call& c) {
  const Expr difference = c[0] - c[1];
  return {difference * difference};
}

Expr zero_where_zero(Expr operand, Expr result) { return result.like(0).where(operand.equals(0), result); }
Data div_no_nan(const Call& c) { return {zero_where_zero(c[1], c[0] / c[1])}; }
Data mul_no_nan(const Call& c) { return {zero_where_zero(c[1], c[0] * c[1])}; }
Data xdivy(const Call& c) { return {zero_where_zero(c[0], c[0] / c[1])}; }
Data xlogy(const Call& c) { return {zero_where_zero(c[0], c[0] * c[1].apply(op::kLog))}; }
Data xlog1py(const Call& c) { return {zero_where_zero(c[0], c[0] * c[1].apply(op::kLog1p))}; }

Data approximate_equal(const Call& c) { return {(c[0] - c[1]).apply(op::kAbs) < c.attrs.real("tolerance", 1e-5F)}; }

// Unlike in the core's Clip, the lower bound wins if the two cross.
Data clip_by_value(const Call& c) { return {c[0].apply(op::kMin, {c[2]}).apply(op::kMax, {c[1]})}; }

// TensorFlow clamps the distance.
template <const OpDef& kOp>
Data shift(const Call& c) {
  return {c[0].apply(kOp, {c[1].apply(op::kClip, {0, size_of(c[0]->dtype()) * 8 - 1})})};
}

Data add_n(const Call& c) {
  Expr sum = c[0];
  for (size_t i = 1; i < c.size(); ++i) sum = sum + c[i];
  return {sum};
}

Data bucketize(const Call& c) {
  const std::vector<float> boundaries = c.attrs.reals("boundaries");
  Value* edges = c.b.constant(Tensor::of({std::ssize(boundaries)}, boundaries, DType::f64));
  const Expr is_below = c[0].cast(DType::f64).unsqueeze({-1}) < edges;
  return {is_below.apply(op::kNot).cast(DType::i32).reduce(op::kReduceSum, {-1}, false)};
}

Data reduce_by(const OpDef& op, const Call& c) {
  return {c[0].apply(op, {c.vector(1)}, {{"keep_dims", c.attrs.flag("keep_dims")}})};
}
template <const OpDef& kOp>
Data reduce(const Call& c) {
  return reduce_by(kOp, c);
}

Data euclidean_norm(const Call& c) { return {composite::reduce_l2(c.b, c[0], c.vector(1), c.attrs.flag("keep_dims"))}; }

Data l2_loss(const Call& c) {
  return {c.expr(composite::reduce_sum_square(c.b, c[0], composite::all_axes(c.b, c[0]), false)) / 2};
}

template <const OpDef& kOp>
Data arg_extreme(const Call& c) {
  return {c[0].apply(kOp, {}, {{"axis", c.known_int(1)}}).cast(c.attrs.dtype("output_type", DType::i64))};
}

template <const OpDef& kOp>
Data accumulate(const Call& c) {
  return {c[0].apply(kOp, {c[1]}, {{"exclusive", c.attrs.flag("exclusive")}, {"reverse", c.attrs.flag("reverse")}})};
}

template <const OpDef& kOp>
Data random(const Call& c) {
  return {c.add(kOp, {c.vector(0)}, {{"dtype", c.attrs.dtype("dtype")}})};
}

Data random_integers(const Call& c) {
  const Expr fraction = c.add(op::kRandomUniform, {c.vector(0)}, {{"dtype", DType::f64}});
  return {c[1] + (fraction * (c[2] - c[1]).cast(DType::f64)).cast(c[1]->dtype())};
}

constexpr Mapping kOps[] = {
    {"Abs", 1, direct<op::kAbs>},
    {"Neg", 1, direct<op::kNeg>},
    {"Sign", 1, direct<op::kSign>},
    {"Floor", 1, direct<op::kFloor>},
    {"Ceil", 1, direct<op::kCeil>},
    {"Sqrt", 1, direct<op::kSqrt>},
    {"Exp", 1, direct<op::kExp>},
    {"Expm1", 1, direct<op::kExpm1>},
    {"Log", 1, direct<op::kLog>},
    {"Log1p", 1, direct<op::kLog1p>},
    {"Sin", 1, direct<op::kSin>},
    {"Cos", 1, direct<op::kCos>},
    {"Tan", 1, direct<op::kTan>},
    {"Asin", 1, direct<op::kAsin>},
    {"Acos", 1, direct<op::kAcos>},
    {"Atan", 1, direct<op::kAtan>},
    {"Sinh", 1, direct<op::kSinh>},
    {"Cosh", 1, direct<op::kCosh>},
    {"Tanh", 1, direct<op::kTanh>},
    {"Asinh", 1, direct<op::kAsinh>},
    {"Acosh", 1, direct<op::kAcosh>},
    {"Atanh", 1, direct<op::kAtanh>},
    {"Erf", 1, direct<op::kErf>},
    {"Erfc", 1, direct<op::kErfc>},
    {"Lgamma", 1, direct<op::kLgamma>},
    {"Digamma", 1, direct<op::kDigamma>},
    {"Sigmoid", 1, direct<op::kSigmoid>},
    {"IsNan", 1, direct<op::kIsNan>},
    {"IsInf", 1, direct<op::kIsInf>},
    {"LogicalNot", 1, direct<op::kNot>},
    {"Invert", 1, direct<op::kBitNot>},
    {"Round", 1, round},
    {"Rint", 1, round},
    {"Reciprocal", 1, reciprocal},
    {"Inv", 1, reciprocal},
    {"Rsqrt", 1, rsqrt},
    {"Square", 1, square},
    {"IsFinite", 1, is_finite},
    {"Cast", 1, cast, "SrcT DstT Truncate"},
    {"Bitcast", 1, bitcast, "type"},
    {"Bucketize", 1, bucketize, "boundaries"},

    {"Add", 2, direct<op::kAdd>},
    {"AddV2", 2, direct<op::kAdd>},
    {"Sub", 2, direct<op::kSub>},
    {"Mul", 2, direct<op::kMul>},
    {"Div", 2, direct<op::kDiv>},
    {"RealDiv", 2, direct<op::kDiv>},
    {"FloorDiv", 2, direct<op::kFloorDiv>},
    {"Mod", 2, direct<op::kMod>},
    {"TruncateMod", 2, direct<op::kMod>},
    {"FloorMod", 2, direct<op::kFloorMod>},
    {"Pow", 2, direct<op::kPow>},
    {"Maximum", 2, direct<op::kMax>},
    {"Minimum", 2, direct<op::kMin>},
    {"Atan2", 2, direct<op::kAtan2>},
    {"Less", 2, direct<op::kLess>},
    {"LessEqual", 2, direct<op::kLessEqual>},
    {"Greater", 2, direct<op::kGreater>},
    {"GreaterEqual", 2, direct<op::kGreaterEqual>},
    {"LogicalAnd", 2, direct<op::kAnd>},
    {"LogicalOr", 2, direct<op::kOr>},
    {"BitwiseAnd", 2, direct<op::kBitAnd>},
    {"BitwiseOr", 2, direct<op::kBitOr>},
    {"BitwiseXor", 2, direct<op::kBitXor>},
    {"Igamma", 2, direct<op::kIgamma>},
    {"Igammac", 2, direct<op::kIgammac>},
    {"Polygamma", 2, direct<op::kPolygamma>},
    {"Zeta", 2, direct<op::kZeta>},
    {"Equal", 2, direct<op::kEqual>, "incompatible_shape_error"},
    {"NotEqual", 2, not_equal, "incompatible_shape_error"},
    {"ApproximateEqual", 2, approximate_equal, "tolerance"},
    {"TruncateDiv", 2, truncate_div},
    {"SquaredDifference", 2, squared_difference},
    {"DivNoNan", 2, div_no_nan},
    {"MulNoNan", 2, mul_no_nan},
    {"Xdivy", 2, xdivy},
    {"Xlogy", 2, xlogy},
    {"Xlog1py", 2, xlog1py},
    {"LeftShift", 2, shift<op::kShiftLeft>},
    {"RightShift", 2, shift<op::kShiftRight>},
    {"Betainc", 3, direct<op::kBetainc>},
    {"ClipByValue", 3, clip_by_value},
    {"AddN", kAnyCount, add_n},
    {"AccumulateNV2", kAnyCount, add_n, "shape"},

    {"Sum", 2, reduce<op::kReduceSum>, "keep_dims"},
    {"Mean", 2, reduce<op::kReduceMean>, "keep_dims"},
    {"Prod", 2, reduce<op::kReduceProd>, "keep_dims"},
    {"Max", 2, reduce<op::kReduceMax>, "keep_dims"},
    {"Min", 2, reduce<op::kReduceMin>, "keep_dims"},
    {"Any", 2, reduce<op::kReduceMax>, "keep_dims"},
    {"All", 2, reduce<op::kReduceMin>, "keep_dims"},
    {"EuclideanNorm", 2, euclidean_norm, "keep_dims"},
    {"L2Loss", 1, l2_loss},
    {"ArgMax", 2, arg_extreme<op::kArgMax>, "output_type"},
    {"ArgMin", 2, arg_extreme<op::kArgMin>, "output_type"},
    {"Cumsum", 2, accumulate<op::kCumSum>, "exclusive reverse"},
    {"Cumprod", 2, accumulate<op::kCumProd>, "exclusive reverse"},

    {"RandomUniform", 1, random<op::kRandomUniform>, "dtype seed seed2"},
    {"RandomStandardNormal", 1, random<op::kRandomNormal>, "dtype seed seed2"},
    {"RandomUniformInt", 3, random_integers, "seed seed2"},
};

}  // namespace

std::span<const Mapping> math_ops() { return kOps; }

}  // namespace assay::tf
