#include <algorithm>
#include <unordered_map>

#include "passes/loop_edit.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

Outcome inline_known_branch(const Node& node, Patch& patch) {
  const Dim condition = node.input(0)->fact.element();
  if (!condition.is_known()) return declined("the condition is unknown");
  const Graph& taken = *node.regions[condition.is(0) ? 1 : 0];
  return patch.replace(node, patch.graph().inline_graph(taken, {node.inputs().begin() + 1, node.inputs().end()}));
}

Outcome bypass_branches(const Node& node, Patch& patch) {
  Outcome outcome = declined("the branches differ in every result");
  for (Value* result : node.outputs()) {
    const Value* a = node.regions[0]->outputs()[result->position()];
    const Value* b = node.regions[1]->outputs()[result->position()];
    if (!result->uses().empty() && a->is_input() && b->is_input() && outer_value(node, *a) == outer_value(node, *b)) {
      outcome = patch.replace(result, outer_value(node, *a));
    }
  }
  return outcome;
}

Outcome remove_idle_loop(const Node& loop, Patch& patch) {
  const Dim trips = loop.input(0)->fact.element();
  if (!loop.input(1)->fact.element().is(0) && !(trips.is_known() && trips.value() <= 0)) {
    return declined("the loop may run");
  }
  const LoopLayout layout(loop);
  Values results(loop.inputs().begin() + 2, loop.inputs().begin() + 2 + layout.carried);
  for (int i = 0; i < layout.scans; ++i) {
    const Type& step = loop.regions[0]->outputs()[layout.scan_output(i)]->type();
    if (!step.is_static()) return declined("the shape of an empty scan is not known yet");
    results.push_back(patch.constant(empty_scan(step)));
  }
  return patch.replace(loop, results);
}

/// A body that assigns some other value changes it, since with no trips the initial one stays.
bool stays_initial(const Node& loop, int carried) {
  const LoopLayout layout(loop);
  const Value* argument = loop.regions[0]->inputs()[layout.carried_input(carried)];
  const Value* next = loop.regions[0]->outputs()[layout.carried_output(carried)];
  if (next == argument) return true;
  return is_invariant(loop, *next) &&
         same_value(next->is_constant() ? next : outer_value(loop, *next), outer_value(loop, *argument));
}

Outcome uncarry_invariants(const Node& loop, Patch& patch) {
  const LoopLayout layout(loop);
  const auto needs_loop = [&](const Value* result) {
    return !result->uses().empty() &&
           (result->position() >= layout.carried || !stays_initial(loop, result->position()));
  };
  if (may_not_end(loop) && std::ranges::none_of(loop.outputs(), needs_loop)) return declined("the loop may not end");
  std::optional<LoopEdit> edit;
  for (int i = 0; i < layout.carried; ++i) {
    if (!stays_initial(loop, i)) continue;
    if (!edit) edit.emplace(loop, patch);
    const Value* argument = loop.regions[0]->inputs()[layout.carried_input(i)];
    Value* initial = outer_value(loop, *argument);
    edit->replace(argument, edit->add_invariant(initial));
    edit->drop_carried(i, initial);
  }
  return edit ? edit->finish() : declined("every carried value may change");
}

Outcome merge_loop_inputs(const Node& loop, Patch& patch) {
  const LoopLayout layout(loop);
  const Values& arguments = loop.regions[0]->inputs();
  std::optional<LoopEdit> edit;
  std::unordered_map<const Value*, const Value*> first_slice, first_whole;
  for (int i = layout.slice_input(0); i < std::ssize(arguments); ++i) {
    auto& first = i < layout.invariant_input(0) ? first_slice : first_whole;
    const auto [entry, is_new] = first.emplace(outer_value(loop, *arguments[i]), arguments[i]);
    if (is_new) continue;
    if (!edit) edit.emplace(loop, patch);
    edit->replace(arguments[i], edit->copy_of(entry->second));
  }
  return edit ? edit->finish() : declined("no value is passed twice");
}

bool cannot_fail(const Node& node) {
  if (node.is(op::kShapeOf) || node.is(op::kListLength)) return true;
  if (node.outputs().size() == 1 && !node.output()->fact.partial.empty() && node.is(op::kGather)) return true;
  const auto is_static = [](const Value* value) { return value->type().is_static(); };
  if (!std::ranges::all_of(node.inputs(), is_static) || !std::ranges::all_of(node.outputs(), is_static)) return false;
  if (node.op().has(Trait::elementwise)) {
    const bool divides = node.is(op::kDiv) || node.is(op::kFloorDiv) || node.is(op::kMod) || node.is(op::kFloorMod);
    return is_float(node.output()->dtype()) || !(divides || node.is(op::kPow));
  }
  if (node.op().has(Trait::view) || node.is(op::kSlice)) {
    return std::all_of(node.inputs().begin() + 1, node.inputs().end(), [](const Value* v) { return v->known(); });
  }
  return node.is(op::kTranspose) || node.is(op::kConcat) || node.is(op::kMatMul);
}

/// The nodes that compute the same in every iteration, and that may run even if the loop does not.
/// Lists stay, since the rules for them look for their makers nearby.
std::vector<const Node*> find_hoistable(const Node& loop, std::vector<bool>& is_hoisted) {
  const auto is_fixed = [&](const Value* value) {
    return value->producer() ? is_hoisted[value->producer()->id()] : is_invariant(loop, *value);
  };
  std::vector<const Node*> nodes;
  for (const Node* node : loop.regions[0]->nodes()) {
    if (!std::ranges::all_of(node->inputs(), is_fixed) || node->contains(Trait::random | Trait::effect)) continue;
    if (std::ranges::any_of(node->outputs(), [](const Value* output) { return output->type().is_list; })) continue;
    if (!surely_runs(loop) && !cannot_fail(*node)) continue;
    is_hoisted[node->id()] = true;
    nodes.push_back(node);
  }
  return nodes;
}

Outcome hoist_invariants(const Node& loop, Patch& patch) {
  const Graph& body = *loop.regions[0];
  std::vector<bool> is_hoisted(body.node_capacity());
  const std::vector<const Node*> nodes = find_hoistable(loop, is_hoisted);
  if (nodes.empty()) return declined("each node depends on the iteration, or may fail");

  LoopEdit edit(loop, patch);
  Values outside(body.value_capacity());
  for (const Node* node : nodes) {
    Values inputs;
    for (const Value* input : node->inputs()) {
      if (outside[input->id()] == nullptr) outside[input->id()] = value_outside(loop, *input, patch);
      inputs.push_back(outside[input->id()]);
    }
    const Node* copy = patch.graph().add_copy(*node, std::move(inputs));
    for (const Value* output : node->outputs()) {
      outside[output->id()] = copy->output(output->position());
      if (std::ranges::all_of(output->uses(), [&](Use use) { return is_hoisted[use.node->id()]; })) continue;
      edit.replace(output, edit.add_invariant(outside[output->id()]));
    }
  }
  return edit.finish();
}

constexpr Rule kRules[] = {
    rules::exact("inline-known-branch", op::kIf, inline_known_branch),
    rules::exact("bypass-branches", op::kIf, bypass_branches),
    rules::exact("remove-idle-loop", op::kLoop, remove_idle_loop),
    rules::exact("uncarry-invariants", op::kLoop, uncarry_invariants),
    rules::exact("merge-loop-inputs", op::kLoop, merge_loop_inputs),
    rules::exact("hoist-invariants", op::kLoop, hoist_invariants),
};

}  // namespace

constinit rules::List rules::kControlFlow = kRules;

}  // namespace assay
