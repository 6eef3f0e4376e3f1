// The Reduce ops.
#include <algorithm>
#include <limits>
#include <optional>

#include "core/ops/axis_view.h"
#include "core/ops/elementwise.h"

namespace assay {
namespace {

constexpr bool is_extreme(Reduction reduction) { return reduction == Reduction::max || reduction == Reduction::min; }

/// An axis may be named twice, as TensorFlow and ONNX Runtime allow.
std::vector<bool> reduced_axes(const Dims& axes, size_t rank) {
  std::vector<bool> reduced(rank);
  for (const int64_t axis : axes) reduced[normalize_axis(axis, static_cast<int>(rank))] = true;
  return reduced;
}

Shape reduced_shape(const Inference& node) {
  const Shape& shape = node.shape(0);
  const bool keep_dims = node.attrs.flag("keep_dims");
  const std::optional<Dims> axes = node.input(1).ints();
  const Dim count = node.shape(1).element_count();
  if (count.is(0)) return shape;
  if (!shape.has_rank()) return {};
  if (!axes) {
    if (keep_dims) return Shape::of_rank(shape.rank());
    return count.is(1) && shape.rank() > 0 ? Shape::of_rank(shape.rank() - 1) : Shape();
  }
  const std::vector<bool> reduced = reduced_axes(*axes, shape.rank());
  std::vector<Dim> dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!reduced[axis] || keep_dims) dims.push_back(reduced[axis] ? 1 : shape[axis]);
  }
  return dims;
}

// The sum or product of a shape, or whether any or all of some comparisons of lengths hold.
void propagate_total(Inference& node, Reduction reduction) {
  if (node.input(0).partial.empty() || !node.outputs[0].shape().element_count().is(1)) return;
  const std::vector<Dim>& elements = node.input(0).partial;
  if (is_extreme(reduction)) {
    const Dim decisive = reduction == Reduction::max ? 1 : 0;
    if (node.dtype(0) == DType::boolean && std::ranges::count(elements, decisive) > 0) node.set_elements({decisive});
    return;
  }
  Dim total = reduction == Reduction::sum ? 0 : 1;
  for (const Dim element : elements) total = reduction == Reduction::sum ? total + element : total * element;
  node.set_elements({total});
}

template <Reduction kReduction, bool kAverages>
void infer_reduce(Inference& node) {
  if (node.dtype(0) == DType::boolean && !is_extreme(kReduction)) fail("{} must have a numeric type", node.describe(0));
  node.require_integer(1);
  node.add_output(node.dtype(0), reduced_shape(node));
  if (!kAverages) propagate_total(node, kReduction);
}

/// One pass for each run of neighbouring reduced axes, the innermost first.
std::vector<AxisView> plan_passes(const Dims& dims, const std::vector<bool>& reduced) {
  std::vector<AxisView> passes;
  int64_t inner = 1;
  for (size_t axis = dims.size(); axis > 0;) {
    int64_t length = 1;
    for (; axis > 0 && (reduced[axis - 1] || dims[axis - 1] == 1); --axis) length *= dims[axis - 1];
    if (length > 1) passes.push_back({count_between(dims, 0, axis), length, inner});
    if (axis > 0) inner *= dims[--axis];
  }
  return passes;
}

template <class T>
void reduce_floats(Reduction reduction, const AxisView& view, const T* x, T* y, int64_t divisor) {
  constexpr double kNanoseconds = 0.02 * sizeof(T);
  if (view.inner == 1) {
    return view.for_rows(kNanoseconds, [&](int64_t row, int64_t rows) {
      reduce_rows(reduction, x + row * view.length, y + row, rows, view.length, divisor);
    });
  }
  view.for_columns(kNanoseconds, [&](int64_t from, int64_t to, int64_t columns) {
    reduce_columns(reduction, x + from, y + to, columns, view.length, view.inner, divisor);
  });
}

// Totals have 64 bits, so that the mean of narrower integers is right where their sum would wrap.
template <Reduction kReduction, class T>
void reduce_integers(const AxisView& view, const T* x, T* y, int64_t divisor) {
  using Total = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
  const auto combine = [](Total a, Total b) -> Total {
    if constexpr (is_extreme(kReduction)) return kReduction == Reduction::max ? std::max(a, b) : std::min(a, b);
    return kReduction == Reduction::sum ? wrapping(a) + wrapping(b) : wrapping(a) * wrapping(b);
  };
  view.for_columns(0.5, [&](int64_t from, int64_t to, int64_t columns) {
    for (int64_t i = 0; i < columns; ++i) {
      Total total = x[from + i];
      for (int64_t k = 1; k < view.length; ++k) total = combine(total, x[from + i + k * view.inner]);
      y[to + i] = static_cast<T>(divisor == 1 ? total : total / static_cast<Total>(divisor));
    }
  });
}

template <Reduction kReduction, class T>
void run_passes(std::span<const AxisView> passes, const T* x, T* y, int64_t divisor) {
  const AxisView& view = passes.front();
  const bool is_last = passes.size() == 1;
  std::optional<Scratch> scratch;
  T* const result = is_last ? y : scratch.emplace(view.outer * view.inner * sizeof(T)).template as<T>();
  if constexpr (std::is_floating_point_v<T>) {
    reduce_floats(kReduction, view, x, result, is_last ? divisor : 1);
  } else {
    reduce_integers<kReduction>(view, x, result, is_last ? divisor : 1);
  }
  if (!is_last) run_passes<kReduction>(passes.subspan(1), result, y, divisor);
}

/// What a reduction of no elements gives.
Tensor identity_of(Reduction reduction, bool averages, DType dtype) {
  if (averages) return Tensor::scalar(std::numeric_limits<double>::quiet_NaN(), dtype);
  if (!is_extreme(reduction)) return Tensor::scalar(reduction == Reduction::sum ? 0 : 1, dtype);
  const bool wants_lowest = reduction == Reduction::max;
  if (is_float(dtype)) return Tensor::scalar((wants_lowest ? -1 : 1) * std::numeric_limits<double>::infinity(), dtype);
  const uint64_t lowest = is_signed_integer(dtype) ? uint64_t{1} << (8 * size_of(dtype) - 1) : 0;
  return Tensor::scalar(wants_lowest ? lowest : ~lowest, dtype);
}

template <Reduction kReduction, bool kAverages>
Kernel prepare_passes(const Signature& signature) {
  const Dims dims = signature.dims(0);
  const std::vector<AxisView> passes = plan_passes(dims, reduced_axes(signature.ints(1), dims.size()));
  const int64_t divisor = kAverages ? element_count(dims) / element_count(signature.output_dims()) : 1;
  const auto kernel = [&]<class T>() -> Kernel {
    return [=](Inputs in, Outputs out) {
      run_passes<kReduction>(passes, in[0]->data<T>(), out[0]->mutable_data<T>(), divisor);
    };
  };
  if constexpr (is_extreme(kReduction)) {
    if (signature.dtype(0) == DType::boolean) return kernel.template operator()<uint8_t>();
  }
  return with_number(signature.dtype(0), kernel);
}

template <Reduction kReduction, bool kAverages>
Kernel prepare_reduce(const Signature& signature) {
  const int64_t size = element_count(signature.dims(0));
  if (size == 0) {
    return [identity = identity_of(kReduction, kAverages, signature.dtype(0))](Inputs, Outputs out) {
      for (size_t at = 0; at < out[0]->byte_size(); at += identity.byte_size()) {
        std::memcpy(out[0]->mutable_bytes() + at, identity.bytes(), identity.byte_size());
      }
    };
  }
  if (size == element_count(signature.output_dims())) {
    return [](Inputs in, Outputs out) { std::memcpy(out[0]->mutable_bytes(), in[0]->bytes(), in[0]->byte_size()); };
  }
  // Widening waits until here, because the limits of a narrow integer are not those of a wide one.
  OpDef widening = signature.op;
  widening.traits = widening.traits | Trait::widens;
  widening.prepare = prepare_passes<kReduction, kAverages>;
  return prepare_kernel(Signature(widening, signature.attrs, signature.inputs(), signature.outputs, signature.weights));
}

template <Reduction kReduction, bool kAverages = false>
constexpr OpDef reduce_op(std::string_view name, Trait traits) {
  return {.name = name,
          .inputs = "x axes",
          .attributes = "keep_dims",
          .traits = traits,
          .needs_values = operands(1),
          .infer = infer_reduce<kReduction, kAverages>,
          .prepare = prepare_reduce<kReduction, kAverages>};
}

}  // namespace

constinit const OpDef op::kReduceSum = reduce_op<Reduction::sum>("ReduceSum", Trait::rounds | Trait::sums);
constinit const OpDef op::kReduceMean = reduce_op<Reduction::sum, true>("ReduceMean", Trait::rounds | Trait::sums);
constinit const OpDef op::kReduceProd = reduce_op<Reduction::product>("ReduceProd", Trait::rounds);
constinit const OpDef op::kReduceMax = reduce_op<Reduction::max>("ReduceMax", Trait::none);
constinit const OpDef op::kReduceMin = reduce_op<Reduction::min>("ReduceMin", Trait::none);

}  // namespace assay
