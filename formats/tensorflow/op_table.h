#pragma once

#include "formats/common/composites.h"
#include "formats/tensorflow/messages.h"

namespace assay::tf {

class Importer;

/// What flows along an edge: a tensor or a list, or else a thing that only the reader handles (a string constant, a
/// complex tensor, a variable's or a TensorArray's handle), which the node that defines it stands for. An output that
/// assay does not compute is neither.
struct Datum {
  Datum() = default;
  Datum(Value* value) : value(value) {}
  Datum(const Expr& expr) : value(expr) {}
  explicit Datum(const NodeDef& definition) : definition(&definition) {}

  bool is_from(std::string_view op) const { return definition != nullptr && definition->op == op; }
  /// Fails, calling it `what`, unless it is a tensor or a list.
  Value* require_value(std::string_view what) const;

  Value* value = nullptr;
  const NodeDef* definition = nullptr;
  /// Of a complex tensor, which only the ops of `signal_ops` take: its parts along a last axis, and where those live.
  struct Complex {
    Value* pairs = nullptr;
    const Graph* graph = nullptr;
  } complex;
};
using Data = std::vector<Datum>;

inline Data as_data(const Values& values) { return {values.begin(), values.end()}; }

/// What the names of values start with: the path of calls that led here. With none, values stay unnamed.
using NamePrefix = std::optional<std::string>;

/// One node that is being converted.
struct Call {
  size_t size() const { return inputs.size(); }
  /// These all fail if there is no such input, or if it is of another kind.
  const Datum& datum(size_t i) const;
  Expr operator[](size_t i) const;
  /// The inputs from `first` on, but for the last `spared`.
  Values values(size_t first = 0, size_t spared = 0) const;
  /// An integer scalar or vector, as an i64 vector.
  Expr vector(size_t i) const;
  /// The value of the variable whose handle an input is.
  Expr variable(size_t i) const;
  /// An input whose value must follow from constants.
  const Tensor& known(size_t i) const;
  Dims known_ints(size_t i) const { return known(i).to_vector<int64_t>(); }
  int64_t known_int(size_t i) const { return known(i).item<int64_t>(); }

  Expr expr(Value* value) const { return {b, value}; }
  Expr add(const OpDef& op, Values operands, Attributes op_attrs = {}) const {
    return expr(b.add(op, std::move(operands), std::move(op_attrs)));
  }
  /// Inlines a function on the node's behalf.
  Data invoke(Builder& builder, const Callee& callee, const Data& arguments) const;
  /// The position of an attribute's text among `options`. With `is_optional`, an absent one is the first.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> options, bool is_optional = false) const;
  /// By the attribute `data_format`.
  bool is_channels_last() const { return choice("data_format", {"NHWC", "NDHWC", "NCHW", "NCDHW"}, true) < 2; }
  /// An attribute that gives the number of outputs.
  int64_t output_count(std::string_view name) const;

  Builder& b;
  const NodeDef& node;
  const Attrs& attrs;
  Data inputs;
  Importer& importer;
  const NamePrefix& prefix;
};

using Converter = Data (*)(const Call&);
inline constexpr int kAnyCount = -1;

/// How to read one op. Besides `attributes`, a node may have only those that repeat the types and the number of its
/// inputs (`T`, `Tidx`, `N` and the like) and TensorFlow's private ones, which start with an underscore.
struct Mapping {
  std::string_view op;
  int inputs;
  Converter convert;
  std::string_view attributes;  ///< Separated by spaces.
  std::string_view outputs;     ///< Their names, if there are several. A list of tensors is one output.
};

/// Null if the op is not supported.
const Mapping* find_mapping(std::string_view op);
std::vector<std::string> mapped_ops();
/// Checks the node against its mapping, and converts it.
Data convert(const Mapping& mapping, const Call& call);
/// The node's attributes, for display.
std::string describe_attributes(const Mapping& mapping, const Attrs& attrs);

std::vector<std::string_view> words_of(std::string_view text);

std::span<const Mapping> array_ops();
std::span<const Mapping> control_ops();
std::span<const Mapping> image_ops();
std::span<const Mapping> index_ops();
std::span<const Mapping> list_ops();
std::span<const Mapping> math_ops();
std::span<const Mapping> matrix_ops();
std::span<const Mapping> nn_ops();
std::span<const Mapping> resize_ops();
std::span<const Mapping> signal_ops();
std::span<const Mapping> window_ops();

// Shared by the families.

/// The op with the same inputs.
Data apply_directly(const OpDef& op, const Call& call);
template <const OpDef& kOp>
Data direct(const Call& call) {
  return apply_directly(kOp, call);
}
/// The first input, whatever its kind.
Data pass_on(const Call& call);

/// The number of positions along an axis, which must be known.
int64_t static_length(const Value* x, int64_t axis);
/// A tensor of the element type of `like`, filled with a number.
Expr filled(Expr like, double number, Value* shape);
/// Fails the run unless every element of `holds` is true.
void add_check(const Call& call, Value* holds, const std::string& message);

}  // namespace assay::tf
