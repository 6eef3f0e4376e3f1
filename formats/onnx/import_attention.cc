#include "formats/onnx/lowering.h"

namespace assay::onnx {
namespace {

/// Repeats each position of `axis` in place until there are `count`, as grouped heads share keys and values.
Expr repeat_heads(Expr x, Expr count, int64_t axis) {
  if (provably_equal(x->shape()[axis], count->fact.element())) return x;
  return gather(x, x.like(iota(x.builder(), count)) / (count / x.dim(axis)), axis);
}

/// What is added to the scores, for the mask, the window and the padding. Null if there is none of them.
Value* attention_bias(Call& call, Expr q, Expr k) {
  Builder& b = call.b;
  std::optional<Expr> bias;
  const auto allow = [&](Value* allowed) { bias = bias.value_or(q.like(0)).where(allowed, -kInfinity); };
  if (call.has_input(3)) {
    Expr mask = call.input(3);
    mask = mask->dtype() == DType::boolean ? q.like(0).where(mask, -kInfinity) : mask.cast(q->dtype());
    // Keys past the end of the mask are hidden.
    const bool is_whole = provably_equal(mask->shape()[-1], k->shape()[2]);
    Value* pads = is_whole ? nullptr : join_dims(b, {b.i64s(Dims(2 * mask->rank() - 1, 0)), k.dim(2) - mask.dim(-1)});
    bias = is_whole ? mask : mask.apply(op::kPad, {pads, -kInfinity});
  }

  const Expr keys = call(iota(b, k.dim(2)));
  Expr positions = call(iota(b, q.dim(2))).unsqueeze({1});
  if (call.has_input(4)) positions = positions + call.input(4).dim(2);
  if (call.has_input(6)) {
    const Expr key_counts = call.input(6).reshape({-1, 1, 1, 1});
    allow(keys < key_counts);
    if (!call.has_input(4)) positions = positions + (key_counts - q.dim(2));
  }
  const int64_t left = call.integer("left_window_size", -1), right = call.integer("right_window_size", -1);
  if (call.flag("is_causal")) allow(keys <= positions);
  if (left >= 0) allow(positions - keys <= b.i64(left));
  if (right >= 0) allow(keys - positions <= b.i64(right));
  return bias ? static_cast<Value*>(*bias) : nullptr;
}

Values import_attention(Call& call) {
  const bool is_packed = call.input(0)->rank() == 3;
  const auto heads_of = [&](int position, std::string_view count) {
    call.ignore({count});  // With four axes, the shapes tell.
    return is_packed ? split_heads(call.input(position), call.positive(count)) : call.input(position);
  };
  const auto after_past = [&](int position, Expr now) {
    return call.has_input(position) ? call(call.b.concat({call.input(position), now}, 2)) : now;
  };
  const Expr q = heads_of(0, "q_num_heads");
  const Expr k = after_past(4, heads_of(1, "kv_num_heads")), v = after_past(5, heads_of(2, "kv_num_heads"));
  const DType dtype = q->dtype();

  // Each stage of the scores can be asked for as an output.
  std::vector<Expr> stages;
  const Expr wide = as_real(call.b, q);
  const Expr products =
      wide.apply(op::kMatMul, {as_real(call.b, repeat_heads(k, q.dim(1), 1))}, {{"transpose_b", true}});
  stages.push_back(products *
                   (call.has("scale") ? wide.like(call.real("scale")) : composite::attention_scale(call.b, wide)));
  const double cap = call.real("softcap", 0);
  stages.push_back(cap > 0 ? (stages.back() / cap).apply(op::kTanh) * cap : stages.back());
  Value* bias = attention_bias(call, wide, k);
  stages.push_back(bias ? stages.back() + bias : stages.back());
  const Expr logits = stages.back().cast(call.dtype("softmax_precision", wide->dtype()));
  Expr weights = logits.apply(op::kSoftmax, {}, {{"axis", -1}}).cast(wide->dtype());
  // A query that may see no key gives zeros.
  if (bias) weights = weights.like(0).where(call(bias).reduce(op::kReduceMax, {-1}, true).equals(-kInfinity), weights);
  stages.push_back(weights);

  const int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown >= std::ssize(stages)) fail("qk_matmul_output_mode cannot be {}", shown);
  const Expr y = weights.apply(op::kMatMul, {repeat_heads(v, q.dim(1), 1).cast(wide->dtype())}).cast(dtype);
  return {is_packed ? merge_heads(y) : y, k, v,
          call.wants_output(3) ? static_cast<Value*>(stages[shown].cast(dtype)) : nullptr};
}

Value* import_rotary_embedding(Call& call) {
  Builder& b = call.b;
  const bool is_packed = call.input(0)->rank() == 3;
  call.ignore({"num_heads"});  // With four axes, the shape tells.
  const Expr x = is_packed ? split_heads(call.input(0), call.positive("num_heads")) : call.input(0);
  const auto table = [&](int position) {
    return (call.has_input(3) ? gather(call.input(position), call.input(3)) : call.input(position)).unsqueeze({1});
  };
  const Expr cos = table(1), sin = table(2);
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const Expr width = given == 0 ? x.dim(3) : call(b.i64(given));
  const auto columns = [&](const Expr::Operand& begin, const Expr::Operand& end, int64_t step) {
    return x.apply(op::kSlice, {join_dims(b, {begin}), join_dims(b, {end}), b.i64s({3}), b.i64s({step})});
  };

  const bool interleaved = call.flag("interleaved");
  const Expr first = interleaved ? columns(0, width, 2) : columns(0, width / 2, 1);
  const Expr second = interleaved ? columns(1, width, 2) : columns(width / 2, width, 1);
  const int64_t pair_axis = interleaved ? 4 : 3;
  const Expr pairs = call(b.concat(
      {(cos * first - sin * second).unsqueeze({pair_axis}), (sin * first + cos * second).unsqueeze({pair_axis})},
      pair_axis));
  Expr y = pairs.reshape_to(join_dims(b, {b.dims_of(x, {0, 1, 2}), width}));
  if (given != 0) y = call(b.concat({y, x.slice(3, given, INT64_MAX)}, 3));
  return is_packed ? merge_heads(y) : y;
}

/// One token of LinearAttention: the slices are q, k, v and perhaps the decay and the rate, each [B, heads, width].
LoopResults linear_attention_step(Builder& b, const LoopArguments& arguments, bool is_gated, bool is_delta) {
  const Expr q(b, arguments.slices[0]), k(b, arguments.slices[1]);
  const auto read = [](Expr row, Expr state) { return row.unsqueeze({2}).apply(op::kMatMul, {state}).squeeze({2}); };
  Expr state(b, arguments.carried[0]), update(b, arguments.slices[2]);
  if (is_gated) state = state * q.like(arguments.slices[3]).apply(op::kExp).unsqueeze({3});
  if (is_delta) update = (update - read(k, state)) * arguments.slices.back();
  state = state + k.unsqueeze({3}) * update.unsqueeze({2});
  return {.carried = {state}, .scans = {read(q, repeat_heads(state, q.dim(1), 1)), state}};
}

Values import_linear_attention(Call& call) {
  Builder& b = call.b;
  call.ignore({"chunk_size"});
  const std::string_view rule = call.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const bool is_gated = rule.starts_with("gated"), is_delta = rule.ends_with("delta");
  const int64_t query_heads = call.positive("q_num_heads"), key_heads = call.positive("kv_num_heads");
  const int64_t heads = call.flag("v_num_heads") ? call.positive("v_num_heads") : key_heads;
  const auto by_token = [&](int position, int64_t count) {
    return split_heads(call.input(position).cast(DType::f32), count).transpose({2, 0, 1, 3});
  };
  const Expr q = repeat_heads(by_token(0, query_heads), call(b.i64(std::max(query_heads, heads))), 2);
  const Expr k = repeat_heads(by_token(1, key_heads), call(b.i64(heads)), 2), v = by_token(2, heads);

  Value* state_shape = join_dims(b, {k.dim(1), heads, k.dim(3), v.dim(3)});
  LoopInputs inputs{.trip_count = q.dim(0), .sliced = {q, k, v}};
  inputs.carried = {call.has_input(3) ? call.input(3).cast(DType::f32) : filled(b, state_shape, 0, DType::f32)};
  if (is_gated) inputs.sliced.push_back(by_token(4, heads));
  if (is_delta) inputs.sliced.push_back(call.input(5).cast(DType::f32).transpose({1, 0, 2}).unsqueeze({3}));
  const Values results = b.loop(inputs, [&](Builder& body, const LoopArguments& arguments) {
    return linear_attention_step(body, arguments, is_gated, is_delta);
  });

  const double scale = call.real("scale", 0);
  const Expr y = call(results[1]) * (scale != 0 ? q.like(scale) : composite::attention_scale(b, q));
  const DType dtype = call.input(0)->dtype(), state_dtype = call.has_input(3) ? call.input(3)->dtype() : dtype;
  return {merge_heads(y.transpose({1, 2, 0, 3})).cast(dtype), b.cast(results[0], state_dtype),
          b.cast(composite::move_axis(b, results[2], 0, 1), state_dtype)};
}

Values import_causal_conv(Call& call) {
  Builder& b = call.b;
  const Expr x = call.input(0), weights = call.input(1);
  const int64_t dilation = call.has("dilation") ? call.positive("dilation") : 1;
  const Dim channels = weights->shape()[0];
  if (!channels.is_known()) fail("the number of channels must be fixed");
  const Expr history = (weights.dim(2) - 1) * dilation;
  const Expr past =
      call.has_input(3) ? call.input(3) : filled(b, join_dims(b, {b.dims_of(x, {0, 1}), history}), 0, x->dtype());
  const Expr whole = call(b.concat({past, x}, 2));

  Values inputs = {whole, weights};
  if (call.has_input(2)) inputs.push_back(call.input(2));
  const bool is_empty = x->shape()[2].is(0);
  Expr y = is_empty ? x : call(b.add(op::kConv, inputs, {{"groups", channels.value()}, {"dilations", Dims{dilation}}}));
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") y = y.apply(op::kSwish);
  return {y, gather(whole, call(iota(b, history)) + x.dim(2), 2)};
}

constexpr Import kImports[] = {
    custom("Attention", import_attention),
    custom("CausalConvWithState", import_causal_conv),
    custom("LinearAttention", import_linear_attention),
    custom("RotaryEmbedding", import_rotary_embedding),
};

}  // namespace

constinit const ImportTable kAttentionImports = kImports;

Expr split_heads(Expr x, int64_t heads) {
  Value* shape = join_dims(x.builder(), {x.builder().dims_of(x, {0, 1}), heads, x.dim(2) / heads});
  return x.reshape_to(shape).transpose({0, 2, 1, 3});
}

Expr merge_heads(Expr x) {
  return x.transpose({0, 2, 1, 3})
      .reshape_to(join_dims(x.builder(), {x.builder().dims_of(x, {0, 2}), x.dim(1) * x.dim(3)}));
}

}  // namespace assay::onnx
