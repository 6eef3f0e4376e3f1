#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "validate/verdict/jitter.h"

/// A run as a straight sequence of steps, with loops unrolled and branches resolved.
namespace assay {

/// One computation of a value: the n-th, if it lies in a loop.
struct Occurrence {
  const Value* value = nullptr;
  int count = 0;
  auto operator<=>(const Occurrence&) const = default;
};

struct Step : Occurrence {
  /// Null for the inputs of the graph, and for the slices that a loop gives its body.
  const Node* node() const { return value->producer(); }
  /// Whether it only passes elements on.
  bool is_plumbing() const;

  std::vector<int> inputs;           ///< The earlier steps that it reads.
  std::optional<int64_t> iteration;  ///< Of the innermost loop.
  int64_t size = -1;                 ///< Its number of elements; negative for a list.
  uint64_t recipe = 0;               ///< A digest of its op, its attributes and its operands that are not steps.
};

/// Which values are steps.
enum class Follow : uint8_t {
  data,        ///< Those that depend on the elements of an input: not weights, and not arithmetic on shapes.
  everything,  ///< Whatever a node computes.
};

struct RunSetup {
  const Graph& graph;
  std::span<const Tensor> inputs;
  Follow follow = Follow::data;
  int64_t max_trips = limits::kLoopTrips;
};

/// A run that shows each step to a subclass, which may replace its value. Loops that make very many steps are
/// followed only in their first iterations.
class SteppedRun : public JitteredRun {
 public:
  explicit SteppedRun(const RunSetup& setup, const Jitter& jitter = {})
      : JitteredRun(jitter, setup.max_trips), setup_(setup) {}

  std::vector<Tensor> run_all();
  /// The step that last gave a value; nothing if it is not one.
  std::optional<int> step_of(const Value* value) const;

  std::vector<Step> steps;
  bool makes_recipes = false;

 protected:
  virtual void visit(int step, Tensor& tensor) = 0;
  std::vector<Tensor> run_node(const Node& node, std::span<const Tensor> inputs) override;
  std::vector<Tensor> run_region(const Graph& region, std::span<const Tensor> inputs) override;

 private:
  struct Latest {
    std::optional<int> step;
    int count = 0;
    std::optional<uint64_t> digest;
  };
  struct Owner {
    const Node* node;
    std::vector<int> results;  // The steps that its regions have returned.
  };

  void add_step(const Value& value, std::vector<int> inputs, uint64_t recipe, Tensor& tensor);
  uint64_t recipe_of(const Node& node, std::span<const Tensor> inputs);

  RunSetup setup_;
  std::unordered_map<const Value*, Latest> latest_;
  std::vector<Owner> owners_;
};

}  // namespace assay
