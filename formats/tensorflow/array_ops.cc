// Shapes, and ops that move elements.
#include "formats/common/strided_slice.h"
#include "formats/tensorflow/op_table.h"

namespace assay::tf {
namespace {

using composite::join_dims;

DType out_type(const Call& c) { return c.attrs.dtype("out_type", DType::i32); }

Data shapes(const Call& c) {
  Data results;
  for (Value* x : c.values()) results.emplace_back(c.add(op::kShapeOf, {x}, {{"out_type", out_type(c)}}));
  return results;
}

Data variable_shape(const Call& c) { return {c.variable(0).shape().cast(out_type(c))}; }
Data size(const Call& c) { return {c[0].shape().reduce(op::kReduceProd, {0}, false).cast(out_type(c))}; }
Data rank(const Call& c) { return {c[0].shape().dim(0).cast(DType::i32)}; }

Data broadcast_args(const Call& c) {
  const int64_t rank = std::max(static_length(c[0], 0), static_length(c[1], 0));
  const auto widened = [&](Expr shape) {
    return shape.apply(op::kPad, {c.b.i64s({rank - static_length(shape, 0), 0}), 1});
  };
  const Expr a = widened(c[0]), b = widened(c[1]);
  add_check(c, a.equals(b) | a.equals(1) | b.equals(1), "the shapes do not broadcast");
  return {b.where(a.equals(1), a)};
}

Data reshape(const Call& c) { return {c[0].reshape_to(c.vector(1))}; }
Data expand_dims(const Call& c) { return {c[0].apply(op::kUnsqueeze, {c.vector(1)})}; }
Data broadcast_to(const Call& c) { return {c[0].apply(op::kBroadcast, {c.vector(1)})}; }
Data fill(const Call& c) { return {c.add(op::kBroadcast, {c.b.as_scalar(c[1]), c.vector(0)})}; }
Data zeros_like(const Call& c) { return {filled(c[0], 0, c[0].shape())}; }
Data ones_like(const Call& c) { return {filled(c[0], 1, c[0].shape())}; }
Data empty(const Call& c) { return {c.add(op::kBroadcast, {c.b.scalar(0, c.attrs.dtype("dtype")), c.vector(0)})}; }

Data squeeze(const Call& c) {
  const Dims axes = c.attrs.integers("squeeze_dims");
  return {axes.empty() ? c[0].apply(op::kSqueeze) : c[0].squeeze(axes)};
}

Data transpose(const Call& c) {
  Dims permutation = c.known_ints(1);
  for (int64_t& axis : permutation) axis = normalize_axis(axis, static_cast<int>(permutation.size()));
  return {c[0].transpose(permutation)};
}

Data invert_permutation(const Call& c) {
  const Expr positions = c.expr(composite::iota(c.b, c[0].dim(0))).cast(c[0]->dtype());
  return {c[0].apply(op::kScatterElements, {c[0], positions})};
}

Data linspace(const Call& c) {
  const DType dtype = c[0]->dtype();
  const Expr positions = c.expr(composite::iota(c.b, c[2])), steps = (c[2].cast(DType::i64) - 1).apply(op::kMax, {1});
  const Expr spaced = c[0] + (c[1] - c[0]) / steps.cast(dtype) * positions.cast(dtype);
  return {c[1].where(positions.equals(steps), spaced)};
}

Data concat(const Call& c) { return {c.b.concat(c.values(1), c.known_int(0))}; }
Data concat_v2(const Call& c) { return {c.b.concat(c.values(0, 1), c.known_int(c.size() - 1))}; }
Data parallel_concat(const Call& c) { return {c.b.concat(c.values(), 0)}; }

Data pack(const Call& c) {
  const int64_t axis = c.attrs.integer("axis", 0);
  Values parts = c.values();
  for (Value*& part : parts) part = c.b.unsqueeze(part, {axis});
  return {c.b.concat(parts, axis)};
}

Values split_by(const Call& c, Value* x, Value* sizes, int64_t axis) {
  return c.b.add_node(op::kSplit, {x, sizes}, {{"axis", axis}})->outputs();
}

Data unpack(const Call& c) {
  const int64_t axis = c.attrs.integer("axis", 0), count = c.output_count("num");
  if (count == 0) return {};
  Values parts = split_by(c, c[0], c.b.i64s(Dims(count, 1)), axis);
  for (Value*& part : parts) part = c.b.squeeze(part, {axis});
  return as_data(parts);
}

Data split(const Call& c) {
  const int64_t axis = c.known_int(0), count = c.output_count("num_split");
  if (count == 0) fail("num_split must be positive");
  const Expr each = c[1].dim(axis) / count;
  if (const Dim known = each->fact.element(); known.is_known()) {
    return as_data(split_by(c, c[1], c.b.i64s(Dims(count, known.value())), axis));
  }
  return as_data(split_by(c, c[1], each.apply(op::kBroadcast, {c.b.i64s({count})}), axis));
}

Data split_v(const Call& c) {
  return as_data(split_by(c, c[0], c.vector(1).reshape({c.output_count("num_split")}), c.known_int(2)));
}

// Unlike the core's, TensorFlow's Slice does not clamp.
Data slice(const Call& c) {
  const Expr begin = c.vector(1), size = c.vector(2), lengths = c[0].shape();
  const int64_t rank = c[0]->shape().has_rank() ? c[0]->rank() : static_length(begin, 0);
  if (rank == 0) return {c[0]};
  const Expr to_the_end = size.equals(-1), end = begin + size.apply(op::kMax, {0});
  add_check(c, (begin >= 0) & (size >= -1) & (end <= lengths), "the slice lies outside the tensor");
  const Expr open_end = c.expr(c.b.i64(INT64_MAX)).where(to_the_end, end);
  return {c[0].apply(op::kSlice, {begin, open_end, c.b.i64s(composite::axis_range(0, rank)), c.b.i64s(Dims(rank, 1))})};
}

Expr sliced_with_strides(const Call& c, Value* x) {
  const auto mask = [&](std::string_view name) { return static_cast<uint64_t>(c.attrs.integer(name, 0)); };
  const SliceMasks masks{mask("ellipsis_mask"), mask("new_axis_mask"), mask("shrink_axis_mask"), mask("begin_mask"),
                         mask("end_mask")};
  return c.expr(strided_slice(c.b, x, c[1], c[2], c[3], masks));
}

Data slice_with_strides(const Call& c) { return {sliced_with_strides(c, c[0])}; }

// Slices the elements' positions, to find where the updates go.
Data update_slice(const Call& c) {
  const Expr flat = c[0].reshape({-1});
  const Expr positions = sliced_with_strides(c, c.expr(composite::iota(c.b, flat.dim(0))).reshape_to(c[0].shape()));
  const Expr updates = c[4].apply(op::kBroadcast, {positions.shape()});
  return {flat.apply(op::kScatterNDUpdate, {positions.unsqueeze({-1}), updates}).reshape_to(c[0].shape())};
}

// Column 0 or 1 of an [n, 2] matrix of pads or crops.
Expr column(Expr pairs, int64_t which) {
  return pairs.cast(DType::i64).apply(op::kGather, {pairs.builder().i64(which)}, {{"axis", 1}});
}

Data pad_in_mode(const Call& c, const char* mode) {
  Value* pads = join_dims(c.b, {column(c[1], 0), column(c[1], 1)});
  return {c[0].apply(op::kPad, {pads, c.size() > 2 ? c[2] : c[0].like(0)}, {{"mode", mode}})};
}

Data pad(const Call& c) { return pad_in_mode(c, "constant"); }

Data mirror_pad(const Call& c) {
  return pad_in_mode(c, c.choice("mode", {"REFLECT", "SYMMETRIC"}) == 0 ? "reflect" : "symmetric");
}

Data reverse_v2(const Call& c) { return {c.b.reverse(c[0], c.known_ints(1))}; }

Data reverse(const Call& c) {
  const Dims is_reversed = c.known_ints(1);
  Dims axes = composite::axis_range(0, std::ssize(is_reversed));
  std::erase_if(axes, [&](int64_t axis) { return is_reversed[axis] == 0; });
  return {c.b.reverse(c[0], axes)};
}

Data reverse_sequence(const Call& c) {
  return {composite::reverse_sequence(c.b, c[0], c[1], c.attrs.integer("batch_dim", 0), c.attrs.integer("seq_dim"))};
}

Data roll(const Call& c) {
  const Dims axes = c.known_ints(2);
  const Expr shifts = c.vector(1).reshape({std::ssize(axes)});
  Expr x = c[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr length = x.dim(axes[i]), shift = shifts.apply(op::kGather, {i});
    const Expr from = (c.expr(composite::iota(c.b, length)) - shift).apply(op::kFloorMod, {length});
    x = x.apply(op::kGather, {from}, {{"axis", axes[i]}});
  }
  return {x};
}

Data one_hot(const Call& c) { return {composite::one_hot(c.b, c[0], c[1], c[2], c[3], c.attrs.integer("axis", -1))}; }

template <auto kMove>
Data move_depth(const Call& c) {
  return {kMove(c.b, c[0], c.attrs.integer("block_size"), composite::BlockOrder::blocks_first, c.is_channels_last())};
}

// The first form has the block's side as an attribute, and the second its lengths as an input.
template <auto kMove>
Data move_batch(const Call& c) {
  const Dims blocks = c.size() == 2 ? Dims(2, c.attrs.integer("block_size")) : c.known_ints(1);
  const Expr margins = c[c.size() - 1];
  return {kMove(c.b, c[0], blocks, column(margins, 0), column(margins, 1))};
}

// A vector condition picks rows, where SelectV2 would line it up with the last axis.
Data select_rows(const Call& c) {
  const Expr condition = c[0];
  const std::optional<Shape> shape = merge(c[1]->shape(), c[2]->shape());
  if (!shape) fail("the branches must have one shape, but are {} and {}", c[1]->type(), c[2]->type());
  if (!condition->shape().has_rank() || (condition->rank() == 1 && !shape->has_rank())) {
    const Expr spare_axes = c[1].shape().dim(0) - condition.shape().dim(0);
    const Expr ones = filled(spare_axes, 1, spare_axes.reshape({1}));
    return {c[1].where(condition.reshape_to(c.b.concat({condition.shape(), ones}, 0)), c[2])};
  }
  const bool picks_rows = condition->rank() == 1 && shape->rank() > 1;
  if (condition->rank() > 0 && !merge(condition->shape(), picks_rows ? Shape::of({(*shape)[0]}) : *shape)) {
    fail("the condition ({}) must be a scalar, have the branches' shape {}, or have one entry per row",
         condition->type(), *shape);
  }
  return {c[1].where(picks_rows ? condition.unsqueeze(composite::axis_range(1, shape->rank())) : condition, c[2])};
}

constexpr std::string_view kMasks = "Index begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask";

constexpr Mapping kOps[] = {
    {"Shape", 1, shapes, "out_type"},
    {"ShapeN", kAnyCount, shapes, "out_type"},
    {"VariableShape", 1, variable_shape, "out_type"},
    {"Size", 1, size, "out_type"},
    {"Rank", 1, rank},
    {"BroadcastArgs", 2, broadcast_args},
    {"Reshape", 2, reshape},
    {"Squeeze", 1, squeeze, "squeeze_dims"},
    {"ExpandDims", 2, expand_dims},
    {"Transpose", 2, transpose},
    {"ConjugateTranspose", 2, transpose},
    {"InvertPermutation", 1, invert_permutation},

    {"BroadcastTo", 2, broadcast_to},
    {"Fill", 2, fill, "index_type"},
    {"Empty", 1, empty, "dtype init"},
    {"ZerosLike", 1, zeros_like},
    {"OnesLike", 1, ones_like},
    {"Range", 3, direct<op::kRange>},
    {"LinSpace", 3, linspace},
    {"OneHot", 4, one_hot, "axis"},
    {"Tile", 2, direct<op::kTile>},

    {"Concat", kAnyCount, concat},
    {"ConcatV2", kAnyCount, concat_v2},
    {"ParallelConcat", kAnyCount, parallel_concat, "shape"},
    {"Pack", kAnyCount, pack, "axis"},
    {"Unpack", 1, unpack, "num axis"},
    {"Split", 2, split, "num_split"},
    {"SplitV", 3, split_v, "num_split"},
    {"Slice", 3, slice, "Index"},
    {"StridedSlice", 4, slice_with_strides, kMasks},
    {"TensorStridedSliceUpdate", 5, update_slice, kMasks},
    {"Pad", 2, pad},
    {"PadV2", 3, pad},
    {"MirrorPad", 2, mirror_pad, "mode"},
    {"Reverse", 2, reverse},
    {"ReverseV2", 2, reverse_v2},
    {"ReverseSequence", 2, reverse_sequence, "seq_dim batch_dim"},
    {"Roll", 3, roll},
    {"DepthToSpace", 1, move_depth<composite::depth_to_space>, "block_size data_format"},
    {"SpaceToDepth", 1, move_depth<composite::space_to_depth>, "block_size data_format"},
    {"SpaceToBatch", 2, move_batch<composite::space_to_batch>, "block_size"},
    {"SpaceToBatchND", 3, move_batch<composite::space_to_batch>},
    {"BatchToSpace", 2, move_batch<composite::batch_to_space>, "block_size"},
    {"BatchToSpaceND", 3, move_batch<composite::batch_to_space>},

    {"Select", 3, select_rows},
    {"SelectV2", 3, direct<op::kSelect>},
};

}  // namespace

std::span<const Mapping> array_ops() { return kOps; }

}  // namespace assay::tf
