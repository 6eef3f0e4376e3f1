#include "formats/onnx/survey.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/limits.h"
#include "formats/onnx/import_table.h"
#include "formats/onnx/name_map.h"
#include "formats/onnx/tensor_reader.h"

namespace assay::onnx {
namespace {

class Surveyor {
 public:
  Surveyor(const Library& library, OpCensus& census) : library_(library), census_(census) {}

  int64_t count(const Texts& nodes, int depth) {
    require_nesting(depth);
    int64_t total = 0;
    NodeView node;
    for (const std::string_view message : nodes) {
      node.parse(message);
      const FunctionView* function = library_.find(node);
      census_.add(node.qualified_op(), function != nullptr || find_import(node.domain, node.op) != nullptr);
      total += function ? 1 + count_once(*function, depth + 1) : 1;
      for (const AttributeView& attribute : node.attributes) {
        if (attribute.kind == AttributeKind::graph) total += count(GraphView(attribute.bytes).nodes, depth + 1);
      }
    }
    return std::min(total, limits::kNodes + 1);
  }

 private:
  int64_t count_once(const FunctionView& function, int depth) {
    if (const auto known = sizes_.find(&function); known != sizes_.end()) return known->second;
    const int64_t size = count(function.nodes, depth);
    return sizes_[&function] = size;
  }

  const Library& library_;
  OpCensus& census_;
  std::unordered_map<const FunctionView*, int64_t> sizes_;
};

void append_free_names(const GraphView& graph, int depth, Texts& names) {
  require_nesting(depth);
  std::unordered_set<std::string_view> own;
  for (const std::string_view input : graph.inputs) own.insert(PortView(input).name);
  for (const std::string_view tensor : graph.initializers) own.insert(TensorReader::name_of(tensor));
  for (const std::string_view tensor : graph.sparse_initializers) own.insert(TensorReader::name_of_sparse(tensor));
  Texts used;
  NodeView node;
  for (const std::string_view message : graph.nodes) {
    node.parse(message);
    own.insert(node.outputs.begin(), node.outputs.end());
    for (const std::string_view name : names_used_by(node, depth)) used.push_back(name);
  }
  for (const std::string_view output : graph.outputs) used.push_back(PortView(output).name);
  for (const std::string_view name : used) {
    if (own.insert(name).second) names.push_back(name);
  }
}

/// For each tensor, the position of the node that makes it.
NameMap<size_t> makers_of(std::span<const std::string_view> nodes) {
  NameMap<size_t> makers;
  NodeView node;
  for (size_t i = 0; i < nodes.size(); ++i) {
    node.parse(nodes[i]);
    for (const std::string_view output : node.outputs) makers.insert(output, i);
  }
  return makers;
}

}  // namespace

Library::Library(const std::vector<FunctionView>& functions) {
  for (const FunctionView& function : functions) {
    if (!functions_.emplace(std::tuple(function.domain, function.name, function.overload), &function).second) {
      fail("the function '{}' is defined twice", function.name);
    }
  }
}

const FunctionView* Library::find(const NodeView& node) const {
  const auto found = functions_.find({node.domain, node.op, node.overload});
  return found == functions_.end() ? nullptr : found->second;
}

void require_nesting(int depth) {
  if (depth > limits::kNesting) fail("subgraphs and functions nest more than {} deep, or recurse", limits::kNesting);
}

Survey survey(const Texts& nodes, const Library& library) {
  Survey result;
  result.node_count = Surveyor(library, result.census).count(nodes, 0);
  return result;
}

Texts names_used_by(const NodeView& node, int depth) {
  Texts names = node.inputs;
  for (const AttributeView& attribute : node.attributes) {
    if (attribute.kind == AttributeKind::graph) append_free_names(GraphView(attribute.bytes), depth + 1, names);
  }
  std::erase(names, "");
  return names;
}

std::optional<Texts> nodes_behind(const Texts& nodes, Texts wanted) {
  const NameMap<size_t> makers = makers_of(nodes);
  if (!std::all_of(wanted.begin(), wanted.end(), [&](std::string_view name) { return makers.find(name); })) return {};
  Texts kept(nodes.size());
  NodeView node;
  while (!wanted.empty()) {
    const size_t* maker = makers.find(wanted.back());
    wanted.pop_back();
    if (maker == nullptr || !kept[*maker].empty()) continue;
    node.parse(kept[*maker] = nodes[*maker]);
    for (const std::string_view name : names_used_by(node)) wanted.push_back(name);
  }
  std::erase(kept, "");
  return kept;
}

void sort_nodes(std::span<std::string_view> nodes, FunctionRef<bool(std::string_view)> is_defined) {
  const NameMap<size_t> makers = makers_of(nodes);
  NodeView node;
  std::vector<std::vector<size_t>> users(nodes.size());
  std::vector<size_t> missing(nodes.size()), order;
  for (size_t i = 0; i < nodes.size(); ++i) {
    node.parse(nodes[i]);
    for (const std::string_view name : names_used_by(node)) {
      if (is_defined(name)) continue;
      const size_t* maker = makers.find(name);
      if (maker == nullptr) fail("the tensor '{}', which {} '{}' uses, is never defined", name, node.op, node.label());
      users[*maker].push_back(i);
      ++missing[i];
    }
    if (missing[i] == 0) order.push_back(i);
  }
  for (size_t next = 0; next < order.size(); ++next) {
    for (const size_t user : users[order[next]]) {
      if (--missing[user] == 0) order.push_back(user);
    }
  }
  if (order.size() < nodes.size()) {
    node.parse(nodes[std::find_if(missing.begin(), missing.end(), [](size_t n) { return n > 0; }) - missing.begin()]);
    fail("the graph has a cycle, on which {} '{}' depends", node.op, node.label());
  }

  const Texts unsorted(nodes.begin(), nodes.end());
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i] = unsorted[order[i]];
}

}  // namespace assay::onnx
