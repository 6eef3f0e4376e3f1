#pragma once

#include <span>
#include <vector>

#include "core/graph.h"
#include "core/limits.h"
#include "core/signature.h"

namespace assay {

/// Runs a graph node by node, exactly as it stands, with the same kernels as a `Program` but no fusion. Subclasses
/// watch or change what each node gives. Values are released after their last use.
class Interpreter {
 public:
  /// `weights` may be shared by interpreters on several threads; null packs nothing ahead.
  explicit Interpreter(WeightCache* weights = nullptr, int64_t max_trips = limits::kLoopTrips)
      : weights_(weights), max_trips_(max_trips) {}
  virtual ~Interpreter() = default;

  /// Kernels follow the tensors' types, not the graph's: feed f64 and widen in `constant`, and the run is in f64.
  std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs);

 protected:
  /// What a constant stands for.
  virtual Tensor constant(const Value& value) { return *value.known(); }
  /// The outputs of any node. For a Loop or an If this calls `run_region`.
  virtual std::vector<Tensor> run_node(const Node& node, std::span<const Tensor> inputs);
  /// One iteration of a Loop, or the taken branch of an If.
  virtual std::vector<Tensor> run_region(const Graph& region, std::span<const Tensor> inputs) {
    return run(region, inputs);
  }

  /// A node's op on other attributes or inputs. Inputs that are constants of the graph use the weight cache.
  std::vector<Tensor> evaluate_node(const Node& node, const Attributes& attrs, std::span<const Tensor> inputs) const;
  /// The iteration of each enclosing Loop, outermost first.
  const Dims& iterations() const { return iterations_; }

 private:
  WeightCache* weights_;
  int64_t max_trips_;
  Dims iterations_;
};

}  // namespace assay
