// Softmax and the norms.
#include <array>
#include <cmath>
#include <optional>

#include "core/kernels/row_program.h"
#include "core/ops/axis_view.h"
#include "core/ops/ops.h"

namespace assay {
namespace {

void infer_along_axis(Inference& node) {
  node.require_float(0);
  const int64_t axis = node.attrs.integer("axis");
  if (node.shape(0).has_rank()) normalize_axis(axis, node.shape(0).rank());
  node.add_output(node.common_dtype({0, 1, 2}), node.shape(0));
}

template <bool kLogarithm>
Kernel prepare_softmax(const Signature& signature) {
  const AxisView view = AxisView::of(signature.dims(0), signature.attrs.integer("axis"));
  return with_float(signature.dtype(0), [&]<class T>() -> Kernel {
    return [view](Inputs in, Outputs out) {
      constexpr double kNanoseconds = 0.07 * sizeof(T);
      const T* const x = in[0]->data<T>();
      T* const y = out[0]->mutable_data<T>();
      if (view.inner == 1) {
        return view.for_rows(kNanoseconds, [&](int64_t row, int64_t rows) {
          softmax_rows(x + row * view.length, y + row * view.length, rows, view.length, kLogarithm);
        });
      }
      view.for_columns(kNanoseconds, [&](int64_t offset, int64_t, int64_t columns) {
        softmax_columns(x + offset, y + offset, columns, view.length, view.inner, kLogarithm);
      });
    };
  });
}

template <int kOperations>
double flops_per_element(const Signature& signature) {
  return kOperations * output_size(signature);
}

void infer_layer_norm(Inference& node) {
  infer_along_axis(node);
  node.attrs.real("epsilon");
  const Shape& x = node.shape(0);
  for (int i = 1; i < node.input_count() && x.has_rank(); ++i) {
    const std::vector<Dim>& dims = node.shape(i).dims();
    const auto fits = [](Dim length, Dim wanted) {
      return !length.is_known() || length.is(1) || !provably_different(length, wanted);
    };
    if (dims.size() > x.dims().size() || !std::equal(dims.rbegin(), dims.rend(), x.dims().rbegin(), fits)) {
      fail("{} does not broadcast to {}", node.describe(i), node.describe(0));
    }
  }
}

/// Applies a scale and bias that are not one per column, as those of group and instance norms. Nothing if they are.
std::optional<RowProgram> plan_separate_affine(const Signature& signature, size_t axis) {
  const Dims dims = signature.dims(0);
  const DType dtype = signature.dtype(0);
  const Dims per_column = broadcast_strides(axes_between(dims, axis, dims.size()), dims);
  std::vector<RowProgram::Operand> operands;
  std::vector<int> arguments;
  bool is_separate = false;
  for (int i = 0; i < signature.input_count(); ++i) {
    operands.push_back({dtype, broadcast_strides(signature.dims(i), dims)});
    arguments.push_back(i);
    is_separate |= i > 0 && operands.back().strides != per_column;
  }
  if (!is_separate) return std::nullopt;
  const RowKernel row = float_row(signature.has_input(2) ? "MultiplyAdd" : "Mul", dtype);
  return RowProgram(dims, std::move(operands), {{row, arguments, dtype, 0}});
}

Kernel prepare_layer_norm(const Signature& signature) {
  const Dims dims = signature.dims(0);
  const size_t axis = normalize_axis(signature.attrs.integer("axis"), signature.shape(0).rank());
  const AxisView view = {count_between(dims, 0, axis), count_between(dims, axis, dims.size()), 1};
  const double epsilon = signature.attrs.real("epsilon");
  return with_float(signature.dtype(0), [&]<class T>() -> Kernel {
    return [view, epsilon, affine = plan_separate_affine(signature, axis)](Inputs in, Outputs out) {
      const T* const x = in[0]->data<T>();
      const T* const scale = in.size() > 1 ? in[1]->data<T>() : nullptr;
      const T* const bias = in.size() > 2 ? in[2]->data<T>() : nullptr;
      T* const y = out[0]->mutable_data<T>();
      view.for_rows(0.04 * sizeof(T), [&](int64_t row, int64_t rows) {
        const int64_t offset = row * view.length;
        normalize_rows(x + offset, y + offset, rows, view.length, epsilon, affine ? nullptr : scale, bias);
      });
      if (affine) affine->run(std::array<const void*, 3>{y, scale, bias}.data(), std::array<void*, 1>{y}.data());
    };
  });
}

void infer_batch_norm(Inference& node) {
  node.require_float(0);
  node.attrs.real("epsilon");
  const Dim channels = node.shape(0)[node.attrs.integer("axis", 1)];
  for (int i = 1; i < node.input_count(); ++i) {
    node.require_rank(i, 1);
    if (provably_different(node.shape(i)[0], channels)) {
      fail("{} must have one element for each channel of {}", node.describe(i), node.describe(0));
    }
  }
  node.add_output(node.common_dtype({0, 1, 2, 3, 4}), node.shape(0));
}

// The mean is subtracted first: folded into the bias, a large one would cancel.
Kernel prepare_batch_norm(const Signature& signature) {
  const AxisView view = AxisView::of(signature.dims(0), signature.attrs.integer("axis", 1));
  const DType dtype = signature.dtype(0);
  const RowProgram::Operand dense = {dtype, {view.length * view.inner, view.inner, 1}},
                            per_channel = {dtype, {0, 1, 0}};
  const RowProgram program(
      {view.outer, view.length, view.inner}, {dense, per_channel, per_channel, per_channel},
      {{float_row("Sub", dtype), {0, 1}, dtype}, {float_row("MultiplyAdd", dtype), {4, 2, 3}, dtype, 0}});
  return with_float(dtype, [&]<class T>() -> Kernel {
    return [program, channels = view.length, epsilon = signature.attrs.real("epsilon")](Inputs in, Outputs out) {
      const Scratch scratch(channels * sizeof(T));
      T* const factors = scratch.as<T>();
      const T *scale = in[1]->data<T>(), *variance = in[4]->data<T>();
      for (int64_t c = 0; c < channels; ++c) factors[c] = scale[c] / std::sqrt(variance[c] + static_cast<T>(epsilon));
      const std::array<const void*, 4> operands = {in[0]->bytes(), in[3]->bytes(), factors, in[2]->bytes()};
      void* const y = out[0]->mutable_bytes();
      program.run(operands.data(), &y);
    };
  });
}

template <bool kLogarithm>
constexpr OpDef softmax_op(std::string_view name) {
  return {.name = name,
          .inputs = "x",
          .attributes = "axis",
          .traits = Trait::widens | Trait::rounds,
          .infer = infer_along_axis,
          .prepare = prepare_softmax<kLogarithm>,
          .flops = flops_per_element<16>};
}

}  // namespace

constinit const OpDef op::kSoftmax = softmax_op<false>("Softmax");
constinit const OpDef op::kLogSoftmax = softmax_op<true>("LogSoftmax");

constinit const OpDef op::kLayerNorm{
    .name = "LayerNorm",
    .inputs = "x scale? bias?",
    .attributes = "axis epsilon",
    .traits = Trait::widens | Trait::rounds,
    .infer = infer_layer_norm,
    .prepare = prepare_layer_norm,
    .flops = flops_per_element<8>,
};

constinit const OpDef op::kBatchNorm{
    .name = "BatchNorm",
    .inputs = "x scale bias mean variance",
    .attributes = "axis epsilon",
    .traits = Trait::widens | Trait::rounds,
    .infer = infer_batch_norm,
    .prepare = prepare_batch_norm,
    .flops = flops_per_element<3>,
};

}  // namespace assay
