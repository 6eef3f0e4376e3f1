#include <algorithm>

#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

/// A view that is wrong for some input must stay, so that the run reports it.
bool keeps_element_count(const Node& view) {
  return view.is(op::kUnsqueeze) ||
         provably_equal(view.input(0)->shape().element_count(), view.output()->shape().element_count());
}

/// A target that is computed from the input's own lengths becomes a constant, with 0 and -1 in it.
Outcome fold_reshape_target(const Node& node, Patch& patch) {
  const std::vector<Dim>& target = node.input(1)->fact.partial;
  if (target.empty()) return declined("the target is a constant, or nothing is known of it");
  const auto has = [&](int64_t number) { return std::ranges::count(target, Dim(number)) > 0; };
  if (has(0)) return declined("the target holds a zero already");
  if (!has(-1) && !provably_equal(Shape(target).element_count(), node.input(0)->shape().element_count())) {
    return declined("the target may not fit the input");
  }
  Value* reshaped = reshape_by_constant(patch, node.input(0), target);
  return reshaped ? patch.replace(node.output(), reshaped) : declined("no constant target means the same");
}

Outcome merge_views(const Node& node, Patch& patch) {
  const Node* inner = node.input(0)->producer();
  if (inner == nullptr || !inner->op().has(Trait::view) || inner->is(op::kBitcast))
    return declined("no view comes first");
  if (!keeps_element_count(*inner)) return declined("the first view may fail");
  Value* x = inner->input(0);
  const Shape& shape = node.output()->shape();
  if (shape.has_rank() && keeps_element_count(node)) {
    if (provably_equal(shape, x->shape())) return patch.replace(node.output(), x);
    if (Value* reshaped = reshape_by_constant(patch, x, shape.dims())) return patch.replace(node.output(), reshaped);
  }
  if (!node.is(op::kReshape) || node.attrs.flag("zero_copies")) return declined("the shape in between matters");
  return patch.replace(node.output(), patch.add(op::kReshape, {x, node.input(1)}));
}

constexpr Rule kRules[] = {
    rules::exact("fold-reshape-target", op::kReshape, fold_reshape_target),
    rules::exact("merge-views", op::kReshape, merge_views),
    rules::exact("merge-views", op::kSqueeze, merge_views),
    rules::exact("merge-views", op::kUnsqueeze, merge_views),
};

}  // namespace

constinit rules::List rules::kFoldShapes = kRules;

}  // namespace assay
