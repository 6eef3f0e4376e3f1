#include <algorithm>

#include "core/graph.h"
#include "core/inference.h"

namespace assay {
namespace {

void verify_inputs(const Graph& graph, const Node& node, const std::vector<bool>& defined) {
  for (const Value* input : node.inputs()) {
    if (&input->graph() != &graph) fail("an input belongs to another graph");
    if (input->is_constant() && !input->known()) fail("a constant has lost its value");
    if (!input->is_constant() && !defined[input->id()]) fail("an input is erased, or depends on the node itself");
  }
}

void verify_facts(const Node& node) {
  std::vector<const Fact*> inputs;
  for (const Value* input : node.inputs()) inputs.push_back(&input->fact);
  Regions regions;  // Copies, because inference writes to them.
  for (const auto& region : node.regions) regions.push_back(region->clone());
  const std::vector<Fact> expected = infer_types(node.op(), node.attrs, inputs, regions);
  if (expected.size() != node.outputs().size()) fail("the node must have {} outputs", expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    const Type &have = node.output(i)->type(), &want = expected[i].type;
    if (have.dtype != want.dtype || have.is_list != want.is_list || !merge(have.shape, want.shape)) {
      fail("output {} is recorded as {}, but the op gives {}", i, have, want);
    }
  }
}

void verify_graph(const Graph& graph, bool is_region) {
  std::vector<bool> defined(graph.value_capacity());
  for (const Value* input : graph.inputs()) defined[input->id()] = true;
  for (const Node* node : graph.nodes()) {
    within([&] { return place_of(*node); },
           [&] {
             verify_inputs(graph, *node, defined);
             for (const auto& region : node->regions) verify_graph(*region, true);
             // In a region, a node that does not fit its inputs has outputs of unknown rank, and fails when reached.
             const auto has_rank = [](const Value* output) { return output->shape().has_rank(); };
             if (!is_region || std::any_of(node->outputs().begin(), node->outputs().end(), has_rank))
               verify_facts(*node);
           });
    for (const Value* output : node->outputs()) defined[output->id()] = true;
  }
  verify_inputs(graph, graph.sink(), defined);
  for (const Value* value : graph.values()) {
    for (const Use use : value->uses()) {
      if (use.node->is_erased() || use.node->input(use.position) != value)
        fail("a use is stale\n  {}", place_of(*use.node));
    }
  }
}

}  // namespace

void verify(const Graph& graph) { verify_graph(graph, false); }

}  // namespace assay
