#include "validate/candidate.h"

#include <algorithm>

#include "core/ops/ops.h"

namespace assay {
namespace {

/// Whether each output of the graph depends on the values that a random op gives.
std::vector<bool> random_outputs(const Graph& graph) {
  std::vector<bool> is_random(graph.value_capacity()), outputs;
  for (const Node* node : graph.nodes()) {
    const bool inherits = std::any_of(node->inputs().begin(), node->inputs().end(),
                                      [&](const Value* input) { return is_random[input->id()]; });
    const bool is_tainted = (inherits && !node->is(op::kShapeOf)) || node->contains(Trait::random);
    for (const Value* output : node->outputs()) is_random[output->id()] = is_tainted;
  }
  for (const Value* output : graph.outputs()) outputs.push_back(is_random[output->id()]);
  return outputs;
}

}  // namespace

Candidate::Candidate(const Trial& trial, const PassOptions& passes, int64_t max_trips) : trial_(trial) {
  const size_t all_outputs = trial.model.outputs.size();
  for (const size_t count : {trial.own_outputs, all_outputs}) {
    const std::unique_ptr<Graph> graph = trial.model.graph->clone();
    if (count < all_outputs) {
      graph->set_outputs({graph->outputs().begin(), graph->outputs().begin() + count});
      graph->erase_dead_nodes();
    }
    const PassReport report = run_passes(*graph, passes);
    if (programs_.empty()) passes_ = report;
    is_random_ = random_outputs(*graph);
    programs_.emplace_back(*graph, ProgramOptions{max_trips});
    if (count == all_outputs) break;
  }
}

Batch Candidate::run(int64_t first, Sample sample, std::optional<int64_t> stacked) const {
  std::vector<Tensors> outputs;
  for (const Program& program : programs_) {
    outputs.push_back(stacked ? program.run_stacked(sample.inputs, *stacked) : program.run(sample.inputs));
  }
  return batch_of(first, std::move(sample), outputs.front(), outputs.back(), stacked);
}

std::vector<Batch> Candidate::run_many(int64_t first, std::vector<Sample> samples) const {
  std::vector<Tensors> inputs;
  for (const Sample& sample : samples) inputs.push_back(sample.inputs);
  std::vector<std::vector<Tensors>> outputs;
  for (const Program& program : programs_) outputs.push_back(program.run_many(inputs));
  std::vector<Batch> batches;
  for (size_t i = 0; i < samples.size(); ++i) {
    batches.push_back(batch_of(first + i, std::move(samples[i]), outputs.front()[i], outputs.back()[i], {}));
  }
  return batches;
}

Batch Candidate::batch_of(int64_t first, Sample sample, const Tensors& own, const Tensors& all,
                          std::optional<int64_t> stacked) const {
  Tensors got;
  for (const Target& target : trial_.targets) got.push_back((*target.output < own.size() ? own : all)[*target.output]);
  return {first, stacked, std::move(sample.inputs), std::move(got), std::move(sample.expected)};
}

}  // namespace assay
