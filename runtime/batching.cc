#include "runtime/batching.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <unordered_map>

#include "core/control_flow.h"
#include "core/ops/ops.h"

namespace assay {
namespace {

Dims dims_of(const Value* value) { return value->shape().static_dims(); }

Dims prefixed(int64_t first, Dims rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

Value* swap_leading_axes(Builder& builder, Value* x) {
  Dims permutation(x->rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[0], permutation[1]);
  return builder.transpose(x, permutation);
}

bool is_all_static(const Graph& graph) {
  const Values values = graph.values();
  return std::all_of(values.begin(), values.end(), [](const Value* value) { return value->type().is_static(); });
}

// One node of the original graph, and its inputs in the new one. Those that vary have the new first axis.
struct Site {
  Builder& builder;
  const Node& node;
  int64_t count;
  Values inputs;
  std::vector<bool> varies;

  int rank(int i = 0) const { return node.input(i)->rank(); }
  bool only_first_varies() const { return std::count(varies.begin() + 1, varies.end(), true) == 0; }
  Values emit(const Attributes& attrs) const { return add_like(builder, node, inputs, attrs); }

  // Gives an input the new axis even if it does not vary.
  void spread(int i) {
    if (!varies[i])
      inputs[i] = builder.add(op::kBroadcast, {inputs[i], builder.i64s(prefixed(count, dims_of(inputs[i])))});
    varies[i] = true;
  }
  // Keeps the new axis of an input outside those that broadcasting to `rank` adds.
  void align(int i, int rank) {
    if (!varies[i]) return;
    Dims dims = dims_of(inputs[i]);
    dims.insert(dims.begin() + 1, std::max<int64_t>(0, rank + 1 - std::ssize(dims)), 1);
    inputs[i] = builder.reshape(inputs[i], dims);
  }
  // Replaces a known input by what `change` makes of its integers.
  bool edit(int i, FunctionRef<void(Dims&)> change) {
    std::optional<Dims> values = node.input(i)->fact.ints();
    if (!values) return false;
    change(*values);
    inputs[i] =
        node.input(i)->rank() == 0 && values->size() == 1 ? builder.i64(values->front()) : builder.i64s(*values);
    return true;
  }
  Dims shifted(Dims axes) const {
    for (int64_t& axis : axes) axis = normalize_axis(axis, rank()) + 1;
    return axes;
  }
};

// A rule gives the node's outputs, in any shape that has their elements in order, or nothing if it does not apply.
using Result = std::optional<Values>;
using BatchRule = Result (*)(Site&);

Values batch_nodes(Builder& builder, const Graph& graph, const Values& inputs, const std::vector<bool>& varies,
                   const std::vector<bool>& spread_outputs, int64_t count);

Result batch_view(Site& site) { return site.only_first_varies() ? Result(Values{site.inputs[0]}) : std::nullopt; }

Result batch_elementwise(Site& site) {
  const int rank = site.node.outputs().empty() ? 0 : site.node.output()->rank();
  for (int i = 0; i < std::ssize(site.inputs); ++i) site.align(i, rank);
  return site.emit(site.node.attrs);
}

Result shift_axis(Site& site, int64_t fallback) {
  const int64_t axis = site.shifted({site.node.attrs.integer("axis", fallback)})[0];
  return site.emit(Attributes(site.node.attrs).set({"axis", axis}));
}

Result batch_along_axis(Site& site) {
  const bool has_axis = site.node.attrs.has("axis");
  if (!site.only_first_varies() || site.rank() == 0) return std::nullopt;
  if (site.node.is(op::kBatchNorm)) return shift_axis(site, 1);
  return has_axis || site.node.is(op::kTopK) ? shift_axis(site, -1) : std::nullopt;
}

Result batch_all_along_axis(Site& site) {
  for (int i = 0; i < std::ssize(site.inputs); ++i) site.spread(i);
  return shift_axis(site, 0);
}

template <int kAxesInput>
Result batch_axes_input(Site& site) {
  if (!site.only_first_varies() || !site.edit(kAxesInput, [&](Dims& axes) { axes = site.shifted(axes); }))
    return std::nullopt;
  return site.emit(site.node.attrs);
}

Result batch_transpose(Site& site) {
  return site.emit({{"perm", prefixed(0, site.shifted(site.node.attrs.integers("perm")))}});
}

Result batch_broadcast(Site& site) {
  if (!site.only_first_varies()) return std::nullopt;
  site.align(0, site.node.output()->rank());
  site.inputs[1] = site.builder.i64s(prefixed(site.count, dims_of(site.node.output())));
  return site.emit({});
}

Result batch_pad(Site& site) {
  const auto extend = [&](Dims& pads) { pads.insert(pads.insert(pads.begin(), 0) + 1 + site.rank(), 0); };
  return site.only_first_varies() && site.edit(1, extend) ? Result(site.emit(site.node.attrs)) : std::nullopt;
}

Result batch_gather(Site& site) {
  const Attributes& attrs = site.node.attrs;
  const int axis = normalize_axis(attrs.integer("axis", 0), site.rank());
  const int64_t batch_dims = attrs.integer("batch_dims", 0);
  if (batch_dims != 0 || (!site.varies[0] && axis != 0)) return std::nullopt;
  if (!site.varies[0]) return site.emit(attrs);
  return site.emit(Attributes(attrs).set({"axis", axis + 1}).set({"batch_dims", site.varies[1] ? 1 : 0}));
}

Result batch_matmul(Site& site) {
  Attributes attrs = site.node.attrs;
  if (site.varies.size() > 2 && site.varies[2]) return std::nullopt;
  if (site.rank(0) == 1 || site.rank(1) == 1) {
    // A vector times a shared matrix, on either side, becomes one row of a single product.
    const int vector = site.rank(0) == 1 ? 0 : 1, matrix = 1 - vector;
    if (site.varies[matrix] || site.rank(matrix) != 2 || (vector == 1 && site.inputs.size() > 2)) return std::nullopt;
    const bool transposed = vector == 0 ? attrs.flag("transpose_b") : !attrs.flag("transpose_a");
    if (vector == 1) std::swap(site.inputs[0], site.inputs[1]);
    return site.emit({{"transpose_b", transposed}});
  }
  for (const int i : {0, 1}) site.align(i, site.node.output()->rank());
  return site.emit(attrs);
}

// These treat the positions of their first axis apart already.
Result batch_windows(Site& site) {
  if (!site.only_first_varies() || site.node.outputs().size() > 1) return std::nullopt;
  Dims dims = dims_of(site.node.input(0));
  dims[0] *= site.count;
  site.inputs[0] = site.builder.reshape(site.inputs[0], dims);
  return site.emit(site.node.attrs);
}

Result batch_recurrent(Site& site) {
  constexpr OperandSet kPerRow = operands(0, 4, 5, 6);
  Builder& builder = site.builder;
  for (int i = 0; i < std::ssize(site.inputs); ++i) {
    if (site.varies[i] && !contains(kPerRow, i)) return std::nullopt;
  }
  for (int i = 0; i < std::ssize(site.inputs); ++i) {
    if (!contains(kPerRow, i)) continue;
    site.spread(i);
    Dims dims = dims_of(site.node.input(i));
    dims[i == 0 ? 1 : 0] *= site.count;
    site.inputs[i] = builder.reshape(i == 0 ? swap_leading_axes(builder, site.inputs[i]) : site.inputs[i], dims);
  }
  Values outputs = site.emit(site.node.attrs);
  Dims dims = dims_of(site.node.output());
  dims.insert(dims.begin() + 1, site.count);
  outputs[0] = swap_leading_axes(builder, builder.reshape(outputs[0], dims));
  return outputs;
}

// Such a body would get a loop over the runs. Batching the iterations in their turn would swap the two loops, forever.
bool may_only_be_mapped(const Graph& body, const std::vector<bool>& varies) {
  const std::vector<Node*> nodes = body.nodes();
  return nodes.size() == 1 && (nodes[0]->is(op::kLoop) || !can_batch(body, varies));
}

// The runs step together, if they all take the same number of steps.
Result batch_loop(Site& site) {
  const Graph& body = *site.node.regions[0];
  const LoopLayout layout(site.node);
  std::vector<bool> varies(site.varies.begin() + 1, site.varies.end()), dependents;
  for (bool grew = true; grew;) {
    dependents = dependents_of(body, varies);
    grew = false;
    for (int i = 0; i < layout.carried; ++i) {
      if (varies[layout.carried_input(i)] || !dependents[body.outputs()[layout.carried_output(i)]->id()]) continue;
      varies[layout.carried_input(i)] = grew = true;
    }
  }
  if (site.varies[0] || site.varies[1] || dependents[body.outputs()[0]->id()] || !is_all_static(body))
    return std::nullopt;
  if (layout.carried == 0 && may_only_be_mapped(body, varies)) return std::nullopt;

  LoopInputs inputs{site.inputs[0], site.inputs[1]};
  std::vector<bool> spread_outputs(body.outputs().size(), true);
  spread_outputs[0] = false;
  for (int i = 0; i < layout.carried; ++i) {
    if (varies[layout.carried_input(i)]) site.spread(1 + layout.carried_input(i));
    spread_outputs[layout.carried_output(i)] = varies[layout.carried_input(i)];
    inputs.carried.push_back(site.inputs[1 + layout.carried_input(i)]);
  }
  for (int i = layout.slice_input(0); i < layout.invariant_input(0); ++i) {
    inputs.sliced.push_back(varies[i] ? swap_leading_axes(site.builder, site.inputs[1 + i]) : site.inputs[1 + i]);
  }
  site.builder.origins = site.node.origins;
  Values outputs = site.builder.loop(inputs, [&](Builder& inner, const LoopArguments& arguments) {
    Values bound(site.inputs.begin() + 1, site.inputs.end());
    bound[0] = arguments.iteration;
    std::copy(arguments.slices.begin(), arguments.slices.end(),
              std::copy(arguments.carried.begin(), arguments.carried.end(), bound.begin() + 1));
    const Values results = batch_nodes(inner, body, bound, varies, spread_outputs, site.count);
    const auto scans = results.begin() + layout.scan_output(0);
    return LoopResults{results[0], {results.begin() + 1, scans}, {scans, results.end()}};
  });
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (i >= layout.carried) {
      outputs[i] = swap_leading_axes(site.builder, outputs[i]);
    } else if (!varies[layout.carried_input(i)]) {
      outputs[i] =
          site.builder.add(op::kBroadcast, {outputs[i], site.builder.i64s(prefixed(site.count, dims_of(outputs[i])))});
    }
  }
  return outputs;
}

// Any other node is run once for each position of the new axis.
Values map_over_runs(const Site& site) {
  LoopInputs inputs{site.builder.i64(site.count)};
  for (size_t i = 0; i < site.inputs.size(); ++i) {
    if (site.varies[i]) inputs.sliced.push_back(site.inputs[i]);
  }
  site.builder.origins = site.node.origins;
  return site.builder.loop(inputs, [&](Builder& inner, const LoopArguments& arguments) {
    Values bound = site.inputs;
    for (size_t i = 0, next = 0; i < bound.size(); ++i) {
      if (site.varies[i]) bound[i] = arguments.slices[next++];
    }
    return LoopResults{.scans = add_like(inner, site.node, bound, site.node.attrs)};
  });
}

BatchRule rule_for(const OpDef& op) {
  static const std::unordered_map<const OpDef*, BatchRule> kRules = {
      {&op::kCheck, batch_elementwise},
      {&op::kSoftmax, batch_along_axis},
      {&op::kLogSoftmax, batch_along_axis},
      {&op::kLayerNorm, batch_along_axis},
      {&op::kBatchNorm, batch_along_axis},
      {&op::kArgMax, batch_along_axis},
      {&op::kArgMin, batch_along_axis},
      {&op::kTopK, batch_along_axis},
      {&op::kSplit, batch_along_axis},
      {&op::kConcat, batch_all_along_axis},
      {&op::kGatherElements, batch_all_along_axis},
      {&op::kReduceSum, batch_axes_input<1>},
      {&op::kReduceMean, batch_axes_input<1>},
      {&op::kReduceProd, batch_axes_input<1>},
      {&op::kReduceMax, batch_axes_input<1>},
      {&op::kReduceMin, batch_axes_input<1>},
      {&op::kCumSum, batch_axes_input<1>},
      {&op::kSlice, batch_axes_input<3>},
      {&op::kTranspose, batch_transpose},
      {&op::kBroadcast, batch_broadcast},
      {&op::kPad, batch_pad},
      {&op::kGather, batch_gather},
      {&op::kMatMul, batch_matmul},
      {&op::kConv, batch_windows},
      {&op::kConvTranspose, batch_windows},
      {&op::kMaxPool, batch_windows},
      {&op::kAveragePool, batch_windows},
      {&op::kRecurrent, batch_recurrent},
      {&op::kLoop, batch_loop},
  };
  if (op.has(Trait::view)) return batch_view;
  if (op.has(Trait::elementwise)) return batch_elementwise;
  const auto found = kRules.find(&op);
  return found == kRules.end() ? nullptr : found->second;
}

Result apply_rule(Site site) {
  const BatchRule rule = rule_for(site.node.op());
  return rule ? rule(site) : std::nullopt;
}

Values batch_node(const Site& site) {
  Result outputs = apply_rule(site);
  if (!outputs) outputs = map_over_runs(site);
  for (size_t i = 0; i < outputs->size(); ++i) {
    (*outputs)[i] = site.builder.reshape((*outputs)[i], prefixed(site.count, dims_of(site.node.output(i))));
  }
  return *outputs;
}

Values batch_nodes(Builder& builder, const Graph& graph, const Values& inputs, const std::vector<bool>& varies,
                   const std::vector<bool>& spread_outputs, int64_t count) {
  const std::vector<bool> dependents = dependents_of(graph, varies);
  Values copies(graph.value_capacity());
  for (size_t i = 0; i < inputs.size(); ++i) copies[graph.inputs()[i]->id()] = inputs[i];
  const auto site_of = [&](const Node& node) {
    Site site{builder, node, count};
    for (const Value* input : node.inputs()) {
      if (copies[input->id()] == nullptr) copies[input->id()] = builder.constant(*input->known());
      site.inputs.push_back(copies[input->id()]);
      site.varies.push_back(dependents[input->id()]);
    }
    return site;
  };
  for (const Node* node : graph.nodes()) {
    const Site site = site_of(*node);
    const bool is_shared = std::count(site.varies.begin(), site.varies.end(), true) == 0;
    const Values outputs = is_shared ? site.emit(node->attrs) : batch_node(site);
    for (size_t i = 0; i < outputs.size(); ++i) copies[node->output(i)->id()] = outputs[i];
  }
  Site results = site_of(graph.sink());
  for (int i = 0; i < std::ssize(results.inputs); ++i) {
    if (spread_outputs[i]) results.spread(i);
  }
  return results.inputs;
}

std::unique_ptr<Graph> with_batched_inputs(const Graph& graph, const std::vector<bool>& varies, int64_t count) {
  auto merged = std::make_unique<Graph>();
  for (size_t i = 0; i < varies.size(); ++i) {
    const Value* input = graph.inputs()[i];
    merged->add_input(varies[i] ? Fact(Type{input->dtype(), prefixed(count, dims_of(input))}) : input->fact);
  }
  return merged;
}

}  // namespace

bool can_batch(const Graph& graph, const std::vector<bool>& varies) {
  const std::vector<Node*> nodes = graph.nodes();
  const auto is_random = [](const Node* node) { return node->contains(Trait::random); };
  if (std::count(varies.begin(), varies.end(), true) == 0 || !is_all_static(graph) ||
      std::any_of(nodes.begin(), nodes.end(), is_random)) {
    return false;
  }
  if (nodes.size() != 1) return true;

  // A lone node that no rule covers would become a loop over that very node, to be batched in its turn.
  const std::unique_ptr<Graph> trial = with_batched_inputs(graph, varies, 2);
  Builder builder(*trial);
  Site site{builder, *nodes[0], 2};
  for (const Value* input : nodes[0]->inputs()) {
    site.inputs.push_back(input->is_input() ? trial->inputs()[input->position()] : builder.constant(*input->known()));
    site.varies.push_back(input->is_input() && varies[input->position()]);
  }
  return std::count(site.varies.begin(), site.varies.end(), true) == 0 || apply_rule(site).has_value();
}

std::unique_ptr<Graph> batch_graph(const Graph& graph, const std::vector<bool>& varies, int64_t count) {
  std::unique_ptr<Graph> merged = with_batched_inputs(graph, varies, count);
  Builder builder(*merged);
  const std::vector<bool> all_outputs(graph.outputs().size(), true);
  merged->set_outputs(batch_nodes(builder, graph, merged->inputs(), varies, all_outputs, count));
  return merged;
}

std::vector<bool> dependents_of(const Graph& graph, const std::vector<bool>& marked_inputs) {
  std::vector<bool> depends(graph.value_capacity());
  for (size_t i = 0; i < marked_inputs.size(); ++i) depends[graph.inputs()[i]->id()] = marked_inputs[i];
  for (const Node* node : graph.nodes()) {
    const Values& inputs = node->inputs();
    const bool any =
        std::any_of(inputs.begin(), inputs.end(), [&](const Value* input) { return depends[input->id()]; });
    for (const Value* output : node->outputs()) depends[output->id()] = any;
  }
  return depends;
}

Values add_like(Builder& builder, const Node& node, Values inputs, const Attributes& attrs) {
  Regions regions;
  for (const auto& region : node.regions) regions.push_back(region->clone());
  builder.origins = node.origins;
  return builder.add_node(node.op(), std::move(inputs), attrs, std::move(regions))->outputs();
}

}  // namespace assay
