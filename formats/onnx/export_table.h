#pragma once

#include <set>
#include <span>

#include "core/ops/ops.h"
#include "formats/onnx/draft.h"

namespace assay::onnx {

/// One core graph that is being written into a draft, and the node of it whose turn it is.
class Exporter {
 public:
  /// Adds the graph's nodes to the draft's current graph, and returns its outputs.
  static Refs write(const Graph& graph, const Refs& inputs, Draft& draft, std::set<std::string>& notes);
  /// The same for a region of the node. The outputs come with their types.
  Declarations write_region(int region, const Refs& inputs) const;

  const Node& node() const { return *node_; }
  const Attributes& attrs() const { return node_->attrs; }
  bool has_input(size_t i) const { return i < node_->inputs().size(); }
  const Value& value(size_t i) const { return *node_->input(i); }
  const Value& result(size_t i = 0) const { return *node_->output(i); }

  /// Of any value that the node depends on.
  Ref ref(const Value& value);
  Ref input(size_t i) { return ref(value(i)); }
  Ref optional_input(size_t i) { return has_input(i) ? input(i) : Ref(); }
  Refs inputs(size_t first = 0);
  /// Shapes, axes and positions, which the core takes in any integer type: as an i64 vector, and as an i64 scalar.
  Ref vector(size_t i);
  Ref scalar(size_t i);

  /// Makes `ref` stand for a value in the nodes that are written from here on.
  void bind(const Value& value, Ref ref);
  /// Says what the written model lacks.
  void note(std::string text) { notes_.insert(std::move(text)); }

  Draft& draft;

 private:
  Exporter(const Graph& graph, Draft& draft, std::set<std::string>& notes)
      : draft(draft), notes_(notes), refs_(graph.value_capacity()) {}
  void write_node();

  std::set<std::string>& notes_;
  Refs refs_;  // By the values' ids.
  const Node* node_ = nullptr;
};

/// How one core op is written: as an ONNX op with the same inputs and attribute names, or by a function.
struct Export {
  constexpr Export(const OpDef& op, std::string_view name) : op(&op), name(name) {}
  constexpr Export(const OpDef& op, Ref (*write)(Exporter&)) : op(&op), one_output(write) {}
  constexpr Export(const OpDef& op, Refs (*write)(Exporter&)) : op(&op), many_outputs(write) {}

  const OpDef* op;
  std::string_view name;
  Ref (*one_output)(Exporter&) = nullptr;
  Refs (*many_outputs)(Exporter&) = nullptr;
};

/// One table for each export_<family>.cc.
using ExportTable = std::span<const Export>;
extern const ExportTable kArrayExports, kControlExports, kLayerExports, kListExports, kMathExports, kQuantizedExports;

/// For `Draft::has_unset_slots`: whether the graph makes a list before it knows the shape of its elements.
bool needs_unset_slots(const Graph& graph);

/// `op` (MatMulInteger or ConvInteger) on the bytes behind the node's first two inputs; absent if there are none.
Ref integer_product(Exporter& e, std::string_view op, const Attrs& attrs);

}  // namespace assay::onnx
