#include "runtime/recurrences.h"

#include <algorithm>
#include <unordered_map>

#include "core/control_flow.h"
#include "core/ops/ops.h"
#include "core/signature.h"
#include "runtime/batching.h"

namespace assay {
namespace {

// Each stretch needs plans of its own, and the first and the last one run alone.
constexpr int64_t kMostStretches = 8;
constexpr int64_t kLeastSteps = 16;

bool is_recurrent(const Node& node) { return node.is(op::kLoop) && is_counted(node) && LoopLayout(node).carried > 0; }

/// The Concat of two parts along the summed axis that a product with constant weights reads, if it does.
const Node* joined_operand(const Node& product) {
  if (!product.is(op::kMatMul) || product.attrs.flag("transpose_a") || !is_float(product.output()->dtype()))
    return nullptr;
  if (size_of(product.output()->dtype()) < 4) return nullptr;  // Each part would be rounded to 16 bits.
  const Node* concat = product.input(0)->producer_if(op::kConcat);
  const Tensor* weights = product.input(1)->known();
  if (!concat || concat->inputs().size() != 2 || !weights || weights->rank() != 2) return nullptr;
  const Shape& first = concat->input(0)->shape();
  const bool is_last_axis =
      first.has_rank() && normalize_axis(concat->attrs.integer("axis"), first.rank()) == first.rank() - 1;
  return is_last_axis && first[-1].is_known() ? concat : nullptr;
}

void separate(Node& product, const Node& concat, int hoisted, Graph& body) {
  Builder builder(body);
  builder.origins = product.origins;
  const int64_t cut = concat.input(0)->shape()[-1].value(), axis = product.attrs.flag("transpose_b") ? 1 : 0;
  Value* sums[2];
  for (const int part : {0, 1}) {
    const Tensor& weights = *product.input(1)->known();
    const Tensor share =
        compute(op::kSlice, {weights, Tensor::i64s({part * cut}), Tensor::i64s({part == 0 ? cut : weights.dim(axis)}),
                             Tensor::i64s({axis}), Tensor::i64s({1})});
    Values inputs = {concat.input(part), builder.constant(share)};
    if (part == hoisted && product.inputs().size() > 2) inputs.push_back(product.input(2));
    sums[part] = builder.add(op::kMatMul, inputs, product.attrs);
  }
  body.replace(product.output(), builder.add(op::kAdd, {sums[1 - hoisted], sums[hoisted]}));
}

/// Whether only floats steer the body, so that no iteration can fail and none needs to know its number.
bool can_be_cut(const Node& loop, int64_t max_trips) {
  const Dim trips = loop.input(0)->fact.element();
  if (!trips.is_known() || trips.value() < 2 * kLeastSteps || trips.value() > max_trips) return false;
  const Graph& body = *loop.regions[0];
  const LoopLayout layout(loop);
  for (int i = 0; i < layout.sliced; ++i) {
    const Value& whole = *loop.input(1 + layout.slice_input(i));
    if (!whole.type().is_static() || whole.shape()[0] != trips) return false;
  }
  const auto is_plain = [](const Value* value) {
    return value->type().is_static() && (is_float(value->dtype()) || value->known() || value->uses().empty());
  };
  const auto is_special = [](const Node* node) { return !node->regions.empty() || node->op().has(Trait::random); };
  return std::ranges::all_of(body.values(), is_plain) && std::ranges::none_of(body.nodes(), is_special);
}

/// The loops that slice the scans of another, and those others, in the graph's order.
std::vector<Node*> stacked_loops(const Graph& graph, int64_t max_trips) {
  std::vector<Node*> loops = graph.nodes();
  std::vector<bool> is_fit(graph.node_capacity()), is_stacked(graph.node_capacity());
  for (const Node* node : loops) {
    if (!is_recurrent(*node) || !can_be_cut(*node, max_trips)) continue;
    is_fit[node->id()] = true;
    const LoopLayout layout(*node);
    for (int i = 0; i < layout.sliced; ++i) {
      const Value& whole = *node->input(1 + layout.slice_input(i));
      const Node* earlier = whole.producer();
      if (!earlier || !is_fit[earlier->id()] || whole.position() < LoopLayout(*earlier).carried) continue;
      is_stacked[node->id()] = is_stacked[earlier->id()] = true;
    }
  }
  std::erase_if(loops, [&](const Node* node) { return !is_stacked[node->id()]; });
  return loops;
}

/// For each scan of a loop that was cut, its stretches.
using Stretches = std::unordered_map<const Value*, Values>;

void cut_in_time(Node& loop, Graph& graph, Stretches& stretches) {
  Builder builder(graph);
  builder.origins = loop.origins;
  const LoopLayout layout(loop);
  const int64_t trips = loop.input(0)->fact.element().value(), count = std::min(trips / kLeastSteps, kMostStretches);
  Values inputs = loop.inputs();
  std::vector<Values> scans(layout.scans);
  for (int64_t stretch = 0; stretch < count; ++stretch) {
    const int64_t begin = trips * stretch / count, end = trips * (stretch + 1) / count;
    inputs[0] = builder.i64(end - begin);
    for (int i = 1 + layout.slice_input(0); i < 1 + layout.slice_input(layout.sliced); ++i) {
      const auto known = stretches.find(loop.input(i));
      inputs[i] = known != stretches.end() ? known->second[stretch] : builder.slice(loop.input(i), 0, begin, end);
    }
    const Values outputs = add_like(builder, loop, inputs, loop.attrs);
    std::copy_n(outputs.begin(), layout.carried, inputs.begin() + 1 + layout.carried_input(0));
    for (int i = 0; i < layout.scans; ++i) scans[i].push_back(outputs[layout.carried + i]);
  }
  for (int i = 0; i < layout.carried; ++i) graph.replace(loop.output(i), inputs[1 + layout.carried_input(i)]);
  for (int i = 0; i < layout.scans; ++i) {
    Value* whole = builder.concat(scans[i], 0);
    graph.replace(loop.output(layout.carried + i), whole);
    stretches[whole] = std::move(scans[i]);
  }
}

}  // namespace

void separate_joined_products(Graph& graph) {
  for (const Node* node : graph.nodes()) {
    for (const auto& region : node->regions) separate_joined_products(*region);
    if (!is_recurrent(*node)) continue;
    Graph& body = *node->regions[0];
    std::vector<bool> is_carried(body.inputs().size());
    std::fill_n(is_carried.begin() + 1, LoopLayout(*node).carried, true);
    const std::vector<bool> recurs = dependents_of(body, is_carried);
    // From the end, since `recurs` knows nothing of the sums that take the products' places.
    const std::vector<Node*> nodes = body.nodes();
    for (auto product = nodes.rbegin(); product != nodes.rend(); ++product) {
      const Node* concat = joined_operand(**product);
      if (!concat || recurs[concat->input(0)->id()] == recurs[concat->input(1)->id()]) continue;
      separate(**product, *concat, recurs[concat->input(0)->id()] ? 1 : 0, body);
    }
    body.erase_dead_nodes();
  }
}

std::unique_ptr<Graph> with_staggered_loops(const Graph& graph, int64_t max_trips) {
  if (stacked_loops(graph, max_trips).empty()) return nullptr;
  std::unique_ptr<Graph> copy = graph.clone();
  Stretches stretches;
  for (Node* loop : stacked_loops(*copy, max_trips)) cut_in_time(*loop, *copy, stretches);
  copy->erase_dead_nodes();
  return copy;
}

}  // namespace assay
