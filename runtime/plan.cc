#include "runtime/plan.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <unordered_map>

#include "runtime/attention.h"
#include "runtime/fuse_elementwise.h"
#include "runtime/lowering.h"
#include "runtime/trace.h"

namespace assay {
namespace {

// Rough speeds of one core. They steer the grouping of work, never a result.
constexpr double kFlopsPerNs = 100;
constexpr double kElementsPerNs = 4;
constexpr double kWeightBytesPerNs = 40;
constexpr double kCallNs = 40;
constexpr double kDynamicCallNs = 300;
constexpr double kSmallestShareNs = 10'000;

size_t static_bytes(const Value& value) {
  if (!value.type().is_static()) return 0;
  return Tensor::view(value.dtype(), value.shape().static_dims(), nullptr, nullptr).byte_size();
}

// Depth first from the outputs, so that each chain lies together and few values are alive at once.
std::vector<const Node*> order_by_chains(const Graph& graph) {
  std::vector<const Node*> roots, order;
  for (const Node* node : graph.nodes()) {
    if (node->contains(Trait::effect)) roots.push_back(node);
  }
  roots.push_back(&graph.sink());
  std::vector<bool> seen(graph.node_capacity());
  for (const Node* root : roots) {
    if (seen[root->id()]) continue;
    seen[root->id()] = true;
    for (std::vector<std::pair<const Node*, size_t>> path = {{root, 0}}; !path.empty();) {
      auto& [node, next] = path.back();
      if (next == node->inputs().size()) {
        order.push_back(node);
        path.pop_back();
      } else if (const Node* producer = node->input(next++)->producer(); producer && !seen[producer->id()]) {
        seen[producer->id()] = true;
        path.emplace_back(producer, 0);
      }
    }
  }
  order.pop_back();
  return order;
}

bool is_static(const Node& node) {
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (!node.input(i)->type().is_static()) return false;
    if (contains(node.op().needs_values, i) && !node.input(i)->known() && !node.op().has(Trait::view)) return false;
  }
  return std::all_of(node.outputs().begin(), node.outputs().end(),
                     [](const Value* v) { return v->type().is_static(); });
}

template <class Use>
auto with_signature(const Node& node, WeightCache* weights, const Use& use) {
  std::vector<const Fact*> inputs;
  std::vector<Fact> outputs;
  for (const Value* input : node.inputs()) inputs.push_back(&input->fact);
  for (const Value* output : node.outputs()) outputs.push_back(output->fact);
  return use(Signature(node.op(), node.attrs, inputs, outputs, weights));
}

Cost kernel_cost(const Node& node) {
  const double flops = with_signature(node, nullptr, estimate_flops);
  if (node.op().flops == nullptr) return {flops, flops / kElementsPerNs, kCallNs};
  Cost cost{flops, flops / kFlopsPerNs, kCallNs};
  for (const Value* input : node.inputs()) {
    if (input->known()) cost.fixed_ns += static_cast<double>(input->known()->byte_size()) / kWeightBytesPerNs;
  }
  for (const Value* output : node.outputs())
    cost.work_ns += static_cast<double>(static_bytes(*output)) / 8 / kElementsPerNs;
  return cost;
}

}  // namespace

Plan::Plan(std::unique_ptr<Graph> graph, RunContext& context) : graph_(std::move(graph)), context_(context) {
  const TraceSpan span("plan");
  // Regions get plans of their own, perhaps for merged iterations, so their runners take them before any fusion.
  std::unordered_map<const Node*, std::unique_ptr<RegionRunner>> runners;
  for (const Node* node : graph_->nodes()) {
    if (!node->regions.empty()) runners[node] = make_region_runner(*node, context);
  }
  fuse_attention(*graph_);
  fuse_for_runtime(*graph_);
  fuse_elementwise(*graph_);

  for (const Node* node : order_by_chains(*graph_)) {
    Step& step = steps_.emplace_back(Step{.node = node});
    if (!node->regions.empty()) {
      step.kind = Step::Kind::region;
      step.runner = std::move(runners.at(node));
    } else if (!is_static(*node)) {
      step.kind = Step::Kind::dynamic;
    } else if (node->op().has(Trait::view)) {
      step.kind = Step::Kind::view;
    }
  }
  schedule_ = Schedule(describe_jobs(), thread_count());
  place_values();

  // Plans that are prepared at the same time share their weights. In the same order, they would wait for each other.
  static std::atomic<unsigned> plans = 0;
  preparation_order_.resize(steps_.size());
  std::iota(preparation_order_.begin(), preparation_order_.end(), 0);
  std::shuffle(preparation_order_.begin(), preparation_order_.end(), std::minstd_rand(++plans));
}

Plan::~Plan() = default;

std::vector<Job> Plan::describe_jobs() {
  std::vector<Job> jobs(steps_.size());
  std::vector<int> step_of(graph_->node_capacity());
  std::vector<double> path_end(steps_.size());
  for (int index = 0; index < std::ssize(steps_); ++index) {
    Step& step = steps_[index];
    step_of[step.node->id()] = index;
    Cost cost{.fixed_ns = step.kind == Step::Kind::dynamic ? kDynamicCallNs : 0};
    if (step.runner) cost = step.runner->cost;
    if (step.kind == Step::Kind::kernel) cost = kernel_cost(*step.node);
    cost_ = cost_ + cost;
    step.flops = cost.flops;

    Job& job = jobs[index];
    job.nanoseconds = cost.nanoseconds();
    job.divisible = !step.runner || step.runner->divisible;
    step.takes_all_threads = step.kind == Step::Kind::dynamic || takes_all_threads(job, thread_count());
    for (const Value* input : step.node->inputs()) {
      if (input->producer() == nullptr) continue;
      job.after.push_back(step_of[input->producer()->id()]);
      path_end[index] = std::max(path_end[index], path_end[job.after.back()]);
    }
    path_end[index] += job.divisible ? std::min(job.nanoseconds, kSmallestShareNs) : job.nanoseconds;
    critical_path_ns_ = std::max(critical_path_ns_, path_end[index]);
  }
  return jobs;
}

void Plan::place_values() {
  // A view lives in the block of its input, and reading the view is reading that block.
  std::vector<Lifetime> lifetimes;
  Values owners;
  std::vector<int> block_of(graph_->value_capacity(), -1);
  for (int index = 0; index < std::ssize(steps_); ++index) {
    const Node& node = *steps_[index].node;
    for (const Value* input : node.inputs()) {
      if (block_of[input->id()] >= 0) lifetimes[block_of[input->id()]].readers.push_back(index);
    }
    if (steps_[index].kind == Step::Kind::view) {
      block_of[node.output()->id()] = block_of[node.input(0)->id()];
      continue;
    }
    for (Value* output : node.outputs()) {
      block_of[output->id()] = static_cast<int>(lifetimes.size());
      lifetimes.push_back({within([&] { return place_of(node); }, [&] { return static_bytes(*output); }), index});
      owners.push_back(output);
    }
  }
  for (const Value* output : graph_->outputs()) {
    if (block_of[output->id()] >= 0) lifetimes[block_of[output->id()]].outlives_run = true;
  }

  std::vector<Lifetime> in_arena;
  heap_users_.resize(graph_->value_capacity());
  for (size_t block = 0; block < lifetimes.size(); ++block) {
    Lifetime& lifetime = lifetimes[block];
    if (steps_[lifetime.writer].kind == Step::Kind::kernel) {
      in_arena.push_back(std::move(lifetime));
      arena_values_.push_back(owners[block]);
      continue;
    }
    const int id = owners[block]->id();
    heap_values_.push_back(id);
    heap_bytes_ += lifetime.bytes;
    if (lifetime.outlives_run) continue;
    lifetime.readers.push_back(lifetime.writer);
    heap_users_[id] = static_cast<int>(lifetime.readers.size());
    for (const int user : lifetime.readers) steps_[user].heap_uses.push_back(id);
  }
  arena_ = lay_out(in_arena, schedule_);
}

void Plan::prepare_step(const Step& step) const {
  if (step.kind != Step::Kind::kernel) return;
  const TraceSpan span(step.node->name(), "prepare");
  try {
    step.kernel = with_signature(*step.node, &context_.weights, prepare_kernel);
  } catch (...) {
    step.kernel = [error = std::current_exception()](Inputs, Outputs) { std::rethrow_exception(error); };
  }
}

void Plan::prepare() const {
  const size_t total = steps_.size();
  if (prepared_ == total) return;
  const auto take_shares = [&](int64_t) {
    for (size_t turn = claimed_++; turn < total; turn = claimed_++) {
      prepare_step(steps_[preparation_order_[turn]]);
      if (++prepared_ == total) prepared_.notify_all();
    }
  };
  parallel_tasks(cost_.fixed_ns > kSmallestShareNs ? available_threads() : 1, take_shares);
  for (size_t seen = prepared_; seen != total; seen = prepared_) prepared_.wait(seen);
}

}  // namespace assay
