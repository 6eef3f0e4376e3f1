// Turns the lists that are left into tensors with one row per element. Each write then copies the whole tensor, so this
// is for formats that have no lists, not for running. A new list becomes the ListUnstack of zeros, each op on such a
// list moves the ListUnstack behind itself, and the rules in lists.cc remove it at the reads.
#include <algorithm>
#include <unordered_set>

#include "passes/list_facts.h"
#include "passes/loop_edit.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

Outcome replace_by_rows(Patch& patch, Value* list, Value* rows) {
  return patch.replace(list, patch.add(op::kListUnstack, {rows}));
}

/// The lists that a use hands a list on to, in the same graph, a region or the graph around. `owners` grows by the
/// regions that are entered.
Values successors(Use use, std::unordered_map<const Graph*, const Node*>& owners) {
  const Node& user = *use.node;
  if (&user == &user.graph().sink()) {
    const auto owner = owners.find(&user.graph());
    if (owner == owners.end()) return {};
    if (owner->second->is(op::kIf)) return {owner->second->output(use.position)};
    return {owner->second->output(use.position - 1), user.graph().inputs()[use.position]};
  }
  Values next;
  for (const auto& region : user.regions) {
    owners[region.get()] = &user;
    next.push_back(region->inputs()[use.position - 1]);
  }
  if (user.is(op::kLoop) && use.position - 2 < LoopLayout(user).carried) next.push_back(user.output(use.position - 2));
  if (user.regions.empty() && user.output()->type().is_list) next.push_back(user.output());
  return next;
}

/// The shape of all that is ever written to a new list, if that is provably one shape.
std::optional<Shape> written_shape(Value* list) {
  std::optional<Shape> common;
  std::unordered_map<const Graph*, const Node*> owners;
  std::unordered_set<const Value*> seen = {list};
  for (Values pending = {list}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use use : value->uses()) {
      for (Value* next : successors(use, owners)) {
        if (seen.insert(next).second) pending.push_back(next);
      }
      const Node& user = *use.node;
      if (!user.is(op::kListSet) && !user.is(op::kListInsert) && !user.is(op::kListScatter)) continue;
      const Type& written = written_element(user)->type();
      const Shape shape = user.is(op::kListScatter) ? slice_type(written).shape : written.shape;
      if (!provably_equal(shape, common.value_or(shape))) return std::nullopt;
      common = shape;
    }
  }
  return common;
}

/// A length as a vector of one i64, taken from the graph's inputs if it is a symbol; null if none has it.
Value* length_value(Builder& builder, Dim length) {
  if (length.is_known()) return builder.i64s({length.value()});
  for (Value* input : builder.graph().inputs()) {
    if (input->type().is_list) continue;
    for (int64_t axis = 0; axis < std::ssize(input->shape().dims()); ++axis) {
      if (provably_equal(input->shape()[axis], length)) return builder.dims_of(input, {axis});
    }
  }
  return nullptr;
}

/// Zeros whose first lengths are given, and the others by `rest`; null if one of those cannot be had.
Value* zeros_of(Builder& builder, DType dtype, Values lengths, const Shape& rest) {
  for (const Dim length : rest.dims()) lengths.push_back(length_value(builder, length));
  if (std::ranges::count(lengths, nullptr) > 0) return nullptr;
  return builder.add(op::kBroadcast, {builder.scalar(0, dtype), builder.concat(lengths, 0)});
}

Value* as_i64s(Builder& builder, Value* numbers) { return builder.cast(builder.reshape(numbers, {-1}), DType::i64); }

Outcome lower_reserve(const Node& node, Patch& patch) {
  Value* list = node.output();
  const std::optional<Shape> shape = is_uniform(list->shape()) ? list->shape() : written_shape(list);
  if (!shape || !is_uniform(*shape)) return declined("the elements may differ in shape");
  Value* zeros = zeros_of(patch, list->dtype(), {as_i64s(patch, node.input(0))}, *shape);
  return zeros ? replace_by_rows(patch, list, zeros) : declined("a length of the elements is not at hand");
}

Outcome lower_write(const Node& node, Patch& patch) {
  Value* rows = unstacked(node.input(0));
  if (rows == nullptr) return declined("the list is not a tensor yet");
  Value* indices = as_i64s(patch, node.input(1));
  if (node.attrs.flag("grow")) {
    Value* last = patch.add(op::kSub, {patch.dims_of(rows, {0}), patch.i64(1)});
    Value* reach = patch.add(op::kReduceMax, {patch.concat({indices, last}, 0), patch.i64s({0})});
    rows = append_zero_rows(patch, rows, patch.add(op::kSub, {reach, last}));
  }
  Value* updates = node.is(op::kListSet) ? patch.unsqueeze(node.input(2), {0}) : node.input(2);
  return replace_by_rows(
      patch, node.output(),
      patch.add(op::kScatterNDUpdate, {rows, patch.unsqueeze(indices, {1}), updates}, {{"strict", true}}));
}

Value* rows_between(Builder& builder, Value* x, Value* begin, Value* end, int64_t axis = 0) {
  return builder.add(op::kSlice, {x, begin, end, builder.i64s({axis}), builder.i64s({1})});
}

/// The position of an insertion or an erasure, checked to lie in [0, length + slack), as a vector of one i64.
Value* checked_position(Builder& builder, Value* rows, Value* index, int64_t slack) {
  Value *length = builder.dims_of(rows, {0}), *zero = builder.i64(0);
  index = as_i64s(builder, index);
  Value* position =
      builder.add(op::kSelect, {builder.add(op::kLess, {index, zero}), builder.add(op::kAdd, {index, length}), index});
  Value* end = builder.add(op::kAdd, {length, builder.i64(slack)});
  Value* fits = builder.add(
      op::kAnd, {builder.add(op::kGreaterEqual, {position, zero}), builder.add(op::kLess, {position, end})});
  builder.add_node(op::kCheck, {fits}, {{"message", "an index is outside its list"}});
  return position;
}

Outcome lower_insert(const Node& node, Patch& patch) {
  Value* rows = unstacked(node.input(0));
  if (rows == nullptr || !provably_equal(node.input(0)->shape(), node.input(1)->shape())) {
    return declined("the list is not a tensor yet, or the element may differ in shape");
  }
  Values parts = {rows, patch.unsqueeze(node.input(1), {0})};
  if (node.inputs().size() > 2) {
    Value* position = checked_position(patch, rows, node.input(2), 1);
    parts = {rows_between(patch, rows, patch.i64s({0}), position), parts[1],
             rows_between(patch, rows, position, patch.i64s({kUnlimitedTrips}))};
  }
  return replace_by_rows(patch, node.output(), patch.concat(parts, 0));
}

Outcome lower_erase(const Node& node, Patch& patch) {
  Value* rows = unstacked(node.input(0));
  if (rows == nullptr) return declined("the list is not a tensor yet");
  Value* position = checked_position(patch, rows, node.inputs().size() > 1 ? node.input(1) : patch.i64(-1), 0);
  Value* after = patch.add(op::kAdd, {position, patch.i64(1)});
  return replace_by_rows(patch, node.output(),
                         patch.concat({rows_between(patch, rows, patch.i64s({0}), position),
                                       rows_between(patch, rows, after, patch.i64s({kUnlimitedTrips}))},
                                      0));
}

/// The parts of a split differ in shape, so each read slices the whole.
Outcome lower_read_of_split(const Node& node, Patch& patch) {
  const Node* split = node.input(0)->producer_if(op::kListSplit);
  if (split == nullptr) return declined("the list is no split");
  Value *sizes = as_i64s(patch, split->input(1)), *index = as_i64s(patch, node.input(1));
  Value* end = patch.add(op::kGather, {patch.add(op::kCumSum, {sizes, patch.i64(0)}), index}, node.attrs);
  Value* begin = patch.add(op::kSub, {end, patch.add(op::kGather, {sizes, index}, node.attrs)});
  return patch.replace(node.output(),
                       rows_between(patch, split->input(0), begin, end, split->attrs.integer("axis", 0)));
}

Outcome lower_concat_of_split(const Node& node, Patch& patch) {
  const Node* split = node.input(0)->producer_if(op::kListSplit);
  if (split == nullptr || split->attrs.integer("axis", 0) != node.attrs.integer("axis", 0)) {
    return declined("the list is no split along the same axis");
  }
  return patch.replace(node, {split->input(0), as_i64s(patch, split->input(1))});
}

Outcome lower_inputs(const Node& node, Patch& patch) {
  return unstack_inside(node, patch, [](const Value*) { return true; });
}

Outcome lower_branch_results(const Node& node, Patch& patch) {
  for (Value* result : node.outputs()) {
    const int position = result->position();
    const auto is_rows = [&](const auto& region) { return unstacked(region->outputs()[position]) != nullptr; };
    if (!std::ranges::all_of(node.regions, is_rows)) continue;
    Regions regions = clone_regions(node);
    for (const auto& region : regions) {
      region->set_input(region->sink(), position, unstacked(region->outputs()[position]));
      region->erase_dead_nodes();
    }
    Values results = patch.add_node(op::kIf, node.inputs(), {}, std::move(regions))->outputs();
    results[position] = patch.add(op::kListUnstack, {results[position]});
    return patch.replace(node, results);
  }
  return declined("no result is a tensor in both branches");
}

Outcome carry_rows(const Node& loop, int carried, Patch& patch) {
  Value* initial = unstacked(loop.input(2 + carried));
  if (initial == nullptr) return declined("the list is not a tensor yet");
  const Value* argument = loop.regions[0]->inputs()[1 + carried];
  Value* next = loop.regions[0]->outputs()[1 + carried];
  if (!is_uniform(argument->shape()) && unwritten_list(next, Writes::growing) != argument) {
    return declined("the elements may come to differ in shape");
  }
  LoopEdit edit(loop, patch);
  Type type = initial->type();
  if (type.shape.has_rank()) type.shape.dims()[0] = Dim::unknown();
  Value* rows = edit.body().graph().add_input(type);
  edit.replace(argument, edit.body().add(op::kListUnstack, {rows}));
  edit.drop_carried(carried);
  const int last = edit.add_carried(initial, rows, edit.body().add(op::kListStack, {edit.copy_of(next)}));
  (void)edit.finish();
  return replace_by_rows(patch, loop.output(carried), edit.result(last));
}

/// Elements of any length, written in order and only joined afterwards, are joined as they come.
Outcome carry_joined(const Node& loop, int carried, Patch& patch) {
  const Node *write = only_write(loop, carried), *concat = loop.output(carried)->only_user();
  const Node* reserve = loop.input(2 + carried)->producer_if(op::kListReserve);
  if (!write || !reserve || filling_of(loop, *write, *reserve) != Filling::whole || !concat ||
      !concat->is(op::kListConcat)) {
    return declined("the list is not filled in order and then joined");
  }
  Type type = written_element(*write)->type();
  const int axis = normalize_axis(concat->attrs.integer("axis", 0), type.shape.rank());
  type.shape.dims()[axis] = 0;
  Value* nothing = zeros_of(patch, type.dtype, {}, type.shape);
  if (nothing == nullptr) return declined("a length of the elements is not at hand");

  LoopEdit edit(loop, patch);
  type.shape.dims()[axis] = Dim::unknown();
  Value *so_far = edit.body().graph().add_input(type), *element = edit.copy_of(written_element(*write));
  edit.drop_carried(carried);
  const int joined = edit.add_carried(nothing, so_far, edit.body().concat({so_far, element}, axis));
  const int lengths = edit.add_scan(edit.body().dim_of(element, axis));
  (void)edit.finish();
  (void)patch.replace(concat->output(0), edit.result(joined));
  return patch.replace(concat->output(1), edit.result(lengths));
}

constexpr Rule kRules[] = {
    rules::exact("lower-list-reserve", op::kListReserve, lower_reserve),
    rules::exact("lower-list-write", op::kListSet, lower_write),
    rules::exact("lower-list-write", op::kListScatter, lower_write),
    rules::exact("lower-list-insert", op::kListInsert, lower_insert),
    rules::exact("lower-list-erase", op::kListErase, lower_erase),
    rules::exact("lower-read-of-split", op::kListGet, lower_read_of_split),
    rules::exact("lower-concat-of-split", op::kListConcat, lower_concat_of_split),
    rules::exact("lower-list-inputs", op::kLoop, lower_inputs),
    rules::exact("lower-list-inputs", op::kIf, lower_inputs),
    rules::exact("lower-branch-results", op::kIf, lower_branch_results),
    rules::exact("carry-rows", op::kLoop, for_any_carried<carry_rows>),
    rules::exact("carry-joined", op::kLoop, for_any_carried<carry_joined>),
};

}  // namespace

constinit rules::List rules::kLowerLists = kRules;

}  // namespace assay
