#include "formats/tensorflow/importer.h"

#include <algorithm>
#include <unordered_set>

#include "core/limits.h"
#include "formats/tensorflow/regions.h"

namespace assay::tf {
namespace {

// The functions of the library that a node may call.
std::vector<std::string_view> callees_of(const GraphDef& graph, const NodeDef& node) {
  if (graph.functions.empty()) return {};
  if (graph.find_function(node.op)) return {node.op};
  std::vector<std::string_view> names;
  for (const Attrs::Entry& attribute : node.attrs.entries()) {
    if (attribute.name.starts_with('_')) continue;
    for (const Callee& callee : node.attrs.callees(attribute.name)) {
      if (graph.find_function(callee.name)) names.push_back(callee.name);
    }
  }
  return names;
}

// Whether a node of a function runs even if nothing uses it. Ops that change variables are among them so that they are
// refused.
bool has_effect(const NodeDef& node) {
  for (const std::string_view op : {"Assert", "CheckNumerics", "StatefulPartitionedCall", "If", "While", "Case"}) {
    if (node.op == op) return true;
  }
  return node.op.starts_with("Assign") || node.op.starts_with("ResourceApply") ||
         node.op.starts_with("ResourceScatter");
}

// These hand a value into a loop or a branch. What they call it means nothing where it comes from.
bool is_plumbing(const NodeDef& node) {
  return is_op(node, "Switch") || is_op(node, "Enter") || is_op(node, "NextIteration") || node.op == "_SwitchN";
}

[[noreturn]] void refuse_size() {
  fail("with its functions and loop conditions inlined, the graph is above the limit of {} nodes", limits::kNodes);
}

void check_nesting(int depth) {
  if (depth > limits::kNesting) fail("functions are recursive, or nested more than {} deep", limits::kNesting);
}

// One pass over the main graph or over a function. A loop's nodes are built several times, and the last time counts.
class Invocation {
 public:
  Invocation(Importer& importer, Topology& topology, const Data& arguments, const Attrs& bindings)
      : importer_(importer),
        topology_(topology),
        arguments_(arguments),
        bindings_(bindings),
        outputs_(topology.size()) {}

  void build(Builder& b, const Block& block, const NamePrefix& prefix) {
    for (const Step& step : block) std::visit([&](const auto& part) { build_step(b, part, prefix); }, step);
  }

  Datum operator[](Source tensor) const {
    if (tensor.is_argument()) return arguments_[tensor.port];
    const Data& outputs = outputs_[tensor.node];
    if (tensor.port >= std::ssize(outputs)) fail("there is no tensor '{}'", topology_.name_of(tensor));
    return outputs[tensor.port];
  }

  Data operator[](const std::vector<Source>& tensors) const {
    Data data;
    data.reserve(tensors.size());
    for (const Source tensor : tensors) data.push_back((*this)[tensor]);
    return data;
  }

 private:
  // Runs `work` with the node as the origin of what is built, and as the place of an error.
  void as_node(Builder& b, const NodeDef& node, std::string attributes, FunctionRef<void()> work) {
    b.origins = {
        std::make_shared<const Origin>(Origin{std::string(node.name), std::string(node.op), std::move(attributes)})};
    try {
      work();
    } catch (Error& error) {
      // The builder names the place itself when an op's rule fails.
      if (const std::string place = place_of(node); !std::string_view(error.what()).ends_with(place))
        error.add_place(place);
      throw;
    }
  }

  void define(Builder& b, int index, Data outputs, const NamePrefix& prefix) {
    outputs_[index] = std::move(outputs);
    if (!prefix || is_plumbing(topology_.node(index))) return;
    for (int port = 0; port < std::ssize(outputs_[index]); ++port) {
      Value* value = outputs_[index][port].value;
      if (value && &value->graph() == &b.graph()) value->names.push_back(*prefix + topology_.name_of({index, port}));
    }
  }

  void build_step(Builder& b, int index, const NamePrefix& prefix) {
    const NodeDef& node = topology_.node(index);
    const bool is_function = importer_.graph().find_function(node.op) != nullptr;
    const Mapping* mapping = is_function ? nullptr : find_mapping(node.op);
    if (!is_function && mapping == nullptr) importer_.refuse_unsupported();
    importer_.count_built_node();
    const Attrs attrs = node.attrs.bound_to(bindings_);
    as_node(b, node, mapping ? describe_attributes(*mapping, attrs) : "", [&] {
      const Call call{b, node, attrs, (*this)[topology_.wires(index).data], importer_, prefix};
      define(b, index, mapping ? convert(*mapping, call) : call.invoke(b, {node.op, attrs}, call.inputs), prefix);
    });
  }

  void build_step(Builder& b, const std::unique_ptr<Conditional>& conditional, const NamePrefix& prefix) {
    const auto build_side = [&](Builder& inner, int side) {
      build(inner, conditional->sides[side], prefix);
      Data results;
      for (const auto& [merge, inputs] : conditional->joins) {
        results.push_back((*this)[topology_.wires(merge).data[inputs[side]]]);
        results.emplace_back(inner.scalar<int32_t>(inputs[side]));
      }
      return results;
    };
    as_node(b, topology_.node(conditional->named_after), "", [&] {
      Value* selector = (*this)[conditional->selector].require_value("the predicate");
      const Data results = build_choice(b, selector, static_cast<int>(conditional->sides.size()), build_side);
      for (size_t i = 0; i < conditional->joins.size(); ++i) {
        define(b, conditional->joins[i].merge, {results[2 * i], results[2 * i + 1]}, prefix);
      }
    });
  }

  void build_step(Builder& b, const std::unique_ptr<Frame>& frame, const NamePrefix& prefix) {
    std::vector<Source> initial, next;
    std::vector<bool> is_invariant;
    for (const Frame::Variable& variable : frame->variables) {
      initial.push_back(variable.initial);
      next.push_back(variable.next);
      is_invariant.push_back(variable.is_invariant);
    }
    const auto condition = [&](Builder& inner, const Data& state) {
      for (size_t i = 0; i < state.size(); ++i) outputs_[frame->variables[i].merge] = {state[i]};
      build(inner, frame->head, std::nullopt);
      return (*this)[Source{frame->condition, 0}].require_value("the loop's condition");
    };
    const auto body = [&](Builder& inner, const Data& state) {
      condition(inner, state);  // The body may use anything that the head computes.
      build(inner, frame->body, prefix);
      return (*this)[next];
    };
    as_node(b, topology_.node(frame->condition), "", [&] {
      const Data last = build_while(b, (*this)[initial], is_invariant, condition, body);
      for (size_t i = 0; i < last.size(); ++i) {
        for (const int exit : frame->variables[i].exits) define(b, exit, {last[i]}, prefix);
      }
    });
  }

  Importer& importer_;
  Topology& topology_;
  const Data& arguments_;
  const Attrs& bindings_;
  std::vector<Data> outputs_;
};

}  // namespace

OpCensus take_census(const GraphDef& graph, std::vector<const NodeDef*> nodes) {
  OpCensus census;
  std::unordered_set<std::string_view> seen;
  while (!nodes.empty()) {
    const NodeDef& node = *nodes.back();
    nodes.pop_back();
    census.add(node.op, find_mapping(node.op) || graph.find_function(node.op));
    for (const std::string_view callee : callees_of(graph, node)) {
      if (!seen.insert(callee).second) continue;
      for (const NodeDef& inner : graph.find_function(callee)->nodes) nodes.push_back(&inner);
    }
  }
  return census;
}

Data Importer::import(Builder& b, Topology& main, const Data& arguments, const std::vector<Source>& tensors) {
  const std::vector<int> nodes = main.needed(producers_of(tensors));
  int64_t size = 0;
  for (const int index : nodes) {
    needed_.push_back(&main.node(index));
    size += inlined_size(main.node(index), 0);
  }
  if (size > limits::kNodes) refuse_size();

  const Structure structure = find_structure(main, nodes);
  for (const Source tensor : tensors) {
    if (!tensor.is_argument() && structure.is_conditional[tensor.node]) {
      fail("'{}' lies inside a loop or a branch, so it cannot be an output", main.name_of(tensor));
    }
  }
  const Attrs none;
  Invocation invocation(*this, main, arguments, none);
  invocation.build(b, structure.block, "");
  return invocation[tensors];
}

Data Importer::invoke(Builder& b, const Callee& callee, const Data& arguments, const NamePrefix& prefix) {
  Function& body = function(callee.name);
  const size_t expected = graph_.find_function(callee.name)->arguments.size();
  if (arguments.size() != expected) {
    fail("the function '{}' takes {} arguments, but is given {}", callee.name, expected, arguments.size());
  }
  check_nesting(++depth_);
  const Origins own = b.origins;
  Invocation invocation(*this, body.topology, arguments, callee.attrs);
  invocation.build(b, body.structure.block, prefix);
  b.origins = own;
  --depth_;
  return invocation[body.results];
}

std::vector<bool> Importer::passed_through(const Callee& callee) {
  const Function& body = function(callee.name);
  std::vector<bool> unchanged(graph_.find_function(callee.name)->arguments.size());
  for (size_t i = 0; i < std::min(unchanged.size(), body.results.size()); ++i) {
    unchanged[i] = body.structure.origin_of(body.results[i]) == Source::argument(i);
  }
  return unchanged;
}

const Tensor& Importer::variable(const NodeDef& definition) {
  if (variables_ == nullptr) {
    fail("a GraphDef holds no value for the variable '{}': freeze the graph, or give a SavedModel", definition.name);
  }
  return variables_->value_of(definition);
}

void Importer::count_built_node() {
  if (++built_nodes_ > limits::kNodes) refuse_size();
}

void Importer::refuse_unsupported() const {
  take_census(graph_, needed_).require_supported("TensorFlow");
  fail("the graph holds an unsupported op");
}

Importer::Function& Importer::function(std::string_view name) {
  if (const auto known = functions_.find(name); known != functions_.end()) return known->second;
  const FunctionDef* definition = graph_.find_function(name);
  if (definition == nullptr) fail("the library has no function '{}'", name);
  const auto analyse = [&] {
    Function body{Topology(graph_, definition)};
    for (const FunctionDef::Result& result : definition->results)
      body.results.push_back(body.topology.resolve(result.tensor));
    std::vector<int> targets = producers_of(body.results);
    for (const std::string_view node : definition->control_results) targets.push_back(body.topology.require_node(node));
    for (int index = 0; index < body.topology.size(); ++index) {
      if (has_effect(body.topology.node(index))) targets.push_back(index);
    }
    body.structure = find_structure(body.topology, body.topology.needed(targets));
    for (const int index : producers_of(body.results)) {
      if (body.structure.is_conditional[index]) fail("a result lies inside a loop or a branch");
    }
    return body;
  };
  return functions_.emplace(name, within([&] { return fmt::format("in the function '{}'", name); }, analyse))
      .first->second;
}

// Stops growing past the limit, so that it cannot overflow.
int64_t Importer::inlined_size(const NodeDef& node, int depth) {
  check_nesting(depth);
  int64_t size = 1;
  for (const std::string_view callee : callees_of(graph_, node)) {
    if (!inlined_sizes_.contains(callee)) {
      int64_t sum = 0;
      for (const NodeDef& inner : graph_.find_function(callee)->nodes) sum += inlined_size(inner, depth + 1);
      inlined_sizes_[callee] = sum;
    }
    size = std::min(size + inlined_sizes_[callee], limits::kNodes + 1);
  }
  return size;
}

Data Call::invoke(Builder& builder, const Callee& callee, const Data& arguments) const {
  return importer.invoke(builder, callee, arguments,
                         prefix ? NamePrefix(fmt::format("{}{}/", *prefix, node.name)) : prefix);
}

}  // namespace assay::tf
