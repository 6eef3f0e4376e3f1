#include "formats/common/composites.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace assay::composite {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

void append(Dims& dims, const Dims& more) { dims.insert(dims.end(), more.begin(), more.end()); }

/// The product of block lengths that come from a file.
int64_t volume_of(const Dims& blocks) {
  const int64_t volume = element_count(blocks);
  if (volume == 0) fail("the block lengths {} must be positive", to_string(blocks));
  return volume;
}

/// One axis of a tensor that is being regrouped: a label, and its length.
struct Part {
  int64_t label;
  Value* length;
};
/// Each axis as the parts that it consists of, slowest first.
using Grouping = std::vector<std::vector<Part>>;

/// Takes the axes of `x` apart as `from` says, and joins the parts as `to` says.
Value* regroup(Builder& b, Value* x, const Grouping& from, const Grouping& to) {
  Values split, joined;
  Dims labels, permutation;
  for (const std::vector<Part>& axis : from) {
    for (const Part& part : axis) {
      labels.push_back(part.label);
      split.push_back(join_dims(b, {part.length}));
    }
  }
  for (const std::vector<Part>& axis : to) {
    Expr length(b, b.i64(1));
    for (const Part& part : axis) {
      permutation.push_back(std::find(labels.begin(), labels.end(), part.label) - labels.begin());
      length = length * part.length;
    }
    joined.push_back(join_dims(b, {length}));
  }
  return Expr(b, x).reshape_to(b.concat(split, 0)).transpose(permutation).reshape_to(b.concat(joined, 0));
}

/// Two groupings of the same parts: with the blocks inside the spatial axes, and with them gathered in another axis.
struct Blocked {
  Grouping spatial, gathered;
};

/// `is_spatial` tells which of the two groupings `x` has. Axes [first, first + blocks.size()) are the spatial ones, and
/// the blocks are gathered in `host`: before its own part, or after it.
Blocked block_groupings(Expr x, bool is_spatial, const Dims& blocks, int first, int host, bool blocks_first) {
  const int rank = x->rank(), count = static_cast<int>(blocks.size());
  if (rank < first + count || rank <= host || count == 0) fail("{} has too few axes", x->type());
  const int64_t volume = volume_of(blocks);
  Blocked result{Grouping(rank), Grouping(rank)};
  std::vector<Part> block_parts;
  for (int axis = 0; axis < rank; ++axis) {
    const bool is_blocked = axis >= first && axis < first + count;
    const int64_t divisor = is_spatial ? (is_blocked ? blocks[axis - first] : 1) : (axis == host ? volume : 1);
    const Part own{axis, divisor == 1 ? x.dim(axis) : x.dim(axis) / divisor};
    result.spatial[axis] = result.gathered[axis] = {own};
    if (!is_blocked) continue;
    block_parts.push_back({rank + axis, x.builder().i64(blocks[axis - first])});
    result.spatial[axis].push_back(block_parts.back());
  }
  std::vector<Part>& gathered = result.gathered[host];
  gathered.insert(blocks_first ? gathered.begin() : gathered.end(), block_parts.begin(), block_parts.end());
  return result;
}

Blocked depth_groupings(Expr x, bool is_spatial, int64_t block, BlockOrder order, bool channels_last) {
  const int rank = x->rank();
  return block_groupings(x, is_spatial, Dims(std::max(rank - 2, 0), block), channels_last ? 1 : 2,
                         channels_last ? rank - 1 : 1, order == BlockOrder::blocks_first);
}

/// Pads axes 1, 2, and so on with zeros. Negative amounts crop.
Value* pad_after_batch(Builder& b, Value* x, int64_t count, Value* before, Value* after) {
  Value* others = b.i64s(Dims(std::max<int64_t>(x->rank() - 1 - count, 0), 0));
  return Expr(b, x).apply(op::kPad, {join_dims(b, {0, before, others, 0, after, others}), 0});
}

Value* reduce(const OpDef& op, Expr x, Value* axes, bool keep_dims) {
  return x.apply(op, {axes}, {{"keep_dims", keep_dims}});
}

}  // namespace

Dims axis_range(int64_t begin, int64_t end) {
  Dims axes(std::max<int64_t>(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Value* join_dims(Builder& b, std::initializer_list<Expr::Operand> parts) {
  Values vectors;
  Dims pending;  // Known parts in a row become one constant.
  for (const Expr::Operand& part : parts) {
    if (part.value == nullptr) {
      pending.push_back(static_cast<int64_t>(part.number));
    } else if (const std::optional<Dims> known = part.value->fact.ints()) {
      append(pending, *known);
    } else {
      if (!pending.empty()) vectors.push_back(b.i64s(std::exchange(pending, {})));
      Value* wide = b.cast(part.value, DType::i64);
      vectors.push_back(wide->shape().has_rank(1) ? wide : b.reshape(wide, {wide->shape().has_rank(0) ? 1 : -1}));
    }
  }
  if (!pending.empty() || vectors.empty()) vectors.push_back(b.i64s(pending));
  return b.concat(vectors, 0);
}

Value* count_of(Builder& b, Value* x, int64_t begin, int64_t end) {
  if (begin >= end) return b.i64(1);
  Expr count = Expr(b, x).dim(begin);
  for (int64_t axis = begin + 1; axis < end; ++axis) count = count * b.dim_of(x, axis);
  return count;
}

Value* iota(Builder& b, Value* length) {
  return b.add(op::kRange, {b.i64(0), b.cast(b.as_scalar(length), DType::i64), b.i64(1)});
}

Value* all_axes(Builder& b, Value* x) {
  return x->shape().has_rank() ? b.i64s(axis_range(0, x->rank())) : iota(b, b.dim_of(b.shape_of(x), 0));
}

Value* along_axis(Builder& b, Value* vector, int64_t axis, int rank) {
  if (vector->shape().has_rank(0)) return vector;
  return b.unsqueeze(vector, axis_range(1, rank - normalize_axis(axis, rank)));
}

Dims axis_move(int rank, int64_t from, int64_t to) {
  const int moved = normalize_axis(from, rank);
  Dims permutation = axis_range(0, rank);
  permutation.erase(permutation.begin() + moved);
  permutation.insert(permutation.begin() + normalize_axis(to, rank), moved);
  return permutation;
}

Value* move_axis(Builder& b, Value* x, int64_t from, int64_t to) {
  return from == to ? x : b.transpose(x, axis_move(x->rank(), from, to));
}

Value* flatten(Builder& b, Value* x, int64_t axis) {
  const Expr tensor(b, x);
  if (!x->shape().has_rank()) {
    const auto product = [&](int64_t begin, int64_t end) {
      return tensor.shape().slice(0, begin, end).reduce(op::kReduceProd, {0}, true);
    };
    return tensor.reshape_to(b.concat({product(0, axis), product(axis, INT64_MAX)}, 0));
  }
  const int rank = x->rank(), split = axis == rank ? rank : normalize_axis(axis, rank);
  // Where one side is a number, a constant shape will do. A -1 beside a 0 would be ambiguous.
  const std::vector<Dim>& dims = x->shape().dims();
  const Dim rows = Shape(std::vector<Dim>(dims.begin(), dims.begin() + split)).element_count();
  const Dim columns = Shape(std::vector<Dim>(dims.begin() + split, dims.end())).element_count();
  if (columns.is_known() && !columns.is(0))
    return tensor.reshape({rows.is_known() ? rows.value() : -1, columns.value()});
  if (rows.is_known() && !rows.is(0)) return tensor.reshape({rows.value(), -1});
  return tensor.reshape_to(join_dims(b, {count_of(b, x, 0, split), count_of(b, x, split, rank)}));
}

Value* one_hot(Builder& b, Value* indices, Value* depth, Value* on, Value* off, int64_t axis) {
  const Expr wanted = Expr(b, indices).cast(DType::i64).unsqueeze({axis});
  Value* classes = iota(b, depth);
  if (axis != -1) classes = along_axis(b, classes, axis, wanted->rank());
  return b.add(op::kSelect, {wanted.equals(classes), b.as_scalar(on), b.as_scalar(off)});
}

Value* depth_to_space(Builder& b, Value* x, int64_t block, BlockOrder order, bool channels_last) {
  const Blocked groupings = depth_groupings({b, x}, false, block, order, channels_last);
  return regroup(b, x, groupings.gathered, groupings.spatial);
}

Value* space_to_depth(Builder& b, Value* x, int64_t block, BlockOrder order, bool channels_last) {
  const Blocked groupings = depth_groupings({b, x}, true, block, order, channels_last);
  return regroup(b, x, groupings.spatial, groupings.gathered);
}

Value* space_to_batch(Builder& b, Value* x, const Dims& blocks, Value* before, Value* after) {
  Value* padded = pad_after_batch(b, x, std::ssize(blocks), before, after);
  const Blocked groupings = block_groupings({b, padded}, true, blocks, 1, 0, true);
  return regroup(b, padded, groupings.spatial, groupings.gathered);
}

Value* batch_to_space(Builder& b, Value* x, const Dims& blocks, Value* before, Value* after) {
  const Blocked groupings = block_groupings({b, x}, false, blocks, 1, 0, true);
  Value* whole = regroup(b, x, groupings.gathered, groupings.spatial);
  return pad_after_batch(b, whole, std::ssize(blocks), -Expr(b, before), -Expr(b, after));
}

Value* keep_diagonals(Builder& b, Value* x, Value* lowest, Value* highest) {
  if (lowest == nullptr && highest == nullptr) return x;
  const Expr rows = Expr(b, iota(b, b.dim_of(x, -2))).unsqueeze({1}), columns(b, iota(b, b.dim_of(x, -1)));
  const Expr diagonal = columns - rows;
  const auto bound = [&](Value* value) { return b.cast(b.as_scalar(value), DType::i64); };
  Value* kept = lowest ? diagonal >= bound(lowest) : diagonal <= bound(highest);
  if (lowest && highest) kept = (diagonal <= bound(highest)) & kept;
  return Expr(b, x).where(kept, 0);
}

Value* reverse_sequence(Builder& b, Value* x, Value* lengths, int64_t batch_axis, int64_t time_axis) {
  const int rank = x->rank();
  if (normalize_axis(batch_axis, rank) == normalize_axis(time_axis, rank)) fail("the batch and time axes must differ");
  const Expr steps(b, along_axis(b, iota(b, b.dim_of(x, time_axis)), time_axis, rank));
  const Expr length(b, along_axis(b, b.cast(lengths, DType::i64), batch_axis, rank));
  const Expr source = (length - 1 - steps).where(steps < length, steps);
  return b.add(op::kGatherElements, {x, source.apply(op::kBroadcast, {b.shape_of(x)})}, {{"axis", time_axis}});
}

Value* reduce_l1(Builder& b, Value* x, Value* axes, bool keep_dims) {
  return reduce(op::kReduceSum, Expr(b, x).apply(op::kAbs), axes, keep_dims);
}

Value* reduce_sum_square(Builder& b, Value* x, Value* axes, bool keep_dims) {
  return reduce(op::kReduceSum, Expr(b, x) * x, axes, keep_dims);
}

Value* reduce_l2(Builder& b, Value* x, Value* axes, bool keep_dims) {
  const Expr sum(b, reduce_sum_square(b, as_real(b, x), axes, keep_dims));
  return sum.apply(op::kSqrt).cast(x->dtype());
}

Value* reduce_log_sum_exp(Builder& b, Value* x, Value* axes, bool keep_dims) {
  const Expr real = as_real(b, x), peak(b, reduce(op::kReduceMax, real, axes, true));
  const Expr shift = peak.where(is_finite(b, peak), 0);
  const Expr sum(b, reduce(op::kReduceSum, (real - shift).apply(op::kExp), axes, keep_dims));
  return (sum.apply(op::kLog) + (keep_dims ? shift : shift.reshape_to(sum.shape()))).cast(x->dtype());
}

Expr as_real(Builder& b, Value* x) {
  return Expr(b, x).cast(is_float(x->dtype()) ? std::max(x->dtype(), DType::f32) : DType::f64);
}

Value* selu(Builder& b, Value* x, double alpha, double gamma) {
  return Expr(b, x).apply(op::kElu, {}, {{"alpha", alpha}}) * gamma;
}

Value* mish(Builder& b, Value* x) { return Expr(b, x).apply(op::kSoftplus).apply(op::kTanh) * x; }

Value* softsign(Builder& b, Value* x) { return Expr(b, x) / (Expr(b, x).apply(op::kAbs) + 1); }

Value* is_finite(Builder& b, Value* x) { return Expr(b, x).apply(op::kAbs) < kInfinity; }

Value* local_response_norm(Builder& b, Value* x, int64_t axis, int64_t before, int64_t after, double bias, double alpha,
                           double beta) {
  if (std::min(before, after) < 0 || std::max(before, after) > INT32_MAX) fail("the window's size is out of range");
  const int rank = x->rank(), along = normalize_axis(axis, rank);
  const int64_t size = before + after + 1;
  // As one image with a single channel, whose rows are the axis, so that a pool can sum the window.
  Value* image = join_dims(b, {count_of(b, x, 0, along), 1, b.dim_of(x, along), count_of(b, x, along + 1, rank)});
  const Attributes window = {{"kernel", Dims{size, 1}}, {"pads", Dims{before, 0, after, 0}}, {"count_pads", true}};
  const Expr real = as_real(b, x);
  const Expr mean = (real * real).reshape_to(image).apply(op::kAveragePool, {}, window).reshape_to(b.shape_of(x));
  return (real / (mean * (alpha * static_cast<double>(size)) + bias).apply(op::kPow, {beta})).cast(x->dtype());
}

Value* instance_norm(Builder& b, Value* x, Value* scale, Value* bias, double epsilon) {
  const int rank = x->rank();
  return b.add(op::kLayerNorm, {x, along_axis(b, scale, 1, rank), along_axis(b, bias, 1, rank)},
               {{"axis", 2}, {"epsilon", epsilon}});
}

Value* group_norm(Builder& b, Value* x, int64_t groups, Value* scale, Value* bias, double epsilon) {
  const int rank = x->rank();
  if (groups < 1) fail("there cannot be {} groups", groups);
  const Expr input(b, x);
  const Expr grouped =
      input.reshape_to(join_dims(b, {input.dim(0), groups, input.dim(1) / groups, count_of(b, x, 2, rank)}));
  const Expr normal = grouped.apply(op::kLayerNorm, {}, {{"axis", 2}, {"epsilon", epsilon}}).reshape_to(input.shape());
  return normal * along_axis(b, scale, 1, rank) + along_axis(b, bias, 1, rank);
}

Value* rms_norm(Builder& b, Value* x, int64_t axis, double epsilon) {
  const Dims axes = axis == -1 ? Dims{-1} : axis_range(normalize_axis(axis, x->rank()), x->rank());
  const Expr real = as_real(b, x);
  return (real / ((real * real).reduce(op::kReduceMean, axes, true) + epsilon).apply(op::kSqrt)).cast(x->dtype());
}

Value* attention(Builder& b, Value* q, Value* k, Value* v, const AttentionOptions& options) {
  Expr scores = Expr(b, q).apply(op::kMatMul, {k}, {{"transpose_b", true}});
  scores = scores * b.cast(options.scale ? options.scale : attention_scale(b, q), q->dtype());
  if (Value* mask = options.mask) {
    scores = mask->dtype() == DType::boolean ? scores.where(mask, -kInfinity) : scores + mask;
  }
  if (options.causal) {
    const Expr queries = Expr(b, iota(b, b.dim_of(q, -2))).unsqueeze({1});
    scores = scores.where(queries >= iota(b, b.dim_of(k, -2)), -kInfinity);
  }
  return scores.apply(op::kSoftmax, {}, {{"axis", -1}}).apply(op::kMatMul, {v});
}

Value* attention_scale(Builder& b, Value* q) {
  const Dim width = q->shape()[-1];
  if (width.is_known()) return b.scalar(1 / std::sqrt(static_cast<double>(width.value())), q->dtype());
  return Expr(b, q).dim(-1).cast(q->dtype()).apply(op::kSqrt).apply(op::kReciprocal);
}

}  // namespace assay::composite
