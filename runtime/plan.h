#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "core/parallel.h"
#include "core/signature.h"
#include "runtime/program.h"
#include "runtime/schedule.h"

namespace assay {

/// What all plans of one program share.
struct RunContext {
  ProgramOptions options;
  WeightCache weights;
};

/// An estimate of one run on one thread.
struct Cost {
  double flops = 0;
  double work_ns = 0;   ///< The part that each of several merged samples adds.
  double fixed_ns = 0;  ///< The part that they share: calls, and fetching weights.

  double nanoseconds() const { return work_ns + fixed_ns; }
  Cost operator*(double times) const { return {flops * times, work_ns * times, fixed_ns * times}; }
  Cost operator+(const Cost& other) const {
    return {flops + other.flops, work_ns + other.work_ns, fixed_ns + other.fixed_ns};
  }
};

/// Runs the regions of a Loop or an If. The tensors that it returns own their elements.
class RegionRunner {
 public:
  virtual ~RegionRunner() = default;
  virtual Tensors run(const Node& node, std::span<const Tensor> inputs) const = 0;

  Cost cost;
  bool divisible = false;
};
/// Keeps copies of the node's regions as they are now.
std::unique_ptr<RegionRunner> make_region_runner(const Node& node, RunContext& context);

/// A graph, fused and laid out for running: kernels, tasks, and a place in one arena for each value of static shape.
/// Values whose shape depends on the data are allocated as they are made. A `Frame` runs it.
class Plan {
 public:
  Plan(std::unique_ptr<Graph> graph, RunContext& context);
  ~Plan();

  const Cost& cost() const { return cost_; }
  /// The estimated time with unlimited threads, if a step that divides is cut into shares of a useful size.
  double critical_path_ns() const { return critical_path_ns_; }
  /// The memory that a run writes to, as far as shapes are static.
  size_t working_bytes() const { return arena_.bytes + heap_bytes_; }

 private:
  friend class Frame;
  struct Workspace;

  struct Step {
    enum class Kind : uint8_t {
      kernel,   // Prepared ahead; writes into the arena.
      view,     // Points its output at its input.
      dynamic,  // Inferred and prepared when its inputs' shapes are seen.
      region,
    };
    const Node* node = nullptr;
    Kind kind = Kind::kernel;
    bool takes_all_threads = false;
    double flops = 0;
    mutable Kernel kernel;
    std::unique_ptr<RegionRunner> runner;
    std::vector<int> heap_uses;  // The allocated values that it writes or reads, to free each after its last use.
  };

  std::vector<Job> describe_jobs();
  void place_values();
  /// Makes the kernels, and so packs the weights. Every thread that needs the plan meanwhile takes a share.
  void prepare() const;
  void prepare_step(const Step& step) const;

  std::unique_ptr<Graph> graph_;
  RunContext& context_;
  std::vector<Step> steps_;
  Schedule schedule_;
  ArenaLayout arena_;
  Values arena_values_;          // One per block of `arena_`.
  std::vector<int> heap_users_;  // By value: how many steps use it, or 0 if it is not freed during a run.
  std::vector<int> heap_values_;
  size_t heap_bytes_ = 0;
  Cost cost_;
  double critical_path_ns_ = 0;

  std::vector<int> preparation_order_;
  mutable std::atomic<size_t> claimed_ = 0, prepared_ = 0;
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<Workspace>> idle_;
};

/// The state of one run of a plan, reusable for many. Use it as a local variable only, like `Scratch`.
class Frame {
 public:
  explicit Frame(const Plan& plan);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  /// The outputs are valid until the next run, and while the frame and the inputs live.
  std::span<const Tensor> run(std::span<const Tensor> inputs);
  /// The same, with outputs that own their elements.
  Tensors run_and_keep(std::span<const Tensor> inputs);

 private:
  void run_tasks();
  void run_step(int index);
  void execute(int index);
  void execute_dynamic(int index, Inputs inputs, Outputs outputs);

  const Plan& plan_;
  Scratch arena_;
  std::shared_ptr<Plan::Workspace> workspace_;
};

}  // namespace assay
