#pragma once

#include <span>

#include "core/graph.h"
#include "validate/result.h"

namespace assay {

/// A node in its file's words, with the nodes around it. `source` may be null.
Culprit culprit_at(const Node& node, const Node* source, std::string finding);

/// The first of the file's nodes that a node came from; its own op if there is none.
Origin origin_of(const Node& node);

/// The names of these nodes in their file, each once; none if that leaves only one.
std::vector<std::string> suspects_among(std::span<const Node* const> nodes);

}  // namespace assay
