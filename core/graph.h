#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/attributes.h"
#include "core/fact.h"
#include "core/op.h"

namespace assay {

class Graph;
class Node;

/// A node as it stands in the model's file. One of these may become several nodes, and several may become one.
struct Origin {
  std::string name;
  std::string op;          ///< In the format's own words: "Conv2D", "LayerNormalization".
  std::string attributes;  ///< For display: "axis=-1, epsilon=1e-05".
};
using Origins = std::vector<std::shared_ptr<const Origin>>;

struct Use {
  Node* node;
  int position;
};

/// An input of a graph, a constant, or an output of a node. It belongs to one graph: regions capture nothing.
class Value {
 public:
  const Type& type() const { return fact.type; }
  DType dtype() const { return fact.dtype(); }
  const Shape& shape() const { return fact.shape(); }
  /// Fails if the rank is unknown.
  int rank() const { return shape().rank(); }
  /// The value, if inference knows it; else null. True of constants, and of small values computed from them.
  const Tensor* known() const { return fact.known ? &fact.known : nullptr; }

  Graph& graph() const { return *graph_; }
  /// Below `Graph::value_capacity()`, for side tables.
  int id() const { return id_; }
  /// Null for inputs and constants.
  Node* producer() const { return producer_; }
  /// The producer if it is an `op`; else null.
  Node* producer_if(const OpDef& op) const;
  /// Among the producer's outputs, or the graph's inputs.
  int position() const { return position_; }
  bool is_constant() const { return position_ < 0; }
  bool is_input() const { return producer_ == nullptr && position_ >= 0; }
  /// In no particular order. Being an output of the graph is a use by `Graph::sink()`.
  std::span<const Use> uses() const { return uses_; }
  /// The node that makes the only use of this value; null if there are more, none, or the use is as an output.
  Node* only_user() const;

  Fact fact;
  /// What the model's file calls this tensor. Passes move names to the value that replaces it.
  std::vector<std::string> names;
  /// For a constant that the file stores narrower than it is used (f16 weights that a decompression step widens).
  bool is_compressed = false;

 private:
  friend class Graph;
  Graph* graph_ = nullptr;
  Node* producer_ = nullptr;
  int id_ = 0;
  int position_ = -1;
  std::vector<Use> uses_;
};

using Values = std::vector<Value*>;
using Regions = std::vector<std::unique_ptr<Graph>>;

class Node {
 public:
  const OpDef& op() const { return *op_; }
  bool is(const OpDef& op) const { return op_ == &op; }
  const Values& inputs() const { return inputs_; }
  const Values& outputs() const { return outputs_; }
  Value* input(size_t i) const { return inputs_[i]; }
  Value* output(size_t i = 0) const { return outputs_[i]; }

  Graph& graph() const { return *graph_; }
  /// Below `Graph::node_capacity()`, for side tables.
  int id() const { return id_; }
  /// An erased node stays addressable for as long as its graph.
  bool is_erased() const { return erased_; }
  /// Whether the op, or any op in its regions, has the trait.
  bool contains(Trait trait) const;
  /// The name of the first origin; empty if there is none.
  std::string_view name() const;
  /// Adds those that are new. Only the first few are kept, so that long chains of rewrites stay linear.
  void add_origins(const Origins& more);

  Attributes attrs;
  Regions regions;
  Origins origins;

 private:
  friend class Graph;
  const OpDef* op_ = nullptr;
  Graph* graph_ = nullptr;
  int id_ = 0;
  bool erased_ = false;
  Values inputs_;
  std::vector<int> use_slots_;  // Where each input's `uses_` records this node, so that unlinking takes constant time.
  Values outputs_;
};

/// "at SelectV2 'decoder/masked'", in the file's words, for `Error::add_place`.
std::string place_of(const Node& node);
std::string place_of(const OpDef& op, const Origins& origins);

/// A dataflow graph: the main one of a model, or a region of a Loop or If. Nodes have no stored order.
/// `Builder` is the convenient way to add to it.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  const Values& inputs() const { return inputs_; }
  const Values& outputs() const { return sink().inputs(); }
  /// The pseudo-node whose inputs are the graph's outputs. It is not among `nodes()`.
  Node& sink() const { return *sink_; }
  /// All nodes, each after those that it depends on, and otherwise in the order of their creation. Linear time.
  std::vector<Node*> nodes() const;
  /// The inputs, the constants in use and the outputs of all nodes.
  Values values() const;
  /// Of this graph alone, and with its regions.
  int node_count() const { return live_nodes_; }
  int64_t total_node_count() const;
  int node_capacity() const { return static_cast<int>(nodes_.size()); }
  int value_capacity() const { return static_cast<int>(values_.size()); }
  /// By id. The node may be erased.
  Node& node_at(int id) { return nodes_[id]; }
  Value& value_at(int id) { return values_[id]; }

  Value* add_input(Fact fact);
  /// The input must be unused.
  void remove_input(int position);
  Value* add_constant(const Tensor& tensor);
  /// Infers the outputs. If that fails, the graph is unchanged.
  Node* add_node(const OpDef& op, Values inputs, Attributes attrs = {}, Regions regions = {});
  /// Adds a copy of a node of any graph, with its origins, regions, and its outputs' facts and names, on other inputs.
  Node* add_copy(const Node& node, Values inputs);
  /// Adds a copy of a constant of any graph, with its names.
  Value* add_copy(const Value& constant);
  void set_outputs(Values outputs);

  void set_input(Node& node, int position, Value* value);
  /// Moves every use of `from` to `to`, and with them its names. `to` must not depend on `from`.
  void replace(Value* from, Value* to);
  /// The node's outputs must be unused. Constants that lose their last use release their tensor.
  void erase(Node& node);
  /// Erases what no output and no effect depends on, in regions too. Returns how many nodes that was.
  int64_t erase_dead_nodes();

  /// Applies the node's rule again, and returns whether anything about its outputs changed.
  static bool reinfer(Node& node);
  /// Infers every node again, after the inputs' facts changed. In a region that may never run, pass `tolerant`:
  /// a node that no longer fits then gets outputs of unknown shape, and fails only if it is reached.
  void reinfer_all(bool tolerant = false);

  /// A compact copy that shares the constants' elements.
  std::unique_ptr<Graph> clone() const;
  /// Copies the nodes of `other` into this graph, with `inputs` for its inputs, and returns its outputs.
  /// `added`, if given, receives the new nodes. Facts are copied, not inferred again.
  Values inline_graph(const Graph& other, const Values& inputs, std::vector<Node*>* added = nullptr);

 private:
  Value* new_value(Fact fact);
  Node* new_node(const OpDef& op, Values inputs);
  void add_output_to(Node& node, Fact fact);
  static void link(Node& node, int position);
  static void unlink(Node& node, int position);

  std::deque<Node> nodes_;
  std::deque<Value> values_;
  Values inputs_;
  Node* sink_;
  int live_nodes_ = 0;
};

/// Checks the invariants that passes must keep (links, no cycle, facts that agree with the ops' rules), in regions too.
void verify(const Graph& graph);

}  // namespace assay
