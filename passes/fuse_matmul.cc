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

constexpr Rule kRules[] = {
    rules::inexact("fuse-matmul-bias", op::kAdd, fuse_bias),
    rules::inexact("fuse-matmul-transpose", op::kMatMul, fuse_transpose),
};

}  // namespace

constinit rules::List rules::kFuseMatMul = kRules;

}  // namespace assay
