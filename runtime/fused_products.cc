#include "runtime/fused_products.h"

#include <algorithm>
#include <charconv>

#include "core/kernels/separable.h"
#include "core/kernels/winograd.h"
#include "core/ops/ops.h"
#include "core/ops/products.h"

namespace assay {
namespace {

// A node's first input is x. Its attribute `operands` has, for each stage, the positions of these among its inputs or
// -1; `activations` has those of the stages, each followed by a comma.
constexpr Value* Stage::*kOperands[] = {&Stage::weights, &Stage::bias, &Stage::residual, &Stage::scale};

std::span<const int64_t> positions_of(const Attributes& attrs, size_t stage) {
  return std::span(attrs.integers("operands")).subspan(stage * std::size(kOperands), std::size(kOperands));
}

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

std::string_view activation_text(const Attributes& attrs, size_t stage) {
  std::string_view text = attrs.text("activations");
  for (; stage > 0; --stage) take_until(text, ',');
  return take_until(text, ',');
}

Activation parse_activation(std::string_view text, DType dtype) {
  Activation activation;
  if (text.empty()) return activation;
  const std::string_view name = take_until(text, ':');
  double parameters[2] = {};
  for (double& parameter : parameters) {
    const std::string_view number = take_until(text, ':');
    std::from_chars(number.begin(), number.end(), parameter);
  }
  if (name == "Clip") return {Activation::Bounds{parameters[0], parameters[1]}};
  activation.row = float_row(name, dtype);
  activation.row.alpha = parameters[0];
  activation.row.beta = parameters[1];
  return activation;
}

Fusion fusion_of(const Signature& signature, size_t stage = 0) {
  const std::span<const int64_t> positions = positions_of(signature.attrs, stage);
  return {positions[1], positions[2], positions[3],
          parse_activation(activation_text(signature.attrs, stage), signature.dtype(0))};
}

void infer_fused_matmul(Inference& node) {
  Inference product(op::kMatMul, node.attrs, node.inputs().first(2), {});
  op::kMatMul.infer(product);
  node.outputs = std::move(product.outputs);
}

size_t stage_count(const Attributes& attrs) { return attrs.integers("operands").size() / std::size(kOperands); }

/// The stage that the window's attributes describe. Any others are pointwise.
size_t windowed_stage(const Attributes& attrs) { return attrs.flag("expands") ? 1 : 0; }

std::vector<ConvShape> stage_shapes(const Application& node) {
  std::vector<ConvShape> shapes;
  for (size_t stage = 0; stage < stage_count(node.attrs); ++stage) {
    shapes.push_back(conv_shape(stage == windowed_stage(node.attrs) ? node.attrs : Attributes{{"channels_last", true}},
                                stage == 0 ? node.shape(0).static_dims() : shapes.back().output_dims(),
                                node.shape(positions_of(node.attrs, stage)[0]).static_dims()));
  }
  return shapes;
}

double conv_flops(const Signature& signature) {
  double flops = 0;
  for (const ConvShape& shape : stage_shapes(signature)) {
    const int64_t depth = shape.channels / shape.groups * shape.taps();
    flops += 2.0 * element_count(shape.output_dims()) * depth;
  }
  return flops;
}

Kernel prepare_winograd(const Signature& signature) {
  return conv_kernel<float>(signature, WinogradConv(stage_shapes(signature)[0]), fusion_of(signature));
}

/// A stage of a separable block, whose weights are constants.
template <class Method>
struct BlockStage {
  BlockStage(const Signature& signature, size_t stage, const ConvShape& shape)
      : filters(packed_filters(signature, positions_of(signature.attrs, stage)[0], Method(shape))),
        fusion(fusion_of(signature, stage)),
        columns(shape.filters) {}

  Epilogue<float> epilogue(Inputs inputs) const { return fusion.epilogue<float>(inputs, columns); }

  std::shared_ptr<const typename Method::Filters> filters;
  Fusion fusion;
  int64_t columns;
};

Kernel prepare_separable(const Signature& signature) {
  using Pointwise = std::optional<BlockStage<DirectConv<float>>>;
  const std::vector<ConvShape> shapes = stage_shapes(signature);
  const size_t middle = windowed_stage(signature.attrs);
  const BlockStage<DepthwiseConv<float>> depthwise(signature, middle, shapes[middle]);
  Pointwise expand, project;
  if (middle > 0) expand.emplace(signature, 0, shapes.front());
  if (middle + 1 < shapes.size()) project.emplace(signature, middle + 1, shapes.back());

  return [block = SeparableBlock(shapes[middle]), expand, depthwise, project](Inputs in, Outputs out) {
    const auto step = [&](const Pointwise& stage) {
      return stage ? SeparableBlock::Pointwise{stage->filters->data(), stage->epilogue(in)}
                   : SeparableBlock::Pointwise{};
    };
    block.run(in[0]->data<float>(), {step(expand), depthwise.filters->get(), depthwise.epilogue(in), step(project)},
              out[0]->mutable_data<float>());
  };
}

bool is_fused(const Node& node) {
  return node.is(op::kFusedMatMul) || node.is(op::kFusedConv) || node.is(op::kWinogradConv) ||
         node.is(op::kSeparableBlock);
}

bool can_be_fused(const Node& node) {
  if (!node.is(op::kMatMul) && !(node.is(op::kConv) && node.attrs.flag("channels_last"))) return false;
  const auto is_static = [](const Value* value) { return value->type().is_static(); };
  const DType dtype = node.output()->dtype();
  return (dtype == DType::f32 || dtype == DType::f64) && std::ranges::all_of(node.inputs(), is_static) &&
         is_static(node.output()) && node.input(1)->rank() > 1;
}

constexpr OpDef conv_op(std::string_view name, Kernel (*prepare)(const Signature&)) {
  return {
      .name = name,
      .inputs = "x operands...",
      .attributes = "operands activations strides dilations pads auto_pad channels_last groups planar_input expands",
      .traits = Trait::rounds | Trait::sums,
      .infer = [](Inference& node) { node.add_output(node.dtype(0), stage_shapes(node).back().output_dims()); },
      .prepare = prepare,
      .flops = conv_flops};
}

}  // namespace

constinit const OpDef op::kFusedMatMul{
    .name = "FusedMatMul",
    .inputs = "x operands...",
    .attributes = "operands activations transpose_a transpose_b",
    .traits = Trait::rounds | Trait::sums,
    .infer = infer_fused_matmul,
    .prepare = [](const Signature& signature) { return prepare_matmul(signature, fusion_of(signature)); },
    .flops = [](const Signature& signature) { return op::kMatMul.flops(signature); },
};

constinit const OpDef op::kFusedConv =
    conv_op("FusedConv", [](const Signature& signature) { return prepare_conv(signature, fusion_of(signature)); });
constinit const OpDef op::kWinogradConv = conv_op("WinogradConv", prepare_winograd);
constinit const OpDef op::kSeparableBlock = conv_op("SeparableBlock", prepare_separable);

std::optional<FusedProduct> FusedProduct::of(const Node* node) {
  if (node == nullptr) return std::nullopt;
  if (can_be_fused(*node)) {
    const Stage stage{node->input(1), node->inputs().size() > 2 ? node->input(2) : nullptr};
    return FusedProduct{
        node->is(op::kConv) ? &op::kFusedConv : &op::kFusedMatMul, node->input(0), node->attrs, {stage}};
  }
  if (!is_fused(*node)) return std::nullopt;
  FusedProduct product{&node->op(), node->input(0), node->attrs};
  for (size_t i = 0; i < stage_count(node->attrs); ++i) {
    Stage& stage = product.stages.emplace_back(Stage{.activation = std::string(activation_text(node->attrs, i))});
    for (size_t k = 0; const int64_t position : positions_of(node->attrs, i)) {
      stage.*kOperands[k++] = position < 0 ? nullptr : node->input(position);
    }
  }
  return product;
}

Value* FusedProduct::add_to(Builder& builder) const {
  Values inputs = {x};
  Dims positions;
  std::string activations;
  for (const Stage& stage : stages) {
    for (const auto operand : kOperands) {
      positions.push_back(stage.*operand ? std::ssize(inputs) : -1);
      if (stage.*operand) inputs.push_back(stage.*operand);
    }
    activations += stage.activation + ',';
  }
  return builder.add(*op, inputs, Attributes(attrs).set({"operands", positions}).set({"activations", activations}));
}

std::string activation_of(const Node& node) {
  if (node.is(op::kRelu)) return "Clip:0:inf";
  if (node.is(op::kClip)) {
    const Tensor *low = node.input(1)->known(), *high = node.input(2)->known();
    if (!low || !high || low->size() != 1 || high->size() != 1) return {};
    return fmt::format("Clip:{}:{}", low->item<double>(), high->item<double>());
  }
  for (const OpDef* op : {&op::kSigmoid, &op::kTanh, &op::kSwish, &op::kHardSwish, &op::kHardSigmoid, &op::kGelu,
                          &op::kElu, &op::kLeakyRelu, &op::kSoftplus}) {
    if (!node.is(*op)) continue;
    return fmt::format("{}:{}:{}", node.attrs.flag("tanh") ? "GeluTanh" : op->name, node.attrs.real("alpha", 0),
                       node.attrs.real("beta", 0));
  }
  return {};
}

}  // namespace assay
