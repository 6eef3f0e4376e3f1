// How a plan runs Loop and If nodes.
#include <numeric>

#include "core/control_flow.h"
#include "core/ops/ops.h"
#include "runtime/executable.h"
#include "runtime/loops.h"

namespace assay {
namespace {

double expected_trips(const Node& loop) {
  constexpr double kGuess = 32;
  const Dim trips = loop.input(0)->fact.element();
  if (!trips.is_known()) return kGuess;
  const auto limit = static_cast<double>(std::max<int64_t>(trips.value(), 0));
  return is_counted(loop) ? limit : std::min(limit, kGuess);
}

class Branches final : public RegionRunner {
 public:
  Branches(const Node& node, RunContext& context)
      : on_true_(node.regions[0]->clone(), context), on_false_(node.regions[1]->clone(), context) {
    cost = (on_true_.cost() + on_false_.cost()) * 0.5;
    divisible = true;
  }

  Tensors run(const Node&, std::span<const Tensor> inputs) const override {
    return Frame(inputs[0].item<bool>() ? on_true_ : on_false_).run_and_keep(inputs.subspan(1));
  }

 private:
  Plan on_true_, on_false_;
};

class SequentialLoop final : public RegionRunner {
 public:
  SequentialLoop(const Node& node, RunContext& context)
      : body_(node.regions[0]->clone(), context), max_trips_(context.options.max_trips) {
    cost = body_.cost() * expected_trips(node);
    divisible = 2 * body_.critical_path_ns() < body_.cost().nanoseconds();
  }

  Tensors run(const Node& node, std::span<const Tensor> inputs) const override {
    Frame frame(body_);
    return run_loop(node, inputs, max_trips_, [&](std::span<const Tensor> arguments) { return frame.run(arguments); });
  }

 private:
  Plan body_;
  int64_t max_trips_;
};

// Iterations are to the body what samples are to a model.
class ParallelLoop final : public RegionRunner {
 public:
  ParallelLoop(const Node& node, RunContext& context)
      : uses_counter_(!node.regions[0]->inputs()[0]->uses().empty()),
        body_(without_condition(*node.regions[0]), varying_inputs(LoopLayout(node)), context),
        max_trips_(context.options.max_trips) {
    cost = body_.cost(expected_trips(node));
    divisible = true;
  }

  Tensors run(const Node& node, std::span<const Tensor> inputs) const override {
    const LoopLayout layout(node);
    const auto trips = inputs[0].item<int64_t>();
    if (trips <= 0 || trips > max_trips_) {
      // No iteration runs: this gives the empty scans, or the error.
      return run_loop(node, inputs, max_trips_, [](std::span<const Tensor> arguments) { return arguments; });
    }
    Tensors arguments(inputs.begin() + 1, inputs.end());
    arguments[0] = inputs[0];
    if (uses_counter_) {
      arguments[0] = Tensor(DType::i64, {trips});
      std::iota(arguments[0].mutable_data<int64_t>(), arguments[0].mutable_data<int64_t>() + trips, 0);
    }
    for (int i = 0; i < layout.sliced; ++i) require_slice(arguments[layout.slice_input(i)], trips - 1);
    return body_.run_stacked(arguments, trips, "iteration");
  }

 private:
  static std::unique_ptr<Graph> without_condition(const Graph& body) {
    std::unique_ptr<Graph> copy = body.clone();
    copy->set_outputs({copy->outputs().begin() + 1, copy->outputs().end()});
    copy->erase_dead_nodes();
    return copy;
  }

  std::vector<bool> varying_inputs(const LoopLayout& layout) const {
    std::vector<bool> varies(1 + layout.sliced, true);
    varies[0] = uses_counter_;
    varies.resize(varies.size() + layout.invariant, false);
    return varies;
  }

  bool uses_counter_;
  Executable body_;
  int64_t max_trips_;
};

}  // namespace

std::unique_ptr<RegionRunner> make_region_runner(const Node& node, RunContext& context) {
  if (node.is(op::kIf)) return std::make_unique<Branches>(node, context);
  if (has_independent_iterations(node)) return std::make_unique<ParallelLoop>(node, context);
  return std::make_unique<SequentialLoop>(node, context);
}

}  // namespace assay
