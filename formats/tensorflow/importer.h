#pragma once

#include <map>

#include "formats/common/op_census.h"
#include "formats/tensorflow/op_table.h"
#include "formats/tensorflow/saved_model.h"
#include "formats/tensorflow/structure.h"

namespace assay::tf {

/// Counts `nodes`, and the nodes of every function that they reach.
OpCensus take_census(const GraphDef& graph, std::vector<const NodeDef*> nodes);

/// Turns a graph into core ops, with its function calls inlined.
class Importer {
 public:
  /// `variables` is null unless the graph is a SavedModel's.
  Importer(const GraphDef& graph, Variables* variables) : graph_(graph), variables_(variables) {}

  /// Called once. Builds what some tensors of the main graph need, and returns them. `arguments` stand for the tensors
  /// that are fed.
  Data import(Builder& b, Topology& main, const Data& arguments, const std::vector<Source>& tensors);

  /// Builds a function's body, and returns its results.
  Data invoke(Builder& b, const Callee& callee, const Data& arguments, const NamePrefix& prefix);
  /// For each argument, whether the function returns it unchanged at the same position.
  std::vector<bool> passed_through(const Callee& callee);

  const Tensor& variable(const NodeDef& definition);
  const GraphDef& graph() const { return graph_; }
  /// Fails past the limit on nodes. Loops that nest in each other's conditions are built exponentially often.
  void count_built_node();
  /// Names every op that the model needs and assay lacks.
  [[noreturn]] void refuse_unsupported() const;

 private:
  struct Function {
    Topology topology;
    std::vector<Source> results;
    Structure structure;
  };

  Function& function(std::string_view name);
  int64_t inlined_size(const NodeDef& node, int depth);

  const GraphDef& graph_;
  Variables* variables_;
  std::vector<const NodeDef*> needed_;  // Of the main graph.
  std::map<std::string_view, Function> functions_;
  std::map<std::string_view, int64_t> inlined_sizes_;
  int64_t built_nodes_ = 0;
  int depth_ = 0;
};

}  // namespace assay::tf
