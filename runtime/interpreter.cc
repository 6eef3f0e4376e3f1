#include "runtime/interpreter.h"

#include "core/control_flow.h"
#include "core/interruption.h"
#include "core/ops/ops.h"

namespace assay {

std::vector<Tensor> Interpreter::run(const Graph& graph, std::span<const Tensor> inputs) {
  if (inputs.size() != graph.inputs().size()) {
    fail("the graph has {} inputs, but was given {}", graph.inputs().size(), inputs.size());
  }
  std::vector<Tensor> values(graph.value_capacity());
  std::vector<size_t> uses_seen(graph.value_capacity());
  for (size_t i = 0; i < inputs.size(); ++i) {
    // A loop only lends its counter and slices, and subclasses may keep what they see.
    values[graph.inputs()[i]->id()] = inputs[i].owns_elements() ? inputs[i] : inputs[i].copy();
  }
  const auto take_inputs = [&](const Node& node) {
    poll_interruption();
    std::vector<Tensor> tensors;
    tensors.reserve(node.inputs().size());
    for (const Value* input : node.inputs()) {
      Tensor& value = values[input->id()];
      if (input->is_constant() && !value) value = constant(*input);
      tensors.push_back(value);
      if (++uses_seen[input->id()] == input->uses().size()) value = {};
    }
    return tensors;
  };
  for (const Node* node : graph.nodes()) {
    std::vector<Tensor> results =
        within([&] { return place_of(*node); }, [&] { return run_node(*node, take_inputs(*node)); });
    for (size_t i = 0; i < results.size(); ++i) {
      if (!node->output(i)->uses().empty()) values[node->output(i)->id()] = std::move(results[i]);
    }
  }
  return take_inputs(graph.sink());
}

std::vector<Tensor> Interpreter::run_node(const Node& node, std::span<const Tensor> inputs) {
  if (node.is(op::kIf)) return run_region(*node.regions[inputs[0].item<bool>() ? 0 : 1], inputs.subspan(1));
  if (!node.is(op::kLoop)) return evaluate_node(node, node.attrs, inputs);

  struct Level {
    Dims& iterations;
    ~Level() { iterations.pop_back(); }
  };
  iterations_.push_back(0);
  const Level level{iterations_};
  std::vector<Tensor> results;
  return run_loop(node, inputs, max_trips_, [&](std::span<const Tensor> arguments) -> std::span<const Tensor> {
    iterations_.back() = arguments[0].item<int64_t>();
    return results = run_region(*node.regions[0], arguments);
  });
}

std::vector<Tensor> Interpreter::evaluate_node(const Node& node, const Attributes& attrs,
                                               std::span<const Tensor> inputs) const {
  OperandSet constants = 0;
  for (size_t i = 0; i < std::min<size_t>({inputs.size(), node.inputs().size(), 31}); ++i) {
    // Only the constant itself is cached: a stand-in may be made anew for each run.
    const Value& input = *node.input(i);
    if (input.is_constant() && input.known()->bytes() == inputs[i].bytes()) constants |= operands(i);
  }
  return evaluate(node.op(), attrs, inputs, weights_, constants);
}

}  // namespace assay
