#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

/// Rows rise strictly when their flat positions do. A row out of range fails in the scatter instead.
void check_order(Builder& builder, Value* rows, Value* shape, int64_t depth) {
  rows = builder.cast(rows, DType::i64);
  const auto column = [&](int64_t i) { return builder.add(op::kGather, {rows, builder.i64(i)}, {{"axis", 1}}); };
  Value* flat = column(0);
  for (int64_t i = 1; i < depth; ++i) {
    Value* length = builder.add(op::kGather, {builder.cast(shape, DType::i64), builder.i64(i)});
    flat = builder.add(op::kAdd, {builder.add(op::kMul, {flat, length}), column(i)});
  }
  Value* rises = builder.add(op::kLess, {builder.slice(flat, 0, 0, -1), builder.slice(flat, 0, 1, kUnlimitedTrips)});
  builder.add_node(op::kCheck, {rises}, {{"message", "the indices of SparseToDense are out of order, or repeat"}});
}

Outcome lower_sparse_to_dense(const Node& node, Patch& patch) {
  Value *rows = node.input(0), *shape = node.input(1), *values = node.input(2);
  const Dim depth = shape->shape().element_count();
  if (!rows->shape().has_rank() || !values->shape().has_rank() || !depth.is_known() || depth.is(0)) {
    return declined("a rank is unknown");
  }
  // The scatter wants [count, depth] indices and exactly one update per row.
  if (rows->rank() < 2) rows = patch.reshape(rows, {-1, 1});
  if (!provably_equal(rows->shape()[1], depth)) {
    Value* fits = patch.add(op::kEqual, {patch.dim_of(rows, 1), patch.i64(depth.value())});
    patch.add_node(op::kCheck, {fits}, {{"message", "the indices of SparseToDense need one column per axis"}});
  }
  if (values->rank() == 0) values = patch.add(op::kBroadcast, {values, patch.dims_of(rows, {0})});
  if (node.attrs.flag("sorted")) check_order(patch, rows, shape, depth.value());

  Value* canvas = patch.add(op::kBroadcast, {patch.as_scalar(node.input(3)), shape});
  return patch.replace(node.output(), patch.add(op::kScatterNDUpdate, {canvas, rows, values}, {{"strict", true}}));
}

constexpr Rule kRules[] = {rules::exact("lower-sparse-to-dense", op::kSparseToDense, lower_sparse_to_dense)};

}  // namespace

constinit rules::List rules::kSparseToDense = kRules;

}  // namespace assay
