#include "runtime/loops.h"

#include <algorithm>
#include <unordered_map>

#include "core/control_flow.h"
#include "core/ops/ops.h"
#include "passes/rewrite.h"
#include "runtime/batching.h"

namespace assay {
namespace {

// What a split may stack between its parts: this much in all, or this many times what the loop reads and writes.
constexpr double kStackedBytes = 64 << 20;
constexpr double kStackedGrowth = 8;

using Bindings = std::unordered_map<const Value*, Value*>;

bool is_heavy(const Node& node) { return node.op().flops != nullptr || node.is(op::kLoop); }
bool must_stay(const Node& node) { return node.contains(Trait::effect) || node.contains(Trait::random); }

Values part_of(const Values& values, int begin, int count) {
  return {values.begin() + begin, values.begin() + begin + count};
}

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// By value: whether `wanted` depends on it, looking no further back than the values that are bound.
std::vector<bool> needed_for(const Graph& body, Values wanted, const Bindings& bound = {}) {
  std::vector<bool> needed(body.value_capacity());
  while (!wanted.empty()) {
    const Value* value = wanted.back();
    wanted.pop_back();
    if (needed[value->id()]) continue;
    needed[value->id()] = true;
    if (value->producer() && !bound.contains(value)) wanted = joined(std::move(wanted), value->producer()->inputs());
  }
  return needed;
}

// The dependences within one Loop's body, and the means to build loops from parts of it.
class Body {
 public:
  explicit Body(const Node& loop) : loop(loop), graph(*loop.regions[0]), layout(loop) {
    std::vector<bool> inputs(graph.inputs().size());
    std::fill_n(inputs.begin() + 1, layout.carried, true);
    is_recurrent = dependents_of(graph, inputs);
    std::fill_n(inputs.begin(), 1 + layout.carried + layout.sliced, true);
    varies = dependents_of(graph, inputs);
  }

  Values scans() const { return part_of(graph.outputs(), layout.scan_output(0), layout.scans); }
  Values carried_results() const { return part_of(graph.outputs(), layout.carried_output(0), layout.carried); }

  // The values that cross from the part `first` (by value) to the rest, if heavy work that varies lies on the side
  // that is to be moved, and stacking them is affordable.
  Values frontier(const std::vector<bool>& first, bool moves_first) const {
    bool gains = false;
    Values crossing;
    for (Value* value : graph.values()) {
      if (!varies[value->id()]) continue;
      const Node* producer = value->producer();
      gains |= producer && is_heavy(*producer) && first[value->id()] == moves_first;
      const auto is_in_rest = [&](Use use) {
        if (use.node == &graph.sink()) return moves_first;
        return use.node->outputs().empty() ? moves_first : !first[use.node->output()->id()];
      };
      const bool is_given = value->is_input() && !is_recurrent[value->id()];
      if (first[value->id()] && !is_given && std::any_of(value->uses().begin(), value->uses().end(), is_in_rest)) {
        crossing.push_back(value);
      }
    }
    return gains && is_affordable(crossing) ? crossing : Values();
  }

  // A loop like this one that gives `wanted` as scans, after the carried values if it `recurs`.
  // The values `given` are not computed, but sliced from `stacks`.
  Values rebuild(Builder& outer, bool recurs, const Values& given, const Values& stacks, const Values& wanted) const {
    LoopInputs inputs{loop.input(0), nullptr, part_of(loop.inputs(), 2, recurs ? layout.carried : 0),
                      joined(part_of(loop.inputs(), 1 + layout.slice_input(0), layout.sliced), stacks)};
    return outer.loop(inputs, [&](Builder& inner, const LoopArguments& arguments) {
      Bindings bound = {{graph.inputs()[0], arguments.iteration}};
      for (int i = 0; recurs && i < layout.carried; ++i)
        bound[graph.inputs()[layout.carried_input(i)]] = arguments.carried[i];
      for (int i = 0; i < layout.sliced; ++i) bound[graph.inputs()[layout.slice_input(i)]] = arguments.slices[i];
      for (size_t i = 0; i < given.size(); ++i) bound[given[i]] = arguments.slices[layout.sliced + i];
      for (int i = layout.invariant_input(0); i < std::ssize(graph.inputs()); ++i)
        bound[graph.inputs()[i]] = loop.input(i + 1);

      const Values carried = recurs ? carried_results() : Values();
      const Values results = copy_part(inner, bound, joined(carried, wanted), recurs);
      const int count = static_cast<int>(carried.size());
      return LoopResults{nullptr, part_of(results, 0, count), {results.begin() + count, results.end()}};
    });
  }

  Values with_checks(Values values) const {
    for (const Node* node : graph.nodes()) {
      if (node->outputs().empty()) values = joined(std::move(values), node->inputs());
    }
    return values;
  }

  const Node& loop;
  const Graph& graph;
  const LoopLayout layout;
  std::vector<bool> is_recurrent, varies;

 private:
  bool is_affordable(const Values& crossing) const {
    const auto bytes = [](const Values& values) {
      double total = 0;
      for (const Value* value : values) {
        if (!value->type().is_static()) continue;
        total += static_cast<double>(element_count(value->shape().static_dims())) * size_of(value->dtype());
      }
      return total;
    };
    if (!std::all_of(crossing.begin(), crossing.end(), [](const Value* value) { return value->type().is_static(); })) {
      return false;
    }
    const Dim trips = loop.input(0)->fact.element();
    const double streamed = bytes(part_of(graph.inputs(), layout.slice_input(0), layout.sliced)) + bytes(scans());
    return bytes(crossing) <= kStackedGrowth * streamed ||
           (trips.is_known() && bytes(crossing) * static_cast<double>(trips.value()) <= kStackedBytes);
  }

  Values copy_part(Builder& builder, Bindings& bound, const Values& wanted, bool keeps_checks) const {
    const std::vector<bool> needed = needed_for(graph, keeps_checks ? with_checks(wanted) : wanted, bound);
    const auto copies_of = [&](const Values& values) {
      Values copies;
      for (const Value* value : values)
        copies.push_back(value->is_constant() ? builder.constant(*value->known()) : bound.at(value));
      return copies;
    };
    for (const Node* node : graph.nodes()) {
      const auto is_missing = [&](const Value* output) { return needed[output->id()] && !bound.contains(output); };
      const Values& outputs = node->outputs();
      if (outputs.empty() ? !keeps_checks : std::none_of(outputs.begin(), outputs.end(), is_missing)) continue;
      const Values copies = add_like(builder, *node, copies_of(node->inputs()), node->attrs);
      for (size_t i = 0; i < copies.size(); ++i) bound.emplace(outputs[i], copies[i]);
    }
    return copies_of(wanted);
  }
};

bool is_splittable(const Node& loop) {
  const auto stays = [](const Node* node) { return !node->outputs().empty() && must_stay(*node); };
  const std::vector<Node*> nodes = loop.regions[0]->nodes();
  return is_counted(loop) && LoopLayout(loop).carried > 0 && std::none_of(nodes.begin(), nodes.end(), stays);
}

Values hoistable(const Body& body) {
  std::vector<bool> is_free = body.is_recurrent;
  is_free.flip();
  // A Split stays with the recurrence, whose fused kernels read its parts in place.
  for (const Node* node : body.graph.nodes()) {
    const auto feeds_recurrence = [&](const Value* part) {
      const Node* user = part->only_user();
      return user && !user->outputs().empty() && body.is_recurrent[user->output()->id()];
    };
    if (!node->is(op::kSplit) || !std::all_of(node->outputs().begin(), node->outputs().end(), feeds_recurrence))
      continue;
    for (const Value* part : node->outputs()) is_free[part->id()] = false;
  }
  return body.frontier(is_free, true);
}

Values sinkable(const Body& body) {
  std::vector<bool> is_core = needed_for(body.graph, body.with_checks(body.carried_results()));
  for (const Value* input : body.graph.inputs()) is_core[input->id()] = true;
  for (const Node* node : body.graph.nodes()) {
    const Values& outputs = node->outputs();
    const bool any =
        std::any_of(outputs.begin(), outputs.end(), [&](const Value* output) { return is_core[output->id()]; });
    for (const Value* output : outputs) is_core[output->id()] = any;
  }
  Values crossing = body.frontier(is_core, false);
  // A scan that is part of the recurrence passes through the second loop.
  for (Value* scan : crossing.empty() ? Values() : body.scans()) {
    if (!is_core[scan->id()] || !body.is_recurrent[scan->id()]) continue;
    if (std::find(crossing.begin(), crossing.end(), scan) == crossing.end()) crossing.push_back(scan);
  }
  return crossing;
}

Outcome split_loop(const Node& loop, Patch& patch) {
  if (!is_splittable(loop)) return declined("it can stop early, carries nothing, or has effects");
  const Body body(loop);
  if (const Values early = hoistable(body); !early.empty()) {
    const Values stacks = body.rebuild(patch, false, {}, {}, early);
    return patch.replace(loop, body.rebuild(patch, true, early, stacks, body.scans()));
  }
  const Values late = sinkable(body);
  if (late.empty()) return declined("all heavy work is part of the recurrence");
  const Values first = body.rebuild(patch, true, {}, {}, late);
  const Values stacks(first.begin() + body.layout.carried, first.end());
  return patch.replace(
      loop, joined(part_of(first, 0, body.layout.carried), body.rebuild(patch, false, late, stacks, body.scans())));
}

std::string how_it_runs(const Node& loop) {
  if (has_independent_iterations(loop)) {
    return "in parallel, and merged into batches where shapes are static: no iteration needs another's result";
  }
  if (!is_counted(loop)) return "in sequence: its condition may end it after any iteration";
  const int carried = LoopLayout(loop).carried;
  std::string how =
      fmt::format("in sequence: it carries {} value{} between iterations", carried, carried == 1 ? "" : "s");
  const Body body(loop);
  for (const Node* node : body.graph.nodes()) {
    if (!is_splittable(loop)) break;
    if (!is_heavy(*node) || node->outputs().empty()) continue;
    const int id = node->output()->id();
    if (body.varies[id] && !body.is_recurrent[id])
      return how + "; work that needs none of them runs first, in parallel";
  }
  return how;
}

void describe(const Graph& graph, int depth, std::vector<LoopDescription>& descriptions) {
  for (const Node* node : graph.nodes()) {
    if (node->is(op::kLoop)) descriptions.push_back({std::string(node->name()), depth, how_it_runs(*node)});
    for (const auto& region : node->regions) describe(*region, depth + node->is(op::kLoop), descriptions);
  }
}

}  // namespace

bool has_independent_iterations(const Node& loop) { return is_counted(loop) && LoopLayout(loop).carried == 0; }

void split_loops(Graph& graph) {
  static constexpr Rule kRules[] = {{.name = "split-loop", .root = &op::kLoop, .apply = split_loop}};
  apply_rules(graph, kRules);
}

std::vector<LoopDescription> describe_loops(const Graph& graph) {
  std::vector<LoopDescription> descriptions;
  describe(graph, 0, descriptions);
  return descriptions;
}

}  // namespace assay
