#pragma once

#include <functional>
#include <map>
#include <pugixml.hpp>
#include <unordered_map>

#include "formats/common/composites.h"

namespace assay::openvino {

/// The contents of the .bin file, as views of the constants.
class Weights {
 public:
  /// Returns the offset, which is aligned so that a reader can use the elements where they lie.
  int64_t add(const Tensor& tensor);
  const std::vector<std::string_view>& pieces() const { return pieces_; }

 private:
  std::vector<Tensor> kept_;
  std::vector<std::string_view> pieces_;
  int64_t size_ = 0;
  std::unordered_map<std::string_view, int64_t> small_offsets_;
  std::map<std::pair<const void*, size_t>, int64_t> large_offsets_;
};

/// The attributes of a constant, which is added to the weights.
Attributes constant_data(const Tensor& tensor, Weights& weights);
void append_data(pugi::xml_node xml, const Attributes& data);
/// Adds an entry to a layer's <rt_info>.
pugi::xml_node append_mark(pugi::xml_node layer, const char* name);

/// What a layer is, apart from its ports. The attributes are in IR's words.
struct LayerSpec {
  std::string_view type;
  int opset = 1;
  Attributes data;
};

/// Writes a graph as the layers and edges of a net or a body. Where IR has no layer for a node, the node's exporter
/// adds simpler nodes to the graph, and those are written in its place.
class NetWriter {
 public:
  NetWriter(Graph& graph, pugi::xml_node xml, Weights& weights);

  /// These two return the id of the layer.
  int add_parameter(Value* input, std::string_view name);
  int add_result(Value* value, std::string_view name);
  /// Writes each node after those that it needs.
  void write_nodes(std::span<Node* const> nodes);
  /// Makes `value` the output that `same` is.
  void alias(Value* value, Value* same);
  /// Gives a tensor name to the output that `value` is.
  void add_name(Value* value, std::string_view name);
  bool has_name(Value* value) { return output_of(value).xml.attribute("names"); }

  /// Adds a layer, and returns values that stand for its outputs.
  Values add_layer(const LayerSpec& spec, const Values& inputs, const std::vector<Type>& outputs);
  Expr add_layer(const LayerSpec& spec, const Values& inputs, const Type& output) {
    return {b, add_layer(spec, inputs, std::vector{output})[0]};
  }
  pugi::xml_node last_layer() const { return layers_.last_child(); }

  Builder b;
  Weights& weights;

 private:
  struct Output {
    int layer = -1, port = 0;
    pugi::xml_node xml;
  };

  Output output_of(Value* value);
  void write_node(Node& node);
  void write_constant(Value* constant);
  std::string unique_name(std::string_view wanted);

  pugi::xml_node layers_, edges_;
  int layer_count_ = 0;
  std::unordered_map<const Value*, Output> outputs_;
  std::unordered_map<std::string, int> name_counts_;
  std::string_view next_name_;
};

/// What the function that exports one node sees.
class NodeWriter {
 public:
  NodeWriter(NetWriter& net, Node& node) : net(net), b(net.b), node(node), attrs(node.attrs) {}

  bool has_input(size_t i) const { return i < node.inputs().size(); }
  Expr input(size_t i) const { return {b, node.input(i)}; }
  /// An input of integers as an i64 vector.
  Expr vector_input(size_t i) const;
  /// An input that is used for indices, in one of the two types that IR takes for those.
  Expr index_input(size_t i) const { return input(i)->dtype() == DType::i32 ? input(i) : input(i).cast(DType::i64); }
  const Type& type(size_t i = 0) const { return node.output(i)->type(); }

  /// Adds the one layer that gives all of the node's outputs.
  Values as_layer(const LayerSpec& spec, const Values& inputs) const;
  Values as_layer(const LayerSpec& spec) const { return as_layer(spec, node.inputs()); }

  NetWriter& net;
  Builder& b;
  Node& node;
  const Attributes& attrs;
};

/// Returns what stands for each output of the node, or fails with what IR cannot express.
using Exporter = std::function<Values(NodeWriter&)>;
using Exporters = std::unordered_map<const OpDef*, Exporter>;

Exporters math_exporters();
Exporters array_exporters();
Exporters network_exporters();
Exporters control_flow_exporters();

inline const char* boolean_text(bool flag) { return flag ? "true" : "false"; }

}  // namespace assay::openvino
