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
  if (inner == nullptr || !inner->op().has(Trait::view)) return declined("no view comes first");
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

/// A constant that broadcasts into `to`, shaped to meet the same elements in `from`; no tensor if there is none.
Tensor before_view(const Tensor& constant, const Shape& from, const Shape& to) {
  if (constant.size() == 1) return constant.reshaped({});
  const auto varying = std::ranges::find(constant.dims(), constant.size());
  if (varying == constant.dims().end()) return {};
  const auto stride_of = [](const Shape& shape, int64_t axes_behind) {
    return Shape(std::vector<Dim>(shape.dims().end() - axes_behind, shape.dims().end())).element_count();
  };
  const Dim stride = stride_of(to, constant.dims().end() - varying - 1);
  for (Dims dims = {constant.size()}; dims.size() <= from.dims().size(); dims.push_back(1)) {
    const int64_t axes = std::ssize(dims);
    if (from[-axes].is(constant.size()) && provably_equal(stride_of(from, axes - 1), stride)) {
      return constant.reshaped(dims);
    }
  }
  return {};
}

/// Whether `value` is a product or what was applied to one: there, an elementwise op is almost free.
bool follows_product(const Value* value) {
  for (int steps = 0; steps < 4 && value->producer() && value->only_user(); ++steps) {
    const Node& node = *value->producer();
    if (node.is(op::kMatMul) || node.is(op::kConv) || node.is(op::kConvTranspose)) return true;
    if (!node.op().has(Trait::elementwise)) break;
    value = node.input(node.input(0)->known() && node.inputs().size() > 1 ? 1 : 0);
  }
  return false;
}

/// Brings a bias or an activation next to its MatMul or Conv.
Outcome sink_view(const Node& node, Patch& patch) {
  if (!node.op().has(Trait::elementwise)) return declined("the op is not elementwise");
  const auto variable = std::ranges::find(node.inputs(), nullptr, &Value::known);
  const Node* view = variable != node.inputs().end() && (*variable)->only_user() ? (*variable)->producer() : nullptr;
  if (view == nullptr || !view->op().has(Trait::view) || !follows_product(view->input(0))) {
    return declined("no view lies between it and a product");
  }
  Values inputs = node.inputs(), view_inputs = view->inputs();
  for (Value*& input : inputs) {
    if (input == view->output()) {
      input = view->input(0);
      continue;
    }
    const bool fits = input->known() && broadcasts_into(input->shape(), view->output()->shape());
    const Tensor moved =
        fits ? before_view(*input->known(), view->input(0)->shape(), view->output()->shape()) : Tensor();
    if (!moved) return declined("an operand needs the view's shape");
    input = patch.constant(moved);
  }
  view_inputs[0] = patch.add(node.op(), std::move(inputs), node.attrs);
  return patch.replace(node.output(), patch.add(view->op(), std::move(view_inputs), view->attrs));
}

constexpr Rule kRules[] = {
    rules::exact("fold-reshape-target", op::kReshape, fold_reshape_target),
    rules::exact("merge-views", op::kReshape, merge_views),
    rules::exact("merge-views", op::kSqueeze, merge_views),
    rules::exact("merge-views", op::kUnsqueeze, merge_views),
    {.name = "sink-view", .apply = sink_view},
};

}  // namespace

constinit rules::List rules::kFoldShapes = kRules;

}  // namespace assay
