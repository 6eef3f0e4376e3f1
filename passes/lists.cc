// Reads of a list whose content is plain become reads of tensors. ListUnstack stands for "a list that is a tensor".
#include <algorithm>
#include <numeric>

#include "passes/counting.h"
#include "passes/list_facts.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

/// The length as an i64 scalar, if the list's maker tells it; else null.
Value* length_of(Builder& builder, Value* list) {
  const Node* maker = unwritten_list(list, Writes::in_place)->producer();
  if (maker == nullptr) return nullptr;
  if (maker->is(op::kListReserve)) return builder.cast(builder.as_scalar(maker->input(0)), DType::i64);
  if (maker->is(op::kListUnstack)) return builder.dim_of(maker->input(0), 0);
  return maker->is(op::kListSplit) ? builder.dim_of(maker->input(1), 0) : nullptr;
}

/// The elements of a list that is made and written at fixed positions; null for those that are not set.
std::optional<Values> trace_elements(Builder& builder, Value* list) {
  std::vector<const Node*> writes;
  const Node* maker = list->producer();
  for (; maker && (maker->is(op::kListSet) || maker->is(op::kListInsert)); maker = maker->input(0)->producer()) {
    if (std::ssize(writes) == kMaxTraced) return std::nullopt;
    writes.push_back(maker);
  }
  if (maker == nullptr || (!maker->is(op::kListReserve) && !maker->is(op::kListSplit))) return std::nullopt;
  const Dim length = maker->is(op::kListReserve) ? maker->input(0)->fact.element() : maker->input(1)->shape()[0];
  if (!length.is_known() || length.value() < 0 || length.value() > kMaxTraced) return std::nullopt;
  Values elements(length.value());
  if (maker->is(op::kListSplit)) {
    elements = builder.add_node(op::kSplit, maker->inputs(), {{"axis", maker->attrs.integer("axis", 0)}})->outputs();
  }

  for (auto next = writes.rbegin(); next != writes.rend(); ++next) {
    const Node& write = **next;
    const bool inserts = write.is(op::kListInsert);
    const Dim index =
        inserts && write.inputs().size() == 2 ? std::ssize(elements) : write.input(inserts ? 2 : 1)->fact.element();
    const int64_t end = write.attrs.flag("grow") ? kMaxTraced : std::ssize(elements) + inserts;
    if (!index.is_known() || index.value() < 0 || index.value() >= end) return std::nullopt;
    if (inserts) {
      elements.insert(elements.begin() + index.value(), write.input(1));
    } else {
      elements.resize(std::max(std::ssize(elements), index.value() + 1));
      elements[index.value()] = write.input(2);
    }
  }
  return elements;
}

/// The traced elements at `indices` (all, if there are none), provided that each is set and there is at least one.
std::optional<Values> trace_set_elements(Builder& builder, Value* list, const std::optional<Dims>& indices) {
  std::optional<Values> elements = trace_elements(builder, list);
  if (elements && indices) {
    Values chosen;
    for (const int64_t i : *indices) chosen.push_back(i >= 0 && i < std::ssize(*elements) ? (*elements)[i] : nullptr);
    elements = chosen;
  }
  return elements && !elements->empty() && std::ranges::count(*elements, nullptr) == 0 ? elements : std::nullopt;
}

Value* stack(Builder& builder, Values elements) {
  for (Value*& element : elements) element = builder.unsqueeze(element, {0});
  return builder.concat(elements, 0);
}

/// If `indices` is 0, 1, 2 and so on, its length.
Value* counting_up_to(Builder& builder, Value* indices) {
  if (const std::optional<Dims> known = indices->fact.ints()) {
    Dims counting(known->size());
    std::iota(counting.begin(), counting.end(), 0);
    return *known == counting ? builder.i64(std::ssize(counting)) : nullptr;
  }
  const Node* range = indices->producer_if(op::kRange);
  return range && is_all(range->input(0), 0) && is_all(range->input(2), 1) ? range->input(1) : nullptr;
}

bool is_length_of(Builder& builder, Value* number, Value* list) {
  if (const Node* measure = bare_number(number)->producer_if(op::kListLength)) {
    return unwritten_list(measure->input(0), Writes::in_place) == unwritten_list(list, Writes::in_place);
  }
  Value* length = length_of(builder, list);
  return length != nullptr && same_number(number, length);
}

Outcome fold_length(const Node& node, Patch& patch) {
  if (Value* length = length_of(patch, node.input(0))) return patch.replace(node.output(), length);
  const std::optional<Values> elements = trace_elements(patch, node.input(0));
  return elements ? patch.replace(node.output(), patch.i64(std::ssize(*elements))) : declined("the length is open");
}

Outcome read_element(const Node& node, Patch& patch) {
  if (Value* whole = unstacked(node.input(0))) {
    return patch.replace(node.output(), patch.add(op::kGather, {whole, patch.as_scalar(node.input(1))}, node.attrs));
  }
  const Dim index = node.input(1)->fact.element();
  const std::optional<Values> elements = index.is_known() ? trace_elements(patch, node.input(0)) : std::nullopt;
  if (!elements) return declined("the element is not known");
  const int64_t position =
      index.value() + (index.value() < 0 && !node.attrs.flag("strict") ? std::ssize(*elements) : 0);
  if (position < 0 || position >= std::ssize(*elements) || !(*elements)[position]) return declined("it is not set");
  return patch.replace(node.output(), (*elements)[position]);
}

Outcome stack_elements(const Node& node, Patch& patch) {
  if (Value* whole = unstacked(node.input(0))) return patch.replace(node.output(), whole);
  const std::optional<Values> elements = trace_set_elements(patch, node.input(0), std::nullopt);
  return elements ? patch.replace(node.output(), stack(patch, *elements)) : declined("the elements are not known");
}

Outcome gather_elements(const Node& node, Patch& patch) {
  Value *list = node.input(0), *indices = node.input(1);
  if (Value* count = counting_up_to(patch, indices); count && is_length_of(patch, count, list)) {
    Values inputs = node.inputs();
    inputs.erase(inputs.begin() + 1);
    return patch.replace(node.output(), patch.add(op::kListStack, inputs));
  }
  if (Value* whole = unstacked(list)) {
    return patch.replace(node.output(), patch.add(op::kGather, {whole, indices}, {{"strict", true}}));
  }
  const std::optional<Values> elements =
      indices->known() ? trace_set_elements(patch, list, indices->fact.ints()) : std::nullopt;
  return elements ? patch.replace(node.output(), stack(patch, *elements)) : declined("the elements are not known");
}

/// Joins the rows of `whole` along one of their axes.
Values join_rows(Builder& builder, Value* whole, int axis) {
  Dims order(whole->rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
  Values lengths;
  for (int i = 1; i < whole->rank(); ++i) lengths.push_back(builder.dims_of(whole, {i}));
  Value *each = lengths[axis], *count = builder.dims_of(whole, {0});
  lengths[axis] = builder.add(op::kMul, {count, each});
  return {builder.add(op::kReshape, {builder.transpose(whole, order), builder.concat(lengths, 0)}),
          builder.add(op::kBroadcast, {builder.as_scalar(each), count})};
}

Outcome concat_elements(const Node& node, Patch& patch) {
  const int64_t axis = node.attrs.integer("axis", 0);
  if (Value* whole = unstacked(node.input(0)); whole && whole->shape().has_rank()) {
    return patch.replace(node, join_rows(patch, whole, normalize_axis(axis, whole->rank() - 1)));
  }
  const std::optional<Values> elements = trace_set_elements(patch, node.input(0), std::nullopt);
  if (!elements) return declined("the elements are not known");
  Values lengths;
  for (Value* element : *elements) lengths.push_back(patch.dims_of(element, {axis}));
  return patch.replace(node, {patch.concat(*elements, axis), patch.concat(lengths, 0)});
}

Outcome scatter_all(const Node& node, Patch& patch) {
  Value* count = counting_up_to(patch, node.input(1));
  const Node* reserve = node.input(0)->producer_if(op::kListReserve);
  if (count == nullptr || reserve == nullptr) return declined("the write does not fill a new list in order");
  const bool grows_from_nothing = node.attrs.flag("grow") && is_all(reserve->input(0), 0);
  if (!grows_from_nothing && !same_number(count, reserve->input(0))) return declined("the lengths may differ");
  return patch.replace(node.output(), patch.add(op::kListUnstack, {node.input(2)}));
}

/// Otherwise the list would be made anew in each iteration.
bool is_only_read(const Value* list) {
  return std::ranges::all_of(list->uses(), [](Use use) {
    const Node& user = *use.node;
    if (user.regions.empty()) {
      return user.is(op::kListGet) || user.is(op::kListLength) || user.is(op::kListGather) || user.is(op::kListStack);
    }
    return std::ranges::all_of(user.regions,
                               [&](const auto& r) { return is_only_read(r->inputs()[use.position - 1]); });
  });
}

Outcome read_inside(const Node& node, Patch& patch) { return unstack_inside(node, patch, is_only_read); }

constexpr Rule kRules[] = {
    rules::exact("fold-list-length", op::kListLength, fold_length),
    rules::exact("read-list-element", op::kListGet, read_element),
    rules::exact("stack-list", op::kListStack, stack_elements),
    rules::exact("gather-list", op::kListGather, gather_elements),
    rules::exact("concat-list", op::kListConcat, concat_elements),
    rules::exact("scatter-whole-list", op::kListScatter, scatter_all),
    rules::exact("read-list-inside", op::kLoop, read_inside),
    rules::exact("read-list-inside", op::kIf, read_inside),
};

}  // namespace

constinit rules::List rules::kLists = kRules;

}  // namespace assay
