#pragma once

#include <compare>
#include <map>
#include <span>

#include "core/function_ref.h"
#include "formats/tensorflow/messages.h"

namespace assay::tf {

/// A tensor: an output of a node, or an argument (of a function, or fed to the main graph).
struct Source {
  static Source argument(size_t index) { return {-1, static_cast<int>(index)}; }
  bool is_argument() const { return node < 0; }
  auto operator<=>(const Source&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it.

  int node = -1;
  int port = 0;
};

struct Wires {
  std::vector<Source> data;
  std::vector<int> control;
};

/// The edges of the main graph or of one function. They are resolved on first use, so that a flaw in a part that
/// nothing needs does no harm.
class Topology {
 public:
  /// With no function, of the main graph.
  explicit Topology(const GraphDef& graph, const FunctionDef* function = nullptr);

  int size() const { return static_cast<int>(nodes_.size()); }
  const NodeDef& node(int index) const { return nodes_[index]; }
  /// Fails if there is none.
  int require_node(std::string_view name) const;
  /// A tensor as an input would name it. It may be one that is fed.
  std::optional<Source> find(std::string_view name) const;
  /// The same, but fails if there is none, and gives the argument for a tensor that is fed.
  Source resolve(std::string_view name) const;
  /// "node:0".
  std::string name_of(Source tensor) const;

  /// Cuts the main graph: whatever used `tensor` now uses an argument.
  void feed(Source tensor, size_t argument);
  Source after_feeds(Source tensor) const;

  const Wires& wires(int index);
  /// The nodes that `targets` need, each after its inputs, but for the back edges of loops.
  std::vector<int> needed(std::span<const int> targets);

 private:
  int output_port(const NodeDef& producer, std::string_view output) const;
  Wires connect(const NodeDef& node) const;
  bool is_fed(int index) const;
  std::optional<Source> find_text(Source tensor) const;
  void follow_array_writes(Wires& wires) const;

  const GraphDef& graph_;
  const FunctionDef* function_;
  const std::vector<NodeDef>& nodes_;
  std::unordered_map<std::string_view, int> positions_, arguments_;
  std::map<Source, Source> feeds_;
  std::vector<std::optional<Wires>> wires_;
  bool has_wires_ = false;
};

/// The nodes that give `tensors`; arguments have none.
std::vector<int> producers_of(const std::vector<Source>& tensors);

/// "at Conv2D 'stem'", for `Error::add_place`.
std::string place_of(const NodeDef& node);

/// Whether the op is `name` or its variant for mutable tensors, such as RefSwitch.
bool is_op(const NodeDef& node, std::string_view name);

/// Orders the items of [0, count) that `roots` reach, each after those that `inputs_of` gives for it. Nothing recurses.
/// `roots` may grow meanwhile. `on_cycle` must fail.
std::vector<int> dependency_order(int count, const std::vector<int>& roots,
                                  FunctionRef<std::vector<int>(int)> inputs_of, FunctionRef<void(int)> on_cycle);

}  // namespace assay::tf
