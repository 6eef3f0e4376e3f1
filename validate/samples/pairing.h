#pragma once

#include <map>
#include <string>
#include <vector>

#include "validate/samples/dataset.h"

/// Matching the ports of a source model with those of the model that was converted from it. Names match exactly,
/// then without a trailing ":0"; a lone port on each side pairs whatever its name.
namespace assay {

using NameMap = std::map<std::string, std::string>;

/// For each of the source's ports, the position of its counterpart.
std::vector<std::optional<int>> pair_ports(const std::vector<Port>& source, const std::vector<Port>& converted,
                                           const NameMap& renamed);

/// How to read the source of `converted`, so that a GraphDef, which declares no outputs, has the same ones.
ReadOptions source_read_options(const Model& converted, const std::vector<Target>& targets, const Options& options);

/// A target for each output of the source. Fails, listing both sides, if the converted model lacks one.
std::vector<Target> shared_outputs(const Model& source, const Model& converted, const NameMap& renamed);

/// The source as a graph that takes the converted model's inputs, and gives those targets that are not intermediates.
/// Fails, listing both sides, if the source needs another input or lacks such a target.
std::unique_ptr<Graph> aligned_source(const Model& source, const Model& converted, const std::vector<Target>& targets,
                                      const NameMap& renamed);

}  // namespace assay
