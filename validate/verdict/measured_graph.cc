#include "validate/verdict/measured_graph.h"

#include <algorithm>

#include "core/ops/ops.h"

namespace assay {
namespace {

/// Widening weights and subtracting their zero point would take most of a short run's time.
void center_integer_weights(Graph& graph) {
  const auto holds_integers = [](const Value* value) { return !value->type().is_list && is_integer(value->dtype()); };
  for (Node* node : graph.nodes()) {
    if ((!node->is(op::kCast) && !node->is(op::kSub)) || !holds_integers(node->output())) continue;
    std::vector<Tensor> operands;
    for (const Value* input : node->inputs()) {
      if (input->is_constant() && holds_integers(input)) operands.push_back(*input->known());
    }
    if (operands.size() < node->inputs().size()) continue;
    graph.replace(node->output(), graph.add_constant(evaluate(node->op(), node->attrs, operands)[0]));
    graph.erase(*node);
  }
}

std::vector<const Node*> last_roundings_of(const Graph& graph) {
  std::vector<bool> reaches_output(graph.value_capacity());
  for (const Value* output : graph.outputs()) reaches_output[output->id()] = true;
  std::vector<const Node*> roundings;
  const std::vector<Node*> nodes = graph.nodes();
  for (auto each = nodes.rbegin(); each != nodes.rend(); ++each) {
    const Node& node = **each;
    if (std::ranges::none_of(node.outputs(), [&](const Value* output) { return reaches_output[output->id()]; }))
      continue;
    if (node.is(op::kRound)) {
      roundings.push_back(&node);
    } else if (!node.op().has(Trait::sums) && !node.is(op::kShapeOf)) {
      for (const Value* input : node.inputs()) reaches_output[input->id()] = true;
    }
  }
  return roundings;
}

}  // namespace

MeasuredGraph::MeasuredGraph(std::unique_ptr<Graph> as_read, const Jitter& declared, int64_t max_trips)
    : graph(std::move(as_read)), last_roundings(last_roundings_of(*graph)), declared(declared), max_trips(max_trips) {
  center_integer_weights(*graph);
  Values outputs = graph->outputs();
  for (const Node* rounding : last_roundings) outputs.push_back(rounding->input(0));
  graph->set_outputs(std::move(outputs));
}

}  // namespace assay
