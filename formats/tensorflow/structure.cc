#include "formats/tensorflow/structure.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/limits.h"

namespace assay::tf {
namespace {

constexpr int kRoot = 0;

// The condition under which a value is live. Scopes form a tree.
struct Scope {
  enum class Kind : uint8_t { root, head, body, branch };
  Kind kind = Kind::root;
  int parent = -1;
  std::string_view frame;  // Of a head.
  Source selector;         // Of a branch, with which of how many sides it is.
  int side = 0, sides = 0;

  auto operator<=>(const Scope&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it.
};

enum class Role : uint8_t { plain, fork, loop_switch, join, variable, exit };

struct Placement {
  Role role = Role::plain;
  int scope = kRoot;  // Where the node belongs. A join counts as part of one of its branches, an Exit of its loop.
  int live = kRoot;   // Where its outputs belong, unless it is a Switch.
};

class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  int find(int item) {
    while (parents_[item] != item) item = parents_[item] = parents_[parents_[item]];
    return item;
  }
  void unite(int a, int b) { parents_[find(a)] = find(b); }

 private:
  std::vector<int> parents_;
};

// First gives each node a scope, from those of its data and control inputs. Then, scope by scope, gathers the nodes of
// each loop and each conditional into one step.
class Analysis {
 public:
  explicit Analysis(Topology& topology) : topology_(topology), placements_(topology.size()) {}

  Structure run(const std::vector<int>& nodes) {
    result_.is_conditional.resize(topology_.size());
    std::vector<int> others;
    for (const int index : nodes) {
      within([&] { return place_of(node(index)); }, [&] { place(index); });
      const Placement& placement = placements_[index];
      result_.is_conditional[index] = placement.live != kRoot || placement.role == Role::fork;
      // A constant is the same wherever it is live, and outside it ties no two conditionals together.
      if (node(index).op == "Const" && data(index).empty()) {
        result_.block.emplace_back(index);
      } else {
        others.push_back(index);
      }
    }
    for (Step& step : arrange(kRoot, others)) result_.block.push_back(std::move(step));
    return std::move(result_);
  }

 private:
  const NodeDef& node(int index) const { return topology_.node(index); }
  const std::vector<Source>& data(int index) const { return topology_.wires(index).data; }
  bool comes_from(Source tensor, std::string_view op) const {
    return !tensor.is_argument() && is_op(node(tensor.node), op);
  }
  bool has_role(Source tensor, Role role) const {
    return !tensor.is_argument() && placements_[tensor.node].role == role;
  }

  void require_inputs(int index, size_t count) const {
    if (data(index).size() != count) fail("the op takes {} inputs, but is given {}", count, data(index).size());
  }

  int intern(const Scope& scope) {
    const auto [entry, is_new] = scope_ids_.emplace(scope, std::ssize(scopes_));
    if (!is_new) return entry->second;
    int nesting = 0;
    for (int outer = scope.parent; outer != kRoot; outer = scopes_[outer].parent) {
      nesting += scopes_[outer].kind != Scope::Kind::body;
    }
    if (nesting > limits::kNesting) fail("control flow is nested more than {} deep", limits::kNesting);
    scopes_.push_back(scope);
    return entry->second;
  }

  // The scope directly inside `outer` that holds `inner`; -1 if there is none.
  int child_towards(int outer, int inner) const {
    while (inner != kRoot && scopes_[inner].parent != outer) inner = scopes_[inner].parent;
    return inner == kRoot ? -1 : inner;
  }

  int deeper(int a, int b) const {
    if (a == b || child_towards(b, a) >= 0) return a;
    if (child_towards(a, b) < 0) fail("the node's inputs lie in loops or branches that are not nested in each other");
    return b;
  }

  int scope_of(Source tensor) {
    if (tensor.is_argument()) return kRoot;
    const Placement& producer = placements_[tensor.node];
    if (producer.role == Role::loop_switch && tensor.port == 1) return intern({Scope::Kind::body, producer.scope});
    if (producer.role != Role::fork) return producer.live;
    const int64_t sides = node(tensor.node).attrs.integer("num_outs", 2);
    if (tensor.port >= sides || sides > topology_.size()) fail("there is no tensor '{}'", topology_.name_of(tensor));
    const Source selector = result_.origin_of(data(tensor.node)[1]);
    return intern({Scope::Kind::branch, producer.scope, {}, selector, tensor.port, static_cast<int>(sides)});
  }

  void place(int index) {
    const NodeDef& def = node(index);
    Placement& placement = placements_[index];
    if (is_op(def, "Merge") && data(index).size() > 1) {
      placement = std::ranges::any_of(data(index), [&](Source s) { return comes_from(s, "NextIteration"); })
                      ? place_variable(index)
                      : place_join(index);
      return;
    }
    for (const Source input : data(index)) placement.scope = deeper(placement.scope, scope_of(input));
    for (const int input : topology_.wires(index).control)
      placement.scope = deeper(placement.scope, placements_[input].live);
    placement.live = placement.scope;

    const bool is_switch = is_op(def, "Switch") || def.op == "_SwitchN";
    const bool is_copy = is_op(def, "Identity") || is_op(def, "Enter") || is_op(def, "NextIteration");
    if (is_switch || is_copy) {
      require_inputs(index, is_switch ? 2 : 1);
      result_.copied_from[index] = result_.origin_of(data(index)[0]);
    }
    if (is_switch) {
      placement.role = comes_from(data(index)[1], "LoopCond") ? Role::loop_switch : Role::fork;
      if (placement.role == Role::loop_switch && scopes_[placement.scope].kind != Scope::Kind::head) {
        fail("a loop's Switch lies outside its frame");
      }
    } else if (is_op(def, "Enter") && !def.attrs.flag("is_constant")) {
      // A constant Enter needs no scope: regions may use any value from around them.
      placement.live = intern({Scope::Kind::head, placement.scope, def.attrs.text("frame_name")});
    } else if (is_op(def, "Exit")) {
      place_exit(index, placement);
    }
  }

  Placement place_variable(int index) {
    require_inputs(index, 2);
    const Source initial = data(index)[comes_from(data(index)[0], "NextIteration") ? 1 : 0];
    if (!comes_from(initial, "Enter") || node(initial.node).attrs.flag("is_constant")) {
      fail("a loop's Merge must join an Enter that is not constant and a NextIteration");
    }
    return {Role::variable, scope_of(initial), scope_of(initial)};
  }

  // Control inputs do not count here: a dead one does not kill a Merge.
  Placement place_join(int index) {
    const int first = scope_of(data(index)[0]);
    std::vector<bool> seen(data(index).size());
    for (const Source input : data(index)) {
      const Scope scope = scopes_[scope_of(input)];
      Scope sibling = scopes_[first];
      sibling.side = scope.side;
      if (scope.kind != Scope::Kind::branch || scope != sibling || scope.sides != std::ssize(seen) ||
          seen[scope.side]) {
        fail("a Merge must take one input from each branch of one conditional");
      }
      seen[scope.side] = true;
    }
    return {Role::join, first, scopes_[first].parent};
  }

  void place_exit(int index, Placement& placement) const {
    require_inputs(index, 1);
    const Source input = data(index)[0];
    if (!has_role(input, Role::loop_switch) || input.port != 0 || !has_role(data(input.node)[0], Role::variable)) {
      fail("an Exit must take output 0 of the Switch of a loop variable");
    }
    const int head = placements_[input.node].scope;
    placement = {Role::exit, head, scopes_[head].parent};
  }

  // The tensors that must exist before a node runs: its inputs, and the selectors of the branches around it.
  std::vector<Source> prerequisites(int index) const {
    std::vector<Source> tensors = data(index);
    for (int scope = placements_[index].scope; scope != kRoot; scope = scopes_[scope].parent) {
      if (scopes_[scope].kind == Scope::Kind::branch) tensors.push_back(scopes_[scope].selector);
    }
    return tensors;
  }

  // For each of `nodes`, the positions of those among them that it needs.
  std::vector<std::vector<int>> local_edges(const std::vector<int>& nodes) const {
    std::unordered_map<int, int> positions;
    for (int i = 0; i < std::ssize(nodes); ++i) positions[nodes[i]] = i;
    std::vector<std::vector<int>> edges(nodes.size());
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const Source tensor : prerequisites(nodes[i])) {
        if (const auto found = positions.find(tensor.node); found != positions.end()) edges[i].push_back(found->second);
      }
    }
    return edges;
  }

  // A loop is all the nodes of its frame. Nothing marks a conditional as a whole, and one predicate may serve several
  // that depend on each other, so a conditional is a set of branch nodes that data edges connect.
  DisjointSets group(int scope, const std::vector<int>& nodes, const std::vector<std::vector<int>>& edges) const {
    DisjointSets groups(nodes.size());
    std::unordered_map<int, int> first_of_frame;
    for (int i = 0; i < std::ssize(nodes); ++i) {
      int inner = placements_[nodes[i]].scope, outermost = -1;
      for (; inner != scope; outermost = std::exchange(inner, scopes_[inner].parent)) {
        if (scopes_[inner].kind == Scope::Kind::head) groups.unite(i, first_of_frame.emplace(inner, i).first->second);
      }
      if (outermost < 0 || scopes_[outermost].kind == Scope::Kind::head) continue;
      for (const int input : edges[i]) {
        const Placement& producer = placements_[nodes[input]];
        if (producer.scope != scope && producer.live != scope) groups.unite(i, input);
      }
    }
    return groups;
  }

  // `nodes` lie in `scope` or in scopes inside it.
  Block arrange(int scope, const std::vector<int>& nodes) {
    const std::vector<std::vector<int>> edges = local_edges(nodes);
    DisjointSets groups = group(scope, nodes, edges);
    std::vector<std::vector<int>> members(nodes.size()), inputs(nodes.size());
    std::vector<int> leaders;
    for (int i = 0; i < std::ssize(nodes); ++i) {
      const int leader = groups.find(i);
      if (members[leader].empty()) leaders.push_back(leader);
      members[leader].push_back(nodes[i]);
      for (const int input : edges[i]) {
        if (groups.find(input) != leader) inputs[leader].push_back(groups.find(input));
      }
    }
    const auto refuse = [&](int leader) {
      fail("a loop or a conditional depends on its own result\n  {}", place_of(node(nodes[leader])));
    };
    Block block;
    for (const int leader : dependency_order(
             static_cast<int>(nodes.size()), leaders, [&](int i) { return inputs[i]; }, refuse)) {
      block.push_back(make_step(scope, members[leader]));
    }
    return block;
  }

  Step make_step(int scope, const std::vector<int>& members) {
    const int child = child_towards(scope, placements_[members[0]].scope);
    if (child < 0) return members[0];
    if (scopes_[child].kind == Scope::Kind::head) return make_frame(child, members);
    return make_conditional(scopes_[child], members);
  }

  // `branch` is a copy, because more scopes may be added meanwhile.
  std::unique_ptr<Conditional> make_conditional(Scope branch, const std::vector<int>& members) {
    auto conditional = std::make_unique<Conditional>(Conditional{members.back(), branch.selector});
    std::vector<std::vector<int>> sides(branch.sides);
    for (const int index : members) {
      const Placement& placement = placements_[index];
      if (placement.role != Role::join || placement.live != branch.parent) {
        sides[scopes_[child_towards(branch.parent, placement.scope)].side].push_back(index);
        continue;
      }
      Conditional::Join& join =
          conditional->joins.emplace_back(Conditional::Join{index, std::vector<int>(branch.sides)});
      for (int i = 0; i < branch.sides; ++i) join.inputs[scopes_[scope_of(data(index)[i])].side] = i;
    }
    for (branch.side = 0; branch.side < branch.sides; ++branch.side) {
      conditional->sides.push_back(arrange(intern(branch), sides[branch.side]));
    }
    return conditional;
  }

  Frame::Variable make_variable(int merge) const {
    Source initial = data(merge)[0], next = data(merge)[1];
    if (comes_from(initial, "NextIteration")) std::swap(initial, next);
    return {merge, initial, next, result_.origin_of(next) == Source{merge, 0}};
  }

  std::unique_ptr<Frame> make_frame(int head, const std::vector<int>& members) {
    auto frame = std::make_unique<Frame>();
    const int body = intern({Scope::Kind::body, head});
    std::vector<int> head_nodes, body_nodes, conditions;
    std::unordered_map<int, size_t> variable_of;
    for (const int index : members) {
      const Placement& placement = placements_[index];
      if (placement.scope == head && placement.role == Role::variable) {
        variable_of[index] = frame->variables.size();
        frame->variables.push_back(make_variable(index));
      } else if (placement.scope == head && placement.role == Role::exit) {
        const auto variable = variable_of.find(data(data(index)[0].node)[0].node);
        if (variable == variable_of.end()) fail("an Exit leaves another loop's variable\n  {}", place_of(node(index)));
        frame->variables[variable->second].exits.push_back(index);
      } else {
        (child_towards(head, placement.scope) == body ? body_nodes : head_nodes).push_back(index);
        if (placement.scope == head && node(index).op == "LoopCond") conditions.push_back(index);
      }
    }
    if (conditions.size() != 1)
      fail("the loop '{}' has {} LoopCond nodes, not one", scopes_[head].frame, conditions.size());
    frame->condition = conditions[0];
    frame->head = arrange(head, head_nodes);
    frame->body = arrange(body, body_nodes);
    return frame;
  }

  Topology& topology_;
  std::vector<Placement> placements_;
  std::vector<Scope> scopes_ = {Scope()};
  std::map<Scope, int> scope_ids_;
  Structure result_;
};

}  // namespace

Source Structure::origin_of(Source tensor) const {
  const auto found = copied_from.find(tensor.node);
  return found == copied_from.end() ? tensor : found->second;
}

Structure find_structure(Topology& topology, const std::vector<int>& nodes) { return Analysis(topology).run(nodes); }

}  // namespace assay::tf
