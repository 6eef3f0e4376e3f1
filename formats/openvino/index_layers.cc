// Layers that take or give indices.

#include <algorithm>
#include <cfloat>

#include "formats/openvino/direct_ops.h"
#include "formats/openvino/layer_reader.h"

namespace assay::openvino {
namespace {

using composite::axis_range;
using composite::iota;
using composite::join_dims;
using composite::move_axis;

Values import_gather(LayerReader& in) {
  return {in.input(0).apply(op::kGather, {in.input(1)},
                            {{"axis", in.constant_int(2)}, {"batch_dims", in.integer("batch_dims", 0)}})};
}

Values import_gather_elements(LayerReader& in) {
  return {in.input(0).apply(op::kGatherElements, {in.input(1)}, {{"axis", in.integer("axis")}})};
}

Values import_gather_nd(LayerReader& in) {
  const int64_t batch_dims = in.integer("batch_dims", 0);
  const Expr result = in.input(0).apply(op::kGatherND, {in.input(1)}, {{"batch_dims", batch_dims}});
  if (in.layer.opset >= 8 || batch_dims < 2) return {result};
  // The first version joins the batch axes.
  return {result.reshape_to(join_dims(in.b, {-1, result.shape().slice(0, batch_dims, INT64_MAX)}))};
}

std::string core_reduction(std::string_view name) {
  for (const auto& [theirs, ours] : kReductions) {
    if (name == theirs) return std::string(ours);
  }
  fail("reduction=\"{}\" is not supported", name);
}

Values import_scatter_nd(LayerReader& in) {
  return {in.input(0).apply(op::kScatterNDUpdate, {in.input(1), in.input(2)},
                            {{"reduction", core_reduction(in.text("reduction", "none"))}})};
}

Values import_scatter_update(LayerReader& in) {
  const Expr data = in.input(0), indices = in.input(1), rows = indices.unsqueeze({-1});
  if (in.constant_int(3) == 0) return {data.apply(op::kScatterNDUpdate, {rows, in.input(2)})};
  const int axis = normalize_axis(in.constant_int(3), data->rank());
  Dims order = axis_range(0, in.input(2)->rank());
  if (axis + indices->rank() > order.size()) fail("the updates have too few axes");
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + indices->rank());
  Value* updated = in.b.add(op::kScatterNDUpdate, {move_axis(in.b, data, axis, 0), rows, in.input(2).transpose(order)});
  return {move_axis(in.b, updated, 0, axis)};
}

Values import_scatter_elements(LayerReader& in) {
  const std::string name = in.text("reduction", "none"), reduction = core_reduction(name == "mean" ? "sum" : name);
  const Expr indices = in.input(1), updates = in.input(2);
  const auto scatter = [&](Expr data, Value* values, const std::string& how) {
    return data.apply(op::kScatterElements, {indices, values}, {{"axis", in.constant_int(3)}, {"reduction", how}});
  };
  const auto filled = [&](Expr like, double value) { return like.like(value).apply(op::kBroadcast, {like.shape()}); };
  const auto reduce_into = [&](Expr data, Expr values) {
    if (!in.flag("use_init_val", true) && reduction != "none") {
      // The elements that are updated start from a value that cannot show in the result.
      data =
          scatter(data, reduction == "min" || reduction == "max" ? values : filled(values, reduction == "mul"), "none");
    }
    return scatter(data, values, reduction);
  };
  const Expr result = reduce_into(in.input(0), updates);
  if (name != "mean") return {result};
  return {result.apply(is_float(result->dtype()) ? op::kDiv : op::kFloorDiv,
                       {reduce_into(filled(in.input(0), 1), filled(updates, 1))})};
}

Values import_one_hot(LayerReader& in) {
  Expr indices = in.input(0).cast(DType::i64);
  const Expr depth = in.input(1).cast(DType::i64);
  if (in.choice("negative_indices_mode", {"ignore_negative", "normalize"}) == "normalize") {
    indices = indices.where(indices >= 0, indices + depth);
  }
  return {composite::one_hot(in.b, indices, depth, in.input(2), in.input(3), in.integer("axis"))};
}

Values import_top_k(LayerReader& in) {
  in.ignore({"stable"});  // The core's order always is.
  const Expr x = in.input(0), length = x.dim(in.integer("axis"));
  const Expr k = in.input(1).cast(DType::i64).reshape({}).apply(op::kMin, {length});
  const auto top = [&](Value* of, bool smallest) {
    return in.b.add_node(op::kTopK, {of, k}, {{"axis", in.integer("axis")}, {"smallest", smallest}})->outputs();
  };
  Values found = top(x, in.choice("mode", {"max", "min"}) == "min");
  if (in.choice("sort", {"value", "index", "none"}) == "index") {
    Value* indices = top(found[1], /*smallest=*/true)[0];
    found = {x.apply(op::kGatherElements, {indices}, {{"axis", in.integer("axis")}}), indices};
  }
  return {found[0], in.b.cast(found[1], in.dtype("index_element_type", DType::i32))};
}

Values import_unique(LayerReader& in) {
  Attributes attrs = {{"sorted", in.flag("sorted", true)}};
  if (in.has_input(1)) attrs.set({"axis", in.constant_int(1)});
  const Values found = in.b.add_node(op::kUnique, {in.input(0)}, attrs)->outputs();
  const DType index = in.dtype("index_element_type", DType::i64);
  return {found[0], in.b.cast(found[1], index), in.b.cast(found[2], index),
          in.b.cast(found[3], in.dtype("count_element_type", DType::i64))};
}

Values import_suppression(LayerReader& in) {
  const Expr scores = in.input(1);
  const auto scalar_input = [&](int i, DType dtype) {
    return in.has_input(i) ? in.input(i).reshape({}).cast(dtype) : in.expr(in.b.scalar(0, dtype));
  };
  if (in.has_input(5) && in.constant(5).item<double>() != 0) fail("soft suppression is not supported");
  const Expr most = scalar_input(2, DType::i64);
  // OpenVINO drops a box whose overlap reaches the threshold, and the core one whose overlap exceeds it.
  const Expr most_overlap = scalar_input(3, DType::f32) * (1 - FLT_EPSILON / 2) - FLT_MIN;
  Expr rows = in.input(0).apply(op::kNonMaxSuppression, {scores, most, most_overlap, scalar_input(4, scores->dtype())},
                                {{"centered", in.choice("box_encoding", {"corner", "center"}) == "center"}});
  if (in.flag("sort_result_descending", true)) {
    Node* best = in.b.add_node(op::kTopK, {scores.apply(op::kGatherND, {rows}), rows.dim(0)});
    rows = rows.apply(op::kGather, {best->output(1)});
  }
  const DType dtype = in.dtype("output_type", DType::i64);

  Value* scored =
      in.b.concat({rows.slice(1, 0, 2).cast(scores->dtype()), scores.apply(op::kGatherND, {rows}).unsqueeze({1})}, 1);
  return {rows.cast(dtype), scored, rows.dim(0).reshape({1}).cast(dtype)};
}

// How many of the `bounds`, along their last axis, lie below each value (or at it).
Expr count_below(Expr values, Expr bounds, bool counts_equal, DType dtype) {
  const Expr column = values.unsqueeze({-1});
  return (counts_equal ? bounds <= column : bounds < column).cast(dtype).reduce(op::kReduceSum, {-1}, false);
}

Values import_bucketize(LayerReader& in) {
  return {count_below(in.input(0).cast(DType::f64), in.input(1).cast(DType::f64), !in.flag("with_right_bound", true),
                      in.dtype("output_type", DType::i64))};
}

Values import_search_sorted(LayerReader& in) {
  const Expr bounds = in.input(0);
  return {count_below(in.input(1), bounds->rank() == 1 ? bounds : bounds.unsqueeze({-2}), in.flag("right_mode"),
                      in.dtype("output_type", DType::i64))};
}

// The rows of the table that the indices name, times the weights in input `weights` if there is one.
Expr embedded_rows(LayerReader& in, int weights) {
  const Expr table = in.input(0), rows = table.apply(op::kGather, {in.input(1)}, {{"strict", true}});
  return in.has_input(weights) ? rows * in.input(weights).unsqueeze(axis_range(1 - table->rank(), 0)) : rows;
}

bool is_mean(LayerReader& in) { return in.choice("reduction", {"sum", "mean"}) == "mean"; }

Values import_packed_bags(LayerReader& in) {
  return {embedded_rows(in, 2).reduce(is_mean(in) ? op::kReduceMean : op::kReduceSum, {1}, false)};
}

// Sums the rows by their bags. The input `fallback` names the row that an empty bag gets; the weights follow it.
Values sum_bags(LayerReader& in, Expr bag_of_row, Expr bag_count, int fallback) {
  const Expr table = in.input(0);
  const auto sum = [&](Expr rows) {
    Value* shape = join_dims(in.b, {bag_count, rows.shape().slice(0, 1, INT64_MAX)});
    return rows.like(0)
        .apply(op::kBroadcast, {shape})
        .apply(op::kScatterNDUpdate, {bag_of_row.unsqueeze({1}), rows}, {{"reduction", "add"}, {"strict", true}});
  };
  const Expr sizes =
      sum(in.expr(in.b.i64(1)).apply(op::kBroadcast, {bag_of_row.shape()})).unsqueeze(axis_range(1, table->rank()));
  Expr bags = sum(embedded_rows(in, fallback + 1));
  if (is_mean(in)) bags = bags / sizes.apply(op::kMax, {1}).cast(bags->dtype());
  if (!in.has_input(fallback) || in.constant_int(fallback) == -1) return {bags};
  return {bags.where(sizes > 0, table.apply(op::kGather, {in.input(fallback)}))};
}

Values import_offset_bags(LayerReader& in) {
  const Expr offsets = in.vector_input(2), positions = in.expr(iota(in.b, in.input(1).dim(0)));
  return sum_bags(in, count_below(positions, offsets, /*counts_equal=*/true, DType::i64) - 1, offsets.dim(0), 3);
}

}  // namespace

Mappings index_layers() {
  return {
      {"Bucketize", import_bucketize},
      {"EmbeddingBagOffsets", import_offset_bags},
      {"EmbeddingBagOffsetsSum", import_offset_bags},
      {"EmbeddingBagPacked", import_packed_bags},
      {"EmbeddingBagPackedSum", import_packed_bags},
      {"EmbeddingSegmentsSum", [](LayerReader& in) { return sum_bags(in, in.vector_input(2), in.vector_input(3), 4); }},
      {"Gather", import_gather},
      {"GatherElements", import_gather_elements},
      {"GatherND", import_gather_nd},
      {"NonMaxSuppression", import_suppression},
      {"NonZero",
       [](LayerReader& in) -> Values {
         return {in.input(0).apply(op::kNonZero).cast(in.dtype("output_type", DType::i64))};
       }},
      {"OneHot", import_one_hot},
      {"ScatterElementsUpdate", import_scatter_elements},
      {"ScatterNDUpdate", import_scatter_nd},
      {"ScatterUpdate", import_scatter_update},
      {"SearchSorted", import_search_sorted},
      {"TopK", import_top_k},
      {"Unique", import_unique},
  };
}

}  // namespace assay::openvino
