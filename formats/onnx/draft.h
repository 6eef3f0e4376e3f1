#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "core/function_ref.h"
#include "core/graph.h"
#include "formats/common/wire.h"

namespace assay::onnx {

/// The newest opset that all current runtimes take, and the IR version that came with it.
inline constexpr int64_t kWrittenOpset = 20, kWrittenIrVersion = 9;

class Draft;

/// An attribute of a written node.
struct Attr {
  template <class T>
  requires std::is_integral_v<T> Attr(std::string_view name, T value) : Attr(name, Dims{value}, false) {}
  Attr(std::string_view name, const Dims& values, bool is_list = true);
  Attr(std::string_view name, DType dtype);
  Attr(std::string_view name, double value);
  Attr(std::string_view name, std::string_view text);
  Attr(std::string_view name, const std::vector<float>& values);
  Attr(std::string_view name, const std::vector<std::string>& texts);

  wire::Message message;
};
using Attrs = std::vector<Attr>;

/// A tensor or a sequence of a draft. The default one stands for an absent optional input.
struct Ref {
  explicit operator bool() const { return draft != nullptr; }

  /// `op(*this, others...)`, with one output of this element type, or of `result`.
  Ref apply(std::string_view op, std::initializer_list<Ref> others = {}, const Attrs& attrs = {},
            std::optional<DType> result = {}) const;
  Ref compare(std::string_view op, Ref other) const { return apply(op, {other}, {}, DType::boolean); }
  /// This where `condition` holds, else `other`.
  Ref where(Ref condition, Ref other) const;
  /// A scalar constant of this element type.
  Ref like(double value) const;
  Ref cast(DType to) const;
  Ref shape() const { return apply("Shape", {}, {}, DType::i64); }
  /// The length of one axis, as a scalar.
  Ref dim(int64_t axis) const;
  Ref reshape(const Dims& dims) const;
  Ref transpose(const Dims& permutation) const { return apply("Transpose", {}, {{"perm", permutation}}); }
  Ref squeeze(const Dims& axes) const;
  Ref unsqueeze(const Dims& axes) const;

  Ref operator+(Ref other) const { return apply("Add", {other}); }
  Ref operator-(Ref other) const { return apply("Sub", {other}); }
  Ref operator*(Ref other) const { return apply("Mul", {other}); }
  Ref operator/(Ref other) const { return apply("Div", {other}); }

  Draft* draft = nullptr;
  int id = -1;
  DType dtype = DType::f32;
};
using Refs = std::vector<Ref>;

/// An input or an output of a written graph.
struct Declared {
  Ref ref;
  Type type;
};
using Declarations = std::vector<Declared>;

/// An ONNX model that is being put together. Tensors are numbers until it is serialized: only then is it known which
/// of them are used, and which names are free.
class Draft {
 public:
  struct NodeRecord {
    std::string_view op, name;
    int first_input = 0, input_count = 0;    ///< In `operands`.
    int first_output = 0, output_count = 0;  ///< Tensor ids.
    int attributes = -1;                     ///< In `attribute_fields`.
    int first_body = 0, body_count = 0;      ///< In `bodies`.
  };
  struct GraphRecord {
    std::string_view role;  ///< The name of the attribute that holds it.
    Declarations inputs, outputs;
    std::vector<NodeRecord> nodes;
  };
  struct TensorRecord {
    std::string_view name;             ///< The one that it would like to have.
    const Tensor* constant = nullptr;  ///< All constants are initializers of the main graph.
    int scope = 0;                     ///< Which graph defines it; 0 is the main one.
  };

  /// `tensor` must outlive the draft. Large tensors with the same elements are written once.
  Ref borrow(const Tensor& tensor);
  Ref constant(Tensor tensor) { return borrow(own_tensors_.emplace_back(std::move(tensor))); }
  Ref i64(int64_t value) { return constant(Tensor::scalar(value)); }
  Ref i64s(const Dims& values);
  Ref add_input(const Type& type);

  /// `results` has one entry per output: its element type, or nothing for that of the op's data. Data of a type that
  /// the op lacks, in the standard or in ONNX Runtime, is widened around it.
  Refs add(std::string_view op, std::span<const Ref> inputs, const Attrs& attrs,
           std::initializer_list<std::optional<DType>> results);
  Ref add(std::string_view op, std::span<const Ref> inputs, const Attrs& attrs = {}, std::optional<DType> result = {});
  /// As it stands, and with any number of outputs.
  Refs add_exactly(std::string_view op, std::span<const Ref> inputs, const Attrs& attrs,
                   const std::vector<DType>& results, std::vector<GraphRecord> graphs = {});

  /// A graph for the attribute `role`. `build` adds its inputs and nodes, and returns its outputs.
  GraphRecord subgraph(std::string_view role, FunctionRef<Declarations()> build);
  /// An If. Each function adds the nodes of one side, and returns its outputs.
  Refs branch(Ref condition, FunctionRef<Declarations()> on_true, FunctionRef<Declarations()> on_false);
  /// A Loop. `trips` and `condition` may be absent. `body` is given the counter and the carried values, and returns the
  /// condition (absent for true), the carried values and the scans.
  Refs loop(Ref trips, Ref condition, const Declarations& carried, FunctionRef<Declarations(Ref, const Refs&)> body);

  /// Takes effect if the tensor has no name yet. The text must outlive the draft.
  void suggest_name(Ref ref, std::string_view name);

  GraphRecord graph;                 ///< The one being added to; the main one, once all subgraphs are done.
  const Origins* origins = nullptr;  ///< Nodes are named after these.
  bool has_unset_slots = false;      ///< Whether a sequence may hold the marks that export_lists.cc describes.
  std::vector<TensorRecord> tensors;
  std::vector<int> operands;  ///< Tensor ids; -1 for an absent input.
  std::vector<wire::Message> attribute_fields;
  std::vector<GraphRecord> bodies;

 private:
  Ref new_tensor(DType dtype);
  /// Returns the id of the first output.
  int record(std::string_view op, std::span<const Ref> inputs, const Attrs& attrs, int output_count);
  std::string_view node_name(std::string_view op) const;

  int scope_ = 0, scope_count_ = 1;
  std::deque<Tensor> own_tensors_;
  std::map<Dims, Ref> vectors_;
  std::map<std::tuple<const std::byte*, DType, Dims>, Ref> large_tensors_;
};

}  // namespace assay::onnx
