#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/model_file.h"

namespace assay {

/// Weights stay in the mapped files. The options only guide the reading: `cut_model` must apply them afterwards.
Model read_onnx(const std::filesystem::path& path, const ReadOptions& options = {});
/// The same from a serialized model that `owner` keeps alive. It can have no external data.
Model read_onnx_bytes(std::string_view bytes, std::shared_ptr<const void> owner, const ReadOptions& options = {});

/// Counts the nodes of the graph, its subgraphs and its local functions. Ops outside the default domain are named
/// "domain.Op".
std::vector<OpCount> count_onnx_ops(const std::filesystem::path& path);
std::vector<std::string> supported_onnx_ops();

/// Past 2 GB the weights go to "<file name>.data" beside the model. Returns notes on what was left out.
std::vector<std::string> write_onnx(const Model& model, const std::filesystem::path& path);

/// One file of a `test_data_set_N` folder.
struct OnnxValue {
  std::string name;  ///< Often empty, and not to be relied on: such files match by position.
  Tensor tensor;
};

/// Reads a TensorProto, a SequenceProto or an OptionalProto. Only `expected`, the type of the model's input or output,
/// tells them apart. An optional is a list of no or one element; an optional sequence is that sequence.
OnnxValue read_onnx_value(const std::filesystem::path& path, const Type& expected = {});
/// Writes a TensorProto, or a SequenceProto for a list.
void write_onnx_value(const OnnxValue& value, const std::filesystem::path& path);

}  // namespace assay
