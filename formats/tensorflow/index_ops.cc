// Gathers, scatters, segments, sparse tensors and searches. TensorFlow takes no index from the end.
#include <limits>

#include "formats/common/largest_finite.h"
#include "formats/tensorflow/op_table.h"

namespace assay::tf {
namespace {

using composite::join_dims;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr rows_at(Expr x, Value* indices) { return x.apply(op::kGather, {indices}, {{"strict", true}}); }

Expr scattered(Expr canvas, Value* indices, Value* updates, const char* reduction) {
  return canvas.apply(op::kScatterNDUpdate, {indices, updates}, {{"reduction", reduction}, {"strict", true}});
}

// The positions of the true elements of a vector.
Expr positions_where(Expr holds) { return holds.apply(op::kNonZero).squeeze({0}); }

// One more than the largest element, and 0 if there is none.
Expr count_up_to(Expr ids) {
  return (ids.cast(DType::i64).reshape({-1}) + 1)
      .apply(op::kPad, {ids.builder().i64s({1, 0}), 0})
      .reduce(op::kReduceMax, {0}, false);
}

void refuse_lenient_indices(const Call& c) { c.choice("bad_indices_policy", {"", "DEFAULT", "ERROR"}, true); }

Data gather_from(const Call& c, Expr params, std::optional<int64_t> axis) {
  int64_t batch_dims = c.attrs.integer("batch_dims", 0);
  if (batch_dims < 0) batch_dims += c[1]->rank();
  return {params.apply(op::kGather, {c[1]},
                       {{"axis", axis.value_or(batch_dims)}, {"batch_dims", batch_dims}, {"strict", true}})};
}

Data gather(const Call& c) { return gather_from(c, c[0], std::nullopt); }
Data gather_v2(const Call& c) { return gather_from(c, c[0], c.known_int(2)); }
Data resource_gather(const Call& c) { return gather_from(c, c.variable(0), std::nullopt); }

Data gather_nd(const Call& c) {
  refuse_lenient_indices(c);
  return {(c.node.op == "GatherNd" ? c[0] : c.variable(0)).apply(op::kGatherND, {c[1]}, {{"strict", true}})};
}

// A vector of indices addresses the first axis.
Expr index_rows(Expr indices) { return indices->shape().has_rank(1) ? indices.unsqueeze({1}) : indices; }

Data scatter_nd(const Call& c) {
  refuse_lenient_indices(c);
  return {scattered(filled(c[1], 0, c.vector(2)), index_rows(c[0]), c[1], "add")};
}

Data scatter_into(const Call& c, const char* reduction) {
  refuse_lenient_indices(c);
  return {scattered(c[0], index_rows(c[1]), c[2], reduction)};
}

Data sparse_to_dense(const Call& c) {
  const Expr fill = c.size() > 3 ? c[3] : c[2].like(0);
  if (c.size() > 4) fail("the op takes 3 or 4 inputs, but is given {}", c.size());
  return {
      c.add(op::kSparseToDense, {c[0], c.vector(1), c[2], fill}, {{"sorted", c.attrs.flag("validate_indices", true)}})};
}

Data sparse_dense_add(const Call& c) { return {scattered(c[3], c[0], c[1], "add")}; }

Data sparse_dense_matmul(const Call& c) {
  const int64_t row_entry = c.attrs.flag("adjoint_a") ? 1 : 0;
  const auto coordinate = [&](int64_t entry) { return c[0].apply(op::kGather, {c.b.i64(entry)}, {{"axis", 1}}); };
  const Expr dense = c.attrs.flag("adjoint_b") ? c[3].transpose({1, 0}) : c[3];
  const Expr zeros = filled(dense, 0, join_dims(c.b, {rows_at(c[2], c.b.i64(row_entry)), dense.dim(1)}));
  const Expr terms = rows_at(dense, coordinate(1 - row_entry)) * c[1].unsqueeze({1});
  return {scattered(zeros, coordinate(row_entry).unsqueeze({1}), terms, "add")};
}

Expr strides_in(Expr dims) { return dims.apply(op::kCumProd, {0}, {{"exclusive", true}, {"reverse", true}}); }

// Where each of the coordinates [n, rank] lies in a dense tensor of shape `dims`.
Expr flat_positions(Expr coordinates, Expr dims) {
  return (coordinates * strides_in(dims)).reduce(op::kReduceSum, {1}, false);
}

Data unravel_index(const Call& c) {
  add_check(c, (c[0] >= 0) & (c[0] < c[1].reduce(op::kReduceProd, {0}, false)), "an index is out of range");
  const Dims spread = composite::axis_range(1, 1 + c[0]->rank());
  return {(c[0] / strides_in(c[1]).unsqueeze(spread)).apply(op::kMod, {c[1].unsqueeze(spread)})};
}

// The order that sorts a vector, and keeps equal elements in place.
Expr sorting_order(Expr keys) {
  return keys.like(keys.builder().add_node(op::kTopK, {keys, keys.dim(0)}, {{"smallest", true}})->output(1));
}

// (indices, values, shape)
Data sparse_reorder(const Call& c) {
  const Expr order = sorting_order(flat_positions(c[0], c[2]));
  return {rows_at(c[0], order), rows_at(c[1], order)};
}

// (indices, shape, new shape), of which one length may be -1.
Data sparse_reshape(const Call& c) {
  const auto volume = [](Expr dims) { return dims.reduce(op::kReduceProd, {0}, false); };
  const Expr is_given = c[2] >= 0,
             dims = c[2].where(is_given, volume(c[1]) / volume(c[2].where(is_given, 1)).apply(op::kMax, {1}));
  add_check(c, volume(dims).equals(volume(c[1])), "the new shape must have as many elements as the old one");
  return {(flat_positions(c[0], c[1]).unsqueeze({1}) / strides_in(dims)).apply(op::kMod, {dims}), dims};
}

// (indices, values, shape, default): each empty row gets the default in its first position.
Data sparse_fill_empty_rows(const Call& c) {
  const auto rows_of = [](Expr indices) { return indices.slice(1, 0, 1); };
  const Expr zeros = filled(c[0], 0, c[2].slice(0, 0, 1)), ones = filled(c[0], 1, c[0].shape().slice(0, 0, 1));
  const Expr is_empty = scattered(zeros, rows_of(c[0]), ones, "none").equals(0), empty_rows = positions_where(is_empty);
  const Expr added = empty_rows.unsqueeze({1}).apply(op::kPad, {join_dims(c.b, {0, 0, 0, c[0].dim(1) - 1}), 0});
  const Expr indices = c.expr(c.b.concat({c[0], added}, 0));
  const Expr values = c.expr(c.b.concat({c[1], c[3].apply(op::kBroadcast, {empty_rows.shape()})}, 0));
  const Expr order = sorting_order(rows_of(indices).squeeze({1}));
  return {rows_at(indices, order), rows_at(values, order), is_empty, Datum()};
}

// The largest finite number of a type, or the lowest.
Expr extreme(Expr like, bool is_largest) {
  const DType dtype = like->dtype();
  if (is_float(dtype)) return like.like(is_largest ? largest_finite(dtype) : -largest_finite(dtype));
  const uint64_t lowest = is_unsigned(dtype) ? 0 : uint64_t{1} << (size_of(dtype) * 8 - 1);
  return like.like(like.builder().scalar(is_largest ? lowest - 1 : lowest, dtype));
}

// What a reduction starts from.
Expr neutral(Expr like, std::string_view reduction) {
  if (reduction == "add" || reduction == "mul") return like.like(reduction == "mul" ? 1 : 0);
  return extreme(like, reduction == "min");
}

// Row s of the result reduces the entries of `data` whose id is s, starting from `start`.
Expr reduce_segments(Expr data, Expr ids, Value* count, const char* reduction, Expr start) {
  const Expr row_shape = data.shape().slice(0, ids->rank(), INT64_MAX);
  const Expr canvas = start.apply(op::kBroadcast, {join_dims(data.builder(), {count, row_shape})});
  return scattered(canvas, ids.unsqueeze({-1}), data, reduction);
}

// Entries with a negative id are dropped: they go to an extra first row.
Data unsorted_segments(const Call& c, const char* reduction) {
  const Expr ids = c[1].cast(DType::i64).apply(op::kMax, {-1}) + 1;
  return {reduce_segments(c[0], ids, c[2].cast(DType::i64) + 1, reduction, neutral(c[0], reduction))
              .slice(0, 1, INT64_MAX)};
}

// How many entries each segment has, shaped to broadcast over its row.
Expr segment_sizes(Expr data, Expr ids, Value* count) {
  const Expr one = ids.like(ids.builder().i64(1));
  const Expr sizes = reduce_segments(one.apply(op::kBroadcast, {ids.shape()}), ids, count, "add", one.like(0));
  return sizes.unsqueeze(composite::axis_range(1, data->rank()));
}

Expr sorted_segment_count(const Call& c, Expr ids) {
  add_check(c, ids.slice(0, 0, -1) <= ids.slice(0, 1, INT64_MAX), "the segment ids must be sorted");
  return count_up_to(ids);
}

Data sorted_segments(const Call& c, const char* reduction) {
  return {reduce_segments(c[0], c[1], sorted_segment_count(c, c[1]), reduction, neutral(c[0], reduction))};
}

// Here an empty segment gives 0.
Data sorted_extremes(const Call& c, bool is_min) {
  const Expr count = sorted_segment_count(c, c[1]);
  const Expr start = is_float(c[0]->dtype()) ? c[0].like(is_min ? kInfinity : -kInfinity) : extreme(c[0], is_min);
  return {
      reduce_segments(c[0], c[1], count, is_min ? "min" : "max", start).where(segment_sizes(c[0], c[1], count) > 0, 0)};
}

enum class Divisor : uint8_t { none, size, root_of_size };

Expr segment_average(Expr data, Expr ids, Value* count, Divisor divisor) {
  const Expr sums = reduce_segments(data, ids, count, "add", data.like(0));
  if (divisor == Divisor::none) return sums;
  const Expr sizes = segment_sizes(data, ids, count).apply(op::kMax, {1}).cast(data->dtype());
  return sums / (divisor == Divisor::size ? sizes : sizes.apply(op::kSqrt));
}

Data segment_mean(const Call& c) { return {segment_average(c[0], c[1], sorted_segment_count(c, c[1]), Divisor::size)}; }

template <Divisor kDivisor>
Data sparse_segments(const Call& c) {
  const Expr implied_count = sorted_segment_count(c, c[2]);
  return {segment_average(rows_at(c[0], c[1]), c[2], c.size() > 3 ? c[3] : implied_count, kDivisor)};
}

// Sums `weights` into `count` bins. Those whose bin lies past the end are dropped.
Expr sum_into_bins(Expr bins, Expr count, Expr weights) {
  const Expr limit = count.cast(DType::i64), flat = bins.cast(DType::i64).reshape({-1}).apply(op::kMin, {limit});
  return reduce_segments(weights.apply(op::kBroadcast, {flat.shape()}), flat, limit + 1, "add", weights.like(0))
      .slice(0, 0, -1);
}

// With no weights, each entry counts once.
Data bincount(const Call& c) {
  const Dim weights = c[2]->shape().element_count();
  if (weights.is_unknown()) fail("the shape of the weights, {}, must tell whether there are any", c[2]->type());
  const bool by_rows = c.node.op == "DenseBincount" && c[0]->rank() > 1;
  Expr bins = c[0].cast(DType::i64), count = c[1].cast(DType::i64);
  if (by_rows) {
    add_check(c, bins >= 0, "a bin is negative");
    const Expr starts = c.expr(composite::iota(c.b, bins.dim(0))).unsqueeze({1}) * count, total = count * bins.dim(0);
    bins = (bins + starts).where(bins < count, total);
    count = total;
  }
  Expr counts = sum_into_bins(bins, count, weights.is(0) ? c[2].like(1) : c[2].reshape({-1}));
  if (by_rows) counts = counts.reshape_to(join_dims(c.b, {c[0].dim(0), c[1]}));
  return {c.attrs.flag("binary_output") ? counts.apply(op::kMin, {1}) : counts};
}

Data histogram(const Call& c) {
  const Expr low = rows_at(c[1], c.b.i64(0)), high = rows_at(c[1], c.b.i64(1)), count = c[2].cast(DType::f64);
  const Expr step = (high.cast(DType::f64) - low.cast(DType::f64)) / count;
  const Expr bins = ((c[0].apply(op::kMax, {low}) - low).cast(DType::f64) / step).apply(op::kMin, {count - 1});
  return {sum_into_bins(bins, c[2], c.expr(c.b.scalar(1, c.attrs.dtype("dtype", DType::i32))))};
}

// Joins the leading axes of `data`, which are those of `ids`, into one.
Expr as_rows(Expr data, Expr ids) {
  Builder& b = data.builder();
  const int rank = ids->rank();
  return data.reshape_to(join_dims(b, {composite::count_of(b, ids, 0, rank), data.shape().slice(0, rank, INT64_MAX)}));
}

Data dynamic_partition(const Call& c) {
  const int64_t count = c.output_count("num_partitions");
  const Expr rows = as_rows(c[0], c[1]), ids = as_rows(c[1], c[1]);
  add_check(c, (ids >= 0) & (ids < count), "a partition is out of range");
  Data parts;
  for (int64_t id = 0; id < count; ++id) parts.emplace_back(rows_at(rows, positions_where(ids.equals(id))));
  return parts;
}

// The inputs are N index tensors, then N data tensors.
Data dynamic_stitch(const Call& c) {
  const size_t count = c.size() / 2;
  if (count == 0 || c.size() % 2 != 0) fail("the op takes pairs of inputs, but is given {}", c.size());
  Values ids, rows;
  for (size_t i = 0; i < count; ++i) {
    ids.push_back(as_rows(c[i], c[i]));
    rows.push_back(as_rows(c[count + i], c[i]));
  }
  const Expr all_ids = c.expr(c.b.concat(ids, 0)), all_rows = c.expr(c.b.concat(rows, 0));
  return {reduce_segments(all_rows, all_ids, count_up_to(all_ids), "none", all_rows.like(0))};
}

Data where(const Call& c) { return {c[0].apply(op::kNonZero).transpose({1, 0})}; }

Data top_k(const Call& c) {
  const Node* top = c.b.add_node(op::kTopK, {c[0], c.size() > 1 ? c[1] : c.b.i64(c.attrs.integer("k"))});
  return {top->output(0), c.b.cast(top->output(1), c.attrs.dtype("index_type", DType::i32))};
}

Data nth_element(const Call& c) {
  const Expr sorted = c[0].apply(op::kTopK, {c[1] + 1}, {{"smallest", !c.attrs.flag("reverse")}});
  return {sorted.apply(op::kGather, {c.b.i64(-1)}, {{"axis", -1}})};
}

// False for a target out of range, and for a row that is not all finite.
Data in_top_k(const Call& c) {
  const Expr scores = c[0], targets = c[1].cast(DType::i64);
  const Expr k = c.size() > 2 ? c[2].cast(DType::i64) : c.expr(c.b.i64(c.attrs.integer("k")));
  const Expr is_valid = (targets >= 0) & (targets < scores.dim(1));
  const Expr own = scores.apply(op::kGatherElements, {targets.where(is_valid, 0).unsqueeze({1})}, {{"axis", 1}});
  const Expr better = (scores > own).cast(DType::i64).reduce(op::kReduceSum, {1}, false);
  return {is_valid & (better < k) & c.expr(composite::is_finite(c.b, scores)).reduce(op::kReduceMin, {1}, false)};
}

DType index_type(const Call& c) { return c.attrs.dtype("out_idx", DType::i32); }

Data unique(const Call& c) {
  const Node* node = c.b.add_node(op::kUnique, {c[0]});
  return {node->output(0), c.b.cast(node->output(2), index_type(c)), c.b.cast(node->output(3), index_type(c))};
}

Data list_diff(const Call& c) {
  const Expr is_shared = c[0].unsqueeze({1}).equals(c[1]).reduce(op::kReduceMax, {1}, false);
  const Expr kept = positions_where(is_shared.apply(op::kNot));
  return {rows_at(c[0], kept), kept.cast(index_type(c))};
}

// Counts, row by row, the sorted entries that come before each value.
template <const OpDef& kComesBefore>
Data search_sorted(const Call& c) {
  const Expr is_before = c[0].unsqueeze({1}).apply(kComesBefore, {c[1].unsqueeze({2})});
  return {is_before.cast(c.attrs.dtype("out_type", DType::i32)).reduce(op::kReduceSum, {2}, false)};
}

constexpr std::string_view kPolicy = "bad_indices_policy";

constexpr Mapping kOps[] = {
    {"Gather", 2, gather, "validate_indices"},
    {"GatherV2", 3, gather_v2, "batch_dims"},
    {"ResourceGather", 2, resource_gather, "dtype batch_dims validate_indices"},
    {"GatherNd", 2, gather_nd, kPolicy},
    {"ResourceGatherNd", 2, gather_nd, "dtype"},
    {"ScatterNd", 3, scatter_nd, kPolicy},
    {"TensorScatterUpdate", 3, [](const Call& c) { return scatter_into(c, "none"); }, kPolicy},
    {"TensorScatterAdd", 3, [](const Call& c) { return scatter_into(c, "add"); }, kPolicy},
    {"TensorScatterSub", 3, [](const Call& c) { return scatter_into(c, "sub"); }, kPolicy},
    {"TensorScatterMin", 3, [](const Call& c) { return scatter_into(c, "min"); }, kPolicy},
    {"TensorScatterMax", 3, [](const Call& c) { return scatter_into(c, "max"); }, kPolicy},
    {"ScatterNdNonAliasingAdd", 3, [](const Call& c) { return scatter_into(c, "add"); }, kPolicy},
    {"UnravelIndex", 2, unravel_index},

    {"SparseToDense", kAnyCount, sparse_to_dense, "validate_indices"},
    {"SparseReorder", 3, sparse_reorder, "", "output_indices output_values"},
    {"SparseReshape", 3, sparse_reshape, "", "output_indices output_shape"},
    {"SparseFillEmptyRows", 4, sparse_fill_empty_rows, "",
     "output_indices output_values empty_row_indicator reverse_index_map"},
    {"SparseTensorDenseAdd", 4, sparse_dense_add},
    {"SparseTensorDenseMatMul", 4, sparse_dense_matmul, "adjoint_a adjoint_b"},

    {"SegmentSum", 2, [](const Call& c) { return sorted_segments(c, "add"); }},
    {"SegmentProd", 2, [](const Call& c) { return sorted_segments(c, "mul"); }},
    {"SegmentMin", 2, [](const Call& c) { return sorted_extremes(c, true); }},
    {"SegmentMax", 2, [](const Call& c) { return sorted_extremes(c, false); }},
    {"SegmentMean", 2, segment_mean},
    {"UnsortedSegmentSum", 3, [](const Call& c) { return unsorted_segments(c, "add"); }},
    {"UnsortedSegmentProd", 3, [](const Call& c) { return unsorted_segments(c, "mul"); }},
    {"UnsortedSegmentMin", 3, [](const Call& c) { return unsorted_segments(c, "min"); }},
    {"UnsortedSegmentMax", 3, [](const Call& c) { return unsorted_segments(c, "max"); }},
    {"SparseSegmentSum", 3, sparse_segments<Divisor::none>, "sparse_gradient"},
    {"SparseSegmentMean", 3, sparse_segments<Divisor::size>, "sparse_gradient"},
    {"SparseSegmentSqrtN", 3, sparse_segments<Divisor::root_of_size>, "sparse_gradient"},
    {"SparseSegmentSumWithNumSegments", 4, sparse_segments<Divisor::none>, "sparse_gradient"},
    {"SparseSegmentMeanWithNumSegments", 4, sparse_segments<Divisor::size>, "sparse_gradient"},
    {"SparseSegmentSqrtNWithNumSegments", 4, sparse_segments<Divisor::root_of_size>, "sparse_gradient"},
    {"Bincount", 3, bincount},
    {"DenseBincount", 3, bincount, "binary_output"},
    {"HistogramFixedWidth", 3, histogram, "dtype"},
    {"DynamicPartition", 2, dynamic_partition, "num_partitions"},
    {"DynamicStitch", kAnyCount, dynamic_stitch},
    {"ParallelDynamicStitch", kAnyCount, dynamic_stitch},

    {"Where", 1, where},
    {"TopK", 1, top_k, "k sorted", "values indices"},
    {"TopKV2", 2, top_k, "sorted index_type", "values indices"},
    {"NthElement", 2, nth_element, "reverse"},
    {"InTopK", 2, in_top_k, "k"},
    {"InTopKV2", 3, in_top_k},
    {"Unique", 1, unique, "out_idx", "y idx"},
    {"UniqueWithCounts", 1, unique, "out_idx", "y idx count"},
    {"ListDiff", 2, list_diff, "out_idx", "out idx"},
    {"LowerBound", 2, search_sorted<op::kLess>, "out_type"},
    {"UpperBound", 2, search_sorted<op::kLessEqual>, "out_type"},
};

}  // namespace

std::span<const Mapping> index_ops() { return kOps; }

}  // namespace assay::tf
