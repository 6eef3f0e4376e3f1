#include <algorithm>

#include "passes/match.h"
#include "passes/permutation.h"
#include "passes/rules.h"

namespace assay {
namespace {

Outcome fuse_bias(const Node& add, Patch& patch) {
  for (const Value* product : add.inputs()) {
    const Node* matmul = product->producer_if(op::kMatMul);
    if (matmul == nullptr || matmul->inputs().size() > 2 || !product->only_user() || !is_float(product->dtype()))
      continue;
    Value* bias = other_input(add, product);
    const Shape &weights = matmul->input(1)->shape(), &shape = bias->shape();
    // An attention mask has the shape of a bias too, but belongs with its Softmax.
    if (weights.dims().size() < 2 || (weights.rank() > 2 && !bias->known())) continue;
    if (!broadcasts_into(shape, product->shape()) || !provably_equal(shape.element_count(), product->shape()[-1]))
      continue;
    if (shape.rank() == 0 || !provably_equal(shape[-1], product->shape()[-1])) continue;
    if (shape.rank() > 1) bias = patch.reshape(bias, {-1});
    return patch.replace(add.output(),
                         patch.add(op::kMatMul, {matmul->input(0), matmul->input(1), bias}, matmul->attrs));
  }
  return declined("no operand is a product of its own, with the other a vector along its last axis");
}

bool swaps_last_two_axes(const Value* value) {
  std::optional<Dims> permutation = permutation_of(value);
  if (!permutation || permutation->size() < 2) return false;
  std::iter_swap(permutation->end() - 1, permutation->end() - 2);
  return std::ranges::is_sorted(*permutation);
}

Outcome fuse_transpose(const Node& matmul, Patch& patch) {
  for (const int side : {0, 1}) {
    if (!swaps_last_two_axes(matmul.input(side))) continue;
    Values inputs = matmul.inputs();
    inputs[side] = inputs[side]->producer()->input(0);
    const std::string_view flag = side == 0 ? "transpose_a" : "transpose_b";
    Attributes attrs = matmul.attrs;
    attrs.flag(flag) ? attrs.erase(flag) : attrs.set({flag, true});
    return patch.replace(matmul.output(), patch.add(op::kMatMul, std::move(inputs), std::move(attrs)));
  }
  return declined("no operand has just its last two axes swapped");
}

/// TensorFlow and GPT-2 flatten the leading axes for a product, and restore them after it.
Outcome remove_flattening(const Node& restore, Patch& patch) {
  const Node* matmul = restore.input(0)->only_user() ? restore.input(0)->producer_if(op::kMatMul) : nullptr;
  const Node* flatten = matmul ? matmul->input(0)->producer_if(op::kReshape) : nullptr;
  if (!flatten || matmul->attrs.flag("transpose_a") || !matmul->input(1)->shape().has_rank(2)) {
    return declined("it does not follow a product of flattened rows");
  }
  Values inputs = matmul->inputs();
  inputs[0] = flatten->input(0);
  Shape shape = inputs[0]->shape();
  if (shape.dims().size() < 2 || !provably_equal(shape[-1], flatten->output()->shape()[-1])) {
    return declined("the rows change their length");
  }
  shape.dims().back() = matmul->output()->shape()[-1];
  if (!provably_equal(shape, restore.output()->shape()) &&
      !provably_equal(shape, Shape(restore.input(1)->fact.partial))) {
    return declined("other leading axes are restored");
  }
  return patch.replace(restore.output(), patch.add(op::kMatMul, std::move(inputs), matmul->attrs));
}

constexpr Rule kRules[] = {
    rules::inexact("fuse-matmul-bias", op::kAdd, fuse_bias),
    rules::inexact("fuse-matmul-transpose", op::kMatMul, fuse_transpose),
    rules::inexact("remove-flattening", op::kReshape, remove_flattening),
};

}  // namespace

constinit rules::List rules::kFuseMatMul = kRules;

}  // namespace assay
