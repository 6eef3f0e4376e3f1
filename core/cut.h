#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/model.h"

namespace assay {

/// Changes to a model's interface. A name is that of a port, an alias or a value of the main graph. It matches exactly,
/// then without a trailing ":0" on either side.
struct Cut {
  /// Tensors to turn into inputs. They follow those of the model's own inputs that are still needed.
  std::vector<std::string> inputs;
  /// Tensors to use as the outputs. Empty keeps the model's own.
  std::vector<std::string> outputs;
  /// Shapes that inputs must have. A negative length stays open.
  std::map<std::string, Dims> shapes;
  /// Tensors to replace by constants, as typed: "3", "true", "[1,2,3]". One number fills a tensor of static shape.
  std::map<std::string, std::string> frozen;
};

/// Applies the cut, drops what is no longer needed and infers the rest again. An empty cut costs nothing.
/// An unknown name fails, with the nearest names; the model is then unusable.
void cut_model(Model& model, const Cut& cut);

/// The value of the main graph that each name stands for; null where there is none. Linear in the graph.
Values find_values(const Model& model, std::span<const std::string> names);

/// Appends one output per name, under that name. Fails as `cut_model` does.
void expose_values(Model& model, std::span<const std::string> names);

/// Up to three of `candidates` that resemble `name`, the closest first.
std::vector<std::string> nearest_names(std::string_view name, std::span<const std::string> candidates);

}  // namespace assay
