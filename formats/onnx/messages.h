#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/shape.h"

/// Views of ONNX messages. They point into the file, and nested messages stay serialized until they are needed.
namespace assay::onnx {

using Texts = std::vector<std::string_view>;

/// Fails, naming the type, on those that assay lacks.
DType dtype_from_code(int64_t code);
int code_of(DType dtype);

enum class AttributeKind : int {
  real = 1,
  integer = 2,
  text = 3,
  tensor = 4,
  graph = 5,
  reals = 6,
  integers = 7,
  texts = 8,
  sparse_tensor = 11,
  type = 13,
};

struct AttributeView {
  explicit AttributeView(std::string_view message);
  Dims integers() const;
  std::vector<float> reals() const;
  Texts texts() const;

  std::string_view message;
  std::string_view name;
  std::string_view reference;  ///< In a function: the attribute of the call that this stands for.
  AttributeKind kind{};
  int64_t integer = 0;
  float real = 0;
  std::string_view bytes;  ///< A text, or a serialized tensor, graph or type.
};

/// "axis=1, epsilon=1e-05". Tensors, graphs and types are left out.
std::string describe(const std::vector<AttributeView>& attributes);

struct NodeView {
  /// Reuses the vectors, so that a walk over a graph does not allocate.
  void parse(std::string_view message);
  /// "Relu", "com.microsoft.Gelu".
  std::string qualified_op() const;
  /// The name, or for an unnamed node that of its first output.
  std::string_view label() const;

  std::string_view name, op, overload;
  std::string_view domain;  ///< Empty for the default one.
  Texts inputs, outputs;    ///< An empty name is an absent one.
  std::vector<AttributeView> attributes;
};

struct GraphView {
  explicit GraphView(std::string_view message);

  Texts nodes, initializers, sparse_initializers, inputs, outputs;
};

/// An optional is a list of no or one tensor, and an optional sequence is a list that is empty when it is absent.
enum class Wrapping : uint8_t { none, optional_tensor, optional_sequence };

struct DeclaredType {
  Type type;
  Wrapping wrapping = Wrapping::none;
};
/// Each open length becomes a new symbol.
DeclaredType parse_type(std::string_view message);
/// Of a tensor type; of any other, or of none, the rank is unknown.
Shape parse_shape(std::string_view type);

/// An input or output of a graph. Subgraphs need not declare types.
struct PortView {
  explicit PortView(std::string_view message);

  std::string_view name, type;
};

/// The version of each domain.
class Opsets {
 public:
  void add(std::string_view message);
  std::optional<int64_t> find(std::string_view domain) const;

 private:
  std::vector<std::pair<std::string, int64_t>> versions_;
};

struct FunctionView {
  explicit FunctionView(std::string_view message);

  std::string_view name, domain, overload;
  Texts inputs, outputs, attributes, nodes;
  std::vector<AttributeView> defaults;
  Opsets opsets;
};

struct ModelView {
  explicit ModelView(std::string_view message);

  int64_t ir_version = 0;
  std::string_view graph;
  Opsets opsets;
  std::vector<FunctionView> functions;
};

}  // namespace assay::onnx
