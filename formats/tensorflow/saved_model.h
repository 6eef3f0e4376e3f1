#pragma once

#include "formats/tensorflow/checkpoint.h"
#include "formats/tensorflow/topology.h"

namespace assay::tf {

/// The part of a SavedModel that is served.
struct SavedModel {
  struct Binding {
    std::string_view key, tensor;
    int64_t data_type;
    Shape shape;
  };

  std::string_view graph;  ///< A `GraphDef` message.
  std::string_view restore_op;
  std::vector<Binding> inputs, outputs;  ///< Sorted by key.
};

/// Takes the graph tagged "serve", else the only one, and its signature "serving_default", else the only one.
SavedModel parse_saved_model(std::string_view message);

/// The values that restoring a SavedModel gives its variables. Names cannot tell, as they need not be unique or match
/// the checkpoint's keys, so this follows the restore op's own assignments.
class Variables {
 public:
  Variables(const GraphDef& graph, std::string_view restore_op, const std::filesystem::path& model);

  /// Of a VarHandleOp or a VariableV2.
  const Tensor& value_of(const NodeDef& variable);
  std::vector<std::filesystem::path> files() const { return checkpoint_.files(); }

 private:
  struct Restored {
    std::string_view key;
    bool is_slice;
  };
  using Handles = std::vector<const NodeDef*>;

  void trace(Topology& topology, const std::vector<int>& nodes, const Handles& arguments, int depth);
  void record(Topology& topology, const NodeDef& variable, Source value);

  const GraphDef& graph_;
  Checkpoint checkpoint_;
  std::unordered_map<const NodeDef*, Restored> restored_;
  std::unordered_map<const NodeDef*, std::vector<std::string_view>> strings_;  // Of the restore ops' constants.
  int64_t traced_ = 0;
};

}  // namespace assay::tf
