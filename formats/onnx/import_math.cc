#include <algorithm>
#include <cmath>

#include "formats/common/largest_finite.h"
#include "formats/onnx/lowering.h"

namespace assay::onnx {
namespace {

template <const OpDef& kOp>
Value* import_variadic(Call& call) {
  Expr result = call.input(0);
  for (Value* next : call.inputs(1)) result = result.apply(kOp, {next});
  return result;
}

Value* import_mean(Call& call) { return call(import_variadic<op::kAdd>(call)) / call.input_count(); }

Value* import_mod(Call& call) { return call.b.add(call.flag("fmod") ? op::kMod : op::kFloorMod, call.inputs()); }

Value* import_bit_shift(Call& call) {
  const bool is_left = call.choice("direction", {"", "LEFT", "RIGHT"}) == "LEFT";
  if (!is_left && call.text("direction") != "RIGHT") fail("the direction is empty");
  return call.b.add(is_left ? op::kShiftLeft : op::kShiftRight, call.inputs());
}

/// The exponent may have any type; the result has that of the base.
Value* import_pow(Call& call) {
  const Expr base = call.input(0), exponent = call.input(1);
  const DType own = base->dtype(), other = exponent->dtype();
  DType common = own;
  if (own != other && is_float(own)) common = std::max({own, other, DType::f32});
  if (own != other && !is_float(own)) common = is_float(other) ? DType::f64 : DType::i64;
  return base.cast(common).apply(op::kPow, {exponent.cast(common)}).cast(own);
}

Value* import_cast(Call& call) {
  call.ignore({"saturate", "round_mode"});  // Both are for 8-bit floats.
  return call.input(0).apply(op::kCast, {}, {{"to", call.dtype("to")}});
}

Value* import_cast_like(Call& call) {
  call.ignore({"saturate", "round_mode"});
  return call.input(0).cast(call.input(1)->dtype());
}

Value* import_bit_cast(Call& call) {
  const DType to = call.dtype("to");
  if (size_of(to) != size_of(call.input(0)->dtype())) fail("{} and {} differ in width", call.input(0)->dtype(), to);
  return call.input(0).apply(op::kBitcast, {}, {{"to", to}});
}

Value* import_is_inf(Call& call) {
  const Expr x = call.input(0);
  const bool negative = call.flag("detect_negative", true), positive = call.flag("detect_positive", true);
  if (negative == positive) return positive ? x.apply(op::kIsInf) : x > kInfinity;
  return x.equals(positive ? kInfinity : -kInfinity);
}

/// A missing bound is the type's own finite limit.
Value* clip(Expr x, Value* low, Value* high) {
  if (low && high) return x.apply(op::kClip, {low, high});
  if (!is_float(x->dtype())) return low ? x.apply(op::kMax, {low}) : high ? x.apply(op::kMin, {high}) : x;
  const double limit = largest_finite(x->dtype());
  return x.apply(op::kClip, {low ? low : x.like(-limit), high ? high : x.like(limit)});
}

Value* import_clip(Call& call) {
  const Expr x = call.input(0);
  const auto bound = [&](int position, std::string_view name) -> Value* {
    return call.has(name) ? static_cast<Value*>(x.like(call.real(name))) : call.optional_input(position);
  };
  return clip(x, bound(1, "min"), bound(2, "max"));
}

Value* import_prelu(Call& call) {
  const Expr x = call.input(0), slope = call.input(1);
  // Before broadcasting came, a vector held one slope for each channel.
  const bool per_channel = call.opset < 7 && slope->rank() == 1 && x->rank() > 1;
  return x.apply(op::kPRelu, {per_channel ? along_axis(call.b, slope, 1, x->rank()) : slope});
}

Value* import_selu(Call& call) {
  return composite::selu(call.b, call.input(0), call.real("alpha", 1.6732632F), call.real("gamma", 1.050701F));
}

Value* import_celu(Call& call) {
  const Expr x = call.input(0);
  const double alpha = call.real("alpha", 1);
  // Runtimes subtract 1 from an exponential, and the rounding noise of an Elu allows for that.
  const Expr scaled = x / alpha;
  return x.where(x > 0, (alpha > 0 ? scaled.apply(op::kElu, {}, {{"alpha", 1.0}}) : scaled.apply(op::kExpm1)) * alpha);
}

Value* import_thresholded_relu(Call& call) { return call.input(0).where(call.input(0) > call.real("alpha", 1), 0); }

Value* import_shrink(Call& call) {
  const Expr x = is_float(call.input(0)->dtype()) ? call.input(0) : as_real(call.b, call.input(0));
  const double bias = call.real("bias", 0), threshold = call.real("lambd", 0.5);
  return (x + bias).where(x < -threshold, (x - bias).where(x > threshold, 0)).cast(call.input(0)->dtype());
}

Value* import_gelu(Call& call) {
  return call.input(0).apply(op::kGelu, {}, {{"tanh", call.choice("approximate", {"none", "tanh"}) == "tanh"}});
}

Value* import_swish(Call& call) { return swish(call.input(0), call.real("alpha", 1)); }

template <Value* kGate(Call&)>
Value* import_gated(Call& call) {
  return call(kGate(call)) * call.input(1);
}

template <Value* kLowering(Builder&, Value*)>
Value* import_composite(Call& call) {
  return kLowering(call.b, call.input(0));
}

/// No axes mean all of them, unless an attribute says none.
Value* reduced_axes(Call& call) {
  Builder& b = call.b;
  Value* axes = call.input_or_integers(1, "axes");
  if (call.flag("noop_with_empty_axes")) return axes ? axes : b.i64s({});
  const Dim count = axes ? axes->shape().element_count() : Dim(0);
  if (count.is_known()) return count.is(0) ? composite::all_axes(b, call.input(0)) : axes;
  const Expr all = call(composite::all_axes(b, call.input(0)));
  const Expr taken = all.shape().where(call(axes).shape().equals(0), 0);
  return join_dims(b, {axes, all.apply(op::kSlice, {b.i64s({0}), taken, b.i64s({0}), b.i64s({1})})});
}

template <const OpDef& kOp>
Value* import_reduction(Call& call) {
  return call.input(0).apply(kOp, {reduced_axes(call)}, {{"keep_dims", call.flag("keepdims", true)}});
}

template <Value* kLowering(Builder&, Value*, Value*, bool)>
Value* import_composite_reduction(Call& call) {
  return kLowering(call.b, call.input(0), reduced_axes(call), call.flag("keepdims", true));
}

Value* reduce_log_sum(Builder& b, Value* x, Value* axes, bool keep_dims) {
  return as_real(b, x).apply(op::kReduceSum, {axes}, {{"keep_dims", keep_dims}}).apply(op::kLog).cast(x->dtype());
}

/// log(exp(a) + exp(b)), without overflow.
Expr log_add_exp(Expr a, Expr b) {
  const Expr larger = a.apply(op::kMax, {b});
  const Expr correction = (a.apply(op::kMin, {b}) - larger).apply(op::kExp).apply(op::kLog1p);
  return larger.where(larger.apply(op::kIsInf), larger + correction);
}

Value* import_log_cum_sum_exp(Call& call) {
  Builder& b = call.b;
  const int64_t axis = call.integer("axis", 0);
  const Expr steps = call(composite::move_axis(b, as_real(b, call.input(0)), axis, 0));
  const Expr nothing = filled(b, steps.shape().slice(0, 1, INT64_MAX), -kInfinity, steps->dtype());
  const Values results = b.loop({.trip_count = steps.dim(0), .carried = {nothing}, .sliced = {steps}},
                                [](Builder& body, const LoopArguments& arguments) {
                                  Value* total = log_add_exp({body, arguments.carried[0]}, {body, arguments.slices[0]});
                                  return LoopResults{.carried = {total}, .scans = {total}};
                                });
  return b.cast(composite::move_axis(b, call(results[1]).reshape_to(steps.shape()), 0, axis), call.input(0)->dtype());
}

Expr scaled(Expr x, double factor) {
  if (factor == 1) return x;
  if (!is_float(x->dtype()) && factor != std::trunc(factor)) fail("integers cannot be scaled by {}", factor);
  return x * factor;
}

Value* import_einsum(Call& call) { return composite::einsum(call.b, call.text("equation"), call.inputs()); }

Value* import_grouped_matmul(Call& call) {
  const Expr groups = call.input(2);
  const Expr weights = call.input(1).apply(op::kGather, {groups}, {{"strict", true}});  // [M, S, K, N]
  const Expr rows = call.input(0).unsqueeze({1, 2});
  const Expr product = rows.apply(op::kMatMul, {weights}, {{"transpose_b", call.flag("transB")}}).squeeze({2});
  return call.has_input(3) ? product + gather(call.input(3), groups) : product;
}

/// The shape is an attribute, or that of the input.
template <const OpDef& kOp>
Expr draw(Call& call) {
  call.ignore({"seed"});  // No two runtimes draw the same numbers from it.
  const bool has_like = call.has_input(0);
  const DType dtype = call.dtype("dtype", has_like ? call.input(0)->dtype() : DType::f32);
  Value* shape = has_like ? call.input(0).shape() : call.b.i64s(call.integers("shape"));
  return call(shape).apply(kOp, {}, {{"dtype", dtype}});
}

Value* import_random_normal(Call& call) {
  return scaled(draw<op::kRandomNormal>(call), call.real("scale", 1)) + call.real("mean", 0);
}

Value* import_random_uniform(Call& call) {
  const double low = call.real("low", 0);
  return scaled(draw<op::kRandomUniform>(call), call.real("high", 1) - low) + low;
}

Value* import_bernoulli(Call& call) {
  call.ignore({"seed"});
  const Expr chance = call.input(0);
  const Expr drawn = chance.shape().apply(op::kRandomUniform, {}, {{"dtype", chance->dtype()}});
  return (drawn < chance).cast(call.dtype("dtype", chance->dtype()));
}

constexpr Import extremum_position(std::string_view name, const OpDef& op) {
  return direct(name, op)
      .integer("axis", "axis", 0)
      .integer("keepdims", "keep_dims", 1)
      .integer("select_last_index", "last");
}

constexpr Import kImports[] = {
    direct("Abs", op::kAbs),
    direct("Acos", op::kAcos),
    direct("Acosh", op::kAcosh),
    direct("Asin", op::kAsin),
    direct("Asinh", op::kAsinh),
    direct("Atan", op::kAtan),
    direct("Atanh", op::kAtanh),
    direct("BitwiseNot", op::kBitNot),
    direct("Ceil", op::kCeil),
    direct("Cos", op::kCos),
    direct("Cosh", op::kCosh),
    direct("Erf", op::kErf),
    direct("Exp", op::kExp),
    direct("Expm1", op::kExpm1),
    direct("Floor", op::kFloor),
    direct("IsNaN", op::kIsNan),
    direct("Log", op::kLog),
    direct("Log1p", op::kLog1p),
    direct("Neg", op::kNeg),
    direct("Not", op::kNot),
    direct("Reciprocal", op::kReciprocal),
    direct("Round", op::kRound),
    direct("Sign", op::kSign),
    direct("Sin", op::kSin),
    direct("Sinh", op::kSinh),
    direct("Sqrt", op::kSqrt),
    direct("Tan", op::kTan),
    custom("BitCast", import_bit_cast),
    custom("Cast", import_cast),
    custom("CastLike", import_cast_like),
    custom("IsInf", import_is_inf),

    direct("Elu", op::kElu).real("alpha", 1),
    direct("HardSigmoid", op::kHardSigmoid).real("alpha", 0.2F).real("beta", 0.5F),
    direct("HardSwish", op::kHardSwish),
    direct("LeakyRelu", op::kLeakyRelu).real("alpha", 0.01F),
    direct("Relu", op::kRelu),
    direct("Sigmoid", op::kSigmoid),
    direct("Softplus", op::kSoftplus),
    direct("Tanh", op::kTanh),
    custom("Celu", import_celu),
    custom("Clip", import_clip),
    custom("GeGLU", import_gated<import_gelu>),
    custom("Gelu", import_gelu),
    custom("Mish", import_composite<composite::mish>),
    custom("PRelu", import_prelu),
    custom("Selu", import_selu),
    custom("Shrink", import_shrink),
    custom("Softsign", import_composite<composite::softsign>),
    custom("SwiGLU", import_gated<import_swish>),
    custom("Swish", import_swish),
    custom("ThresholdedRelu", import_thresholded_relu),

    direct("Add", op::kAdd),
    direct("And", op::kAnd),
    direct("BitwiseAnd", op::kBitAnd),
    direct("BitwiseOr", op::kBitOr),
    direct("BitwiseXor", op::kBitXor),
    direct("Div", op::kDiv),
    direct("Equal", op::kEqual),
    direct("Greater", op::kGreater),
    direct("GreaterOrEqual", op::kGreaterEqual),
    direct("Less", op::kLess),
    direct("LessOrEqual", op::kLessEqual),
    direct("Mul", op::kMul),
    direct("Or", op::kOr),
    direct("Sub", op::kSub),
    direct("Where", op::kSelect),
    direct("Xor", op::kXor),
    custom("BitShift", import_bit_shift),
    custom("Max", import_variadic<op::kMax>),
    custom("Mean", import_mean),
    custom("Min", import_variadic<op::kMin>),
    custom("Mod", import_mod),
    custom("Pow", import_pow),
    custom("Sum", import_variadic<op::kAdd>),

    extremum_position("ArgMax", op::kArgMax),
    extremum_position("ArgMin", op::kArgMin),
    direct("CumProd", op::kCumProd).integer("exclusive").integer("reverse"),
    direct("CumSum", op::kCumSum).integer("exclusive").integer("reverse"),
    custom("LogCumSumExp", import_log_cum_sum_exp),
    custom("ReduceL1", import_composite_reduction<composite::reduce_l1>),
    custom("ReduceL2", import_composite_reduction<composite::reduce_l2>),
    custom("ReduceLogSum", import_composite_reduction<reduce_log_sum>),
    custom("ReduceLogSumExp", import_composite_reduction<composite::reduce_log_sum_exp>),
    custom("ReduceMax", import_reduction<op::kReduceMax>),
    custom("ReduceMean", import_reduction<op::kReduceMean>),
    custom("ReduceMin", import_reduction<op::kReduceMin>),
    custom("ReduceProd", import_reduction<op::kReduceProd>),
    custom("ReduceSum", import_reduction<op::kReduceSum>),
    custom("ReduceSumSquare", import_composite_reduction<composite::reduce_sum_square>),

    direct("Det", op::kDeterminant),
    direct("MatMul", op::kMatMul),
    custom("Einsum", import_einsum),
    custom("Gemm", import_gemm),
    custom("GroupedMatMul", import_grouped_matmul),

    custom("Bernoulli", import_bernoulli),
    custom("RandomNormal", import_random_normal),
    custom("RandomNormalLike", import_random_normal),
    custom("RandomUniform", import_random_uniform),
    custom("RandomUniformLike", import_random_uniform),
};

}  // namespace

constinit const ImportTable kMathImports = kImports;

Expr swish(Expr x, double alpha) { return alpha == 1 ? x.apply(op::kSwish) : x * (x * alpha).apply(op::kSigmoid); }

Value* import_gemm(Call& call) {
  const Expr a = call.input(0), b = call.input(1);
  if (b->shape().has_rank() && b->rank() != 2) fail("{} is not a matrix", b->type());
  if (call.opset < 7) call.ignore({"broadcast"});
  const bool transpose_b = call.flag("transB");
  Attributes attrs;
  if (call.flag("transA") && !a->shape().has_rank(1)) attrs.set({"transpose_a", true});
  if (transpose_b) attrs.set({"transpose_b", true});
  const double alpha = call.real("alpha", 1), beta = call.real("beta", 1);
  Value* c = call.optional_input(2);
  if (c == nullptr || beta == 0) return scaled(a.apply(op::kMatMul, {b}, attrs), alpha);

  const Expr addend = scaled(call(c), beta);
  const bool is_bias = c->shape().has_rank(1) && provably_equal(c->shape()[0], b->shape()[transpose_b ? 0 : 1]);
  if (is_bias && alpha == 1) return a.apply(op::kMatMul, {b, addend}, attrs);
  return scaled(a.apply(op::kMatMul, {b}, attrs), alpha) + addend;
}

}  // namespace assay::onnx
