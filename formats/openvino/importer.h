#pragma once

#include "formats/common/op_census.h"
#include "formats/files.h"
#include "formats/openvino/layer_reader.h"

namespace assay::openvino {

/// The outputs of each layer of a net, by its position; none for a layer that was not built.
using LayerValues = std::vector<Values>;

/// Builds the nets of one model.
class Importer {
 public:
  Importer(std::filesystem::path path, Graph& main) : path_(std::move(path)), main_(main) {}

  /// Builds the layers in `order`, but for the Parameters, whose entries of `values` the caller has set.
  /// A Result's value is its input.
  void build(Builder& b, const Net& net, std::span<const int> order, LayerValues& values);
  /// The same for all the Results of a body.
  void build_body(Builder& b, const Net& body, LayerValues& values);

  /// The .bin file, which is opened on first use.
  const std::shared_ptr<const MappedFile>& weights();
  std::vector<std::filesystem::path> files() const;

 private:
  Values import_layer(Builder& b, const Layer& layer, Values inputs);

  std::filesystem::path path_;
  Graph& main_;
  std::shared_ptr<const MappedFile> weights_;
};

/// Counts the layers in `order`, and those that their bodies need.
void count_layers(const Net& net, std::span<const int> order, OpCensus& census, int depth = 0);
std::vector<std::string> supported_layers();

/// The type that a Parameter declares, with a new symbol for each open length.
Type declared_type(LayerReader& parameter);

/// The tensor that the attributes of a constant describe.
Tensor read_constant(LayerReader& in);

/// The tensor names of an output, and the name that it has after its layer.
std::vector<std::string> tensor_names(const Layer& layer, int output);
std::string name_after_layer(const Layer& layer, int output);

}  // namespace assay::openvino
