#include <algorithm>

#include "formats/onnx/lowering.h"

namespace assay::onnx {
namespace {

Value* import_compress(Call& call) {
  const Expr positions = call.input(1).apply(op::kNonZero).squeeze({0});
  return gather(call.has("axis") ? call.input(0) : call.input(0).reshape({-1}), positions, call.integer("axis", 0));
}

Value* import_one_hot(Call& call) {
  Builder& b = call.b;
  const Expr depth = call(b.as_scalar(call.input(1))).cast(DType::i64), values = call.input(2);
  const Expr indices = wrap_negative(call.input(0).cast(DType::i64), depth);
  return composite::one_hot(b, indices, depth, gather(values, b.i64(1)), gather(values, b.i64(0)),
                            call.integer("axis", -1));
}

Values import_top_k(Call& call) {
  call.ignore({"sorted"});  // Where the order is left open, the sorted one is as good as any.
  Value* k = call.has("k") ? call.b.i64(call.integer("k")) : call.input(1);
  const Attributes attrs = {{"axis", call.integer("axis", -1)}, {"smallest", !call.flag("largest", true)}};
  return call.b.add_node(op::kTopK, {call.input(0), k}, attrs)->outputs();
}

Value* import_non_max_suppression(Call& call) {
  Builder& b = call.b;
  const auto scalar_or = [&](int position, double fallback, DType dtype) {
    return call.has_input(position) ? b.as_scalar(call.input(position)) : b.scalar(fallback, dtype);
  };
  const DType real = call.input(1)->dtype();
  return b.add(op::kNonMaxSuppression,
               {call.input(0), call.input(1), scalar_or(2, 0, DType::i64), scalar_or(3, 0, real),
                scalar_or(4, -kInfinity, real)},
               {{"centered", call.flag("center_point_box")}});
}

template <const OpDef& kOp>
Value* import_scatter(Call& call) {
  const Expr data = call.input(0), indices = call.input(1), updates = call.input(2);
  const std::string reduction(call.choice("reduction", {"none", "add", "mul", "min", "max", "mean"}));
  Attributes attrs;
  if (&kOp == &op::kScatterElements) attrs.set({"axis", call.integer("axis", 0)});
  if (reduction != "none") attrs.set({"reduction", reduction == "mean" ? "add" : reduction});
  if (reduction != "mean") return data.apply(kOp, {indices, updates}, attrs);

  // The old element counts as one of the terms.
  const bool is_real = is_float(data->dtype());
  const DType wide = is_real                       ? std::max(data->dtype(), DType::f32)
                     : data->dtype() == DType::u64 ? DType::u64
                                                   : DType::i64;
  const Expr sums = data.cast(wide).apply(kOp, {indices, updates.cast(wide)}, attrs);
  const Expr counts =
      filled(call.b, data.shape(), 1, wide).apply(kOp, {indices, filled(call.b, updates.shape(), 1, wide)}, attrs);
  return sums.apply(is_real ? op::kDiv : op::kFloorDiv, {counts}).cast(data->dtype());
}

Value* import_tensor_scatter(Call& call) {
  Builder& b = call.b;
  const Expr cache = call.input(0), update = call.input(1);
  const int rank = cache->rank(), axis = normalize_axis(call.integer("axis", -2), rank);
  if (axis == 0) fail("the axis cannot be that of the batch");
  Expr positions = call(along_axis(b, iota(b, update.dim(axis)), axis, rank));
  if (call.has_input(2)) positions = positions + along_axis(b, call.input(2), 0, rank);
  if (call.choice("mode", {"linear", "circular"}) == "circular") {
    positions = positions.apply(op::kFloorMod, {cache.dim(axis)});
  }
  return cache.apply(op::kScatterElements, {positions.apply(op::kBroadcast, {update.shape()}), update},
                     {{"axis", axis}});
}

/// The loss of `log_chances`[N, C, ...], for the targets and optional class weights in inputs 1 and 2.
Value* negative_log_likelihood(Call& call, Expr log_chances) {
  Expr targets = call.input(1).cast(DType::i64);
  Value* is_counted = nullptr;
  if (call.has("ignore_index")) {
    is_counted = targets.equals(call.b.i64(call.integer("ignore_index"))).apply(op::kNot);
    targets = targets.where(is_counted, 0);
  }
  const auto counted = [&](Expr terms) { return is_counted ? terms.where(is_counted, 0) : terms; };
  const DType real = log_chances->dtype();
  const Expr weights =
      call.has_input(2) ? gather(call.input(2), targets).cast(real) : filled(call.b, targets.shape(), 1, real);
  const Expr picked = log_chances.apply(op::kGatherElements, {targets.unsqueeze({1})}, {{"axis", 1}}).squeeze({1});
  const Expr losses = counted(-picked * weights);

  const auto total = [&](Expr terms) { return terms.apply(op::kReduceSum, {composite::all_axes(call.b, terms)}); };
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  const Expr loss = reduction == "none"  ? losses
                    : reduction == "sum" ? total(losses)
                                         : total(losses) / total(counted(weights));
  return loss.cast(call.input(0)->dtype());
}

Value* import_nll_loss(Call& call) { return negative_log_likelihood(call, as_real(call.b, call.input(0))); }

Values import_cross_entropy_loss(Call& call) {
  const Expr log_chances = as_real(call.b, call.input(0)).apply(op::kLogSoftmax, {}, {{"axis", 1}});
  return {negative_log_likelihood(call, log_chances), log_chances.cast(call.input(0)->dtype())};
}

/// For each of `grams`[B, P, n], the slot of the row of `pool`[M, n] that it equals, or else `spare`.
Expr slots_of_grams(Expr grams, Expr pool, Value* slots, int64_t spare) {
  Builder& b = grams.builder();
  const Dims size = pool->shape().static_dims();
  Value* all = b.concat({pool, grams.reshape({-1, size[1]})}, 0);
  const Expr kinds = grams.like(b.add_node(op::kUnique, {all}, {{"axis", 0}, {"sorted", true}})->output(2));
  const Expr table =
      filled(b, kinds.shape(), spare, DType::i64).apply(op::kScatterElements, {kinds.slice(0, 0, size[0]), slots});
  return gather(table, kinds.slice(0, size[0], INT64_MAX)).reshape_to(b.dims_of(grams, {0, 1}));
}

/// How often each n-gram of the pool occurs in each row of `tokens`[B, C].
Expr count_grams(Call& call, Expr tokens) {
  constexpr int64_t kMaxReach = 64;
  Builder& b = call.b;
  const Dims pool = call.integers("pool_int64s"), slots = call.integers("ngram_indexes");
  Dims starts = call.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  const int64_t shortest = call.positive("min_gram_length"), longest = call.positive("max_gram_length");
  const int64_t max_skip = call.integer("max_skip_count");
  if (std::max(longest, max_skip) > kMaxReach) fail("n-grams and skips past {} are not supported", kMaxReach);
  const auto [least, most] = std::minmax_element(slots.begin(), slots.end());
  if (slots.empty() || *least < 0 || *most > INT32_MAX) fail("ngram_indexes is empty or out of range");

  const int64_t spare = *most + 1;
  Expr counts = filled(b, join_dims(b, {tokens.dim(0), spare + 1}), 0, DType::f32);
  for (int64_t n = 1, first = 0; n <= longest && n < std::ssize(starts); ++n) {
    const Expr grams = call(b.i64s(pool)).slice(0, starts[n - 1], starts[n]).reshape({-1, n});
    const int64_t count = grams->shape()[0].value();
    Value* own_slots = b.slice(b.i64s(slots), 0, first, first + count);
    first += count;
    for (int64_t step = 1; n >= shortest && step <= (n == 1 ? 1 : max_skip + 1); ++step) {
      const Expr positions =
          call(iota(b, tokens.dim(1) - (n - 1) * step)).unsqueeze({1}) + call(iota(b, b.i64(n))) * step;
      const Expr found = slots_of_grams(gather(tokens, positions, 1), grams, own_slots, spare);
      counts = counts.apply(op::kScatterElements, {found, filled(b, found.shape(), 1, DType::f32)},
                            {{"axis", 1}, {"reduction", "add"}});
    }
  }
  return counts.slice(1, 0, spare);
}

Value* import_tf_idf(Call& call) {
  const Expr tokens = call.input(0).cast(DType::i64);
  Expr scores = tokens->rank() == 1 ? count_grams(call, tokens.unsqueeze({0})).squeeze({0}) : count_grams(call, tokens);
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  const std::vector<float> weights = call.reals("weights");
  if (mode == "IDF") scores = scores.apply(op::kMin, {1});
  if (mode == "TF" || weights.empty()) return scores;
  // The weights are in the order of the pool, not of the output.
  const Expr ones = filled(call.b, call.b.dims_of(scores, {-1}), 1, DType::f32);
  return scores * ones.apply(op::kScatterElements, {call.b.i64s(call.integers("ngram_indexes")),
                                                    call.b.constant(Tensor::of({std::ssize(weights)}, weights))});
}

constexpr Import kImports[] = {
    direct("Gather", op::kGather).integer("axis"),
    direct("GatherElements", op::kGatherElements).integer("axis"),
    direct("GatherND", op::kGatherND).integer("batch_dims"),
    direct("NonZero", op::kNonZero),
    direct("Scatter", op::kScatterElements).integer("axis"),
    direct("Unique", op::kUnique).integer("axis").integer("sorted", "sorted", 1),
    custom("Compress", import_compress),
    custom("NegativeLogLikelihoodLoss", import_nll_loss),
    custom("NonMaxSuppression", import_non_max_suppression),
    custom("OneHot", import_one_hot),
    custom("ScatterElements", import_scatter<op::kScatterElements>),
    custom("ScatterND", import_scatter<op::kScatterNDUpdate>),
    custom("SoftmaxCrossEntropyLoss", import_cross_entropy_loss),
    custom("TensorScatter", import_tensor_scatter),
    custom("TfIdfVectorizer", import_tf_idf),
    custom("TopK", import_top_k),
};

}  // namespace

constinit const ImportTable kIndexImports = kImports;

}  // namespace assay::onnx
