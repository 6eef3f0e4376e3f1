#include "validate/locate/culprit.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace assay {
namespace {

constexpr size_t kMaxNeighbours = 14, kMaxSuspects = 24;
constexpr int kNeighbourDistance = 3;

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
}

/// Its ancestors and descendants, the nearest first.
std::set<const Node*> nodes_around(const Node& centre) {
  std::set<const Node*> found{&centre};
  std::vector<const Node*> above{&centre}, below{&centre};
  const auto reach = [&](const Node* node, std::vector<const Node*>& frontier) {
    const bool is_real = node && node != &centre.graph().sink();
    if (is_real && found.size() < kMaxNeighbours && found.insert(node).second) frontier.push_back(node);
  };
  for (int distance = 0; distance < kNeighbourDistance; ++distance) {
    for (const Node* node : std::exchange(above, {})) {
      for (const Value* input : node->inputs()) reach(input->known() ? nullptr : input->producer(), above);
    }
    for (const Node* node : std::exchange(below, {})) {
      for (const Value* output : node->outputs()) {
        for (const Use& use : output->uses()) reach(use.node, below);
      }
    }
  }
  return found;
}

std::vector<NodeSummary> neighbourhood_of(const Node& centre) {
  const std::set<const Node*> around = nodes_around(centre);
  std::vector<NodeSummary> summaries;
  std::map<std::string, size_t> positions;  // Several nodes may come from one in the file.
  for (const Node* node : centre.graph().nodes()) {
    if (!around.contains(node)) continue;
    const Origin origin = origin_of(*node);
    const auto [position, is_new] = positions.emplace(origin.name, summaries.size());
    if (is_new) summaries.push_back({origin.name, origin.op, origin.attributes});
    for (const Value* input : node->inputs()) {
      if (!around.contains(input->producer())) continue;
      const std::string feeder = origin_of(*input->producer()).name;
      if (positions.at(feeder) < position->second) add_once(summaries[position->second].inputs, feeder);
    }
  }
  return summaries;
}

}  // namespace

Origin origin_of(const Node& node) {
  Origin origin =
      node.origins.empty() ? Origin{"", std::string(node.op().name), to_string(node.attrs)} : *node.origins.front();
  // A file may leave its nodes nameless; their results then say which is meant.
  if (origin.name.empty() && !node.outputs().empty() && !node.output()->names.empty())
    origin.name = node.output()->names.front();
  if (origin.name.empty()) origin.name = fmt::format("{}#{}", origin.op, node.id());
  return origin;
}

Culprit culprit_at(const Node& node, const Node* source, std::string finding) {
  const Origin ours = origin_of(node), theirs = source ? origin_of(*source) : Origin{};
  return {.node = ours.name,
          .op = ours.op,
          .attributes = ours.attributes,
          .source_node = theirs.name,
          .source_op = theirs.op,
          .source_attributes = theirs.attributes,
          .finding = std::move(finding),
          .neighbourhood = neighbourhood_of(node)};
}

std::vector<std::string> suspects_among(std::span<const Node* const> nodes) {
  std::vector<std::string> names;
  for (size_t i = 0; i < nodes.size() && names.size() < kMaxSuspects; ++i) add_once(names, origin_of(*nodes[i]).name);
  if (names.size() == 1) names.clear();
  return names;
}

}  // namespace assay
