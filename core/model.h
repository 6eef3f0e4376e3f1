#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "core/graph.h"

namespace assay {

/// An input or an output of a model. Its names are its own, because two outputs may be one value.
struct Port {
  std::string name;
  std::vector<std::string> aliases;  ///< Other names that the file gives it.
  Tensor fallback;                   ///< For an input, its value when the caller gives none. Never folded.
  Shape declared_shape;              ///< For an output, what the file claims. Never trusted; writers fall back on it.
  bool is_optional = false;          ///< An ONNX optional, held as a list of at most one element.
};

/// A graph and its interface: `inputs[i]` describes `graph->inputs()[i]`, and likewise the outputs.
struct Model {
  Model clone() const { return {graph->clone(), inputs, outputs, format, files}; }

  std::unique_ptr<Graph> graph = std::make_unique<Graph>();
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::string format;                        ///< For display: "ONNX (opset 17)".
  std::vector<std::filesystem::path> files;  ///< Every file that was read, the main one first.
};

}  // namespace assay
