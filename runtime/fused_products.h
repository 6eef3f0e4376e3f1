#pragma once

#include <optional>
#include <string>

#include "core/builder.h"

/// Ops that exist only in a plan's graph: products together with the work around them. Their shapes are numbers, and
/// they take float and double.
namespace assay {

namespace op {
/// One stage, with the attributes of MatMul.
extern const OpDef kFusedMatMul;
/// One stage, with the attributes of Conv and the channels last. With `planar_input`, those of the input are first.
extern const OpDef kFusedConv;
/// The same, by Winograd's method.
extern const OpDef kWinogradConv;
/// A depthwise convolution, with its attributes. With `expands`, a pointwise stage comes before it; one may follow.
extern const OpDef kSeparableBlock;
}  // namespace op

/// One product of a fused op: `activation(product(x * scale, weights) + bias + residual)`.
struct Stage {
  Value* weights = nullptr;
  Value* bias = nullptr;
  Value* residual = nullptr;
  Value* scale = nullptr;  ///< One factor per sample and input channel, before a pointwise convolution.
  std::string activation;  ///< From `activation_of`; empty for none.
};

/// What a node of these ops consists of.
struct FusedProduct {
  /// Nothing unless the node is one of them, or a MatMul or Conv that could be.
  static std::optional<FusedProduct> of(const Node* node);
  Value* add_to(Builder& builder) const;

  const OpDef* op;
  Value* x;
  Attributes attrs;
  std::vector<Stage> stages;
};

/// The name and parameters of a node that a product can take on as its activation; else empty.
std::string activation_of(const Node& node);

}  // namespace assay
