#include "runtime/program.h"

#include <algorithm>
#include <map>

#include "passes/pipeline.h"
#include "runtime/executable.h"
#include "runtime/lowering.h"
#include "runtime/program_state.h"
#include "runtime/recurrences.h"
#include "runtime/trace.h"

namespace assay {
namespace {

constexpr size_t kMaxShapes = 64;

std::string describe_input(const Value& input) {
  return input.names.empty() ? fmt::format("input {}", input.position()) : fmt::format("input '{}'", input.names[0]);
}

// The shapes of one sample, run together. `skipped` leading axes count the samples.
Dims shape_key(std::span<const Tensor> inputs, int skipped) {
  Dims key;
  for (const Tensor& input : inputs) {
    if (!input || input.rank() < skipped) fail("an input is missing, or has no axis for the samples");
    key.push_back(static_cast<int64_t>(input.dtype()));
    key.push_back(input.is_list() ? -1 : input.rank() - skipped);
    key.insert(key.end(), input.dims().begin() + skipped, input.dims().end());
  }
  return key;
}

int64_t elements_in(const Tensors& sample) {
  int64_t count = 0;
  for (const Tensor& input : sample) count += input.is_list() ? 0 : input.size();
  return count;
}

void bind_inputs(Graph& graph, std::span<const Tensor> inputs, int skipped) {
  if (inputs.size() != graph.inputs().size()) {
    fail("the model has {} inputs, but was given {}", graph.inputs().size(), inputs.size());
  }
  for (Value* input : graph.inputs()) {
    const Tensor& tensor = inputs[input->position()];
    const Type declared = input->type(), given = (skipped ? tensor.row(0) : tensor).type();
    if (given.dtype != declared.dtype || given.is_list != declared.is_list ||
        (!given.is_list && !declared.shape.accepts(given.shape.static_dims()))) {
      fail("{} must be {}, but is {}", describe_input(*input), declared, given);
    }
    if (!given.is_list) input->fact = given;
  }
}

}  // namespace

std::shared_ptr<const Executable> Program::State::executable(std::span<const Tensor> inputs, int skipped) const {
  Dims key = shape_key(inputs, skipped);
  std::unique_lock table_lock(mutex_);
  if (entries_.size() >= kMaxShapes && !entries_.contains(key)) {
    const auto is_older = [](const auto& a, const auto& b) { return a.second->last_use < b.second->last_use; };
    entries_.erase(std::min_element(entries_.begin(), entries_.end(), is_older));
  }
  std::shared_ptr<Entry>& slot = entries_[std::move(key)];
  if (!slot) slot = std::make_shared<Entry>();
  const std::shared_ptr<Entry> entry = slot;
  entry->last_use = ++clock_;
  table_lock.unlock();

  const std::lock_guard entry_lock(entry->mutex);
  if (!entry->executable) {
    const TraceSpan span("specialize");
    std::unique_ptr<Graph> specialized = graph->clone();
    bind_inputs(*specialized, inputs, skipped);
    specialized->reinfer_all();
    simplify_exactly(*specialized);
    entry->executable =
        std::make_shared<Executable>(std::move(specialized), std::vector<bool>(inputs.size(), true), context);
  }
  return entry->executable;
}

Program::Program(const Graph& graph, const ProgramOptions& options) : state_(std::make_unique<State>()) {
  const TraceSpan span("lower");
  state_->context.options = options;
  state_->graph = graph.clone();
  for (Value* value : state_->graph->values()) {
    if (!value->is_input()) value->names.clear();  // Each plan would copy them for nothing.
  }
  simplify_exactly(*state_->graph);
  separate_joined_products(*state_->graph);
  lower_for_runtime(*state_->graph);
}

Program::Program(Program&&) noexcept = default;
Program::~Program() = default;

Tensors Program::run(std::span<const Tensor> inputs) const {
  const std::shared_ptr<const Executable> executable = state_->executable(inputs, 0);
  return Frame(executable->plan_for_threads()).run_and_keep(inputs);
}

Tensors Program::run_stacked(std::span<const Tensor> inputs, int64_t samples) const {
  if (samples < 1) fail("there are no samples");
  for (const Tensor& input : inputs) {
    if (input.rank() == 0 || input.dim(0) != samples)
      fail("{} does not hold {} stacked samples", input.type(), samples);
  }
  return state_->executable(inputs, 1)->run_stacked(inputs, samples, "stacked sample");
}

std::vector<Tensors> Program::run_many(std::span<const Tensors> samples) const {
  std::map<Dims, std::vector<size_t>> by_shape;
  for (size_t i = 0; i < samples.size(); ++i) by_shape[shape_key(samples[i], 0)].push_back(i);

  const int threads = available_threads();
  const auto share = static_cast<int64_t>((samples.size() + threads - 1) / threads);
  std::vector<std::span<const size_t>> groups;
  for (const auto& [key, members] : by_shape) {
    const auto size =
        static_cast<size_t>(members.size() == 1 ? 1 : std::min(share, preferred_batch(samples[members[0]])));
    for (size_t i = 0; i < members.size(); i += size)
      groups.emplace_back(&members[i], std::min(size, members.size() - i));
  }
  // The longest first, so that the threads end together.
  std::ranges::stable_sort(groups, std::greater(),
                           [&](auto group) { return group.size() * elements_in(samples[group[0]]); });

  std::vector<Tensors> results(samples.size());
  const int64_t in_full_rounds = std::ssize(groups) - std::ssize(groups) % threads;
  parallel_tasks(std::ssize(groups), [&](int64_t index) {
    const SerialScope scope(index < in_full_rounds);
    const std::span<const size_t> group = groups[index];
    if (group.size() == 1) {
      results[group[0]] = run(samples[group[0]]);
      return;
    }
    Tensors stacked;
    for (size_t input = 0; input < samples[group[0]].size(); ++input) {
      Tensors column;
      for (const size_t member : group) column.push_back(samples[member][input]);
      stacked.push_back(stack(column));
    }
    for (const Tensor& output : run_stacked(stacked, std::ssize(group))) {
      for (int64_t i = 0; i < std::ssize(group); ++i) results[group[i]].push_back(output.row(i));
    }
  });
  return results;
}

int64_t Program::preferred_batch(std::span<const Tensor> inputs) const {
  return state_->executable(inputs, 0)->preferred_batch();
}

}  // namespace assay
