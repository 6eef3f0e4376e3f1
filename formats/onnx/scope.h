#pragma once

#include "formats/onnx/call.h"
#include "formats/onnx/name_map.h"
#include "formats/onnx/survey.h"
#include "formats/onnx/tensor_reader.h"

namespace assay::onnx {

/// What all the scopes of one model share.
struct ImportState {
  const ModelView& model;
  const Library& library;
  TensorReader& tensors;
  int64_t imported_nodes = 0;
};

/// The names of one graph or function body, and the import of its nodes.
class Scope {
 public:
  /// Of the main graph.
  Scope(ImportState& state, Builder& builder) : state_(state), builder_(builder), frame_(&root_frame_) {}

  Builder& builder() const { return builder_; }
  TensorReader& tensors() const { return state_.tensors; }

  void define(std::string_view name, Binding binding);
  /// The graph's initializers, dense and sparse.
  std::vector<NamedTensor> read_initializers(const GraphView& graph) const;
  void import_nodes(Texts nodes);
  /// What a name means here, from the innermost scope outwards. Fails if it is not defined.
  Binding lookup(std::string_view name) const;

  /// Builds a subgraph that sees this scope's names, and returns its outputs.
  Bindings import_subgraph(Builder& builder, const GraphView& graph, const Bindings& arguments);

 private:
  /// The call of a function that nodes lie in. All is empty in the main graph.
  struct Frame {
    const FunctionView* function = nullptr;
    std::vector<AttributeView> attributes;  // The call's, then the function's defaults.
    Origins origins;                        // Of this call and those around it.
  };

  Scope(const Scope& outer, Builder& builder, const Frame& frame);

  const Binding* find(std::string_view name) const;
  bool resolve_inputs();
  void resolve_references();
  void import_node();
  Bindings call_function(const FunctionView& function);
  int64_t opset_of(std::string_view domain) const;
  void define_output(size_t position, Binding binding);

  ImportState& state_;
  Builder& builder_;
  const Frame root_frame_;
  const Frame* frame_;
  const Scope* parent_ = nullptr;  // Null in a function's body, which sees nothing around it.
  int depth_ = 0;
  // False where nodes are inlined into the graph around them: their names are private, and may clash with its own.
  bool keeps_names_ = true;
  NameMap<Binding> bindings_;
  NodeView node_;    // The one being imported,
  Bindings inputs_;  // and its inputs.
};

}  // namespace assay::onnx
