#include <algorithm>

#include "passes/driver.h"
#include "passes/loop_edit.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

bool is_unused(const Value* value) { return value->uses().empty(); }

Outcome remove_dead_node(const Node& node, Patch& patch) {
  return is_dead(node) ? patch.replace(node, {}) : declined("the node is needed");
}

/// Marks the values of a Loop's body that its condition, its effects or a used result depend on, in any iteration.
std::vector<bool> find_live_values(const Node& loop) {
  const Graph& body = *loop.regions[0];
  const LoopLayout layout(loop);
  Values pending = {body.outputs()[0]};
  for (const Value* result : loop.outputs()) {
    if (is_unused(result)) continue;
    pending.push_back(body.outputs()[result->position() + 1]);
    if (result->position() < layout.carried) pending.push_back(body.inputs()[layout.carried_input(result->position())]);
  }
  std::vector<bool> is_live(body.value_capacity()), is_visited(body.node_capacity());
  const auto visit = [&](const Node& node) {
    if (!is_visited[node.id()]) pending.insert(pending.end(), node.inputs().begin(), node.inputs().end());
    is_visited[node.id()] = true;
  };
  for (const Node* node : body.nodes()) {
    if (node->contains(Trait::effect)) visit(*node);
  }
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (is_live[value->id()]) continue;
    is_live[value->id()] = true;
    if (value->producer()) visit(*value->producer());
    const int carried = value->position() - layout.carried_input(0);
    if (value->is_input() && carried >= 0 && carried < layout.carried) {
      pending.push_back(body.outputs()[layout.carried_output(carried)]);
    }
  }
  return is_live;
}

Outcome prune_loop(const Node& loop, Patch& patch) {
  const Values& arguments = loop.regions[0]->inputs();
  const LoopLayout layout(loop);
  const std::vector<bool> is_live = find_live_values(loop);
  const auto is_needed = [&](const Value* argument) { return is_live[argument->id()]; };
  if (std::all_of(arguments.begin() + 1, arguments.end(), is_needed) &&
      std::none_of(loop.outputs().begin() + layout.carried, loop.outputs().end(), is_unused)) {
    return declined("every input and result is needed");
  }
  LoopEdit edit(loop, patch);
  for (int i = 0; i < layout.carried; ++i) {
    if (!is_needed(arguments[layout.carried_input(i)])) edit.drop_carried(i);
  }
  for (int i = 0; i < layout.scans; ++i) {
    if (is_unused(loop.output(layout.carried + i))) edit.drop_scan(i);
  }
  return edit.finish();
}

Outcome prune_if(const Node& node, Patch& patch) {
  const auto is_unused_input = [](const Regions& regions, int position) {
    return is_unused(regions[0]->inputs()[position]) && is_unused(regions[1]->inputs()[position]);
  };
  const int inputs = static_cast<int>(node.inputs().size()) - 1;
  bool has_unused = std::ranges::any_of(node.outputs(), is_unused);
  for (int i = 0; i < inputs; ++i) has_unused |= is_unused_input(node.regions, i);
  if (!has_unused) return declined("every input and result is needed");

  Regions regions;
  for (const auto& original : node.regions) {
    Graph& region = *regions.emplace_back(original->clone());
    Values outputs;
    for (const Value* result : node.outputs()) {
      if (!is_unused(result)) outputs.push_back(region.outputs()[result->position()]);
    }
    region.set_outputs(std::move(outputs));
    region.erase_dead_nodes();
  }
  Values operands = node.inputs();
  for (int i = inputs - 1; i >= 0; --i) {
    if (!is_unused_input(regions, i)) continue;
    for (const auto& region : regions) region->remove_input(i);
    operands.erase(operands.begin() + 1 + i);
  }
  const Node* pruned = patch.add_node(op::kIf, std::move(operands), {}, std::move(regions));
  Values results;
  size_t next = 0;
  for (const Value* result : node.outputs()) results.push_back(is_unused(result) ? nullptr : pruned->output(next++));
  return patch.replace(node, results);
}

constexpr Rule kRules[] = {
    {.name = "remove-dead-node", .apply = remove_dead_node},
    rules::exact("prune-loop", op::kLoop, prune_loop),
    rules::exact("prune-if", op::kIf, prune_if),
};

}  // namespace

constinit rules::List rules::kDeadCode = kRules;

}  // namespace assay
