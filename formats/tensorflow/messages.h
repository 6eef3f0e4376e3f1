#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/tensor.h"
#include "formats/common/wire.h"

/// TensorFlow's messages, as views into the file's bytes.
namespace assay::tf {

/// The last field of that number, which is the one that counts.
std::optional<wire::Field> find_field(std::string_view message, int number);
/// These two give protobuf's default for an absent field.
std::string_view bytes_field(std::string_view message, int number);
int64_t integer_field(std::string_view message, int number);
std::vector<std::string_view> repeated_field(std::string_view message, int number);

/// The element type for a `DataType`; nothing for strings, complex numbers, handles and the like.
std::optional<DType> find_dtype(int64_t data_type);
/// The same, but fails with the type's name.
DType to_dtype(int64_t data_type);
Shape parse_shape(std::string_view message);

/// A `TensorProto`. It may store fewer elements than its shape holds: the last one then repeats.
struct StoredTensor {
  /// With every element spelt out; no tensor if that would add many. A few bytes can stand for terabytes.
  Tensor expanded() const;

  Tensor elements;  ///< A vector, empty only if the tensor is.
  Dims dims;
};
StoredTensor parse_stored_tensor(std::string_view message, const std::shared_ptr<const void>& owner);
/// Raw elements, left where they lie. Fails unless `bytes` has the size of `type`.
Tensor view_elements(const Type& type, std::string_view bytes, const std::shared_ptr<const void>& owner);

struct Callee;

/// The attributes of a node. A getter fails on the wrong kind, and on absence if it has no fallback.
class Attrs {
 public:
  struct Entry {
    std::string_view name, value;
  };

  /// Adds an `AttrEntry` message.
  void add(std::string_view entry);
  /// With each reference to an attribute of the enclosing function replaced by the caller's value.
  Attrs bound_to(const Attrs& caller) const;

  const std::vector<Entry>& entries() const { return entries_; }
  bool has(std::string_view name) const { return find(name) != nullptr; }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, std::optional<float> fallback = {}) const;
  std::string_view text(std::string_view name, std::optional<std::string_view> fallback = {}) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  /// The type that an attribute names, if there is one and it is numeric. A list counts only with an `index` into it.
  std::optional<DType> numeric_type(std::string_view name, size_t index = SIZE_MAX) const;
  /// Whether an attribute is a type or a list, as those that repeat the inputs' types are.
  bool holds_types(std::string_view name) const;
  /// Absent: of unknown rank.
  Shape shape(std::string_view name) const;
  /// A `TensorProto` message.
  std::string_view tensor(std::string_view name) const;
  /// The strings of a tensor; nothing if its elements are not strings.
  std::optional<std::vector<std::string_view>> strings(std::string_view name) const;
  Callee callee(std::string_view name) const;

  /// An absent list is empty.
  Dims integers(std::string_view name) const;
  std::vector<float> reals(std::string_view name) const;
  std::vector<Shape> shapes(std::string_view name) const;
  /// Every function that an attribute names, alone or in a list.
  std::vector<Callee> callees(std::string_view name) const;

  /// A number, a word or a list of integers as text; empty for other kinds.
  std::string display(std::string_view name) const;

 private:
  const Entry* find(std::string_view name) const;
  wire::Field field(std::string_view name, int number, std::string_view kind) const;
  std::string_view list(std::string_view name) const;

  std::vector<Entry> entries_;
};

struct Callee {
  std::string_view name;
  Attrs attrs;
};

struct NodeDef {
  std::string_view name, op;
  std::vector<std::string_view> inputs;
  Attrs attrs;
};

struct FunctionDef {
  struct Result {
    std::string_view name, tensor;
  };
  std::vector<std::string_view> arguments;
  std::vector<Result> results;
  std::vector<std::string_view> control_results;  ///< Nodes that run even if no result needs them.
  std::vector<NodeDef> nodes;
};

struct GraphDef {
  /// Null if there is none.
  const FunctionDef* find_function(std::string_view name) const;

  std::vector<NodeDef> nodes;
  std::unordered_map<std::string_view, FunctionDef> functions;
  int64_t producer = 0;               ///< The version of the format.
  std::shared_ptr<const void> owner;  ///< Of the bytes.
};

/// A model file in binary form, whichever form it was saved in.
struct BinaryFile {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
  bool is_saved_model;
};
BinaryFile open_binary(const std::filesystem::path& path);

GraphDef parse_graph(std::string_view message, std::shared_ptr<const void> owner);

}  // namespace assay::tf
