#include "validate/locate/steps.h"

#include <xxhash.h>

#include "core/control_flow.h"
#include "core/ops/ops.h"

namespace assay {
namespace {

constexpr size_t kMaxStepsInLoops = 50'000;

uint64_t digest_of(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace

bool Step::is_plumbing() const {
  const Node* producer = node();
  return !producer || size < 0 || !producer->regions.empty() || producer->op().has(Trait::view) ||
         producer->is(op::kTranspose) || producer->is(op::kIdentity);
}

std::vector<Tensor> SteppedRun::run_all() {
  std::vector<Tensor> inputs(setup_.inputs.begin(), setup_.inputs.end());
  for (size_t i = 0; i < inputs.size(); ++i) add_step(*setup_.graph.inputs()[i], {}, 0, inputs[i]);
  return run(setup_.graph, inputs);
}

std::optional<int> SteppedRun::step_of(const Value* value) const {
  const auto found = latest_.find(value);
  return found == latest_.end() ? std::nullopt : found->second.step;
}

void SteppedRun::add_step(const Value& value, std::vector<int> inputs, uint64_t recipe, Tensor& tensor) {
  if (!iterations().empty() && steps.size() >= kMaxStepsInLoops) return;
  Latest& latest = latest_[&value];
  latest.step = steps.size();
  const std::optional<int64_t> iteration = iterations().empty() ? std::nullopt : std::optional(iterations().back());
  steps.push_back(
      {{&value, latest.count++}, std::move(inputs), iteration, tensor.is_list() ? -1 : tensor.size(), recipe});
  visit(*latest.step, tensor);
}

uint64_t SteppedRun::recipe_of(const Node& node, std::span<const Tensor> inputs) {
  uint64_t recipe = digest_of(node.op().name, digest_of(to_string(node.attrs), 0));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (step_of(node.input(i)) || inputs[i].is_list()) continue;
    std::optional<uint64_t>& digest = latest_[node.input(i)].digest;
    if (!digest) digest = digest_of({reinterpret_cast<const char*>(inputs[i].bytes()), inputs[i].byte_size()}, 0);
    recipe = recipe * 31 + *digest + (node.op().has(Trait::commutative) ? 0 : i);
  }
  return recipe;
}

std::vector<Tensor> SteppedRun::run_node(const Node& node, std::span<const Tensor> inputs) {
  std::vector<int> read;
  for (const Value* input : node.inputs()) {
    if (const std::optional<int> step = step_of(input)) read.push_back(*step);
  }
  owners_.push_back({&node});
  std::vector<Tensor> outputs = JitteredRun::run_node(node, inputs);
  read.insert(read.end(), owners_.back().results.begin(), owners_.back().results.end());
  owners_.pop_back();

  const bool is_step = setup_.follow == Follow::everything || (!read.empty() && !node.is(op::kShapeOf));
  const uint64_t recipe = is_step && makes_recipes ? recipe_of(node, inputs) : 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_step) {
      add_step(*node.output(i), read, recipe, outputs[i]);
    } else if (step_of(node.output(i))) {
      latest_[node.output(i)].step.reset();
    }
  }
  return outputs;
}

std::vector<Tensor> SteppedRun::run_region(const Graph& region, std::span<const Tensor> inputs) {
  const Node& owner = *owners_.back().node;
  std::vector<std::optional<int>> feeds;
  for (size_t i = 0; i < inputs.size(); ++i) feeds.push_back(step_of(owner.input(i + 1)));
  int first_slice = 0, slices = 0;
  if (owner.is(op::kLoop)) {
    const LoopLayout layout(owner);
    feeds[0].reset();
    for (int i = 0; i < layout.carried && iterations().back() > 0; ++i) {
      feeds[layout.carried_input(i)] = step_of(region.outputs()[layout.carried_output(i)]);
    }
    first_slice = layout.slice_input(0);
    slices = layout.sliced;
  }
  std::vector<Tensor> arguments(inputs.begin(), inputs.end());
  for (int i = 0; i < std::ssize(arguments); ++i) {
    latest_[region.inputs()[i]].step = feeds[i];
    if (feeds[i] && i >= first_slice && i < first_slice + slices) {
      arguments[i] = arguments[i].copy();
      add_step(*region.inputs()[i], {*feeds[i]}, 0, arguments[i]);
    }
  }
  std::vector<Tensor> outputs = run(region, arguments);
  for (const Value* output : region.outputs()) {
    const std::optional<int> step = step_of(output);
    if (step && steps.size() < kMaxStepsInLoops) owners_.back().results.push_back(*step);
  }
  return outputs;
}

}  // namespace assay
