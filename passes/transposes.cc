#include "passes/transposes.h"

#include <algorithm>
#include <numeric>

#include "core/signature.h"
#include "passes/match.h"
#include "passes/permutation.h"
#include "passes/rules.h"

namespace assay {
namespace {

// Beyond these, moving a Transpose is more likely to cost than to save.
constexpr size_t kMaxSharers = 16;
constexpr int64_t kMaxConstantElements = 1 << 22;

/// Whether the axes that are not of length 1 keep their order, so that no element moves.
bool moves_only_unit_axes(const Shape& shape, const Dims& permutation) {
  int64_t last = -1;
  for (const int64_t axis : permutation) {
    if (shape[axis].is(1)) continue;
    if (axis < last) return false;
    last = axis;
  }
  return true;
}

Dims unit_axes(const std::vector<Dim>& lengths) {
  Dims axes;
  for (int64_t axis = 0; axis < std::ssize(lengths); ++axis) {
    if (lengths[axis].is(1)) axes.push_back(axis);
  }
  return axes;
}

/// `x` under a shape that differs from its own only in axes of length 1.
Value* with_unit_axes(Builder& builder, Value* x, const std::vector<Dim>& lengths) {
  if (Value* reshaped = reshape_by_constant(builder, x, lengths)) return reshaped;
  return builder.unsqueeze(builder.squeeze(x, unit_axes(x->shape().dims())), unit_axes(lengths));
}

Outcome simplify_transpose(const Node& node, Patch& patch) {
  const std::optional<Dims> permutation = permutation_of(node.output());
  if (!permutation) return declined("the node does not fit its input");
  Value* x = node.input(0);
  if (std::ranges::is_sorted(*permutation)) return patch.replace(node.output(), x);
  if (const std::optional<Dims> first = permutation_of(x)) {
    return patch.replace(node.output(), patch.transpose(x->producer()->input(0), permuted(*first, *permutation)));
  }
  if (!moves_only_unit_axes(x->shape(), *permutation)) return declined("elements move");
  return patch.replace(node.output(), with_unit_axes(patch, x, node.output()->shape().dims()));
}

bool may_pass_transposes(const OpDef& op) {
  const auto is_root = [&](const Rule& rule) { return rule.root == &op; };
  return op.has(Trait::elementwise) || std::ranges::any_of(transpose_rules(), is_root) ||
         std::ranges::any_of(reordering_transpose_rules(), is_root);
}

/// Whether the Transpose behind `value` can be expected to vanish, rather than be doubled, once it has moved.
bool is_movable(const Value* value) {
  return value->uses().size() <= kMaxSharers &&
         std::ranges::all_of(value->uses(), [](Use use) { return may_pass_transposes(use.node->op()); });
}

std::optional<Dims> movable_permutation(const Value* value) {
  return value->producer_if(op::kTranspose) && is_movable(value) ? permutation_of(value) : std::nullopt;
}

/// What gives `operand` when it is transposed, if that costs nothing at run time; else null. A lower rank is raised.
Value* before_transpose(Builder& builder, Value* operand, const Dims& permutation) {
  if (permutation_of(operand) == permutation) return operand->producer()->input(0);
  if (!operand->shape().has_rank()) return nullptr;
  if (operand->rank() == 0) return operand;
  Shape shape = operand->shape();
  shape.dims().insert(shape.dims().begin(), permutation.size() - shape.rank(), 1);
  const Dims back = inverted(permutation);
  const bool only_reshapes = moves_only_unit_axes(shape, back);
  if (const Tensor* known = operand->known(); known && (only_reshapes || known->size() <= kMaxConstantElements)) {
    const Dims dims = shape.static_dims();
    return builder.constant(only_reshapes ? known->reshaped(permuted(dims, back))
                                          : compute(op::kTranspose, {known->reshaped(dims)}, {{"perm", back}}));
  }
  return only_reshapes ? with_unit_axes(builder, operand, permuted(shape.dims(), back)) : nullptr;
}

/// Applies the node's op to other inputs, and transposes each result.
Outcome transpose_after(const Node& node, Patch& patch, Values inputs, Attributes attrs, const Dims& permutation) {
  Values results = patch.add_node(node.op(), std::move(inputs), std::move(attrs))->outputs();
  for (Value*& result : results) result = patch.transpose(result, permutation);
  return patch.replace(node, results);
}

Outcome transpose_after_all(const Node& node, Patch& patch, Attributes attrs, const Dims& permutation) {
  Values inputs;
  for (Value* operand : node.inputs()) {
    if (operand->shape().dims().size() > permutation.size()) return declined("an operand has more axes");
    inputs.push_back(before_transpose(patch, operand, permutation));
    if (inputs.back() == nullptr) return declined("an operand would need a Transpose of its own");
  }
  return transpose_after(node, patch, std::move(inputs), std::move(attrs), permutation);
}

Outcome sink_through_elementwise(const Node& node, Patch& patch) {
  if (!node.op().has(Trait::elementwise)) return declined("the op is not elementwise");
  for (const Value* operand : node.inputs()) {
    const std::optional<Dims> permutation = movable_permutation(operand);
    // A small operand must not hand its Transpose to a large result.
    if (permutation && unit_axes(operand->shape().dims()) == unit_axes(node.output()->shape().dims())) {
      return transpose_after_all(node, patch, node.attrs, *permutation);
    }
  }
  return declined("no operand of full size is transposed");
}

Attributes with_mapped_axis(const Node& node, const Dims& permutation, int64_t fallback) {
  const int axis = normalize_axis(node.attrs.integer("axis", fallback), static_cast<int>(permutation.size()));
  return Attributes(node.attrs).set({"axis", permutation[axis]});
}

Outcome sink_through_concat(const Node& node, Patch& patch) {
  for (const Value* part : node.inputs()) {
    if (const std::optional<Dims> permutation = movable_permutation(part)) {
      return transpose_after_all(node, patch, with_mapped_axis(node, *permutation, 0), *permutation);
    }
  }
  return declined("no part is transposed");
}

/// A node whose first input is transposed, as it will be once the Transpose has moved behind it.
struct Sinking {
  const Node& node;
  Patch& patch;
  Dims permutation;
  Values inputs = node.inputs();
  Attributes attrs = node.attrs;

  int rank() const { return static_cast<int>(permutation.size()); }

  int64_t map_axis_attribute(int64_t fallback) {
    attrs = with_mapped_axis(node, permutation, fallback);
    return attrs.integer("axis");
  }
  std::optional<Dims> map_axes_input(size_t position) {
    const std::optional<Dims> axes = position < inputs.size() ? known_axes(inputs[position], rank()) : std::nullopt;
    if (!axes) return std::nullopt;
    Dims mapped = permuted(permutation, *axes);
    inputs[position] = patch.i64s(mapped);
    return mapped;
  }
  /// Takes axes of the untransposed input out of the permutation.
  void drop_axes(const Dims& axes) {
    std::erase_if(permutation, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
    for (int64_t& axis : permutation) axis -= std::ranges::count_if(axes, [&](int64_t gone) { return gone < axis; });
  }
  Outcome finish() { return transpose_after(node, patch, std::move(inputs), std::move(attrs), permutation); }
};

template <Outcome (*kMove)(Sinking&)>
Outcome sink(const Node& node, Patch& patch) {
  std::optional<Dims> permutation = movable_permutation(node.input(0));
  if (!permutation) return declined("the input is not transposed, or other users need that");
  Sinking sinking{node, patch, std::move(*permutation)};
  sinking.inputs[0] = node.input(0)->producer()->input(0);
  return kMove(sinking);
}

Outcome past_batch_norm(Sinking& sinking) {
  sinking.map_axis_attribute(1);
  return sinking.finish();
}

Outcome past_split(Sinking& sinking) {
  sinking.map_axis_attribute(0);
  return sinking.finish();
}

Outcome past_softmax(Sinking& sinking) {
  const int last = sinking.rank() - 1;
  if (sinking.map_axis_attribute(-1) == sinking.permutation[last] && sinking.permutation[last] != last) {
    return declined("the op would leave the last axis, where it is fastest");
  }
  return sinking.finish();
}

Outcome past_slice(Sinking& sinking) {
  return sinking.map_axes_input(3) ? sinking.finish() : declined("the axes are unknown");
}

/// Pad and Tile take one or two numbers per axis.
Outcome past_per_axis_numbers(Sinking& sinking) {
  const std::optional<Dims> numbers = sinking.inputs[1]->fact.ints();
  const size_t rank = sinking.permutation.size();
  if (!numbers || rank == 0 || numbers->size() % rank != 0) return declined("the numbers are unknown");
  Dims moved(numbers->size());
  for (size_t i = 0; i < moved.size(); ++i) moved[i - i % rank + sinking.permutation[i % rank]] = (*numbers)[i];
  sinking.inputs[1] = sinking.patch.i64s(moved);
  return sinking.finish();
}

Outcome past_resize(Sinking& sinking, std::string_view mode) {
  if (sinking.attrs.text("mode", "nearest") != mode) return declined("it resizes in another mode");
  Dims axes(sinking.rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes = sinking.attrs.integers("axes", axes);
  for (int64_t& axis : axes) axis = sinking.permutation[normalize_axis(axis, sinking.rank())];
  sinking.attrs.set({"axes", axes});
  return sinking.finish();
}
Outcome past_nearest_resize(Sinking& sinking) { return past_resize(sinking, "nearest"); }
Outcome past_linear_resize(Sinking& sinking) { return past_resize(sinking, "linear"); }

/// Squeeze too, which never keeps its axes.
Outcome past_reduction(Sinking& sinking) {
  const std::optional<Dims> axes = sinking.map_axes_input(1);
  if (!axes) return declined("the axes are unknown");
  if (!sinking.attrs.flag("keep_dims")) sinking.drop_axes(*axes);
  return sinking.finish();
}

Outcome past_arg_reduction(Sinking& sinking) {
  const int64_t axis = sinking.map_axis_attribute(0);
  if (!sinking.attrs.flag("keep_dims")) sinking.drop_axes({axis});
  return sinking.finish();
}

Outcome past_gather(Sinking& sinking) {
  const Shape& indices = sinking.inputs[1]->shape();
  if (sinking.attrs.integer("batch_dims", 0) != 0 || !indices.has_rank() || indices.rank() > 1) {
    return declined("the indices add axes");
  }
  const int64_t axis = sinking.map_axis_attribute(0);
  if (indices.rank() == 0) sinking.drop_axes({axis});
  return sinking.finish();
}

/// The new axes stay where they are, and the others move between them as before.
Outcome past_unsqueeze(Sinking& sinking) {
  const Shape& shape = sinking.node.output()->shape();
  const std::optional<Dims> added = shape.has_rank() ? known_axes(sinking.inputs[1], shape.rank()) : std::nullopt;
  if (!added) return declined("the axes are unknown");
  Dims widened(shape.rank());
  std::iota(widened.begin(), widened.end(), 0);
  Dims old_axes = widened;
  std::erase_if(old_axes, [&](int64_t axis) { return std::ranges::count(*added, axis) > 0; });
  for (size_t i = 0; i < old_axes.size(); ++i) widened[old_axes[i]] = old_axes[sinking.permutation[i]];
  sinking.permutation = widened;
  return sinking.finish();
}

Outcome past_shape_of(Sinking& sinking) {
  Patch& patch = sinking.patch;
  Value* shape = patch.add(op::kShapeOf, sinking.inputs, sinking.attrs);
  return patch.replace(sinking.node.output(), patch.add(op::kGather, {shape, patch.i64s(sinking.permutation)}));
}

constexpr Rule exact(const OpDef& root, rules::Apply apply) { return rules::exact("sink-transpose", root, apply); }

constexpr Rule reordering(const OpDef& root, rules::Apply apply) {
  return rules::inexact("sink-transpose-past-sum", root, apply);
}

constexpr Rule kExactRules[] = {
    rules::exact("simplify-transpose", op::kTranspose, simplify_transpose),
    {.name = "sink-transpose", .apply = sink_through_elementwise},
    exact(op::kConcat, sink_through_concat),
    exact(op::kBatchNorm, sink<past_batch_norm>),
    exact(op::kSplit, sink<past_split>),
    exact(op::kSlice, sink<past_slice>),
    exact(op::kPad, sink<past_per_axis_numbers>),
    exact(op::kTile, sink<past_per_axis_numbers>),
    exact(op::kResize, sink<past_nearest_resize>),
    exact(op::kSqueeze, sink<past_reduction>),
    exact(op::kUnsqueeze, sink<past_unsqueeze>),
    exact(op::kGather, sink<past_gather>),
    exact(op::kArgMax, sink<past_arg_reduction>),
    exact(op::kArgMin, sink<past_arg_reduction>),
    exact(op::kShapeOf, sink<past_shape_of>),
};

constexpr Rule kReorderingRules[] = {
    reordering(op::kReduceSum, sink<past_reduction>),  reordering(op::kReduceMean, sink<past_reduction>),
    reordering(op::kReduceProd, sink<past_reduction>), reordering(op::kReduceMax, sink<past_reduction>),
    reordering(op::kReduceMin, sink<past_reduction>),  reordering(op::kSoftmax, sink<past_softmax>),
    reordering(op::kLogSoftmax, sink<past_softmax>),   reordering(op::kResize, sink<past_linear_resize>),
};

}  // namespace

std::span<const Rule> transpose_rules() { return kExactRules; }
std::span<const Rule> reordering_transpose_rules() { return kReorderingRules; }

}  // namespace assay
