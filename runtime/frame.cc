#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <exception>

#include "core/interruption.h"
#include "core/tensor_list.h"
#include "runtime/plan.h"
#include "runtime/trace.h"

namespace assay {
namespace {

// A dynamic step as last prepared. In a loop, or over many samples, the next call mostly needs the same.
struct Preparation {
  std::vector<Fact> inputs, outputs;
  Kernel kernel;
  bool is_valid = false;

  bool serves(const Node& node, Inputs tensors) const {
    for (size_t i = 0; is_valid && i < tensors.size(); ++i) {
      const Tensor& tensor = *tensors[i];
      if (node.input(i)->known()) continue;
      if (tensor.is_list() ? tensor.list().element_shape != inputs[i].shape()
                           : !inputs[i].shape().accepts(tensor.dims())) {
        return false;
      }
      if (inputs[i].known && !identical(inputs[i].known, tensor)) return false;
    }
    return is_valid;
  }

  void renew(const Node& node, Inputs tensors, WeightCache& weights) {
    is_valid = false;
    inputs.resize(tensors.size());
    std::vector<const Fact*> operands;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (node.input(i)->known()) {
        inputs[i] = node.input(i)->fact;
      } else {
        inputs[i] = contains(node.op().needs_values, i) ? Fact(tensors[i]->copy()) : Fact(tensors[i]->type());
      }
      operands.push_back(&inputs[i]);
    }
    outputs = infer_types(node.op(), node.attrs, operands);
    if (!node.op().has(Trait::view))
      kernel = prepare_kernel(Signature(node.op(), node.attrs, operands, outputs, &weights));
    is_valid = true;
  }
};

Tensor owning(const Tensor& tensor) { return tensor.owns_elements() ? tensor : tensor.copy(); }

}  // namespace

// All that a run changes, but the arena. It is kept between runs, so that a warm one allocates nothing.
struct Plan::Workspace {
  struct Operands {
    std::vector<const Tensor*> inputs;
    std::vector<Tensor*> outputs;
    std::unique_ptr<Preparation> preparation;
  };

  explicit Workspace(const Plan& plan)
      : values(plan.graph_->value_capacity()),
        outputs(plan.graph_->outputs().size()),
        uses_left(values.size()),
        waiting_for(plan.schedule_.tasks().size()) {
    for (const Value* value : plan.graph_->values()) {
      if (value->is_constant()) values[value->id()] = *value->known();
    }
    for (const Step& step : plan.steps_) {
      Operands& bound = steps.emplace_back();
      for (const Value* input : step.node->inputs()) bound.inputs.push_back(&values[input->id()]);
      for (const Value* output : step.node->outputs()) {
        bound.outputs.push_back(&values[output->id()]);
        if (step.kind != Step::Kind::kernel && step.kind != Step::Kind::view) continue;
        values[output->id()] = Tensor::view(output->dtype(), output->shape().static_dims(), nullptr, nullptr);
      }
      if (step.kind == Step::Kind::dynamic) bound.preparation = std::make_unique<Preparation>();
    }
  }

  std::vector<Tensor> values, outputs;
  std::vector<Operands> steps;
  std::vector<std::atomic<int>> uses_left, waiting_for;
  const std::byte* arena = nullptr;
};

Frame::Frame(const Plan& plan) : plan_(plan), arena_(plan.arena_.bytes) {
  plan.prepare();
  if (const std::lock_guard lock(plan.mutex_); !plan.idle_.empty()) {
    // The one that this thread used last is bound to the same arena, and is in its cache.
    const auto is_own = [&](const auto& workspace) { return workspace->arena == arena_.as<std::byte>(); };
    std::iter_swap(std::find_if(plan.idle_.begin(), plan.idle_.end() - 1, is_own), plan.idle_.end() - 1);
    workspace_ = std::move(plan.idle_.back());
    plan.idle_.pop_back();
  }
  if (!workspace_) workspace_ = std::make_shared<Plan::Workspace>(plan);
  if (workspace_->arena == arena_.as<std::byte>()) return;
  workspace_->arena = arena_.as<std::byte>();
  for (size_t block = 0; block < plan.arena_values_.size(); ++block) {
    workspace_->values[plan.arena_values_[block]->id()].rebind(workspace_->arena + plan.arena_.offsets[block]);
  }
}

Frame::~Frame() {
  const auto release = [](Tensor& tensor) {
    if (tensor.owns_elements()) tensor = {};
  };
  for (const Value* input : plan_.graph_->inputs()) release(workspace_->values[input->id()]);
  for (const int id : plan_.heap_values_) release(workspace_->values[id]);
  for (Tensor& output : workspace_->outputs) release(output);
  const std::lock_guard lock(plan_.mutex_);
  plan_.idle_.push_back(std::move(workspace_));
}

std::span<const Tensor> Frame::run(std::span<const Tensor> inputs) {
  Plan::Workspace& space = *workspace_;
  const Graph& graph = *plan_.graph_;
  poll_interruption();
  for (size_t i = 0; i < inputs.size(); ++i) space.values[graph.inputs()[i]->id()] = inputs[i];
  for (const int id : plan_.heap_values_) space.uses_left[id].store(plan_.heap_users_[id], std::memory_order_relaxed);

  const std::vector<Task>& tasks = plan_.schedule_.tasks();
  if (tasks.size() > 1 && available_threads() > 1) {
    run_tasks();
  } else {
    for (const Task& task : tasks) {
      for (const int step : task.steps) run_step(step);
    }
  }
  for (size_t i = 0; i < space.outputs.size(); ++i) space.outputs[i] = space.values[graph.outputs()[i]->id()];
  return space.outputs;
}

Tensors Frame::run_and_keep(std::span<const Tensor> inputs) {
  Tensors kept;
  kept.reserve(workspace_->outputs.size());
  for (const Tensor& output : run(inputs)) kept.push_back(owning(output));
  return kept;
}

// The dataflow run: a task starts when its last predecessor ends, on that one's thread if it is the first to be freed.
void Frame::run_tasks() {
  const std::vector<Task>& tasks = plan_.schedule_.tasks();
  for (size_t i = 0; i < tasks.size(); ++i) workspace_->waiting_for[i] = tasks[i].predecessors;

  // Of several failures the one that a serial run would meet is reported, so only later tasks are given up.
  std::mutex mutex;
  std::exception_ptr error;
  std::atomic<int> first_failure = static_cast<int>(tasks.size());
  tbb::task_group_context context(tbb::task_group_context::isolated);
  tbb::task_group group(context);

  const auto run_from = [&](const auto& self, int task) -> void {
    while (task >= 0 && task < first_failure) {
      try {
        for (const int step : tasks[task].steps) {
          const SerialScope scope(!plan_.steps_[step].takes_all_threads);
          run_step(step);
        }
      } catch (...) {
        const std::lock_guard lock(mutex);
        if (task < first_failure) error = std::current_exception();
        first_failure = std::min<int>(first_failure, task);
        return;
      }
      for (const int successor : tasks[std::exchange(task, -1)].successors) {
        if (--workspace_->waiting_for[successor] > 0) continue;
        if (task < 0) {
          task = successor;
        } else {
          group.run([&self, successor] { self(self, successor); });
        }
      }
    }
  };
  run_in_arena([&] {
    tbb::this_task_arena::isolate([&] {
      for (int task = static_cast<int>(tasks.size()) - 1; task > 0; --task) {
        if (tasks[task].predecessors == 0) group.run([&run_from, task] { run_from(run_from, task); });
      }
      run_from(run_from, 0);
      group.wait();
    });
  });
  if (error) std::rethrow_exception(error);
}

void Frame::run_step(int index) {
  const Plan::Step& step = plan_.steps_[index];
  poll_interruption();
  try {
    if (is_tracing.load(std::memory_order_relaxed) && step.kind != Plan::Step::Kind::view) [[unlikely]] {
      const TraceSpan span(step.node->name(), step.node->op().name, step.flops);
      execute(index);
    } else {
      execute(index);
    }
  } catch (Error& error) {
    error.add_place(place_of(*step.node));
    throw;
  }
  for (const int id : step.heap_uses) {
    if (--workspace_->uses_left[id] == 0) workspace_->values[id] = {};
  }
}

void Frame::execute(int index) {
  const Plan::Step& step = plan_.steps_[index];
  const Inputs inputs = workspace_->steps[index].inputs;
  const Outputs outputs = workspace_->steps[index].outputs;
  switch (step.kind) {
    case Plan::Step::Kind::kernel:
      return step.kernel(inputs, outputs);
    case Plan::Step::Kind::view:
      return outputs[0]->rebind(inputs[0]->data<uint64_t>());  // Aligned, whatever the element type.
    case Plan::Step::Kind::dynamic:
      return execute_dynamic(index, inputs, outputs);
    case Plan::Step::Kind::region:
      Tensors arguments;
      arguments.reserve(inputs.size());
      for (const Tensor* input : inputs) arguments.push_back(*input);
      Tensors results = step.runner->run(*step.node, arguments);
      for (size_t i = 0; i < outputs.size(); ++i) *outputs[i] = std::move(results[i]);
  }
}

void Frame::execute_dynamic(int index, Inputs inputs, Outputs outputs) {
  const Node& node = *plan_.steps_[index].node;
  Preparation& prepared = *workspace_->steps[index].preparation;
  if (!prepared.serves(node, inputs)) prepared.renew(node, inputs, plan_.context_.weights);
  if (node.op().has(Trait::view)) {
    const Tensor& input = *inputs[0];
    *outputs[0] = input.is_list() ? input : owning(input).reshaped(prepared.outputs[0].shape().static_dims());
    return;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Type& type = prepared.outputs[i].type;
    *outputs[i] = type.is_static() ? Tensor(type.dtype, type.shape.static_dims()) : Tensor();
  }
  prepared.kernel(inputs, outputs);
}

}  // namespace assay
