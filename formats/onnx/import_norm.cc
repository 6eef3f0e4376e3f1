#include "formats/common/moments.h"
#include "formats/onnx/lowering.h"

namespace assay::onnx {
namespace {

double epsilon_of(Call& call) {
  call.ignore({"stash_type"});  // Statistics are always computed in at least f32.
  return call.real("epsilon", 1e-5F);
}

template <const OpDef& kOp>
Value* softmax(Expr x, int64_t axis) {
  return x.apply(kOp, {}, {{"axis", axis}});
}

Value* hardmax(Expr x, int64_t axis) {
  return composite::one_hot(x.builder(), x.apply(op::kArgMax, {}, {{"axis", axis}}), x.dim(axis), x.like(1), x.like(0),
                            axis);
}

/// Before opset 13 these ops worked on all the axes from `axis` on, as one.
template <Value* kAlongAxis(Expr, int64_t)>
Value* normalize(Call& call, Expr x, int64_t opset) {
  const int64_t axis = call.integer("axis", opset < 13 ? 1 : -1);
  if (opset >= 13 || axis == -1 || (x->shape().has_rank() && axis == x->rank() - 1)) return kAlongAxis(x, axis);
  return call(kAlongAxis(call(composite::flatten(call.b, x, axis)), 1)).reshape_to(x.shape());
}

template <Value* kAlongAxis(Expr, int64_t)>
Value* import_along_axis(Call& call) {
  return normalize<kAlongAxis>(call, call.input(0), call.opset);
}

// Exporters use the training mode to standardize weights.
Values import_batch_norm(Call& call) {
  // Without `spatial` the parameters are no vectors, which the op itself refuses.
  call.ignore({"spatial"});
  const double momentum = call.real("momentum", 0.9F);
  if (call.opset < 7 && !call.flag("is_test")) fail("training mode is not supported before opset 14");
  Values inputs = call.inputs();
  const DType own = call.input(0)->dtype();
  DType widest = own;
  for (const Value* input : inputs) {
    if (input->dtype() != widest) widest = std::max({widest, input->dtype(), DType::f32});
  }
  for (Value*& input : inputs) input = call.b.cast(input, widest);
  Values outputs(1);
  if (call.flag("training_mode")) {
    const composite::Moments moments = composite::moments_by_channel(call(inputs[0]), 1);
    for (int i = 3; const Expr fresh : {moments.mean, moments.variance}) {
      const Expr old = call.input(i);
      outputs.push_back((old.cast(widest) * momentum + fresh * (1 - momentum)).cast(old->dtype()));
      inputs[i++] = fresh;
    }
  }
  outputs[0] = call.b.cast(call.b.add(op::kBatchNorm, inputs, {{"epsilon", epsilon_of(call)}}), own);
  return outputs;
}

Expr inverse_root_mean_square(Expr x, const Dims& axes, double epsilon) {
  return ((x * x).reduce(op::kReduceMean, axes, true) + epsilon).apply(op::kSqrt).apply(op::kReciprocal);
}

Values import_layer_norm(Call& call) {
  const int64_t axis = call.integer("axis", -1);
  const double epsilon = epsilon_of(call);
  if (!call.has_input(1)) fail("input 1, the scale, is missing");
  Value* normal = call.b.add(op::kLayerNorm, call.inputs(), {{"axis", axis}, {"epsilon", epsilon}});
  if (!call.wants_output(1) && !call.wants_output(2)) return {normal};

  const Expr x = as_real(call.b, call.input(0));
  const Dims axes = axis_range(normalize_axis(axis, x->rank()), x->rank());
  const Expr mean = x.reduce(op::kReduceMean, axes, true);
  const DType stash = call.dtype("stash_type", DType::f32);
  return {normal, mean.cast(stash), inverse_root_mean_square(x - mean, axes, epsilon).cast(stash)};
}

Value* import_rms_norm(Call& call) {
  const Expr scale = call.input(1);
  const Expr normal = call(composite::rms_norm(call.b, call.input(0), call.integer("axis", -1), epsilon_of(call)));
  return normal.cast(scale->dtype()) * scale;
}

Value* import_instance_norm(Call& call) {
  return composite::instance_norm(call.b, call.input(0), call.input(1), call.input(2), epsilon_of(call));
}

Value* import_group_norm(Call& call) {
  const Expr x = call.input(0);
  const int64_t groups = call.positive("num_groups");
  // Before opset 21, scale and bias had one entry for each group.
  const auto per_channel = [&](Expr vector) {
    return call.opset >= 21 ? vector : gather(vector, call(iota(call.b, x.dim(1))) / (x.dim(1) / groups));
  };
  return composite::group_norm(call.b, x, groups, per_channel(call.input(1)), per_channel(call.input(2)),
                               epsilon_of(call));
}

Value* import_mean_variance_norm(Call& call) {
  const Expr x = as_real(call.b, call.input(0));
  Dims axes = call.integers("axes", {0, 2, 3});
  if (axes.empty()) axes = axis_range(0, x->rank());
  const Expr centered = x - x.reduce(op::kReduceMean, axes, true);
  const Expr deviation = (centered * centered).reduce(op::kReduceMean, axes, true).apply(op::kSqrt);
  return (centered / (deviation + call.real("epsilon", 1e-9F))).cast(call.input(0)->dtype());
}

Value* import_lp_norm(Call& call) {
  const Expr x = call.input(0);
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail("p must be 1 or 2, not {}", p);
  Value* axes = call.b.i64s({call.integer("axis", -1)});
  const Expr norm = call((p == 1 ? composite::reduce_l1 : composite::reduce_l2)(call.b, x, axes, true));
  return x.like(0).where(norm.equals(0), x / norm);
}

Value* import_lrn(Call& call) {
  const int64_t size = call.positive("size");
  return composite::local_response_norm(call.b, call.input(0), 1, (size - 1) / 2, size / 2, call.real("bias", 1),
                                        call.real("alpha", 1e-4F) / static_cast<double>(size), call.real("beta", 0.75));
}

constexpr Import kImports[] = {
    custom("BatchNormalization", import_batch_norm),
    custom("GroupNormalization", import_group_norm),
    custom("Hardmax", import_along_axis<hardmax>),
    custom("InstanceNormalization", import_instance_norm),
    custom("LRN", import_lrn),
    custom("LayerNormalization", import_layer_norm),
    custom("LogSoftmax", import_along_axis<softmax<op::kLogSoftmax>>),
    custom("LpNormalization", import_lp_norm),
    custom("MeanVarianceNormalization", import_mean_variance_norm),
    custom("RMSNormalization", import_rms_norm),
    custom("SimplifiedLayerNormalization", import_rms_norm),  // ONNX Runtime writes it into the default domain.
    custom("Softmax", import_along_axis<softmax<op::kSoftmax>>),
};

}  // namespace

constinit const ImportTable kNormImports = kImports;

Value* softmax_of_opset(Call& call, Expr x, int64_t opset) { return normalize<softmax<op::kSoftmax>>(call, x, opset); }

}  // namespace assay::onnx
