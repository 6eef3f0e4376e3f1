#include <algorithm>

#include "core/limits.h"
#include "core/ops/ops.h"
#include "core/ops/shape_rules.h"
#include "core/ops/strided_copy.h"

namespace assay {
namespace {

enum class PadMode { constant, reflect, symmetric, edge, wrap };

PadMode mode_of(const Application& node) {
  return static_cast<PadMode>(choice_of(node, "mode", {"constant", "reflect", "symmetric", "edge", "wrap"}));
}

Shape padded_shape(const Inference& node) {
  const std::optional<std::vector<Dim>> pads = list_input(node, 1, 2 * limits::kRank);
  const Shape& shape = node.shape(0);
  if (!pads) return shape.has_rank() ? Shape::of_rank(shape.rank()) : Shape();
  const int rank = shape.has_rank() ? shape.rank() : pads->size() / 2;
  if (pads->size() != 2 * rank) fail("{} must have two entries per axis of {}", node.describe(1), node.describe(0));
  std::vector<Dim> dims;
  for (int axis = 0; axis < rank; ++axis) {
    const Dim before = (*pads)[axis], after = (*pads)[rank + axis], length = shape[axis] + before + after;
    if (shape[axis].is_known() && before.is_known() && after.is_known() && !length.is_non_negative()) {
      fail("cannot pad axis {} of {} by {} and {}", axis, node.describe(0), before, after);
    }
    dims.push_back(length);
  }
  return dims;
}

void infer_pad(Inference& node) {
  mode_of(node);
  require_one_element(node, 2);
  node.add_output(node.common_dtype({0, 2}), padded_shape(node));
  node.propagate_moved(operands(0, 2));
}

// The copies that fill the border of the output around what is kept of the input. Axes are padded from the last to the
// first, each across the borders of those before it.
class Border {
 public:
  Border(DType dtype, PadMode mode, Dims filled, Placement place)
      : dtype_(dtype), mode_(mode), filled_(std::move(filled)), place_(std::move(place)) {}

  void pad(int axis, int64_t before, int64_t after) {
    const int64_t kept = filled_[axis];
    if (kept == 0 && mode_ != PadMode::constant) fail("axis {} is empty, so there is nothing to pad it with", axis);
    pad_side({axis, 0, -1}, kept, before);
    pad_side({axis, kept - 1, 1}, kept, after);
    filled_[axis] += before + after;
    place_.offset -= before * place_.strides[axis];
  }

  /// They read the value in constant mode, and otherwise the output.
  std::vector<StridedCopy> copies;

 private:
  // Positions on a side count outwards: 0 is the last one of the input, 1 the first of the border.
  struct Side {
    int axis;
    int64_t edge, direction;
  };

  void pad_side(const Side& side, int64_t kept, int64_t count) {
    if (mode_ == PadMode::constant || mode_ == PadMode::edge || kept == 1) return add_copy(side, 1, count, 0, 0);
    int64_t done = 0, period = kept;
    if (mode_ != PadMode::wrap) {
      const int64_t skipped = mode_ == PadMode::reflect ? 1 : 0;
      done = std::min(count, kept - skipped);
      period = 2 * (kept - skipped);
      add_copy(side, 1, done, -skipped, -1);
    }
    // From here on the elements repeat, so each copy can double them.
    while (done < count) {
      const int64_t distance = (kept + done) / period * period, length = std::min(count - done, distance);
      add_copy(side, done + 1, length, done + 1 - distance, 1);
      done += length;
    }
  }

  void add_copy(const Side& side, int64_t first, int64_t length, int64_t source, int64_t source_step) {
    if (length == 0) return;
    if (side.direction < 0) {  // Write towards higher addresses.
      first += length - 1;
      source += (length - 1) * source_step;
    }
    const int64_t stride = place_.strides[side.axis];
    Dims box = filled_;
    box[side.axis] = length;
    Placement from = place_, to = place_;
    to.offset += (side.edge + side.direction * first) * stride;
    from.offset += (side.edge + side.direction * source) * stride;
    from.strides[side.axis] *= source_step;
    copies.emplace_back(dtype_, box, mode_ == PadMode::constant ? Placement{Dims(box.size(), 0)} : from, to);
  }

  DType dtype_;
  PadMode mode_;
  Dims filled_;
  Placement place_;
};

Kernel prepare_pad(const Signature& signature) {
  const Dims dims = signature.dims(0), padded = signature.output_dims(), pads = signature.ints(1);
  const int rank = dims.size();
  Dims kept(rank), before(rank);
  Placement from{strides_of(dims)}, to{strides_of(padded)};
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t skipped = -std::clamp<int64_t>(pads[axis], -dims[axis], 0);
    before[axis] = std::clamp<int64_t>(pads[axis], 0, padded[axis]);
    kept[axis] = std::min(dims[axis] - skipped, padded[axis] - before[axis]);
    from.offset += skipped * from.strides[axis];
    to.offset += before[axis] * to.strides[axis];
  }
  const PadMode mode = mode_of(signature);
  Border border(signature.dtype(0), mode, kept, to);
  for (int axis = rank - 1; axis >= 0; --axis) border.pad(axis, before[axis], padded[axis] - before[axis] - kept[axis]);

  return [mode, copy_kept = StridedCopy(signature.dtype(0), kept, from, to), copies = std::move(border.copies)](
             Inputs inputs, Outputs outputs) {
    std::byte* result = outputs[0]->mutable_bytes();
    copy_kept(inputs[0]->bytes(), result);
    for (const StridedCopy& copy : copies) copy(mode == PadMode::constant ? inputs[2]->bytes() : result, result);
  };
}

}  // namespace

constinit const OpDef op::kPad{
    .name = "Pad",
    .inputs = "x pads value",
    .attributes = "mode",
    .needs_values = operands(1),
    .infer = infer_pad,
    .prepare = prepare_pad,
};

}  // namespace assay
