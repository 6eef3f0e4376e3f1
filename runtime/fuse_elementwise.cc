#include "runtime/fuse_elementwise.h"

#include <algorithm>
#include <optional>

#include "core/kernels/row_program.h"
#include "core/ops/ops.h"
#include "runtime/fused_elementwise.h"

namespace assay {
namespace {

// Narrow types are widened around each op, so they have no row kernels.
bool is_computed_as_stored(const Value* value) {
  return value->dtype() == DType::boolean || (size_of(value->dtype()) >= 4 && value->dtype() != DType::u32);
}

// A division by zero must be reported at its own node.
bool may_fail(const Node& node) {
  return is_integer(node.output()->dtype()) && (node.is(op::kDiv) || node.is(op::kFloorDiv) || node.is(op::kMod) ||
                                                node.is(op::kFloorMod) || node.is(op::kPow));
}

bool is_fusable(const Node& node) {
  if (node.op().row == nullptr || may_fail(node)) return false;
  const Value& output = *node.output();
  if (output.known() || !output.fact.partial.empty() || output.shape().element_count().is(0)) return false;
  return output.type().is_static() && std::ranges::all_of(node.inputs(), [&](const Value* input) {
           return input->type().is_static() && (!node.op().has(Trait::widens) || is_computed_as_stored(input));
         });
}

struct Group {
  std::vector<Node*> members;  // The last to run comes first.
  size_t operand_count = 0;    // At most.
};

/// A group runs where its last member stands in `order`. Going backwards, a node joins the group of its earliest user.
/// It then still runs before all its other users, so no cycle can form.
std::vector<Group> form_groups(const Graph& graph) {
  const std::vector<Node*> order = graph.nodes();
  std::vector<size_t> place(graph.node_capacity(), order.size());
  std::vector<Group> groups(order.size() + 1);
  for (size_t index = order.size(); index-- > 0;) {
    Node& node = *order[index];
    place[node.id()] = index;
    if (!is_fusable(node)) continue;
    const std::span<const Use> uses = node.output()->uses();
    size_t earliest = order.size();
    for (const Use use : uses) earliest = std::min(earliest, place[use.node->id()]);

    Group& group = groups[earliest];
    const auto inner_uses = std::ranges::count(uses, earliest, [&](Use use) { return place[use.node->id()]; });
    const size_t operand_count = group.operand_count + node.inputs().size() - inner_uses;
    if (!group.members.empty() && group.members[0]->output()->shape() == node.output()->shape() &&
        group.members.size() < RowProgram::kMaxSteps && operand_count <= RowProgram::kMaxOperands) {
      place[node.id()] = earliest;
      group.members.push_back(&node);
      group.operand_count = operand_count;
    } else {
      groups[index] = {{&node}, node.inputs().size()};
    }
  }
  return groups;
}

/// Where `part` begins on each axis of its producer's input, if it is a solid box of that.
std::optional<Dims> corner_of(const Value& part) {
  const Node* node = part.producer();
  if (node == nullptr || !(node->is(op::kSplit) || node->is(op::kSlice))) return std::nullopt;
  if (!node->input(0)->type().is_static()) return std::nullopt;
  const Dims whole = node->input(0)->shape().static_dims();
  const int rank = static_cast<int>(whole.size());
  Dims corner(rank, 0);
  if (node->is(op::kSplit)) {
    constexpr int kMostParts = 64;  // Each part looks at those before it.
    if (part.position() >= kMostParts) return std::nullopt;
    const int axis = normalize_axis(node->attrs.integer("axis"), rank);
    for (int i = 0; i < part.position(); ++i) {
      if (!node->output(i)->type().is_static()) return std::nullopt;
      corner[axis] += node->output(i)->shape()[axis].value();
    }
    return corner;
  }
  const auto starts = node->input(1)->fact.ints(), axes = node->input(3)->fact.ints(),
             steps = node->input(4)->fact.ints();
  if (!starts || !axes || !steps || std::ranges::count(*steps, 1) != std::ssize(*steps)) return std::nullopt;
  for (size_t i = 0; i < axes->size(); ++i) {
    const int axis = normalize_axis((*axes)[i], rank);
    const int64_t start = (*starts)[i];
    corner[axis] = std::clamp<int64_t>(start < 0 ? start + whole[axis] : start, 0, whole[axis]);
  }
  return corner;
}

class Fusion {
 public:
  explicit Fusion(const Group& group) : members_(group.members.rbegin(), group.members.rend()) {
    chain_.dims = members_[0]->output()->shape().static_dims();
    for (const Node* member : members_) {
      for (Value* input : member->inputs()) {
        if (position_of(input->producer()) < 0) operand_for(input);
      }
    }
    for (const Node* member : members_) add_step(*member);
  }

  void replace_members(Graph& graph) const {
    Node& fused = *graph.add_node(op::kFusedElementwise, inputs_, chain_.to_attributes());
    for (const Node* member : members_) fused.add_origins(member->origins);
    for (size_t i = 0; i < outputs_.size(); ++i) graph.replace(outputs_[i], fused.output(i));
    for (auto member = members_.rbegin(); member != members_.rend(); ++member) graph.erase(**member);
  }

 private:
  int position_of(const Node* node) const {
    const auto found = std::ranges::find(members_, node);
    return found == members_.end() ? -1 : static_cast<int>(found - members_.begin());
  }

  int operand_for(Value* value) {
    const Dims dims = value->shape().static_dims();
    FusedChain::Operand operand = {0, broadcast_strides(dims, chain_.dims)};
    if (const std::optional<Dims> corner = corner_of(*value)) {
      value = value->producer()->input(0);
      const Dims strides = strides_of(value->shape().static_dims());
      for (size_t axis = 0; axis < dims.size(); ++axis) {
        operand.offset += (*corner)[axis] * strides[axis];
        if (dims[axis] != 1) operand.strides[chain_.dims.size() - dims.size() + axis] = strides[axis];
      }
    }
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      if (inputs_[i] == value && chain_.operands[i] == operand) return i;
    }
    inputs_.push_back(value);
    chain_.operands.push_back(std::move(operand));
    return static_cast<int>(inputs_.size()) - 1;
  }

  void add_step(const Node& member) {
    Value* const output = member.output();
    const bool escapes = std::ranges::any_of(output->uses(), [&](Use use) { return position_of(use.node) < 0; });
    FusedChain::Step step = {&member.op(), member.attrs, {}, output->dtype(), escapes || &member == members_.back()};
    for (Value* input : member.inputs()) {
      const int position = position_of(input->producer());
      step.arguments.push_back(position < 0 ? operand_for(input) : static_cast<int>(inputs_.size()) + position);
    }
    if (step.is_output) outputs_.push_back(output);
    chain_.steps.push_back(std::move(step));
  }

  std::vector<Node*> members_;
  FusedChain chain_;
  Values inputs_;
  Values outputs_;
};

}  // namespace

void fuse_elementwise(Graph& graph) {
  const auto is_part = [](const Value* value) { return corner_of(*value).has_value(); };
  for (const Group& group : form_groups(graph)) {
    if (group.members.size() > 1 ||
        (group.members.size() == 1 && std::ranges::any_of(group.members[0]->inputs(), is_part))) {
      Fusion(group).replace_members(graph);
    }
  }
  // Only these are erased: the runners of a plan refer to the nodes that have regions.
  for (Node* node : graph.nodes()) {
    const auto is_unused = [](const Value* output) { return output->uses().empty(); };
    if ((node->is(op::kSlice) || node->is(op::kSplit)) && std::ranges::all_of(node->outputs(), is_unused)) {
      graph.erase(*node);
    }
  }
}

}  // namespace assay
