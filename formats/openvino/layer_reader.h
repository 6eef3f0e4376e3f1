#pragma once

#include <optional>

#include "formats/common/composites.h"
#include "formats/openvino/net.h"

namespace assay::openvino {

class Importer;

/// What the function that imports one layer sees. It notes which inputs and attributes were read, so that none can be
/// overlooked. A getter with no fallback fails if the attribute is missing.
class LayerReader {
 public:
  LayerReader(Importer& importer, Builder& builder, const Layer& layer, Values inputs);

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has_input(int i) const { return i < input_count(); }
  Expr input(int i);
  Values all_inputs();
  /// An input of integers as an i64 vector, even if it is a scalar.
  Expr vector_input(int i);
  /// The elements of an input that must be a constant.
  const Tensor& constant(int i);
  Dims constant_ints(int i) { return constant(i).to_vector<int64_t>(); }
  int64_t constant_int(int i) { return constant(i).item<int64_t>(); }
  bool is_output_used(size_t i) const { return i < layer.outputs.size() && layer.outputs[i].is_used; }

  std::string_view exact_text(const char* name) { return find(name, true).value_or(""); }
  /// In lower case.
  std::string text(const char* name, std::optional<std::string_view> fallback = std::nullopt);
  /// One of `choices`, of which the first is the default.
  std::string choice(const char* name, std::initializer_list<std::string_view> choices);
  int64_t integer(const char* name, std::optional<int64_t> fallback = std::nullopt);
  double real(const char* name, std::optional<double> fallback = std::nullopt);
  bool flag(const char* name, bool fallback = false);
  /// Empty if the attribute is missing.
  Dims integers(const char* name);
  DType dtype(const char* name, std::optional<DType> fallback = std::nullopt);
  /// For attributes that cannot change the result.
  void ignore(std::initializer_list<const char*> names);
  /// Fails if an input or an attribute was neither read nor ignored.
  void require_all_read() const;

  Expr expr(Value* value) const { return {b, value}; }

  Importer& importer;
  Builder& b;
  const Layer& layer;

 private:
  std::optional<std::string_view> find(const char* name, bool is_required);

  pugi::xml_node data_;
  Values inputs_;
  std::vector<bool> inputs_read_;
  std::vector<std::string_view> attributes_read_;
};

/// How a layer type is imported. The function returns a value for each output, or null for one that is not used.
struct Mapping {
  std::string_view type;
  std::function<Values(LayerReader&)> import;
};
using Mappings = std::vector<Mapping>;

Mappings math_layers();
Mappings signal_layers();
Mappings array_layers();
Mappings index_layers();
Mappings window_layers();
Mappings recurrent_layers();
Mappings control_flow_layers();
Mappings constant_layers();

}  // namespace assay::openvino
