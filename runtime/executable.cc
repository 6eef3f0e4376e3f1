#include "runtime/executable.h"

#include <algorithm>
#include <optional>

#include "passes/pipeline.h"
#include "runtime/batching.h"
#include "runtime/loops.h"
#include "runtime/recurrences.h"

namespace assay {
namespace {

constexpr int64_t kLargestBatch = 1024;
constexpr int64_t kRowsThatFillAStep = 4;  // From here on, hoisting work out of a recurrence only adds traffic.
constexpr size_t kCachedBytes = size_t{256} << 10;  // A batch this small stays in a core's own cache.
constexpr size_t kBatchBytes = size_t{16} << 20;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

bool all_static(const Values& values) {
  return std::all_of(values.begin(), values.end(), [](const Value* value) { return value->type().is_static(); });
}

std::unique_ptr<Graph> with_split_loops(std::unique_ptr<Graph> graph) {
  split_loops(*graph);
  return graph;
}

}  // namespace

Executable::Executable(std::unique_ptr<Graph> graph, std::vector<bool> varies, RunContext& context)
    : graph_(std::move(graph)),
      varies_(std::move(varies)),
      context_(context),
      single_(with_split_loops(graph_->clone()), context),
      has_static_outputs_(all_static(graph_->outputs())),
      preferred_batch_(choose_batch()) {}

const Plan& Executable::plan_for_threads() const {
  if (available_threads() == 1) return single_;
  std::call_once(has_staggered_, [&] {
    std::unique_ptr<Graph> graph = with_staggered_loops(*graph_, context_.options.max_trips);
    if (graph) staggered_ = std::make_unique<Plan>(with_split_loops(std::move(graph)), context_);
  });
  return staggered_ ? *staggered_ : single_;
}

// Merging shares the fixed costs, but multiplies the memory that a run walks through.
int64_t Executable::choose_batch() const {
  if (!has_static_outputs_ || !can_batch(*graph_, varies_)) return 1;
  const Cost& cost = single_.cost();
  int64_t batch = 1;
  for (; batch < kLargestBatch; batch *= 2) {
    const size_t doubled_bytes = 2 * batch * single_.working_bytes();
    const double fixed_share = cost.fixed_ns / (cost.fixed_ns + cost.work_ns * static_cast<double>(batch));
    if (doubled_bytes > kBatchBytes || !(fixed_share > (doubled_bytes <= kCachedBytes ? 0.02 : 0.15))) break;
  }
  return batch;
}

Cost Executable::cost(double count) const {
  Cost total = single_.cost() * count;
  total.fixed_ns = single_.cost().fixed_ns;
  total.work_ns += total.fixed_ns * std::max(0.0, count / static_cast<double>(preferred_batch_) - 1);
  return total;
}

const Plan* Executable::merged_plan(int64_t batch) const {
  if (batch == 1) return nullptr;
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Plan>& plan = merged_[batch];
  if (!plan) {
    std::unique_ptr<Graph> merged = batch_graph(*graph_, varies_, batch);
    simplify_exactly(*merged);
    if (batch < kRowsThatFillAStep) split_loops(*merged);
    plan = std::make_unique<Plan>(std::move(merged), context_);
  }
  return plan.get();
}

Tensors Executable::select(std::span<const Tensor> inputs, int64_t begin, int64_t batch, bool merged) const {
  Tensors selected(inputs.begin(), inputs.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (varies_[i]) selected[i] = merged ? inputs[i].rows(begin, begin + batch) : inputs[i].row(begin);
  }
  return selected;
}

Tensors Executable::run_stacked(std::span<const Tensor> inputs, int64_t count, std::string_view unit) const {
  if (!has_static_outputs_) return run_one_by_one(inputs, count, unit);
  try {
    return run_in_blocks(inputs, count);
  } catch (const Error&) {
    // Finds the first run that fails, with a message about its own shapes.
    const SerialScope in_order;
    Frame frame(single_);
    for (int64_t i = 0; i < count; ++i) {
      within([&] { return fmt::format("in {} {}", unit, i); }, [&] { frame.run(select(inputs, i, 1, false)); });
    }
    throw;
  }
}

Tensors Executable::run_in_blocks(std::span<const Tensor> inputs, int64_t count) const {
  Tensors outputs;
  for (const Value* output : graph_->outputs()) {
    Dims dims = output->shape().static_dims();
    dims.insert(dims.begin(), count);
    outputs.emplace_back(output->dtype(), std::move(dims));
  }

  // Blocks of equal size, as many for each thread; only the last may be smaller.
  constexpr double kWorthSharingNs = 20'000;
  const double total_ns = cost(static_cast<double>(count)).nanoseconds();
  const int threads = total_ns > kWorthSharingNs ? available_threads() : 1;
  const int64_t batch = divide_up(count, divide_up(divide_up(count, preferred_batch_), threads) * threads);
  const int64_t blocks = divide_up(count, batch), last_batch = count - (blocks - 1) * batch;
  const Plan *usual = merged_plan(batch), *last = merged_plan(last_batch);

  parallel_for(blocks, total_ns / static_cast<double>(blocks), [&](int64_t begin, int64_t end) {
    const SerialScope scope(blocks >= threads);
    std::optional<Frame> frame;
    for (int64_t block = begin; block < end; ++block) {
      const bool is_short = block == blocks - 1 && last_batch != batch;
      const Plan* merged = is_short ? last : usual;
      if (!frame || is_short) frame.emplace(merged ? *merged : single_);
      const std::span<const Tensor> results =
          frame->run(select(inputs, block * batch, is_short ? last_batch : batch, merged != nullptr));
      for (size_t i = 0; i < outputs.size(); ++i) {
        std::byte* place = outputs[i].mutable_bytes() + outputs[i].byte_size() / count * (block * batch);
        std::copy_n(results[i].bytes(), results[i].byte_size(), place);
      }
    }
  });
  return outputs;
}

Tensors Executable::run_one_by_one(std::span<const Tensor> inputs, int64_t count, std::string_view unit) const {
  std::vector<Tensors> columns(graph_->outputs().size(), Tensors(count));
  const bool fills_threads = count >= available_threads();
  parallel_tasks(count, [&](int64_t i) {
    const SerialScope scope(fills_threads);
    Tensors results = within([&] { return fmt::format("in {} {}", unit, i); },
                             [&] { return Frame(single_).run_and_keep(select(inputs, i, 1, false)); });
    for (size_t output = 0; output < results.size(); ++output) columns[output][i] = std::move(results[output]);
  });
  Tensors outputs;
  for (const Tensors& column : columns) outputs.push_back(stack(column));
  return outputs;
}

}  // namespace assay
