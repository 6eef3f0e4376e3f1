// Layers that change shapes or move elements by a rule.

#include <algorithm>

#include "core/limits.h"
#include "core/ops/shape_rules.h"
#include "formats/common/strided_slice.h"
#include "formats/openvino/layer_reader.h"

namespace assay::openvino {
namespace {

using composite::axis_range;
using composite::join_dims;

Values import_shape_of(LayerReader& in) {
  return {in.input(0).apply(op::kShapeOf, {}, {{"out_type", in.dtype("output_type", DType::i64)}})};
}

Values import_reshape(LayerReader& in) {
  return {in.input(0).apply(op::kReshape, {in.input(1)}, {{"zero_copies", in.flag("special_zero")}})};
}

// An axis whose length is not 1 stays, and no axes means all.
Values import_squeeze(LayerReader& in) {
  const Expr x = in.input(0);
  in.ignore({"allow_axis_skip"});  // An open length other than 1 is an error when the model runs.
  if (!in.has_input(1) || in.input(1)->shape().element_count().is(0)) return {x.apply(op::kSqueeze)};
  if (!in.input(1)->known() || !x->shape().has_rank()) return {x.apply(op::kSqueeze, {in.input(1)})};
  Dims axes;
  for (const int64_t given : in.constant_ints(1)) {
    const int axis = normalize_axis(given, x->rank());
    if (!provably_different(x->shape()[axis], 1) && std::ranges::count(axes, axis) == 0) axes.push_back(axis);
  }
  return {x.squeeze(axes)};
}

Values import_transpose(LayerReader& in) {
  const Expr x = in.input(0);
  Dims order = in.constant_ints(1);
  if (order.empty()) {
    order = axis_range(0, x->rank());
    std::ranges::reverse(order);
  }
  return {x.transpose(order)};
}

Values import_broadcast(LayerReader& in) {
  const std::string mode = in.choice("mode", {"numpy", "bidirectional", "explicit", "none"});
  Expr x = in.input(0);
  const Expr target = in.vector_input(1);
  if (mode == "explicit" || mode == "none") {
    const int64_t rank = target->shape().static_dims()[0];
    Dims added = axis_range(0, std::min<int64_t>(rank, limits::kRank));
    for (const int64_t axis : in.constant_ints(2)) std::erase(added, axis);
    x = x.unsqueeze(added);
  } else if (in.has_input(2)) {
    in.input(2);  // The first version is given a dummy here.
  }
  const Expr result = x.apply(op::kBroadcast, {target});
  const std::optional<std::vector<Dim>> lengths = target->fact.elements();
  if (mode != "bidirectional" && lengths && !merge(result->shape(), Shape(*lengths))) {
    fail("{} does not fit into the shape {}", x->type(), Shape(*lengths));
  }
  return {result};
}

Values split(LayerReader& in, Value* sizes) {
  return in.b.add_node(op::kSplit, {in.input(0), sizes}, {{"axis", in.constant_int(1)}})->outputs();
}

Values import_split(LayerReader& in) {
  const int64_t count = in.integer("num_splits");
  if (count < 1 || count != std::ssize(in.layer.outputs)) fail("num_splits={} is not the number of outputs", count);
  const Expr size = in.input(0).dim(in.constant_int(1)) / count;
  if (size->known()) return split(in, in.b.i64s(Dims(count, size->known()->item<int64_t>())));
  return split(in, size.apply(op::kBroadcast, {in.b.i64s({count})}));
}

// The starts, ends, axes and steps of a Slice, from the input `first` on.
Expr slice_by_inputs(LayerReader& in, Expr x, int first) {
  const Expr starts = in.vector_input(first);
  Value* axes = in.has_input(first + 3) ? in.vector_input(first + 3) : composite::iota(in.b, starts.dim(0));
  return x.apply(op::kSlice, {starts, in.vector_input(first + 1), axes, in.vector_input(first + 2)});
}

Values import_slice_scatter(LayerReader& in) {
  const Expr x = in.input(0), flat = x.reshape({-1});
  const Expr positions = in.expr(composite::iota(in.b, flat.dim(0))).reshape_to(x.shape());
  const Expr chosen = slice_by_inputs(in, positions, 2).unsqueeze({-1});
  return {flat.apply(op::kScatterNDUpdate, {chosen, in.input(1)}).reshape_to(x.shape())};
}

uint64_t mask_of(LayerReader& in, const char* name) {
  const Dims flags = in.integers(name);
  if (flags.size() > 64) fail("{} has more than 64 entries", name);
  uint64_t mask = 0;
  for (size_t i = 0; i < flags.size(); ++i) mask |= static_cast<uint64_t>(flags[i] != 0) << i;
  return mask;
}

Values import_strided_slice(LayerReader& in) {
  const SliceMasks masks{.ellipsis = mask_of(in, "ellipsis_mask"),
                         .new_axis = mask_of(in, "new_axis_mask"),
                         .shrink = mask_of(in, "shrink_axis_mask"),
                         .begin = mask_of(in, "begin_mask"),
                         .end = mask_of(in, "end_mask")};
  Value* strides = in.has_input(3) ? static_cast<Value*>(in.vector_input(3)) : nullptr;
  return {strided_slice(in.b, in.input(0), in.vector_input(1), in.vector_input(2), strides, masks)};
}

Values import_pad(LayerReader& in) {
  const Expr x = in.input(0);
  return {x.apply(op::kPad,
                  {in.b.concat({in.vector_input(1), in.vector_input(2)}, 0), in.has_input(3) ? in.input(3) : x.like(0)},
                  {{"mode", in.choice("pad_mode", {"constant", "edge", "reflect", "symmetric"})}})};
}

// The shorter of the shape and the repeats is filled up with leading ones.
Values import_tile(LayerReader& in) {
  Expr x = in.input(0), repeats = in.vector_input(1);
  const Dim count = repeats->shape()[0];
  if (x->shape().has_rank() && count.is_known() && count.value() <= limits::kRank) {
    const int64_t surplus = count.value() - x->rank();
    if (surplus > 0) x = x.unsqueeze(axis_range(0, surplus));
    if (surplus < 0) repeats = in.expr(in.b.concat({in.b.i64s(Dims(-surplus, 1)), repeats}, 0));
  }
  return {x.apply(op::kTile, {repeats})};
}

Values import_range(LayerReader& in) {
  const DType dtype = in.dtype("output_type", in.input(0)->dtype());
  return {in.input(0).cast(dtype).apply(op::kRange, {in.input(1).cast(dtype), in.input(2).cast(dtype)})};
}

Values import_reverse(LayerReader& in) {
  Dims axes = in.constant_ints(1);
  if (in.choice("mode", {"index", "mask"}) == "mask") {
    const Dims mask = std::exchange(axes, {});
    for (int64_t axis = 0; axis < std::ssize(mask); ++axis) {
      if (mask[axis] != 0) axes.push_back(axis);
    }
  }
  return {in.b.reverse(in.input(0), axes)};
}

Values import_reverse_sequence(LayerReader& in) {
  return {composite::reverse_sequence(in.b, in.input(0), in.vector_input(1), in.integer("batch_axis", 0),
                                      in.integer("seq_axis", 1))};
}

Values import_roll(LayerReader& in) {
  Expr x = in.input(0);
  const Dims axes = in.constant_ints(2);
  const Expr shifts = in.vector_input(1).apply(op::kBroadcast, {in.b.i64s({std::ssize(axes)})});
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const Expr length = x.dim(axes[i]);
    const Expr cut = (-shifts.slice(0, i, i + 1)).apply(op::kFloorMod, {length.apply(op::kMax, {1})});
    const auto piece = [&](Value* start, Value* end) {
      return x.apply(op::kSlice, {start, end, in.b.i64s({axes[i]}), in.b.i64s({1})});
    };
    x = in.expr(in.b.concat({piece(cut, in.b.i64s({INT64_MAX})), piece(in.b.i64s({0}), cut)}, axes[i]));
  }
  return {x};
}

Values import_shuffle_channels(LayerReader& in) {
  const Expr x = in.input(0);
  const int64_t axis = normalize_axis(in.integer("axis", 1), x->rank()), groups = in.integer("group", 1);
  Value* grouped = join_dims(in.b, {composite::count_of(in.b, x, 0, axis), groups, x.dim(axis) / groups,
                                    composite::count_of(in.b, x, axis + 1, x->rank())});
  return {x.reshape_to(grouped).transpose({0, 2, 1, 3}).reshape_to(x.shape())};
}

Values regroup_depth(LayerReader& in, decltype(composite::depth_to_space)* lowering) {
  const bool is_blocks_first = in.choice("mode", {"blocks_first", "depth_first"}) == "blocks_first";
  const auto order = is_blocks_first ? composite::BlockOrder::blocks_first : composite::BlockOrder::depth_first;
  return {lowering(in.b, in.input(0), in.integer("block_size", 1), order, /*channels_last=*/false)};
}

Values regroup_batch(LayerReader& in, decltype(composite::batch_to_space)* lowering) {
  const Dims blocks = in.constant_ints(1);
  if (blocks.empty() || blocks[0] != 1) fail("the block of the batch axis must be 1");
  const auto after_batch = [&](int i) { return in.vector_input(i).slice(0, 1, INT64_MAX); };
  return {lowering(in.b, in.input(0), axes_between(blocks, 1, blocks.size()), after_batch(2), after_batch(3))};
}

Values import_eye(LayerReader& in) {
  const auto positions = [&](int i) { return in.expr(composite::iota(in.b, in.vector_input(i))); };
  const Expr eye =
      (positions(0).unsqueeze({1}) + in.vector_input(2)).equals(positions(1)).cast(in.dtype("output_type"));
  if (!in.has_input(3)) return {eye};
  return {eye.apply(op::kBroadcast, {join_dims(in.b, {in.vector_input(3), eye.shape()})})};
}

}  // namespace

Mappings array_layers() {
  return {
      {"BatchToSpace", [](LayerReader& in) { return regroup_batch(in, composite::batch_to_space); }},
      {"Broadcast", import_broadcast},
      {"Concat", [](LayerReader& in) -> Values { return {in.b.concat(in.all_inputs(), in.integer("axis"))}; }},
      {"DepthToSpace", [](LayerReader& in) { return regroup_depth(in, composite::depth_to_space); }},
      {"Eye", import_eye},
      {"Identity", [](LayerReader& in) -> Values { return {in.input(0)}; }},
      {"Pad", import_pad},
      {"Range", import_range},
      {"Reshape", import_reshape},
      {"Reverse", import_reverse},
      {"ReverseSequence", import_reverse_sequence},
      {"Roll", import_roll},
      {"ShapeOf", import_shape_of},
      {"ShuffleChannels", import_shuffle_channels},
      {"Slice", [](LayerReader& in) -> Values { return {slice_by_inputs(in, in.input(0), 1)}; }},
      {"SliceScatter", import_slice_scatter},
      {"SpaceToBatch", [](LayerReader& in) { return regroup_batch(in, composite::space_to_batch); }},
      {"SpaceToDepth", [](LayerReader& in) { return regroup_depth(in, composite::space_to_depth); }},
      {"Split", import_split},
      {"Squeeze", import_squeeze},
      {"StridedSlice", import_strided_slice},
      {"Tile", import_tile},
      {"Transpose", import_transpose},
      {"Unsqueeze", [](LayerReader& in) -> Values { return {in.input(0).apply(op::kUnsqueeze, {in.input(1)})}; }},
      {"VariadicSplit", [](LayerReader& in) { return split(in, in.input(2)); }},
  };
}

}  // namespace assay::openvino
