#pragma once

#include <limits>
#include <unordered_map>

#include "core/function_ref.h"
#include "core/graph.h"

namespace assay {

inline constexpr int64_t kUnlimitedTrips = std::numeric_limits<int64_t>::max();

/// What a Loop is given.
struct LoopInputs {
  Value* trip_count = nullptr;  ///< Any one-element integer; null for no limit. A negative one means no trips.
  Value* condition = nullptr;   ///< Any one-element boolean; null for true.
  Values carried;               ///< The initial values.
  Values sliced;                ///< Iteration i sees position i of the first axis, without that axis.
};

/// What one iteration sees. Any other outer value can simply be used: the builder captures it.
struct LoopArguments {
  Value* iteration;  ///< An i64 scalar, from 0.
  Values carried;
  Values slices;
};

/// What one iteration gives.
struct LoopResults {
  Value* condition = nullptr;  ///< Whether to go on: any one-element boolean; null for true.
  Values carried;
  Values scans;  ///< Each is stacked along a new first axis.
};

/// Adds typed nodes to a graph. In a region, a value of an enclosing builder's graph may be used like any other.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Graph& graph() const { return graph_; }

  /// Adds a node and returns its first output. Fails, with the node's place, if the op's rule rejects it.
  Value* add(const OpDef& op, Values inputs, Attributes attrs = {}) {
    return add_node(op, std::move(inputs), std::move(attrs))->output();
  }
  Node* add_node(const OpDef& op, Values inputs, Attributes attrs = {}, Regions regions = {});

  Value* constant(const Tensor& tensor) { return graph_.add_constant(tensor); }
  /// A scalar constant of any element type.
  template <class T>
  Value* scalar(T value, DType dtype = dtype_of<T>()) {
    return constant(Tensor::scalar(value, dtype));
  }
  Value* i64(int64_t value) { return scalar(value); }
  Value* i64s(const Dims& values) { return constant(Tensor::i64s(values)); }

  /// Shorthands for common nodes. Those that would change nothing return `x` itself.
  Value* cast(Value* x, DType dtype);
  Value* reshape(Value* x, const Dims& dims);
  Value* transpose(Value* x, const Dims& permutation);
  Value* squeeze(Value* x, const Dims& axes);
  Value* unsqueeze(Value* x, const Dims& axes);
  Value* concat(const Values& parts, int64_t axis);
  Value* slice(Value* x, int64_t axis, int64_t begin, int64_t end, int64_t step = 1);
  Value* reverse(Value* x, const Dims& axes);
  /// A one-element tensor as a scalar.
  Value* as_scalar(Value* x);
  /// The shape, the lengths of some axes (negative ones count from the end) and one length, as i64.
  /// Each is a constant where the lengths are numbers.
  Value* shape_of(Value* x);
  Value* dims_of(Value* x, const Dims& axes);
  Value* dim_of(Value* x, int64_t axis);

  /// Adds a Loop, and returns the final carried values followed by the scans. `body` is called again, on a fresh
  /// builder, whenever the carried values turn out to change shape; only its last call counts.
  Values loop(const LoopInputs& inputs, FunctionRef<LoopResults(Builder&, const LoopArguments&)> body);
  /// Adds an If on a one-element boolean. If that is known, only the taken branch is built, in this builder.
  Values branch(Value* condition, FunctionRef<Values(Builder&)> on_true, FunctionRef<Values(Builder&)> on_false);

  /// `value` as a value of this builder's graph. A captured value keeps its facts, not its names.
  Value* capture(Value* value);

  /// Given to each node that is added, in regions too.
  Origins origins;

 private:
  Builder(Graph& region, Builder& parent);

  Graph& graph_;
  Builder* parent_ = nullptr;
  int depth_ = 0;
  Values captured_;                           // Values of the parent's graph, in the order of the inputs made for them.
  std::unordered_map<Value*, Value*> local_;  // What stands here for each of the parent's values.
};

}  // namespace assay
