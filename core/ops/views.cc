// Ops that read or change a shape and leave the elements where they are.

#include <algorithm>
#include <limits>

#include "core/ops/ops.h"
#include "core/ops/shape_rules.h"
#include "core/signature.h"

namespace assay {
namespace {

void add_view(Inference& node, Shape shape) {
  node.add_output(node.dtype(0), std::move(shape));
  if (!node.input(0).partial.empty()) node.set_elements(node.input(0).partial);
}

void infer_identity(Inference& node) {
  if (node.input(0).type.is_list) return node.add_output(node.input(0).type);
  add_view(node, node.shape(0));
}

void infer_shape_of(Inference& node) {
  const DType dtype = node.attrs.dtype("out_type", DType::i64);
  if (dtype != DType::i32 && dtype != DType::i64) fail("out_type must be i32 or i64, not {}", dtype);
  const Shape& shape = node.shape(0);
  if (!shape.has_rank()) return node.add_output(dtype, Shape::of_rank(1));
  for (const Dim dim : shape.dims()) {
    if (dtype == DType::i32 && dim.is_known() && dim.value() > std::numeric_limits<int32_t>::max()) {
      fail("the shape of {} does not fit i32", node.describe(0));
    }
  }
  node.add_output(dtype, Shape::of({shape.rank()}));
  node.set_elements(shape.dims());
}

Kernel prepare_shape_of(const Signature& signature) {
  return [dims = signature.dims(0)](Inputs, Outputs outputs) {
    convert_elements(dims.data(), DType::i64, outputs[0]->mutable_bytes(), outputs[0]->dtype(), dims.size());
  };
}

// The length that one entry of a Reshape's target stands for, as far as that is clear without counting elements.
Dim requested_length(const Inference& node, Dim entry, int axis) {
  if (entry.is_known() && entry.value() < -1) fail("{} holds the length {}", node.describe(1), entry);
  if (!entry.is_non_negative()) return Dim::unknown();
  if (!node.attrs.flag("zero_copies") || is_positive(entry)) return entry;

  const Shape& from = node.shape(0);
  const bool has_no_such_axis = from.has_rank() && axis >= from.rank();
  if (entry.is(0) && has_no_such_axis) fail("{} has no axis {} to copy", node.describe(0), axis);
  if (entry.is(0)) return from[axis];
  // A symbol may be 0. It still gives the length if it would then copy a 0, or fail.
  return has_no_such_axis || !divide_exactly(from[axis], entry).is_unknown() ? entry : Dim::unknown();
}

// The length on axis `open` that keeps the number of elements. Where the other lengths include a zero any length
// would; as in TensorFlow and OpenVINO, the zeros of both sides then cancel, so [0,4,6] as [0,-1] is [0,24].
Dim remaining_length(const Inference& node, const std::vector<Dim>& entries, const std::vector<Dim>& lengths,
                     size_t open) {
  if (!node.shape(0).has_rank()) return Dim::unknown();
  std::vector<Dim> from = node.shape(0).dims(), to = lengths;
  to[open] = 1;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (node.attrs.flag("zero_copies") && entries[axis].is(0)) from[axis] = to[axis] = 1;
  }
  if (std::erase(to, Dim(0)) > 0) std::erase(from, Dim(0));
  return divide_exactly(Shape(from).element_count(), Shape(to).element_count());
}

void infer_reshape(Inference& node) {
  const std::optional<std::vector<Dim>> entries = per_axis_input(node, 1);
  if (!entries) return node.add_output(node.dtype(0), Shape());
  if (std::ranges::count(*entries, Dim(-1)) > 1) fail("{} holds more than one -1", node.describe(1));

  std::vector<Dim> lengths;
  for (const Dim entry : *entries) lengths.push_back(requested_length(node, entry, lengths.size()));

  size_t open = std::ranges::find(*entries, Dim(-1)) - entries->begin();
  // With no -1, a single length that is in doubt follows from the count as well.
  if (open == lengths.size() && std::ranges::count_if(lengths, is_positive) + 1 == lengths.size()) {
    open = std::ranges::find(lengths, Dim::unknown()) - lengths.begin();
  }
  if (open < lengths.size()) lengths[open] = remaining_length(node, *entries, lengths, open);

  Shape shape(std::move(lengths));
  const Dim count = node.shape(0).element_count();
  const bool is_decided = node.shape(0).is_static() && node.input(1).known;
  if (is_decided ? !shape.is_static() || shape.element_count() != count
                 : provably_different(shape.element_count(), count)) {
    fail("cannot reshape {} to {}", node.describe(0), Shape(*entries));
  }
  add_view(node, std::move(shape));
}

Shape without_unit_axes(const Shape& shape) {
  std::vector<Dim> kept;
  for (const Dim dim : shape.dims()) {
    if (!dim.is_known() && !is_positive(dim - 1)) return {};
    if (!dim.is(1)) kept.push_back(dim);
  }
  return shape.has_rank() ? Shape(std::move(kept)) : Shape();
}

Shape squeezed(const Inference& node) {
  const Shape& shape = node.shape(0);
  if (!node.has_input(1)) return without_unit_axes(shape);
  const std::optional<std::vector<Dim>> entries = per_axis_input(node, 1);
  if (!entries || !shape.has_rank()) return {};
  if (entries->size() > shape.rank()) fail("cannot take {} axes from {}", entries->size(), node.describe(0));
  const std::optional<Dims> given = node.input(1).ints();
  if (!given) return Shape::of_rank(shape.rank() - entries->size());

  Dims axes = distinct_axes(*given, shape.rank());
  std::ranges::sort(axes, std::greater());
  std::vector<Dim> dims = shape.dims();
  for (const int64_t axis : axes) {
    if (provably_different(dims[axis], 1)) fail("axis {} of {} does not have length 1", axis, node.describe(0));
    dims.erase(dims.begin() + axis);
  }
  return dims;
}

Shape unsqueezed(const Inference& node) {
  const Shape& shape = node.shape(0);
  const std::optional<std::vector<Dim>> entries = per_axis_input(node, 1);
  if (!entries || !shape.has_rank()) return {};
  const int rank = shape.rank() + entries->size();
  const std::optional<Dims> given = node.input(1).ints();
  if (!given) return Shape::of_rank(rank);

  Dims axes = distinct_axes(*given, rank);
  std::ranges::sort(axes);
  std::vector<Dim> dims = shape.dims();
  for (const int64_t axis : axes) dims.insert(dims.begin() + axis, 1);
  return dims;
}

}  // namespace

constinit const OpDef op::kIdentity{
    .name = "Identity",
    .inputs = "list_or_tensor",
    .traits = Trait::view,
    .infer = infer_identity,
};

constinit const OpDef op::kShapeOf{
    .name = "ShapeOf",
    .inputs = "x",
    .attributes = "out_type",
    .infer = infer_shape_of,
    .prepare = prepare_shape_of,
    .flops = [](const Signature&) { return 1.0; },
};

constinit const OpDef op::kReshape{
    .name = "Reshape",
    .inputs = "x shape",
    .attributes = "zero_copies",
    .traits = Trait::view,
    .needs_values = operands(1),
    .infer = infer_reshape,
};

constinit const OpDef op::kSqueeze{
    .name = "Squeeze",
    .inputs = "x axes?",
    .traits = Trait::view,
    .needs_values = operands(1),
    .infer = [](Inference& node) { add_view(node, squeezed(node)); },
};

constinit const OpDef op::kUnsqueeze{
    .name = "Unsqueeze",
    .inputs = "x axes",
    .traits = Trait::view,
    .needs_values = operands(1),
    .infer = [](Inference& node) { add_view(node, unsqueezed(node)); },
};

}  // namespace assay
