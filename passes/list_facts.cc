#include "passes/list_facts.h"

#include <algorithm>

#include "passes/counting.h"
#include "passes/loop_edit.h"
#include "passes/match.h"

namespace assay {
namespace {

/// The input that a result of a Loop or an If is a written version of; else null.
Value* input_behind(const Value& result, Writes writes) {
  const Node& node = *result.producer();
  const int position = result.position() + (node.is(op::kLoop) ? 1 : 0);
  Value* common = nullptr;
  for (const auto& region : node.regions) {
    const Value* source = unwritten_list(region->outputs()[position], writes);
    if (!source->is_input() || (node.is(op::kLoop) && source->position() != position)) return nullptr;
    if (common != nullptr && common != outer_value(node, *source)) return nullptr;
    common = outer_value(node, *source);
  }
  return common;
}

/// Makes a list input of a region the tensor `whole`, which the region then unstacks.
void unstack_input(Graph& region, int position, const Type& whole) {
  Value* argument = region.inputs()[position];
  const std::vector<Use> uses(argument->uses().begin(), argument->uses().end());
  argument->fact = whole;
  argument->names.clear();
  Value* list = Builder(region).add(op::kListUnstack, {argument});
  for (const Use use : uses) region.set_input(*use.node, use.position, list);
}

}  // namespace

Value* unstacked(const Value* list) {
  const Node* unstack = list->producer_if(op::kListUnstack);
  return unstack ? unstack->input(0) : nullptr;
}

Value* written_element(const Node& write) { return write.input(write.is(op::kListInsert) ? 1 : 2); }

Value* append_zero_rows(Builder& builder, Value* rows, Value* count) {
  Value* pads = builder.concat({builder.i64s(Dims(rows->rank())), count, builder.i64s(Dims(rows->rank() - 1))}, 0);
  return builder.add(op::kPad, {rows, pads, builder.scalar(0, rows->dtype())});
}

Value* unwritten_list(Value* list, Writes writes) {
  for (int64_t steps = 0; steps < kMaxTraced && list->producer(); ++steps) {
    const Node* node = list->producer();
    const bool is_write = node->is(op::kListSet) || node->is(op::kListScatter);
    if (is_write && (writes == Writes::growing || !node->attrs.flag("grow"))) {
      list = node->input(0);
    } else if (Value* input = node->regions.empty() ? nullptr : input_behind(*list, writes)) {
      list = input;
    } else {
      break;
    }
  }
  return list;
}

bool is_uniform(const Shape& shape) { return shape.has_rank() && std::ranges::none_of(shape.dims(), &Dim::is_unknown); }

const Node* only_write(const Node& loop, int carried) {
  const LoopLayout layout(loop);
  const Value* next = loop.regions[0]->outputs()[layout.carried_output(carried)];
  const Value* argument = loop.regions[0]->inputs()[layout.carried_input(carried)];
  const Node* write = argument->only_user();
  if (!write || !(write->is(op::kListSet) || write->is(op::kListInsert) || write->is(op::kScatterNDUpdate)))
    return nullptr;
  return write->input(0) == argument && next == write->output() && next->uses().size() == 1 ? write : nullptr;
}

std::optional<Filling> filling_of(const Node& loop, const Node& write, const Node& reserve) {
  Value* length = reserve.input(0);
  if (write.is(op::kListInsert)) {
    return write.inputs().size() == 2 && is_all(length, 0) ? std::optional(Filling::whole) : std::nullopt;
  }
  const std::optional<IterationIndex> index = iteration_index(write.input(1));
  if (!index) return std::nullopt;
  const bool trips_fit = is_counted(loop) && same_number(loop.input(0), length);
  if (index->descends) {
    const bool starts_last = provably_equal(index->offset + 1, length->fact.element());
    return trips_fit && starts_last ? std::optional(Filling::backwards) : std::nullopt;
  }
  if (!index->offset.is(0)) return std::nullopt;
  return trips_fit || (write.attrs.flag("grow") && is_all(length, 0)) ? Filling::whole : Filling::part;
}

Regions clone_regions(const Node& node) {
  Regions regions;
  for (const auto& region : node.regions) regions.push_back(region->clone());
  return regions;
}

Outcome unstack_inside(const Node& node, Patch& patch, bool (*is_wanted)(const Value*)) {
  Regions regions;
  Values inputs = node.inputs();
  const int first = node.is(op::kLoop) ? LoopLayout(node).invariant_input(0) : 0;
  for (int position = first; position + 1 < std::ssize(inputs); ++position) {
    Value* whole = unstacked(inputs[position + 1]);
    const auto wants = [&](const auto& region) { return is_wanted(region->inputs()[position]); };
    if (whole == nullptr || !std::ranges::all_of(node.regions, wants)) continue;
    if (regions.empty()) regions = clone_regions(node);
    inputs[position + 1] = whole;
    for (const auto& region : regions) unstack_input(*region, position, whole->type());
  }
  if (regions.empty()) return declined("no such input is an unstacked tensor");
  for (const auto& region : regions) region->erase_dead_nodes();
  return patch.replace(node, patch.add_node(node.op(), std::move(inputs), node.attrs, std::move(regions))->outputs());
}

}  // namespace assay
