#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "validate/samples/dataset.h"

namespace assay {

/// What each stored tensor is to a model.
struct Matching {
  /// Neither is set for a tensor that is passed over.
  struct Place {
    std::optional<int> input, target;
  };

  std::vector<Place> places;  ///< One per stored tensor.
  std::vector<Target> targets;
  std::vector<std::string> not_compared, notes;
};

/// Fails, listing both sides, if a stored tensor matches nothing or an input with no default has no tensor.
Matching match_tensors(std::span<const StoredTensor> stored, const Model& model, const Options& options,
                       Dataset::Use use);

/// Without a trailing ":0".
std::string without_port(const std::string& name);
std::vector<std::string> port_names(const std::vector<Port>& ports);

/// The name that `--map` gives a stored one; itself if there is no such entry.
std::string mapped_name(const std::string& name, const Options& options);

}  // namespace assay
