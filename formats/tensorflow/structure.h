#pragma once

#include <memory>
#include <variant>

#include "formats/tensorflow/topology.h"

/// Recovers loops and conditionals from TF1's dataflow primitives (Enter, Merge, Switch, NextIteration, Exit).
/// What is left of Enter, Switch, LoopCond and NextIteration are ordinary nodes that pass their input on.
namespace assay::tf {

struct Conditional;
struct Frame;

/// A node, or a whole construct. In a block, each step comes after those that it needs.
using Step = std::variant<int, std::unique_ptr<Conditional>, std::unique_ptr<Frame>>;
using Block = std::vector<Step>;

struct Conditional {
  struct Join {
    int merge;
    std::vector<int> inputs;  ///< For each side, the input of the Merge that comes from it.
  };
  int named_after;  ///< A node.
  Source selector;  ///< A boolean (false is side 0), or the index of a side.
  std::vector<Block> sides;
  std::vector<Join> joins;
};

struct Frame {
  struct Variable {
    int merge;
    Source initial, next;
    bool is_invariant;
    std::vector<int> exits;
  };
  int condition;  ///< The LoopCond.
  std::vector<Variable> variables;
  Block head;  ///< What runs before each test of the condition, the last one too.
  Block body;
};

struct Structure {
  Block block;
  std::vector<bool> is_conditional;  ///< By node: whether it may run other than exactly once.
  /// By node that only passes its input on: the first tensor of that chain.
  std::unordered_map<int, Source> copied_from;

  Source origin_of(Source tensor) const;
};

/// `nodes` is a result of `Topology::needed`.
Structure find_structure(Topology& topology, const std::vector<int>& nodes);

}  // namespace assay::tf
