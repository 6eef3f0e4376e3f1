// Ops whose result is one strided view of the input, made dense; and Concat and Split, which are one for each part.

#include <algorithm>

#include "core/limits.h"
#include "core/ops/ops.h"
#include "core/ops/shape_rules.h"
#include "core/ops/strided_copy.h"
#include "core/signature.h"

namespace assay {
namespace {

void add_moved(Inference& node, Shape shape) {
  node.add_output(node.dtype(0), std::move(shape));
  node.propagate_moved(operands(0));
}

// Fills the output, seen as `box`, from the first input.
Kernel copy_kernel(const Signature& signature, const Dims& box, const Placement& from) {
  return [copy = StridedCopy(signature.dtype(0), box, from, {strides_of(box)})](Inputs inputs, Outputs outputs) {
    copy(inputs[0]->bytes(), outputs[0]->mutable_bytes());
  };
}

Dims permutation_of(const Application& node) {
  const Dims& permutation = node.attrs.integers("perm");
  return distinct_axes(permutation, permutation.size());
}

void infer_transpose(Inference& node) {
  const Dims permutation = permutation_of(node);
  node.require_rank(0, permutation.size());
  std::vector<Dim> dims;
  for (const int64_t axis : permutation) dims.push_back(node.shape(0)[axis]);
  add_moved(node, std::move(dims));
}

Kernel prepare_transpose(const Signature& signature) {
  const Dims strides = strides_of(signature.dims(0));
  Placement from;
  for (const int64_t axis : permutation_of(signature)) from.strides.push_back(strides[axis]);
  return copy_kernel(signature, signature.output_dims(), from);
}

Kernel prepare_broadcast(const Signature& signature) {
  const Dims dims = signature.dims(0), strides = strides_of(dims), box = signature.output_dims();
  Placement from{Dims(box.size() - dims.size(), 0)};
  for (size_t axis = 0; axis < dims.size(); ++axis) from.strides.push_back(dims[axis] == 1 ? 0 : strides[axis]);
  return copy_kernel(signature, box, from);
}

void infer_tile(Inference& node) {
  const Shape repeats = shape_input(node, 1);
  if (!repeats.has_rank()) {
    return add_moved(node, node.shape(0).has_rank() ? Shape::of_rank(node.shape(0).rank()) : Shape());
  }
  node.require_rank(0, repeats.rank());
  std::vector<Dim> dims;
  for (int axis = 0; axis < repeats.rank(); ++axis) dims.push_back(node.shape(0)[axis] * repeats[axis]);
  Shape shape(std::move(dims));
  if (node.shape(0).is_static() && repeats.is_static() && !shape.is_static()) fail("the result is too large");
  add_moved(node, std::move(shape));
}

Kernel prepare_tile(const Signature& signature) {
  const Dims dims = signature.dims(0), strides = strides_of(dims), repeats = signature.ints(1);
  Dims box;
  Placement from;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    box.insert(box.end(), {repeats[axis], dims[axis]});
    from.strides.insert(from.strides.end(), {0, strides[axis]});
  }
  return copy_kernel(signature, box, from);
}

// No axis of a tensor that has elements is this long.
constexpr int64_t kBeyondAnyAxis = limits::kTensorBytes + 1;

// Where a bound of a slice falls on an axis, if that is the same for every value of the symbols.
Dim clamped_bound(Dim bound, Dim length, int64_t step) {
  const Dim lowest = step > 0 ? 0 : -1, highest = length + lowest;
  if (bound.is_known() && bound.value() >= kBeyondAnyAxis) return highest;
  if (bound.is_known() && bound.value() <= -kBeyondAnyAxis) return lowest;
  if (!bound.is_non_negative() && !is_positive(Dim(0) - bound)) return Dim::unknown();
  const Dim position = bound.is_non_negative() ? bound : bound + length;
  if ((position - highest).is_non_negative()) return highest;
  if ((lowest - position).is_non_negative()) return lowest;
  return (position - lowest).is_non_negative() && (highest - position).is_non_negative() ? position : Dim::unknown();
}

Dim sliced_length(Dim length, Dim start, Dim end, Dim step) {
  if (step.is(0)) fail("the step of a slice must not be 0");
  if (!step.is_known()) return Dim::unknown();
  const int64_t stride = std::clamp(step.value(), -kBeyondAnyAxis, kBeyondAnyAxis);
  const Dim distance = clamped_bound(end, length, stride) - clamped_bound(start, length, stride);
  const Dim span = stride > 0 ? distance : Dim(0) - distance;
  if (span.is_known()) return span.value() <= 0 ? 0 : (span.value() - 1) / std::abs(stride) + 1;
  return span.is_non_negative() ? divide_exactly(span, std::abs(stride)) : Dim::unknown();
}

void infer_slice(Inference& node) {
  const auto starts = per_axis_input(node, 1), ends = per_axis_input(node, 2), steps = per_axis_input(node, 4);
  const Shape& shape = node.shape(0);
  const bool has_axes = per_axis_input(node, 3) && node.input(3).known;
  if (!shape.has_rank()) return add_moved(node, Shape());
  if (!has_axes) return add_moved(node, Shape::of_rank(shape.rank()));

  const Dims axes = distinct_axes(node.input(3).known.to_vector<int64_t>(), shape.rank());
  const auto entry = [&](const std::optional<std::vector<Dim>>& list, size_t i) { return list ? (*list)[i] : Dim(); };
  for (const auto* list : {&starts, &ends, &steps}) {
    if (*list && (*list)->size() != axes.size()) fail("starts, ends, axes and steps must have the same length");
  }
  std::vector<Dim> dims = shape.dims();
  for (size_t i = 0; i < axes.size(); ++i) {
    dims[axes[i]] = sliced_length(dims[axes[i]], entry(starts, i), entry(ends, i), entry(steps, i));
  }
  add_moved(node, std::move(dims));
}

Kernel prepare_slice(const Signature& signature) {
  const Dims dims = signature.dims(0), box = signature.output_dims();
  const Dims starts = signature.ints(1), axes = distinct_axes(signature.ints(3), dims.size()),
             steps = signature.ints(4);
  Placement from{strides_of(dims)};
  for (size_t i = 0; i < axes.size(); ++i) {
    int64_t& stride = from.strides[axes[i]];
    from.offset += clamped_bound(starts[i], dims[axes[i]], steps[i]).value() * stride;
    if (box[axes[i]] > 1) stride *= steps[i];  // A step that is never taken may be of any size.
  }
  return copy_kernel(signature, box, from);
}

void infer_concat(Inference& node) {
  if (node.input_count() == 0) fail("there is nothing to join");
  const int64_t axis = node.attrs.integer("axis");
  Shape shape;
  Dim total = 0;
  for (int i = 0; i < node.input_count(); ++i) {
    node.common_dtype({0, i});
    Shape part = node.shape(i);
    total = total + part[axis];
    if (part.has_rank()) part.dims()[normalize_axis(axis, part.rank())] = Dim::unknown();
    std::optional<Shape> merged = merge(shape, part);
    if (!merged) fail("cannot join part {} ({}) to {} along axis {}", i, node.input(i).type, shape, axis);
    shape = std::move(*merged);
  }
  if (shape.has_rank()) shape.dims()[normalize_axis(axis, shape.rank())] = total;
  node.add_output(node.dtype(0), std::move(shape));
  node.propagate_moved(kAllOperands);
}

Kernel prepare_concat(const Signature& signature) {
  Placement whole{strides_of(signature.output_dims())};
  const int axis = normalize_axis(signature.attrs.integer("axis"), whole.strides.size());
  std::vector<StridedCopy> copies;
  for (int i = 0; i < signature.input_count(); ++i) {
    const Dims part = signature.dims(i);
    copies.emplace_back(signature.dtype(0), part, Placement{strides_of(part)}, whole);
    whole.offset += part[axis] * whole.strides[axis];
  }
  return [copies = std::move(copies)](Inputs inputs, Outputs outputs) {
    for (size_t i = 0; i < copies.size(); ++i) copies[i](inputs[i]->bytes(), outputs[0]->mutable_bytes());
  };
}

std::vector<Dim> split_lengths(const Inference& node, Dim whole) {
  std::optional<std::vector<Dim>> sizes = list_input(node, 1, limits::kNodes);
  if (!sizes || sizes->empty()) fail("{} must have a fixed number of entries, at least one", node.describe(1));
  if (std::ranges::count(*sizes, Dim(-1)) > 1) fail("{} holds more than one -1", node.describe(1));
  Dim* open = nullptr;
  Dim rest = whole;
  for (Dim& size : *sizes) {
    if (size.is(-1)) {
      open = &size;
      continue;
    }
    if (size.is_known() && size.value() < 0) fail("{} holds the length {}", node.describe(1), size);
    if (!size.is_non_negative()) size = Dim::unknown();
    rest = rest - size;
  }
  const bool is_decided = rest.is_known() || (whole.is_known() && node.input(1).known);
  if (is_decided && !(open ? rest.is_non_negative() : rest.is(0))) {
    fail("the sizes {} do not add up to the length {} of {}", Shape(*sizes), whole, node.describe(0));
  }
  if (open) *open = rest;
  return std::move(*sizes);
}

void infer_split(Inference& node) {
  const int64_t axis = node.attrs.integer("axis");
  for (const Dim length : split_lengths(node, node.shape(0)[axis])) {
    Shape part = node.shape(0);
    if (part.has_rank()) part.dims()[normalize_axis(axis, part.rank())] = length;
    node.add_output(node.dtype(0), std::move(part));
  }
  node.propagate_moved(operands(0));
}

Kernel prepare_split(const Signature& signature) {
  Placement whole{strides_of(signature.dims(0))};
  const int axis = normalize_axis(signature.attrs.integer("axis"), whole.strides.size());
  std::vector<StridedCopy> copies;
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const Dims part = signature.output_dims(i);
    copies.emplace_back(signature.dtype(0), part, whole, Placement{strides_of(part)});
    whole.offset += part[axis] * whole.strides[axis];
  }
  return [copies = std::move(copies)](Inputs inputs, Outputs outputs) {
    for (size_t i = 0; i < copies.size(); ++i) copies[i](inputs[0]->bytes(), outputs[i]->mutable_bytes());
  };
}

}  // namespace

constinit const OpDef op::kTranspose{
    .name = "Transpose",
    .inputs = "x",
    .attributes = "perm",
    .infer = infer_transpose,
    .prepare = prepare_transpose,
};

constinit const OpDef op::kBroadcast{
    .name = "Broadcast",
    .inputs = "x shape",
    .needs_values = operands(1),
    .infer = [](Inference& node) { add_moved(node, broadcast(node.shape(0), shape_input(node, 1))); },
    .prepare = prepare_broadcast,
};

constinit const OpDef op::kTile{
    .name = "Tile",
    .inputs = "x repeats",
    .needs_values = operands(1),
    .infer = infer_tile,
    .prepare = prepare_tile,
};

constinit const OpDef op::kSlice{
    .name = "Slice",
    .inputs = "x starts ends axes steps",
    .needs_values = operands(1, 2, 3, 4),
    .infer = infer_slice,
    .prepare = prepare_slice,
    .flops = output_size,
};

constinit const OpDef op::kConcat{
    .name = "Concat",
    .inputs = "parts...",
    .attributes = "axis",
    .infer = infer_concat,
    .prepare = prepare_concat,
};

constinit const OpDef op::kSplit{
    .name = "Split",
    .inputs = "x sizes",
    .attributes = "axis",
    .needs_values = operands(1),
    .infer = infer_split,
    .prepare = prepare_split,
};

}  // namespace assay
