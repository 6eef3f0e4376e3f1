#include "core/graph.h"

#include <algorithm>
#include <utility>

#include "core/inference.h"
#include "core/limits.h"

namespace assay {
namespace {

constexpr size_t kMaxOrigins = 24;
constinit const OpDef kSink{.name = "Return", .inputs = "values..."};

std::vector<Fact> infer_outputs(const OpDef& op, const Attributes& attrs, const Values& inputs,
                                const Regions& regions) {
  constexpr size_t kUsual = 8;
  const Fact* few[kUsual];
  std::vector<const Fact*> many(inputs.size() > kUsual ? inputs.size() : 0);
  const std::span<const Fact*> facts(many.empty() ? few : many.data(), inputs.size());
  std::transform(inputs.begin(), inputs.end(), facts.begin(), [](const Value* input) { return &input->fact; });
  return infer_facts(op, attrs, facts, regions);
}

}  // namespace

Node* Value::producer_if(const OpDef& op) const { return producer_ && producer_->is(op) ? producer_ : nullptr; }

Node* Value::only_user() const {
  return uses_.size() == 1 && uses_[0].node != &graph_->sink() ? uses_[0].node : nullptr;
}

bool Node::contains(Trait trait) const {
  if (op_->has(trait)) return true;
  for (const auto& region : regions) {
    for (const Node* node : region->nodes()) {
      if (node->contains(trait)) return true;
    }
  }
  return false;
}

std::string_view Node::name() const { return origins.empty() ? std::string_view() : origins.front()->name; }

void Node::add_origins(const Origins& more) {
  for (const auto& origin : more) {
    if (origins.size() == kMaxOrigins) return;
    if (std::find(origins.begin(), origins.end(), origin) == origins.end()) origins.push_back(origin);
  }
}

std::string place_of(const OpDef& op, const Origins& origins) {
  if (origins.empty()) return fmt::format("at a {} node", op.name);
  return fmt::format("at {} '{}'", origins.front()->op, origins.front()->name);
}

std::string place_of(const Node& node) { return place_of(node.op(), node.origins); }

Graph::Graph() {
  sink_ = new_node(kSink, {});
  live_nodes_ = 0;
}

Graph::~Graph() = default;

std::vector<Node*> Graph::nodes() const {
  std::vector<Node*> order;
  order.reserve(live_nodes_);
  std::vector<bool> seen(nodes_.size());
  std::vector<std::pair<Node*, size_t>> path;  // A node, and the next of its inputs to look at.
  for (const Node& root : nodes_) {
    if (root.erased_ || &root == sink_ || seen[root.id_]) continue;
    seen[root.id_] = true;
    path.emplace_back(const_cast<Node*>(&root), 0);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next == node->inputs_.size()) {
        order.push_back(node);
        path.pop_back();
      } else if (Node* producer = node->inputs_[next++]->producer_; producer && !seen[producer->id_]) {
        seen[producer->id_] = true;
        path.emplace_back(producer, 0);
      }
    }
  }
  return order;
}

Values Graph::values() const {
  Values result = inputs_;
  for (const Value& value : values_) {
    if (value.is_constant() && !value.uses_.empty()) result.push_back(const_cast<Value*>(&value));
  }
  for (const Node* node : nodes()) result.insert(result.end(), node->outputs_.begin(), node->outputs_.end());
  return result;
}

int64_t Graph::total_node_count() const {
  int64_t count = live_nodes_;
  for (const Node& node : nodes_) {
    for (const auto& region : node.regions) count += region && !node.erased_ ? region->total_node_count() : 0;
  }
  return count;
}

Value* Graph::new_value(Fact fact) {
  const int id = value_capacity();
  Value& value = values_.emplace_back();
  value.fact = std::move(fact);
  value.graph_ = this;
  value.id_ = id;
  return &value;
}

Node* Graph::new_node(const OpDef& op, Values inputs) {
  if (live_nodes_ >= limits::kNodes) fail("the graph is above the limit of {} nodes", limits::kNodes);
  const int id = node_capacity();
  Node& node = nodes_.emplace_back();
  node.op_ = &op;
  node.graph_ = this;
  node.id_ = id;
  node.inputs_ = std::move(inputs);
  node.use_slots_.resize(node.inputs_.size());
  for (int i = 0; i < std::ssize(node.inputs_); ++i) link(node, i);
  ++live_nodes_;
  return &node;
}

void Graph::add_output_to(Node& node, Fact fact) {
  Value* value = new_value(std::move(fact));
  value->producer_ = &node;
  value->position_ = static_cast<int>(node.outputs_.size());
  node.outputs_.push_back(value);
}

void Graph::link(Node& node, int position) {
  std::vector<Use>& uses = node.inputs_[position]->uses_;
  node.use_slots_[position] = static_cast<int>(uses.size());
  uses.push_back({&node, position});
}

void Graph::unlink(Node& node, int position) {
  std::vector<Use>& uses = node.inputs_[position]->uses_;
  const int slot = node.use_slots_[position];
  uses[slot] = uses.back();
  uses[slot].node->use_slots_[uses[slot].position] = slot;
  uses.pop_back();
}

Value* Graph::add_input(Fact fact) {
  Value* value = new_value(std::move(fact));
  value->position_ = static_cast<int>(inputs_.size());
  inputs_.push_back(value);
  return value;
}

void Graph::remove_input(int position) {
  assert(inputs_[position]->uses_.empty());
  inputs_.erase(inputs_.begin() + position);
  for (int i = position; i < std::ssize(inputs_); ++i) inputs_[i]->position_ = i;
}

Value* Graph::add_constant(const Tensor& tensor) { return new_value(tensor); }

Node* Graph::add_node(const OpDef& op, Values inputs, Attributes attrs, Regions regions) {
  std::vector<Fact> facts = infer_outputs(op, attrs, inputs, regions);
  Node* node = new_node(op, std::move(inputs));
  node->attrs = std::move(attrs);
  node->regions = std::move(regions);
  for (Fact& fact : facts) add_output_to(*node, std::move(fact));
  return node;
}

Node* Graph::add_copy(const Node& node, Values inputs) {
  Node* copy = new_node(node.op(), std::move(inputs));
  copy->attrs = node.attrs;
  copy->origins = node.origins;
  for (const auto& region : node.regions) copy->regions.push_back(region->clone());
  for (const Value* output : node.outputs_) {
    add_output_to(*copy, output->fact);
    copy->outputs_.back()->names = output->names;
  }
  return copy;
}

Value* Graph::add_copy(const Value& constant) {
  Value* copy = new_value(constant.fact);
  copy->names = constant.names;
  copy->is_compressed = constant.is_compressed;
  return copy;
}

void Graph::set_outputs(Values outputs) {
  for (int i = 0; i < std::ssize(sink_->inputs_); ++i) unlink(*sink_, i);
  sink_->inputs_ = std::move(outputs);
  sink_->use_slots_.resize(sink_->inputs_.size());
  for (int i = 0; i < std::ssize(sink_->inputs_); ++i) link(*sink_, i);
}

void Graph::set_input(Node& node, int position, Value* value) {
  unlink(node, position);
  node.inputs_[position] = value;
  link(node, position);
}

void Graph::replace(Value* from, Value* to) {
  if (from == to) return;
  for (const Use use : std::exchange(from->uses_, {})) {
    use.node->inputs_[use.position] = to;
    link(*use.node, use.position);
  }
  std::vector<std::string> names = std::exchange(from->names, {});
  if (to->names.empty()) {
    to->names = std::move(names);
  } else {
    to->names.insert(to->names.end(), std::make_move_iterator(names.begin()), std::make_move_iterator(names.end()));
  }
}

void Graph::erase(Node& node) {
  if (node.erased_) return;
  for (int i = 0; i < std::ssize(node.inputs_); ++i) {
    unlink(node, i);
    Value& input = *node.inputs_[i];
    if (input.is_constant() && input.uses_.empty()) input.fact.known = {};
  }
  node.inputs_.clear();
  node.regions.clear();
  node.erased_ = true;
  --live_nodes_;
}

int64_t Graph::erase_dead_nodes() {
  int64_t count = 0;
  const std::vector<Node*> order = nodes();
  for (auto next = order.rbegin(); next != order.rend(); ++next) {
    Node& node = **next;
    const auto is_used = [](const Value* output) { return !output->uses_.empty(); };
    if (std::any_of(node.outputs_.begin(), node.outputs_.end(), is_used) || node.contains(Trait::effect)) {
      for (const auto& region : node.regions) count += region->erase_dead_nodes();
    } else {
      erase(node);
      ++count;
    }
  }
  return count;
}

bool Graph::reinfer(Node& node) {
  std::vector<Fact> facts = within([&] { return place_of(node); },
                                   [&] { return infer_outputs(node.op(), node.attrs, node.inputs_, node.regions); });
  if (facts.size() != node.outputs_.size()) fail("the number of outputs changed\n  {}", place_of(node));
  bool changed = false;
  for (size_t i = 0; i < facts.size(); ++i) {
    changed |= !(facts[i] == node.outputs_[i]->fact);
    node.outputs_[i]->fact = std::move(facts[i]);
  }
  return changed;
}

void Graph::reinfer_all(bool tolerant) {
  for (Node* node : nodes()) {
    try {
      reinfer(*node);
    } catch (const Error&) {
      if (!tolerant) throw;
      for (Value* output : node->outputs_) output->fact = Type{output->dtype(), {}, output->type().is_list};
    }
  }
}

std::unique_ptr<Graph> Graph::clone() const {
  auto copy = std::make_unique<Graph>();
  for (const Value* input : inputs_) copy->add_input(input->fact)->names = input->names;
  copy->set_outputs(copy->inline_graph(*this, copy->inputs_));
  return copy;
}

Values Graph::inline_graph(const Graph& other, const Values& inputs, std::vector<Node*>* added) {
  Values copies(other.value_capacity());
  for (size_t i = 0; i < inputs.size(); ++i) copies[other.inputs_[i]->id_] = inputs[i];
  const auto copies_of = [&](const Values& originals) {
    Values result;
    result.reserve(originals.size());
    for (const Value* original : originals) {
      Value*& copy = copies[original->id_];
      if (copy == nullptr) copy = add_copy(*original);
      result.push_back(copy);
    }
    return result;
  };
  for (const Node* node : other.nodes()) {
    Node* copy = add_copy(*node, copies_of(node->inputs_));
    for (size_t i = 0; i < node->outputs_.size(); ++i) copies[node->outputs_[i]->id_] = copy->outputs_[i];
    if (added != nullptr) added->push_back(copy);
  }
  return copies_of(other.outputs());
}

}  // namespace assay
