#include "formats/onnx/lowering.h"

/// The ops that ONNX Runtime's optimizers and quantizer write.
namespace assay::onnx {
namespace {

Expr plus_input(Call& call, Expr x, int position) { return call.has_input(position) ? x + call.input(position) : x; }

Expr activate(Call& call, Expr x, const std::vector<float>& parameters) {
  const auto parameter = [&](size_t i) -> double {
    if (i >= parameters.size()) fail("the activation lacks a parameter");
    return parameters[i];
  };
  const std::string_view name = call.text("activation", "");
  if (name.empty()) return x;
  if (name == "Relu" || name == "Sigmoid" || name == "Tanh" || name == "Softplus" || name == "HardSwish") {
    return x.apply(*find_op(name));
  }
  if (name == "LeakyRelu" || name == "Elu") return x.apply(*find_op(name), {}, {{"alpha", parameter(0)}});
  if (name == "HardSigmoid") return x.apply(op::kHardSigmoid, {}, {{"alpha", parameter(0)}, {"beta", parameter(1)}});
  if (name == "Clip") return x.apply(op::kClip, {parameter(0), parameter(1)});
  if (name == "Softsign") return x.like(composite::softsign(call.b, x));
  if (name == "ThresholdedRelu") return x.where(x > parameter(0), 0);
  if (name == "Selu") return x.like(composite::selu(call.b, x, parameter(0), parameter(1)));
  fail("unsupported activation '{}'", name);
}

Value* import_fused_conv(Call& call) {
  const Expr sums = plus_input(call, convolve(call, call.input(0), call.input(1), call.optional_input(2)), 3);
  return activate(call, sums, call.reals("activation_params"));
}

Value* import_fused_gemm(Call& call) {
  std::vector<float> parameters;
  for (const std::string_view name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (call.has(name)) parameters.push_back(static_cast<float>(call.real(name)));
  }
  return activate(call, call(import_gemm(call)), parameters);
}

Value* import_fused_matmul(Call& call) {
  const auto operand = [&](int position, std::string_view rows_first) {
    return call.flag(rows_first) ? composite::move_axis(call.b, call.input(position), 0, -2) : call.input(position);
  };
  Value *a = operand(0, "transBatchA"), *b = operand(1, "transBatchB");
  const Attributes attrs = {{"transpose_a", call.flag("transA") && !a->shape().has_rank(1)},
                            {"transpose_b", call.flag("transB") && !b->shape().has_rank(1)}};
  const Expr product = call(a).apply(op::kMatMul, {b}, attrs);
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? product : product * alpha;
}

template <bool kTanh>
Value* import_bias_gelu(Call& call) {
  return plus_input(call, call.input(0), 1).apply(op::kGelu, {}, {{"tanh", kTanh}});
}

Value* import_quick_gelu(Call& call) { return swish(call.input(0), call.real("alpha", 1.702F)); }

double epsilon_of(Call& call) { return call.real("epsilon", 1e-12F); }

Expr layer_norm(Call& call, Expr x, int scale, int bias) {
  Values inputs = {x, call.input(scale)};
  if (call.has_input(bias)) inputs.push_back(call.input(bias));
  return call(call.b.add(op::kLayerNorm, inputs, {{"axis", -1}, {"epsilon", epsilon_of(call)}}));
}

Values import_skip_layer_norm(Call& call) {
  const Expr sum = plus_input(call, call.input(0), 4) + call.input(1);
  return {layer_norm(call, sum, 2, 3), nullptr, nullptr, sum};
}

Values import_skip_rms_norm(Call& call) {
  const Expr sum = plus_input(call, call.input(0), 3) + call.input(1);
  return {call(composite::rms_norm(call.b, sum, -1, epsilon_of(call))) * call.input(2), nullptr, nullptr, sum};
}

Values import_embed_layer_norm(Call& call) {
  call.ignore({"mask_index_type"});
  const Expr words = call.input(0);
  Value* positions = call.has_input(8) ? call.input(8) : iota(call.b, words.dim(1));
  Expr sum = gather(call.input(2), words) + gather(call.input(3), positions);
  if (call.has_input(1)) sum = sum + gather(call.input(4), call.input(1));
  const Expr lengths = call.has_input(7) ? call.input(7).equals(1).cast(DType::i32).reduce(op::kReduceSum, {1}, false)
                                         : filled(call.b, call.b.dims_of(words, {0}), 0, DType::i32);
  return {layer_norm(call, sum, 5, 6), lengths, sum};
}

/// Which keys each query may see, broadcastable to [B, H, L, S].
Expr visible_keys(Expr mask, Expr k) {
  const int rank = mask->rank();
  if (rank == 2 || rank == 3) return (mask > 0).unsqueeze(rank == 2 ? Dims{1, 2} : Dims{1});
  if (rank != 1) fail("a mask of rank {} is not supported", rank);
  // Where each row ends, and then perhaps where each begins.
  const Expr batch = k.dim(0), rows = k.like(iota(k.builder(), batch)), keys = k.like(iota(k.builder(), k.dim(2)));
  check(mask.dim(0).equals(batch) | mask.dim(0).equals(batch * 2),
        "the mask must hold one or two entries for each row");
  const Expr bounds = k.like(join_dims(k.builder(), {mask, filled(k.builder(), rows.shape(), 0, DType::i64)}));
  return (keys < gather(bounds, rows).unsqueeze({1, 2, 3})) &
         (keys >= gather(bounds, rows + batch).unsqueeze({1, 2, 3}));
}

/// Of q, k and v as [B, H, S, D]. The mask and the bias may be null. Gives [B, L, H * D].
Expr attend(Call& call, Expr q, Expr k, Expr v, Value* mask, Value* bias) {
  std::optional<Expr> addend;
  const double hidden = call.real("mask_filter_value", -10000);
  if (mask != nullptr) addend = q.like(0).where(visible_keys(call(mask), k), hidden);
  if (call.flag("unidirectional")) {
    const Expr positions = call(iota(call.b, q.dim(2))).unsqueeze({1}) + (k.dim(2) - q.dim(2));
    addend = addend.value_or(q.like(0)).where(positions >= iota(call.b, k.dim(2)), -kInfinity);
  }
  if (bias != nullptr) addend = addend ? *addend + bias : call(bias);

  composite::AttentionOptions options;
  if (addend) options.mask = *addend;
  if (const double scale = call.real("scale", 0); scale != 0) options.scale = q.like(scale);
  return merge_heads(call(composite::attention(call.b, q, k, v, options)));
}

/// From the projections of queries, keys and values side by side, and any past keys and values as [2, B, H, S, D].
Values attend_packed(Call& call, Expr packed, Value* mask, Value* past, Value* bias) {
  Builder& b = call.b;
  if (call.flag("do_rotary") || call.flag("past_present_share_buffer")) {
    fail("rotary embeddings and shared buffers are not supported");
  }
  const Expr third = packed.dim(2) / 3;
  Value* widths =
      call.has("qkv_hidden_sizes") ? b.i64s(call.integers("qkv_hidden_sizes")) : join_dims(b, {third, third, third});
  const Node* parts = b.add_node(op::kSplit, {packed, b.reshape(widths, {3})}, {{"axis", 2}});
  const auto heads = [&](int i) {
    const Expr now = split_heads(call(parts->output(i)), call.positive("num_heads"));
    return past && i > 0 ? call(b.concat({gather(call(past), b.i64(i - 1)), now}, 2)) : now;
  };
  const Expr q = heads(0), k = heads(1), v = heads(2);
  return {attend(call, q, k, v, mask, bias),
          call.wants_output(1) ? b.concat({k.unsqueeze({0}), v.unsqueeze({0})}, 0) : nullptr};
}

Values import_attention(Call& call) {
  const Expr packed = plus_input(call, call.input(0).apply(op::kMatMul, {call.input(1)}), 2);
  return attend_packed(call, packed, call.optional_input(3), call.optional_input(4), call.optional_input(5));
}

Values import_multi_head_attention(Call& call) {
  Builder& b = call.b;
  const auto heads = [&](int i) {
    Expr x = call.input(i);
    if (i > 0 && x->rank() == 4) return x;  // Projected by an earlier call.
    if (x->rank() != 3) fail("packed queries, keys and values are not supported");
    if (call.has_input(3)) x = x + gather(call.input(3), call(iota(b, x.dim(2))) + call.input(0).dim(2) * i);
    x = split_heads(x, call.positive("num_heads"));
    return i > 0 && call.has_input(5 + i) ? call(b.concat({call.input(5 + i), x}, 2)) : x;
  };
  const Expr q = heads(0), k = heads(1), v = heads(2);
  return {attend(call, q, k, v, call.optional_input(4), call.optional_input(5)), k, v};
}

Expr real_product(const Quantized& a, const Quantized& b, Call& call) {
  const Expr sums = integer_product(call(a.values), a.zero_point, call(b.values), b.zero_point);
  return sums.cast(a.scale->dtype()) * (call(a.scale) * b.scale);
}

Quantized quantized_inputs(Call& call, int values, int scale, int zero_point) {
  return {call.input(values), call.input(scale), call.optional_input(zero_point)};
}

Value* import_dynamic_quantize_matmul(Call& call) {
  return plus_input(call, real_product(quantize_dynamically(call.input(0)), quantized_inputs(call, 1, 2, 3), call), 4);
}

Value* import_matmul_integer_to_float(Call& call) {
  return plus_input(call, real_product(quantized_inputs(call, 0, 2, 4), quantized_inputs(call, 1, 3, 5), call), 6);
}

Values import_quantized_attention(Call& call) {
  const Expr packed =
      real_product(quantized_inputs(call, 0, 3, 6), quantized_inputs(call, 1, 4, 7), call) + call.input(2);
  return attend_packed(call, packed, call.optional_input(5), call.optional_input(8), nullptr);
}

/// The QLinear ops take each tensor with its scale and zero point behind it.
Expr real_input(Call& call, int position) {
  return dequantize(call.input(position), call.input(position + 1), call.optional_input(position + 2));
}

/// `scale` is the position of the output's scale. The type is that of its zero point, or else of the first input.
Value* quantized_output(Call& call, Value* real, int scale) {
  Value* zero_point = call.optional_input(scale + 1);
  return quantize(call(real), call.input(scale), zero_point, (zero_point ? zero_point : call.input(0))->dtype());
}

template <const OpDef& kOp>
Value* import_qlinear_binary(Call& call) {
  return quantized_output(call, real_input(call, 0).apply(kOp, {real_input(call, 3)}), 6);
}

Value* import_qlinear_sigmoid(Call& call) { return quantized_output(call, real_input(call, 0).apply(op::kSigmoid), 3); }

Value* import_qlinear_leaky_relu(Call& call) {
  return quantized_output(call, real_input(call, 0).apply(op::kLeakyRelu, {}, {{"alpha", call.real("alpha", 0.01F)}}),
                          3);
}

Value* import_qlinear_softmax(Call& call) {
  return quantized_output(call, softmax_of_opset(call, real_input(call, 0), call.integer("opset")), 3);
}

Value* import_qlinear_pool(Call& call) {
  const int64_t channels = call.flag("channels_last") ? -1 : 1;
  const Expr x = call(composite::move_axis(call.b, real_input(call, 0), channels, 1));
  const Expr means =
      call.has("kernel_shape") ? average_pool(call, x) : x.reduce(op::kReduceMean, axis_range(2, x->rank()), true);
  return quantized_output(call, composite::move_axis(call.b, means, 1, channels), 3);
}

Value* import_qlinear_concat(Call& call) {
  Values parts = {real_input(call, 2)};
  for (int position = 5; position < call.input_count(); position += 3) parts.push_back(real_input(call, position));
  return quantized_output(call, call.b.concat(parts, call.integer("axis")), 0);
}

Value* import_qlinear_where(Call& call) {
  return quantized_output(call, real_input(call, 1).where(call.input(0), real_input(call, 4)), 7);
}

Value* import_quantized_gemm(Call& call) {
  const auto matrix = [&](int position, std::string_view transposed) {
    return call.flag(transposed) ? call.input(position).transpose({1, 0}) : call.input(position);
  };
  const Expr sums =
      plus_input(call, integer_product(matrix(0, "transA"), call.input(2), matrix(3, "transB"), call.input(5)), 6);
  const Expr unit = call.input(1) * call.real("alpha", 1) * call.input(4);
  if (!call.has_input(7)) return sums.cast(unit->dtype()) * unit;
  return quantize(sums.cast(unit->dtype()) * (unit / call.input(7)), nullptr, call.input(8), call.input(8)->dtype());
}

/// These differ from the ops of the default domain only in the types that they came to take first.
Value* import_quantize(Call& call) { return find_import("", "QuantizeLinear")->apply(call)[0]; }
Value* import_dequantize(Call& call) { return find_import("", "DequantizeLinear")->apply(call)[0]; }

constexpr Import kImports[] = {
    direct("Gelu", op::kGelu),
    custom("BiasGelu", import_bias_gelu<false>),
    custom("FastGelu", import_bias_gelu<true>),
    custom("FusedConv", import_fused_conv),
    custom("FusedGemm", import_fused_gemm),
    custom("FusedMatMul", import_fused_matmul),
    custom("QuickGelu", import_quick_gelu),

    custom("Attention", import_attention),
    custom("EmbedLayerNormalization", import_embed_layer_norm),
    custom("MultiHeadAttention", import_multi_head_attention),
    custom("SkipLayerNormalization", import_skip_layer_norm),
    custom("SkipSimplifiedLayerNormalization", import_skip_rms_norm),

    custom("DequantizeLinear", import_dequantize),
    custom("DynamicQuantizeMatMul", import_dynamic_quantize_matmul),
    custom("MatMulIntegerToFloat", import_matmul_integer_to_float),
    custom("QAttention", import_quantized_attention),
    custom("QGemm", import_quantized_gemm),
    custom("QLinearAdd", import_qlinear_binary<op::kAdd>),
    custom("QLinearAveragePool", import_qlinear_pool),
    custom("QLinearConcat", import_qlinear_concat),
    custom("QLinearGlobalAveragePool", import_qlinear_pool),
    custom("QLinearLeakyRelu", import_qlinear_leaky_relu),
    custom("QLinearMul", import_qlinear_binary<op::kMul>),
    custom("QLinearSigmoid", import_qlinear_sigmoid),
    custom("QLinearSoftmax", import_qlinear_softmax),
    custom("QLinearWhere", import_qlinear_where),
    custom("QuantizeLinear", import_quantize),
};

}  // namespace

constinit const ImportTable kMicrosoftImports = kImports;

}  // namespace assay::onnx
