// Activations, norms, losses, fake quantization and fused recurrent cells.
#include "formats/common/largest_finite.h"
#include "formats/common/moments.h"
#include "formats/tensorflow/op_table.h"

namespace assay::tf {
namespace {

using composite::join_dims;

Data relu6(const Call& c) { return {c[0].apply(op::kClip, {0, 6})}; }
Data elu(const Call& c) { return {c[0].apply(op::kElu, {}, {{"alpha", 1.0}})}; }
Data selu(const Call& c) { return {composite::selu(c.b, c[0])}; }
Data softsign(const Call& c) { return {composite::softsign(c.b, c[0])}; }
Data leaky_relu(const Call& c) { return {c[0].apply(op::kLeakyRelu, {}, {{"alpha", c.attrs.real("alpha", 0.2F)}})}; }
Data softmax(const Call& c) { return {c[0].apply(op::kSoftmax, {}, {{"axis", -1}})}; }
Expr log_softmax_of(Expr x) { return x.apply(op::kLogSoftmax, {}, {{"axis", -1}}); }
Data log_softmax(const Call& c) { return {log_softmax_of(c[0])}; }

Data bias_add(const Call& c) {
  const int axis = c.is_channels_last() ? -1 : 1;
  if (!merge(c[1]->shape(), Shape::of({c[0]->shape()[axis]}))) {
    fail("the bias ({}) must have one entry for each channel of {}", c[1]->type(), c[0]->type());
  }
  return {c[0] + (axis == -1 ? c[1] : composite::along_axis(c.b, c[1], axis, c[0]->rank()))};
}

Data local_response_norm(const Call& c) {
  const int64_t radius = c.attrs.integer("depth_radius", 5);
  return {composite::local_response_norm(c.b, c[0], -1, radius, radius, c.attrs.real("bias", 1),
                                         c.attrs.real("alpha", 1), c.attrs.real("beta", 0.5F))};
}

// In training, which is the default, it uses the batch's own statistics. The parameters may be wider than x.
Data fused_batch_norm(const Call& c) {
  const Expr x = c[0].cast(c[1]->dtype());
  const int64_t axis = c.is_channels_last() ? -1 : 1;
  const auto normalized = [&](Value* mean, Value* variance) {
    const Attributes attrs = {{"epsilon", c.attrs.real("epsilon", 1e-4F)}, {"axis", axis}};
    return x.apply(op::kBatchNorm, {c[1], c[2], mean, variance}, attrs).cast(c[0]->dtype());
  };
  if (!c.attrs.flag("is_training", true)) return {normalized(c[3], c[4]), c[3], c[4], Datum(), Datum(), Datum()};

  const auto [mean, variance, axes] = composite::moments_by_channel(x, axis);
  const Expr count = c.expr(c.b.dims_of(x, axes)).reduce(op::kReduceProd, {0}, false).cast(x->dtype());
  const Expr unbiased = variance * (count / (count - 1).apply(op::kMax, {1}));
  const double rate = c.attrs.real("exponential_avg_factor", 1);
  const auto running = [&](Expr old, Expr fresh) { return rate == 1 ? fresh : old * (1 - rate) + fresh * rate; };
  return {normalized(mean, variance), running(c[3], mean), running(c[4], unbiased), Datum(), Datum(), Datum()};
}

// (x, mean, variance, offset, scale), in the oldest frozen graphs.
Data global_batch_norm(const Call& c) {
  const Expr scale = c.attrs.flag("scale_after_normalization") ? c[4] : filled(c[4], 1, c[4].shape());
  return {c[0].apply(op::kBatchNorm, {scale, c[3], c[1], c[2]},
                     {{"epsilon", c.attrs.real("variance_epsilon")}, {"axis", -1}})};
}

Data cross_entropy(const Call& c) {
  const Expr logarithms = log_softmax_of(c[0].apply(op::kBroadcast, {c[1].shape()}));
  return {(-logarithms * c[1]).reduce(op::kReduceSum, {-1}, false), logarithms.apply(op::kExp) - c[1]};
}

Data sparse_cross_entropy(const Call& c) {
  const Expr logarithms = log_softmax_of(c[0]);
  const Expr own = logarithms.apply(op::kGather, {c[1]}, {{"axis", 1}, {"batch_dims", 1}, {"strict", true}});
  return {-own,
          logarithms.apply(op::kExp) - composite::one_hot(c.b, c[1], c[0].dim(1), c[0].like(1), c[0].like(0), -1)};
}

Expr round_half_up(Expr x) { return (x + 0.5).apply(op::kFloor); }

// The range is first nudged so that zero falls on a level. An empty range at zero gives zeros.
Expr fake_quantized(const Call& c, Expr low, Expr high) {
  const int64_t bits = c.attrs.integer("num_bits", 8);
  if (bits < 2 || bits > 16) fail("num_bits is {}, outside [2, 16]", bits);
  const int first = c.attrs.flag("narrow_range") ? 1 : 0, last = (1 << bits) - 1;
  const Expr step = (high - low) / (last - first), per_unit = low.like(last - first) / (high - low);
  const Expr zero_level = round_half_up((low.like(first) - low / step).apply(op::kClip, {first, last}));
  const Expr bottom = (low.like(first) - zero_level) * step, top = (low.like(last) - zero_level) * step;
  const Expr level = round_half_up((c[0].apply(op::kClip, {bottom, top}) - bottom) * per_unit);
  return low.like(0).where(low.equals(0) & high.equals(0), (level + (low.like(first) - zero_level)) * step);
}

Data fake_quant_args(const Call& c) {
  return {fake_quantized(c, c[0].like(c.attrs.real("min", -6)), c[0].like(c.attrs.real("max", 6)))};
}
Data fake_quant_vars(const Call& c) { return {fake_quantized(c, c[1], c[2])}; }

// Zero is a level, and the side of the range that needs the coarser step sets it.
Data quantize_and_dequantize(const Call& c) {
  const int64_t bits = c.size() > 3 ? c.known_int(3) : c.attrs.integer("num_bits", 8),
                axis = c.attrs.integer("axis", -1);
  if (bits < 1 || bits > 24) fail("num_bits is {}, outside [1, 24]", bits);
  const bool is_signed = c.attrs.flag("signed_input", true), is_given = c.attrs.flag("range_given", c.size() > 3);
  const int first = is_signed ? c.attrs.flag("narrow_range") - (1 << (bits - 1)) : 0,
            last = (1 << (bits - is_signed)) - 1;
  const Expr x = c[0];
  Dims axes = composite::axis_range(0, x->rank());
  std::erase(axes, axis);
  const auto bound = [&](size_t input, const OpDef& extreme) {
    return is_given ? x.like(composite::along_axis(c.b, c[input], axis, x->rank())) : x.reduce(extreme, axes, true);
  };
  const Expr low = bound(1, op::kReduceMin), high = bound(2, op::kReduceMax);
  const auto levels_per_unit = [&](int level, Expr end) {
    return (x.like(level) / end).where(end * level > 0, largest_finite(x->dtype()));
  };
  const Expr below = levels_per_unit(first, low), above = levels_per_unit(last, high), is_lopsided = below < above;
  const Expr step = (low / first).where(is_lopsided, high / last);
  const Expr clipped =
      is_given ? x.apply(op::kClip, {low.where(is_lopsided, step * first), (step * last).where(is_lopsided, high)}) : x;
  const Expr levels = clipped * below.apply(op::kMin, {above});
  return {(c.choice("round_mode", {"HALF_TO_EVEN", "HALF_UP"}, true) == 0 ? levels.apply(op::kRound)
                                                                          : round_half_up(levels)) *
          step};
}

// The `count` equal parts of the last axis of [x, h] * weights + bias.
std::vector<Expr> gates_of(Expr x, Expr h, Value* weights, Value* bias, int64_t count) {
  Builder& b = x.builder();
  const Expr all = x.like(b.concat({x, h}, 1)).apply(op::kMatMul, {weights, bias});
  std::vector<Expr> gates;
  Value* sizes = h.dim(1).apply(op::kBroadcast, {b.i64s({count})});
  for (Value* gate : b.add_node(op::kSplit, {all, sizes}, {{"axis", 1}})->outputs()) gates.push_back(x.like(gate));
  return gates;
}

// (x, h, w_ru, w_c, b_ru, b_c) -> r, u, c, h
Data gru_block_cell(const Call& c) {
  const std::vector<Expr> gates = gates_of(c[0], c[1], c[2], c[4], 2);
  const Expr reset = gates[0].apply(op::kSigmoid), update = gates[1].apply(op::kSigmoid);
  const Expr candidate = gates_of(c[0], c[1] * reset, c[3], c[5], 1)[0].apply(op::kTanh);
  return {reset, update, candidate, update * (c[1] - candidate) + candidate};
}

// One step, with the last five inputs of the node as w, wci, wcf, wco and b. Gives i, cs, f, o, ci, co and h.
// BlockLSTMV2 has its gates in the order i f c o, not i c f o, and other defaults.
Values lstm_step(const Call& c, Expr x, Expr cell, Expr h) {
  const size_t w = c.size() - 5;
  const bool is_v2 = c.node.op == "BlockLSTMV2", has_peepholes = c.attrs.flag("use_peephole");
  const auto activated = [&](Expr gate, Expr state, size_t peephole) {
    return (has_peepholes ? gate + state * c[w + peephole] : gate).apply(op::kSigmoid);
  };
  const std::vector<Expr> gates = gates_of(x, h, c[w], c[w + 4], 4);
  const Expr input = activated(gates[0], cell, 1), candidate = gates[is_v2 ? 2 : 1].apply(op::kTanh);
  const Expr forget = activated(gates[is_v2 ? 1 : 2] + c.attrs.real("forget_bias", is_v2 ? 0 : 1), cell, 2);
  Expr next = input * candidate + forget * cell;
  if (const double clip = c.attrs.real("cell_clip", is_v2 ? 0 : 3); clip > 0)
    next = next.apply(op::kClip, {-clip, clip});
  const Expr output = activated(gates[3], next, 3), squashed = next.apply(op::kTanh);
  return {input, next, forget, output, candidate, squashed, output * squashed};
}

Data lstm_block_cell(const Call& c) { return as_data(lstm_step(c, c[0], c[1], c[2])); }

// (length, x[T, B, I], cs, h, ...): steps from `length` on give zeros.
Data block_lstm(const Call& c) {
  const LoopInputs inputs{.trip_count = c[0], .carried = {c[2], c[3]}, .sliced = {c[1]}};
  const Values results = c.b.loop(inputs, [&](Builder& b, const LoopArguments& in) {
    const Values step = lstm_step(c, {b, in.slices[0]}, {b, in.carried[0]}, {b, in.carried[1]});
    return LoopResults{.carried = {step[1], step[6]}, .scans = step};
  });
  const Expr steps = c.expr(c.b.as_scalar(c[0])).cast(DType::i64);
  Value *shape = join_dims(c.b, {steps, c[3].shape()}), *pads = join_dims(c.b, {0, 0, 0, c[1].dim(0) - steps, 0, 0});
  Data outputs;
  for (size_t i = inputs.carried.size(); i < results.size(); ++i) {
    outputs.emplace_back(c.expr(results[i]).reshape_to(shape).apply(op::kPad, {pads, 0}));
  }
  return outputs;
}

constexpr std::string_view kBatchNorm = "U epsilon exponential_avg_factor data_format is_training";
constexpr std::string_view kBatchNormOutputs =
    "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3";
constexpr std::string_view kQuantize = "signed_input num_bits range_given round_mode narrow_range axis";
constexpr std::string_view kLstm = "forget_bias cell_clip use_peephole", kLstmOutputs = "i cs f o ci co h";

constexpr Mapping kOps[] = {
    {"Relu", 1, direct<op::kRelu>},
    {"Relu6", 1, relu6},
    {"LeakyRelu", 1, leaky_relu, "alpha"},
    {"Elu", 1, elu},
    {"Selu", 1, selu},
    {"Softplus", 1, direct<op::kSoftplus>},
    {"Softsign", 1, softsign},
    {"Softmax", 1, softmax},
    {"LogSoftmax", 1, log_softmax},
    {"BiasAdd", 2, bias_add, "data_format"},
    {"BiasAddV1", 2, bias_add},
    {"LRN", 1, local_response_norm, "depth_radius bias alpha beta"},
    {"FusedBatchNorm", 5, fused_batch_norm, kBatchNorm, kBatchNormOutputs},
    {"FusedBatchNormV2", 5, fused_batch_norm, kBatchNorm, kBatchNormOutputs},
    {"FusedBatchNormV3", 5, fused_batch_norm, kBatchNorm, kBatchNormOutputs},
    {"BatchNormWithGlobalNormalization", 5, global_batch_norm, "variance_epsilon scale_after_normalization"},
    {"SoftmaxCrossEntropyWithLogits", 2, cross_entropy, "", "loss backprop"},
    {"SparseSoftmaxCrossEntropyWithLogits", 2, sparse_cross_entropy, "", "loss backprop"},
    {"FakeQuantWithMinMaxArgs", 1, fake_quant_args, "min max num_bits narrow_range"},
    {"FakeQuantWithMinMaxVars", 3, fake_quant_vars, "num_bits narrow_range"},
    {"FakeQuantWithMinMaxVarsPerChannel", 3, fake_quant_vars, "num_bits narrow_range"},
    {"QuantizeAndDequantizeV2", 3, quantize_and_dequantize, kQuantize},
    {"QuantizeAndDequantizeV3", 4, quantize_and_dequantize, "signed_input range_given narrow_range axis"},
    {"QuantizeAndDequantizeV4", 3, quantize_and_dequantize, kQuantize},
    {"GRUBlockCell", 6, gru_block_cell, "", "r u c h"},
    {"LSTMBlockCell", 8, lstm_block_cell, kLstm, kLstmOutputs},
    {"BlockLSTM", 9, block_lstm, kLstm, kLstmOutputs},
    {"BlockLSTMV2", 9, block_lstm, "cell_clip use_peephole", kLstmOutputs},
};

}  // namespace

std::span<const Mapping> nn_ops() { return kOps; }

}  // namespace assay::tf
