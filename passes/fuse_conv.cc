#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "core/signature.h"
#include "passes/match.h"
#include "passes/permutation.h"
#include "passes/rules.h"

namespace assay {
namespace {

/// `(y - mean) * factor + shift`, per channel.
struct ChannelMap {
  explicit ChannelMap(int64_t channels) : mean(channels), factor(channels, 1), shift(channels) {}
  std::vector<double> mean, factor, shift;
};

/// The Conv or ConvTranspose behind `value`, if its constants may be changed for that value's only user.
const Node* adjustable_conv(const Value* value) {
  const Node* conv = value->producer();
  if (conv == nullptr || (!conv->is(op::kConv) && !conv->is(op::kConvTranspose)) || !value->only_user()) return nullptr;
  const bool has_constants = conv->input(1)->known() && (conv->inputs().size() == 2 || conv->input(2)->known());
  return has_constants && is_wide_float(value->dtype()) && value->shape()[1].is_known() &&
                 !conv->attrs.flag("channels_last")
             ? conv
             : nullptr;
}

/// Multiplies each of `factors.size()` equal runs of the weights. Returns no tensor if a product is not finite.
template <class T>
Tensor scale_runs(const Tensor& weights, const std::vector<double>& factors) {
  Tensor scaled(weights.dtype(), weights.dims());
  const int64_t length = weights.size() / std::ssize(factors);
  std::vector<uint8_t> is_finite(factors.size());
  parallel_for(std::ssize(factors), static_cast<double>(length), [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run) {
      const std::byte* __restrict from = weights.bytes() + run * length * sizeof(T);  // Perhaps misaligned.
      T* __restrict to = scaled.mutable_data<T>() + run * length;
      const auto factor = static_cast<T>(factors[run]);
      int faults = 0;
      for (int64_t i = 0; i < length; ++i) {
        T weight;
        std::memcpy(&weight, from + i * sizeof(T), sizeof(T));
        to[i] = weight * factor;
        faults |= !(std::abs(to[i]) <= std::numeric_limits<T>::max());
      }
      is_finite[run] = faults == 0;
    }
  });
  return std::ranges::count(is_finite, 0) == 0 ? scaled : Tensor();
}

Tensor scale_filters(const Node& conv, const std::vector<double>& per_channel) {
  const Tensor& weights = *conv.input(1)->known();
  std::vector<double> factors = per_channel;
  if (conv.is(op::kConvTranspose)) {
    const int64_t inputs_per_group = weights.dim(0) / conv.attrs.integer("groups", 1), filters = weights.dim(1);
    factors.resize(weights.dim(0) * filters);
    for (int64_t i = 0; i < std::ssize(factors); ++i) {
      factors[i] = per_channel[i / filters / inputs_per_group * filters + i % filters];
    }
  }
  return with_float(weights.dtype(), [&]<class T>() { return scale_runs<T>(weights, factors); });
}

bool is_finite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.to_vector<double>(), [](double number) { return std::isfinite(number); });
}

Outcome absorb(const Node& conv, const ChannelMap& map, const Node& user, Patch& patch) {
  Value* weights = conv.input(1);
  if (weights->known()->size() == 0) return declined("there are no weights");
  const auto is_zero = [](double number) { return number == 0; };
  Values inputs = conv.inputs();
  if (inputs.size() > 2 || !std::ranges::all_of(map.shift, is_zero) || !std::ranges::all_of(map.mean, is_zero)) {
    std::vector<double> bias =
        inputs.size() > 2 ? inputs[2]->known()->to_vector<double>() : std::vector<double>(map.mean.size());
    for (size_t c = 0; c < bias.size(); ++c) bias[c] = (bias[c] - map.mean[c]) * map.factor[c] + map.shift[c];
    inputs.resize(3);
    inputs[2] = patch.constant(Tensor::of({std::ssize(bias)}, bias, weights->dtype()));
    if (!is_finite(*inputs[2]->known())) return declined("the bias would not be finite");
  }
  if (std::ranges::any_of(map.factor, [](double factor) { return factor != 1; })) {
    if (weights->uses().size() > 1) return declined("other nodes share the weights");
    const Tensor scaled = scale_filters(conv, map.factor);
    if (!scaled) return declined("a weight would not be finite");
    inputs[1] = patch.constant(scaled);
  }
  return patch.replace(user.output(), patch.add(conv.op(), std::move(inputs), conv.attrs));
}

Outcome fuse_batch_norm(const Node& node, Patch& patch) {
  const Node* conv = adjustable_conv(node.input(0));
  if (conv == nullptr || !node.output()->shape().has_rank()) return declined("the input is no Conv of its own");
  if (normalize_axis(node.attrs.integer("axis", 1), node.output()->rank()) != 1) return declined("the axis is another");
  if (!std::all_of(node.inputs().begin() + 1, node.inputs().end(), [](const Value* v) { return v->known(); })) {
    return declined("a parameter is not constant");
  }
  const auto parameter = [&](int i) { return node.input(i)->known()->to_vector<double>(); };
  ChannelMap map(0);
  map.factor = parameter(1);
  map.shift = parameter(2);
  map.mean = parameter(3);
  const std::vector<double> variance = parameter(4);
  for (size_t c = 0; c < variance.size(); ++c) map.factor[c] /= std::sqrt(variance[c] + node.attrs.real("epsilon"));
  return absorb(*conv, map, node, patch);
}

/// One number per channel, if `operand` is a constant that varies along no other axis of `y`.
std::optional<std::vector<double>> per_channel(const Value* operand, const Shape& y) {
  const Tensor* known = operand->known();
  if (known == nullptr || !broadcasts_into(operand->shape(), y)) return std::nullopt;
  if (known->size() == 1) return std::vector<double>(y[1].value(), known->item<double>());
  const int axis = known->rank() - y.rank() + 1;
  if (axis < 0 || known->dim(axis) != known->size() || !y[1].is(known->size())) return std::nullopt;
  return known->to_vector<double>();
}

Outcome fuse_arithmetic(const Node& node, Patch& patch) {
  const int side = node.input(0)->known() && (node.is(op::kAdd) || node.is(op::kMul)) ? 1 : 0;
  const Node* conv = adjustable_conv(node.input(side));
  if (conv == nullptr) return declined("the operand is no Conv of its own");
  const std::optional<std::vector<double>> numbers = per_channel(node.input(1 - side), conv->output()->shape());
  if (!numbers) return declined("the other operand is not one constant per channel");
  // Merged into a bias, a tiny number would no longer guard a logarithm, and a huge one no longer round.
  const std::optional<double> shift = node.is(op::kAdd) || node.is(op::kSub) ? uniform_number(node.input(1 - side)) : 0;
  if (shift && *shift != 0 && !is_moderate(*shift)) return declined("the number may be there for its rounding");
  ChannelMap map(std::ssize(*numbers));
  (node.is(op::kAdd) ? map.shift : node.is(op::kSub) ? map.mean : map.factor) = *numbers;
  if (node.is(op::kDiv))
    std::ranges::transform(*numbers, map.factor.begin(), [](double divisor) { return 1 / divisor; });
  return absorb(*conv, map, node, patch);
}

/// A channels-last image is padded before the Transpose that leads to its Conv.
Outcome fuse_pad(const Node& conv, Patch& patch) {
  const std::optional<Dims> permutation = permutation_of(conv.input(0));
  const Node* pad = (permutation ? conv.input(0)->producer() : &conv)->input(0)->producer_if(op::kPad);
  if (pad == nullptr || pad->attrs.text("mode", "constant") != "constant" || uniform_number(pad->input(2)) != 0) {
    return declined("the input is not padded with zeros");
  }
  const std::optional<Dims> added = pad->input(1)->fact.ints();
  const size_t rank = pad->output()->shape().dims().size();
  if (!added || rank < 3 || conv.attrs.has("auto_pad") || conv.attrs.flag("channels_last")) {
    return declined("the pads are not fixed");
  }
  Dims pads = conv.attrs.integers("pads", Dims(2 * (rank - 2)));
  for (size_t i = 0, spatial = 0; i < added->size(); ++i) {
    const int64_t amount = (*added)[permutation ? i - i % rank + (*permutation)[i % rank] : i];
    if (amount < 0 || amount > INT32_MAX || (i % rank < 2 && amount > 0)) return declined("it crops, or pads channels");
    if (i % rank >= 2 && spatial < pads.size()) pads[spatial++] += amount;
  }
  // A Conv may skip its own padding, whereas zero times infinity is NaN.
  if (!conv.input(1)->known() || !is_finite(*conv.input(1)->known())) return declined("a weight may not be finite");
  Values inputs = conv.inputs();
  inputs[0] = permutation ? patch.transpose(pad->input(0), *permutation) : pad->input(0);
  return patch.replace(conv.output(),
                       patch.add(op::kConv, std::move(inputs), Attributes(conv.attrs).set({"pads", pads})));
}

constexpr Rule kRules[] = {
    rules::inexact("fuse-conv-batch-norm", op::kBatchNorm, fuse_batch_norm),
    rules::inexact("fuse-conv-arithmetic", op::kAdd, fuse_arithmetic),
    rules::inexact("fuse-conv-arithmetic", op::kSub, fuse_arithmetic),
    rules::inexact("fuse-conv-arithmetic", op::kMul, fuse_arithmetic),
    rules::inexact("fuse-conv-arithmetic", op::kDiv, fuse_arithmetic),
    rules::inexact("fuse-pad-conv", op::kConv, fuse_pad),
};

}  // namespace

constinit rules::List rules::kFuseConv = kRules;

}  // namespace assay
