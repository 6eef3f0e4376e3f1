#pragma once

#include <map>
#include <span>
#include <tuple>

#include "core/function_ref.h"
#include "formats/common/op_census.h"
#include "formats/onnx/messages.h"

/// What can be learnt about a file's nodes without building them.
namespace assay::onnx {

/// A model's local functions.
class Library {
 public:
  explicit Library(const std::vector<FunctionView>& functions);
  /// Null if the node calls none.
  const FunctionView* find(const NodeView& node) const;

 private:
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionView*> functions_;
};

/// Fails if subgraphs and function calls nest `depth` deep.
void require_nesting(int depth);

struct Survey {
  OpCensus census;         ///< Each function that is called counts once.
  int64_t node_count = 0;  ///< With every call inlined; it stops growing once it is past the limit.
};
Survey survey(const Texts& nodes, const Library& library);

/// The names that a node uses: its inputs, and what its subgraphs take from around them.
Texts names_used_by(const NodeView& node, int depth = 0);

/// The nodes that the tensors `wanted` depend on, in their order. Nothing if no node makes one of those.
std::optional<Texts> nodes_behind(const Texts& nodes, Texts wanted);

/// Puts nodes after those that they depend on. The format demands that order, but editing tools break it and runtimes
/// put up with that. Fails on a cycle, and on a name that is neither made by a node nor `is_defined`.
void sort_nodes(std::span<std::string_view> nodes, FunctionRef<bool(std::string_view)> is_defined);

}  // namespace assay::onnx
