#pragma once

#include <initializer_list>
#include <optional>
#include <span>

#include "formats/common/expr.h"
#include "formats/onnx/messages.h"

namespace assay::onnx {

class Scope;

/// What a name of the file stands for.
struct Binding {
  Value* value = nullptr;  ///< Null for an absent optional input.
  Wrapping wrapping = Wrapping::none;
};
using Bindings = std::vector<Binding>;

/// One node of the file, as an op's importer sees it. It records which inputs and attributes were looked at: any other
/// is refused, so that nothing that could change the result is passed over.
class Call {
 public:
  Call(Scope& scope, const NodeView& node, std::span<const Binding> inputs, int64_t opset);

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has_input(int i) const { return i < input_count() && inputs_[i].value != nullptr; }
  /// Fails if it is absent.
  Expr input(int i);
  /// Null if it is absent.
  Value* optional_input(int i) { return has_input(i) ? static_cast<Value*>(input(i)) : nullptr; }
  /// From `first` on; none of them may be absent.
  Values inputs(int first = 0);
  /// The integers that older opsets give as an attribute and newer ones as input `i`. Null if there is neither.
  Value* input_or_integers(int i, std::string_view name);
  Wrapping wrapping(int i) const { return has_input(i) ? inputs_[i].wrapping : Wrapping::none; }

  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool wants_output(int i) const { return i < output_count() && !node_.outputs[i].empty(); }

  /// A getter fails on the wrong kind, and on absence if it has no fallback.
  bool has(std::string_view name) const;
  int64_t integer(std::string_view name) { return get(name, AttributeKind::integer).integer; }
  int64_t integer(std::string_view name, int64_t fallback) { return has(name) ? integer(name) : fallback; }
  int64_t positive(std::string_view name);
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  double real(std::string_view name) { return get(name, AttributeKind::real).real; }
  double real(std::string_view name, float fallback) { return has(name) ? real(name) : fallback; }
  std::string_view text(std::string_view name) { return get(name, AttributeKind::text).bytes; }
  std::string_view text(std::string_view name, std::string_view fallback) { return has(name) ? text(name) : fallback; }
  /// A text that must be among `choices`; the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices);
  Dims integers(std::string_view name) { return get(name, AttributeKind::integers).integers(); }
  Dims integers(std::string_view name, const Dims& fallback) { return has(name) ? integers(name) : fallback; }
  /// These two are empty if the attribute is absent.
  std::vector<float> reals(std::string_view name);
  Texts texts(std::string_view name);
  /// An element type. The code 0 counts as absent.
  DType dtype(std::string_view name) { return dtype_from_code(integer(name)); }
  DType dtype(std::string_view name, DType fallback) { return integer(name, 0) != 0 ? dtype(name) : fallback; }
  Tensor tensor(std::string_view name);
  Tensor sparse_tensor(std::string_view name);
  DeclaredType type(std::string_view name) { return parse_type(get(name, AttributeKind::type).bytes); }
  GraphView graph(std::string_view name) { return GraphView(get(name, AttributeKind::graph).bytes); }
  /// For attributes that cannot change the result.
  void ignore(std::initializer_list<std::string_view> names);

  /// Builds a subgraph of this node with `builder`, and returns its outputs.
  Bindings import_graph(Builder& builder, const GraphView& graph, const Bindings& arguments) const;

  Expr operator()(Value* value) const { return {b, value}; }
  /// Fails if an input or an attribute was not looked at.
  void require_all_read() const;

  Builder& b;
  const int64_t opset;                     ///< Of the node's domain.
  std::vector<Wrapping> output_wrappings;  ///< Only for ops that may give optionals.

 private:
  const AttributeView& get(std::string_view name, AttributeKind kind);

  Scope& scope_;
  const NodeView& node_;
  std::span<const Binding> inputs_;
  OperandSet read_inputs_ = 0, read_attributes_ = 0;
};

}  // namespace assay::onnx
