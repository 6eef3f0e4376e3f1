// Ops that move elements, or take or give indices.

#include <algorithm>
#include <cfloat>

#include "formats/openvino/direct_ops.h"
#include "formats/openvino/net_writer.h"

namespace assay::openvino {
namespace {

Values export_reshape(NodeWriter& out) {
  return out.as_layer({"Reshape", 1, {{"special_zero", boolean_text(out.attrs.flag("zero_copies"))}}},
                      {out.input(0), out.vector_input(1)});
}

// To IR, no axes means all axes for Squeeze, and is an error for Unsqueeze.
Values change_rank(NodeWriter& out, std::string_view type) {
  if (!out.has_input(1)) return out.as_layer({type});
  if (out.input(1)->shape().element_count().is(0)) return {out.input(0)};
  return out.as_layer({type}, {out.input(0), out.index_input(1)});
}

Values export_transpose(NodeWriter& out) {
  Dims order = out.attrs.integers("perm");
  for (int64_t& axis : order) axis = normalize_axis(axis, order.size());
  return out.as_layer({"Transpose"}, {out.input(0), out.b.i64s(order)});
}

Values export_split(NodeWriter& out) {
  return out.as_layer({"VariadicSplit"}, {out.input(0), out.b.i64(out.attrs.integer("axis")), out.vector_input(1)});
}

Values export_slice(NodeWriter& out) {
  if (out.input(3)->shape().element_count().is(0)) return {out.input(0)};
  return out.as_layer(
      {"Slice", 8}, {out.input(0), out.vector_input(1), out.vector_input(2), out.vector_input(4), out.vector_input(3)});
}

Expr wrap_around(Expr x, int axis, Expr before, Expr after) {
  if (before->fact.element().is(0) && after->fact.element().is(0)) return x;
  const Expr skipped = (-before).apply(op::kMax, {0}), kept = x.dim(axis) - skipped + after.apply(op::kMin, {0});
  const Expr positions = (-before - skipped).apply(op::kRange, {kept + after.apply(op::kMax, {0}), 1});
  return x.apply(op::kGather, {positions.apply(op::kFloorMod, {kept}) + skipped}, {{"axis", axis}});
}

Values export_pad(NodeWriter& out) {
  Expr x = out.input(0);
  const Expr pads = out.vector_input(1);
  const int rank = out.type().shape.rank();
  const std::string mode(out.attrs.text("mode", "constant"));
  if (rank == 0) return {x};
  if (mode != "wrap") {
    Values inputs = {x, pads.slice(0, 0, rank), pads.slice(0, rank, 2 * rank)};
    if (mode == "constant") inputs.push_back(out.input(2).reshape({}));
    return out.as_layer({"Pad", 12, {{"pad_mode", mode}}}, inputs);
  }
  for (int axis = 0; axis < rank; ++axis)
    x = wrap_around(x, axis, pads.apply(op::kGather, {axis}), pads.apply(op::kGather, {rank + axis}));
  return {x};
}

Values export_range(NodeWriter& out) {
  return out.as_layer({"Range", 4, {{"output_type", out.type().dtype}}},
                      {out.input(0).reshape({}), out.input(1).reshape({}), out.input(2).reshape({})});
}

Values export_gather(NodeWriter& out) {
  return out.as_layer({"Gather", 8, {{"batch_dims", out.attrs.integer("batch_dims", 0)}}},
                      {out.input(0), out.index_input(1), out.b.i64(out.attrs.integer("axis", 0))});
}

// IR wants the data to be as long as the indices on all other axes.
Values export_gather_elements(NodeWriter& out) {
  Expr data = out.input(0);
  const Expr indices = out.index_input(1);
  const int axis = normalize_axis(out.attrs.integer("axis", 0), data->rank());
  for (int other = 0; other < data->rank(); ++other) {
    if (other == axis || provably_equal(data->shape()[other], indices->shape()[other])) continue;
    // Not a Slice, which OpenVINO would drop here and then reject the result.
    data = data.apply(op::kGather, {composite::iota(out.b, indices.dim(other))}, {{"axis", other}});
  }
  return out.as_layer({"GatherElements", 6, {{"axis", axis}}}, {data, indices});
}

Values export_gather_nd(NodeWriter& out) {
  return out.as_layer({"GatherND", 8, {{"batch_dims", out.attrs.integer("batch_dims", 0)}}},
                      {out.input(0), out.index_input(1)});
}

std::string reduction_of(const NodeWriter& out) {
  return std::string(
      std::ranges::find(kReductions, out.attrs.text("reduction", "none"), &ReductionName::second)->first);
}

Values export_scatter_elements(NodeWriter& out) {
  const bool subtracts = reduction_of(out) == "sub";  // This layer alone lacks that reduction.
  return out.as_layer(
      {"ScatterElementsUpdate", 12, {{"reduction", subtracts ? "sum" : reduction_of(out)}, {"use_init_val", "true"}}},
      {out.input(0), out.index_input(1), subtracts ? -out.input(2) : out.input(2),
       out.b.i64(out.attrs.integer("axis", 0))});
}

Values export_scatter_nd(NodeWriter& out) {
  return out.as_layer({"ScatterNDUpdate", 15, {{"reduction", reduction_of(out)}}},
                      {out.input(0), out.index_input(1), out.input(2)});
}

Values export_sparse_to_dense(NodeWriter& out) {
  const Expr shape = out.vector_input(1);
  const Expr rows = out.index_input(0).reshape_to(composite::join_dims(out.b, {-1, shape.dim(0)}));
  const Expr values = out.input(2).apply(op::kBroadcast, {out.b.dims_of(rows, {0})});
  return {out.input(3).reshape({}).apply(op::kBroadcast, {shape}).apply(op::kScatterNDUpdate, {rows, values})};
}

Values export_top_k(NodeWriter& out) {
  const Attributes data = {{"axis", out.attrs.integer("axis", -1)},
                           {"mode", out.attrs.flag("smallest") ? "min" : "max"},
                           {"sort", "value"},
                           {"index_element_type", DType::i64},
                           {"stable", "true"}};
  return out.as_layer({"TopK", 11, data}, {out.input(0), out.index_input(1).reshape({})});
}

Values export_unique(NodeWriter& out) {
  Values inputs = {out.input(0)};
  if (out.attrs.has("axis")) inputs.push_back(out.b.i64(out.attrs.integer("axis")));
  const Attributes data = {{"sorted", boolean_text(out.attrs.flag("sorted"))},
                           {"index_element_type", DType::i64},
                           {"count_element_type", DType::i64}};
  return out.as_layer({"Unique", 10, data}, inputs);
}

Values export_suppression(NodeWriter& out) {
  const Attributes data = {{"box_encoding", out.attrs.flag("centered") ? "center" : "corner"},
                           {"sort_result_descending", "false"},
                           {"output_type", DType::i64}};
  // OpenVINO also drops a box whose overlap equals the threshold.
  const Expr least_overlap = out.input(3).reshape({}).cast(DType::f32) * (1 + FLT_EPSILON) + FLT_MIN;
  const Values inputs = {out.input(0), out.input(1), out.index_input(2).reshape({}), least_overlap,
                         out.input(4).reshape({})};
  const std::vector<Type> outputs = {out.type(), {out.input(1)->dtype(), out.type().shape}, {DType::i64, Dims{1}}};
  return {out.net.add_layer({"NonMaxSuppression", 9, data}, inputs, outputs)[0]};
}

}  // namespace

Exporters array_exporters() {
  return {
      {&op::kBroadcast,
       [](NodeWriter& out) {
         return out.as_layer({"Broadcast", 3, {{"mode", "bidirectional"}}}, {out.input(0), out.vector_input(1)});
       }},
      {&op::kConcat,
       [](NodeWriter& out) {
         return out.as_layer({"Concat", 1, out.attrs});
       }},
      {&op::kGather, export_gather},
      {&op::kGatherElements, export_gather_elements},
      {&op::kGatherND, export_gather_nd},
      {&op::kIdentity, [](NodeWriter& out) { return out.node.inputs(); }},
      {&op::kNonMaxSuppression, export_suppression},
      {&op::kNonZero,
       [](NodeWriter& out) {
         return out.as_layer({"NonZero", 3, {{"output_type", DType::i64}}});
       }},
      {&op::kPad, export_pad},
      {&op::kRange, export_range},
      {&op::kReshape, export_reshape},
      {&op::kScatterElements, export_scatter_elements},
      {&op::kScatterNDUpdate, export_scatter_nd},
      {&op::kShapeOf,
       [](NodeWriter& out) {
         return out.as_layer({"ShapeOf", 3, {{"output_type", out.type().dtype}}});
       }},
      {&op::kSlice, export_slice},
      {&op::kSparseToDense, export_sparse_to_dense},
      {&op::kSplit, export_split},
      {&op::kSqueeze, [](NodeWriter& out) { return change_rank(out, "Squeeze"); }},
      {&op::kTile,
       [](NodeWriter& out) {
         return out.as_layer({"Tile"}, {out.input(0), out.vector_input(1)});
       }},
      {&op::kTopK, export_top_k},
      {&op::kTranspose, export_transpose},
      {&op::kUnique, export_unique},
      {&op::kUnsqueeze, [](NodeWriter& out) { return change_rank(out, "Unsqueeze"); }},
  };
}

}  // namespace assay::openvino
