#include "runtime/lowering.h"

#include <algorithm>
#include <numeric>

#include "core/kernels/separable.h"
#include "core/kernels/winograd.h"
#include "core/ops/products.h"
#include "passes/match.h"
#include "passes/permutation.h"
#include "passes/pipeline.h"
#include "passes/transposes.h"
#include "runtime/fused_products.h"

namespace assay {
namespace {

// With more channels than this, a convolution reads its windows faster from a transposed copy.
constexpr int64_t kMaxPlanarChannels = 4;

Dims to_channels_last(int rank) {
  Dims order(rank);
  std::iota(order.begin() + 1, order.end(), 2);
  order.back() = 1;
  return order;
}

Outcome put_channels_last(const Node& node, Patch& patch) {
  if (node.attrs.flag("channels_last")) return declined("they are last");
  if (node.attrs.flag("with_indices")) return declined("the indices depend on the layout");
  if (!node.input(0)->shape().has_rank() || node.input(0)->rank() < 3) return declined("the rank is unknown");
  const Dims order = to_channels_last(node.input(0)->rank());
  Values inputs = node.inputs();
  inputs[0] = patch.transpose(inputs[0], order);
  Value* y = patch.add(node.op(), inputs, Attributes(node.attrs).set({"channels_last", true}));
  return patch.replace(node.output(), patch.transpose(y, inverted(order)));
}

ConvShape shape_of(const FusedProduct& conv) {
  return conv_shape(conv.attrs, conv.x->shape().static_dims(), conv.stages[0].weights->shape().static_dims());
}

/// What `value` is a view of, or else itself.
Value* behind_views(Value* value) {
  while (value->producer() && value->producer()->op().has(Trait::view)) value = value->producer()->input(0);
  return value;
}

/// `value` under other lengths, by way of at most one view.
Value* viewed_as(Builder& builder, Value* value, const Dims& dims) {
  return builder.reshape(behind_views(value), dims);
}

bool has_elements(Value* value) {
  return value->type().is_static() && behind_views(value)->type().is_static() && !value->shape().element_count().is(0);
}

Outcome merge_views(const Node& node, Patch& patch) {
  if (!has_elements(node.output())) return declined("the shape is open or empty");
  if (behind_views(node.output()) == node.input(0)) return declined("no view comes before");
  return patch.replace(node.output(), viewed_as(patch, node.output(), node.output()->shape().static_dims()));
}

/// The lengths under which an operand broadcasts to `to` as it does to `from`. Both hold the same number of elements.
std::optional<Dims> regrouped(Dims operand, const Dims& from, const Dims& to) {
  operand.insert(operand.begin(), from.size() - operand.size(), 1);
  if (operand == from) return to;
  const int64_t shared = std::mismatch(from.rbegin(), from.rend(), to.rbegin(), to.rend()).first - from.rbegin();
  const Dims leading(operand.begin(), operand.end() - shared);
  Dims dims(operand.end() - shared, operand.end());
  if (element_count(leading) == 1) return dims;
  if (!std::equal(leading.begin(), leading.end(), from.begin())) return std::nullopt;
  dims.insert(dims.begin(), to.begin(), to.end() - shared);
  return dims;
}

/// Merging samples and changing the layout leave views between a product and the elementwise ops after it.
Outcome sink_view(const Node& node, Patch& patch) {
  if (!node.op().has(Trait::elementwise)) return declined("the op is not elementwise");
  if (!std::ranges::all_of(node.inputs(), has_elements)) return declined("a shape is open or empty");
  const Shape& shape = node.output()->shape();
  Value* source = nullptr;
  for (Value* input : node.inputs()) {
    const Node* producer = input->shape() == shape ? behind_views(input)->producer() : nullptr;
    const bool is_product = FusedProduct::of(producer).has_value();
    if (is_product || (producer && !source && producer->op().has(Trait::elementwise))) source = behind_views(input);
    if (is_product) break;
  }
  if (!source || source->shape() == shape) return declined("no view of a product comes before");
  Values inputs;
  for (Value* input : node.inputs()) {
    const std::optional<Dims> dims =
        regrouped(input->shape().static_dims(), shape.static_dims(), source->shape().static_dims());
    if (!dims) return declined("an operand is broadcast along axes that the view changes");
    const Tensor* known = input->known();
    inputs.push_back(known ? patch.constant(known->reshaped(*dims)) : viewed_as(patch, input, *dims));
  }
  return patch.replace(node.output(), patch.reshape(patch.add(node.op(), inputs, node.attrs), shape.static_dims()));
}

/// The product that gives `value`, if it can still take on what `user` does to all of it.
std::optional<FusedProduct> open_product(const Value* value, const Node& user) {
  if (value->only_user() != &user || value->shape() != user.output()->shape()) return std::nullopt;
  std::optional<FusedProduct> product = FusedProduct::of(value->producer());
  return product && product->stages.back().activation.empty() ? product : std::nullopt;
}

Outcome fuse_activation(const Node& node, Patch& patch) {
  std::string activation = activation_of(node);
  if (activation.empty()) return declined("it is no activation");
  std::optional<FusedProduct> product = open_product(node.input(0), node);
  if (!product) return declined("no product comes before");
  product->stages.back().activation = std::move(activation);
  return patch.replace(node.output(), product->add_to(patch));
}

/// Whether `value` is a running total. Products that add to one in turn would have to wait for each other.
bool is_running_total(const Value* value) {
  if (value->only_user() == nullptr) return false;
  const std::optional<FusedProduct> product = FusedProduct::of(value->producer());
  return product ? product->stages.back().residual && product->stages.back().activation.empty()
                 : value->producer_if(op::kAdd) != nullptr;
}

Outcome fuse_addend(const Node& node, Patch& patch) {
  for (const Value* sum : node.inputs()) {
    std::optional<FusedProduct> product = open_product(sum, node);
    Value* addend = other_input(node, sum);
    if (!product || product->stages.back().residual || !addend->type().is_static()) continue;
    Stage& stage = product->stages.back();
    const Shape& shape = addend->shape();
    if (!stage.bias && shape.rank() > 0 && shape[-1] == sum->shape()[-1] && shape.element_count() == shape[-1]) {
      stage.bias = addend;
    } else if (shape == sum->shape() && !is_running_total(addend) &&
               !(product->op == &op::kFusedConv && shape_of(*product).is_depthwise())) {
      stage.residual = addend;
    } else {
      continue;
    }
    return patch.replace(node.output(), product->add_to(patch));
  }
  return declined("it adds no bias or residual to a product");
}

/// The node as a convolution that is not yet bound to a method.
std::optional<FusedProduct> plain_conv(const Node* node) {
  std::optional<FusedProduct> conv = FusedProduct::of(node);
  const bool is_plain =
      conv && conv->op == &op::kFusedConv && !conv->attrs.flag("planar_input") && !conv->stages[0].scale;
  return is_plain ? conv : std::nullopt;
}

bool is_matrix_product(const ConvShape& shape) { return shape.is_pointwise() && shape.groups == 1; }

/// The last step of squeeze-and-excitation.
Outcome fuse_channel_scale(const Node& node, Patch& patch) {
  std::optional<FusedProduct> conv = plain_conv(&node);
  const Node* mul = conv ? conv->x->producer_if(op::kMul) : nullptr;
  if (!mul || !conv->x->only_user() || !is_matrix_product(shape_of(*conv))) return declined("no scaling comes before");
  Shape per_channel = conv->x->shape();
  std::fill(per_channel.dims().begin() + 1, per_channel.dims().end() - 1, 1);
  for (Value* x : mul->inputs()) {
    if (x->shape() != conv->x->shape() || other_input(*mul, x)->shape() != per_channel) continue;
    conv->x = x;
    conv->stages[0].scale = other_input(*mul, x);
    return patch.replace(node.output(), conv->add_to(patch));
  }
  return declined("the factors are not one per sample and channel");
}

Outcome read_planes(const Node& node, Patch& patch) {
  std::optional<FusedProduct> conv = plain_conv(&node);
  if (!conv || !has_elements(conv->x)) return declined("it is no convolution");
  const ConvShape shape = shape_of(*conv);
  if (shape.channels > kMaxPlanarChannels || shape.groups != 1) return declined("there are too many channels");

  // Merged samples have more than one leading axis until the view.
  const Value* transposed = behind_views(conv->x);
  const Dims dims = conv->x->shape().static_dims(), whole = transposed->shape().static_dims();
  const int64_t sample_rank = std::ssize(dims) - 1;
  if (std::ssize(whole) < sample_rank || !std::equal(dims.begin() + 1, dims.end(), whole.end() - sample_rank)) {
    return declined("a view changes the samples");
  }
  Dims order(whole.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.end() - sample_rank, order.end() - sample_rank + 1, order.end());
  if (permutation_of(transposed) != order) return declined("no Transpose puts the channels last");
  conv->x = patch.reshape(transposed->producer()->input(0), Image(dims, true).dims(false));
  conv->attrs.set({"planar_input", true});
  return patch.replace(node.output(), conv->add_to(patch));
}

/// One of floats with constant weights, as the special methods need.
std::optional<FusedProduct> trained_conv(const Node* node) {
  std::optional<FusedProduct> conv = plain_conv(node);
  return conv && conv->x->dtype() == DType::f32 && conv->stages[0].weights->known() ? conv : std::nullopt;
}

Outcome fuse_separable_block(const Node& node, Patch& patch) {
  std::optional<FusedProduct> block = trained_conv(&node);
  if (!block || !SeparableBlock::pays(shape_of(*block))) return declined("it is no large depthwise convolution");
  Value* result = node.output();
  const std::optional<FusedProduct> before = trained_conv(block->x->producer()),
                                    after = trained_conv(result->only_user());
  if (before && block->x->only_user() && is_matrix_product(shape_of(*before)) && !before->stages[0].residual) {
    block->x = before->x;
    block->stages.insert(block->stages.begin(), before->stages[0]);
    block->attrs.set({"expands", true});
  }
  if (after && after->x == result && is_matrix_product(shape_of(*after))) {
    block->stages.push_back(after->stages[0]);
    result = result->only_user()->output();
  }
  if (block->stages.size() == 1) return declined("no pointwise convolution adjoins it");
  block->op = &op::kSeparableBlock;
  return patch.replace(result, block->add_to(patch));
}

Outcome use_winograd(const Node& node, Patch& patch) {
  std::optional<FusedProduct> conv = trained_conv(&node);
  if (!conv) return declined("it is no convolution of floats with constant weights");
  if (WinogradConv::best_tile(shape_of(*conv)) == 0) return declined("the direct method is faster");
  conv->op = &op::kWinogradConv;
  return patch.replace(node.output(), conv->add_to(patch));
}

constexpr Rule kLayoutRules[] = {
    {.name = "channels-last", .root = &op::kConv, .apply = put_channels_last},
    {.name = "channels-last", .root = &op::kConvTranspose, .apply = put_channels_last},
    {.name = "channels-last", .root = &op::kMaxPool, .apply = put_channels_last},
    {.name = "channels-last", .root = &op::kAveragePool, .apply = put_channels_last},
};

constexpr Rule kEpilogueRules[] = {
    {.name = "fuse-addend", .root = &op::kAdd, .apply = fuse_addend},
    {.name = "fuse-activation", .apply = fuse_activation},
    {.name = "sink-view-for-fusion", .apply = sink_view},
    {.name = "merge-views", .root = &op::kReshape, .apply = merge_views},
};

constexpr Rule kMethodRules[] = {
    {.name = "fuse-channel-scale", .apply = fuse_channel_scale},
    {.name = "read-planes", .apply = read_planes},
    {.name = "fuse-separable-block", .apply = fuse_separable_block},
    {.name = "winograd", .numerics = Numerics::rounds_differently, .apply = use_winograd},
};

}  // namespace

void lower_for_runtime(Graph& graph) {
  if (apply_rules(graph, kLayoutRules) == 0) return;
  std::vector<Rule> rules(transpose_rules().begin(), transpose_rules().end());
  rules.insert(rules.end(), reordering_transpose_rules().begin(), reordering_transpose_rules().end());
  apply_rules(graph, rules);
  simplify_exactly(graph);
}

void fuse_for_runtime(Graph& graph) {
  apply_rules(graph, kEpilogueRules);
  apply_rules(graph, kMethodRules);
}

}  // namespace assay
