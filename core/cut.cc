#include "core/cut.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "core/ops/ops.h"
#include "core/signature.h"
#include "core/text_ir.h"

namespace assay {
namespace {

/// The values of a model's main graph by name. It copies the names, so it outlives changes to the graph.
class NameIndex {
 public:
  explicit NameIndex(const Model& model) {
    add_ports(model.inputs, model.graph->inputs());
    add_ports(model.outputs, model.graph->outputs());
    for (Value* value : model.graph->values()) {
      for (const std::string& name : value->names) values_.emplace(name, value);
    }
  }

  Value* find(const std::string& name) const {
    const std::string other_form = name.ends_with(":0") ? name.substr(0, name.size() - 2) : name + ":0";
    for (const std::string* form : {&name, &other_form}) {
      if (const auto found = values_.find(*form); found != values_.end()) return found->second;
    }
    return nullptr;
  }

  Value* at(const std::string& name) const {
    if (Value* value = find(name)) return value;
    std::vector<std::string> all;
    for (const auto& entry : values_) all.push_back(entry.first);
    const std::vector<std::string> nearest = nearest_names(name, all);
    const std::string hint = nearest.empty() ? "" : fmt::format("; did you mean '{}'?", fmt::join(nearest, "' or '"));
    fail("the model has no tensor named '{}'{}", name, hint);
  }

 private:
  void add_ports(const std::vector<Port>& ports, const Values& values) {
    for (size_t i = 0; i < ports.size(); ++i) {
      values_.emplace(ports[i].name, values[i]);
      for (const std::string& alias : ports[i].aliases) values_.emplace(alias, values[i]);
    }
  }

  std::unordered_map<std::string, Value*> values_;
};

/// The fewest edits that turn `name` into some part of `candidate`, so that a missing scope prefix costs nothing.
size_t edits_to_part(std::string_view name, std::string_view candidate) {
  std::vector<size_t> edits(name.size() + 1);
  std::iota(edits.begin(), edits.end(), 0);
  size_t fewest = name.size();
  for (const char c : candidate) {
    size_t diagonal = 0;
    for (size_t i = 1; i <= name.size(); ++i) {
      const size_t substituted = diagonal + (name[i - 1] != c);
      diagonal = edits[i];
      edits[i] = std::min({substituted, edits[i] + 1, edits[i - 1] + 1});
    }
    fewest = std::min(fewest, edits.back());
  }
  return fewest;
}

void append_outputs(Model& model, const NameIndex& index, std::span<const std::string> names, Values outputs) {
  for (const std::string& name : names) {
    outputs.push_back(index.at(name));
    model.outputs.push_back({name});
  }
  model.graph->set_outputs(std::move(outputs));
}

Tensor frozen_tensor(const Type& type, const std::string& text) {
  if (type.is_list) fail("a list cannot be frozen");
  Tensor tensor = parse_tensor(text, type.dtype);
  if (tensor.rank() == 0 && type.shape.is_static()) {
    tensor = compute(op::kBroadcast, {tensor, Tensor::i64s(type.shape.static_dims())});
  }
  if (tensor.dtype() != type.dtype || !type.shape.accepts(tensor.dims())) {
    fail("a value of type {} does not fit {}", tensor.type(), type);
  }
  return tensor;
}

/// Lengths that followed from what is now cut away become symbols of their own.
Type as_input_type(Type type) {
  for (Dim& dim : type.shape.dims()) {
    if (dim.is_symbolic()) dim = Dim::symbol(to_string(dim));
  }
  return type;
}

void fix_shape(Value& input, const Port& port, const Dims& lengths) {
  std::vector<Dim> dims;
  for (const int64_t length : lengths) dims.push_back(length < 0 ? Dim::unknown() : Dim(length));
  const std::optional<Shape> shape = merge(input.shape(), Shape(dims));
  if (!shape) fail("input '{}' has shape {}, so it cannot be {}", port.name, input.shape(), Shape(dims));
  if (port.fallback && !shape->accepts(port.fallback.dims())) {
    fail("the default of input '{}' is {}, so its shape cannot be {}", port.name, port.fallback.type(), *shape);
  }
  input.fact.type.shape = *shape;
}

/// A run-time check must not keep an input alive that the outputs no longer need.
void erase_checks_of_unneeded_inputs(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<bool> needed(graph.value_capacity());
  const auto any_of = [](const Values& values, const std::vector<bool>& set) {
    return std::ranges::any_of(values, [&](const Value* value) { return set[value->id()]; });
  };
  for (const Value* output : graph.outputs()) needed[output->id()] = true;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!any_of((*node)->outputs(), needed)) continue;
    for (const Value* input : (*node)->inputs()) needed[input->id()] = true;
  }

  std::vector<bool> lost(graph.value_capacity());
  for (const Value* input : graph.inputs()) lost[input->id()] = !needed[input->id()];
  std::vector<Node*> doomed;
  for (Node* node : nodes) {
    if (!any_of(node->inputs(), lost)) continue;
    doomed.push_back(node);
    for (const Value* output : node->outputs()) lost[output->id()] = true;
  }
  for (auto node = doomed.rbegin(); node != doomed.rend(); ++node) graph.erase(**node);
}

void remove_inputs_if(Model& model, FunctionRef<bool(const Value*)> is_removed) {
  for (int i = static_cast<int>(model.inputs.size()) - 1; i >= 0; --i) {
    if (!is_removed(model.graph->inputs()[i])) continue;
    model.graph->remove_input(i);
    model.inputs.erase(model.inputs.begin() + i);
  }
}

}  // namespace

std::vector<std::string> nearest_names(std::string_view name, std::span<const std::string> candidates) {
  constexpr size_t kShown = 3;
  std::vector<std::tuple<size_t, size_t, std::string_view>> ranked;
  for (const std::string& candidate : candidates) {
    const size_t edits = edits_to_part(name, candidate);
    if (edits <= name.size() / 2) ranked.emplace_back(edits, candidate.size(), candidate);
  }
  std::ranges::sort(ranked);
  std::vector<std::string> nearest;
  for (size_t i = 0; i < std::min(ranked.size(), kShown); ++i) nearest.emplace_back(std::get<2>(ranked[i]));
  return nearest;
}

Values find_values(const Model& model, std::span<const std::string> names) {
  if (names.empty()) return {};
  const NameIndex index(model);
  Values values;
  for (const std::string& name : names) values.push_back(index.find(name));
  return values;
}

void expose_values(Model& model, std::span<const std::string> names) {
  if (!names.empty()) append_outputs(model, NameIndex(model), names, model.graph->outputs());
}

void cut_model(Model& model, const Cut& cut) {
  const bool moves_ports = !cut.inputs.empty() || !cut.outputs.empty();
  if (!moves_ports && cut.shapes.empty() && cut.frozen.empty()) return;
  Graph& graph = *model.graph;
  const NameIndex index(model);
  if (!cut.outputs.empty()) {
    model.outputs.clear();
    append_outputs(model, index, cut.outputs, {});
  }

  std::unordered_map<const Value*, Value*> input_for;
  std::unordered_set<const Value*> asked_for, frozen;
  for (const std::string& name : cut.inputs) {
    Value* value = index.at(name);
    if (!value->is_input() && !input_for.contains(value)) {
      graph.replace(value, input_for[value] = graph.add_input(as_input_type(value->type())));
      model.inputs.push_back({name});
    }
    asked_for.insert(value->is_input() ? value : input_for[value]);
  }
  const auto current = [&](const std::string& name) {
    Value* value = index.at(name);
    return input_for.contains(value) ? input_for[value] : value;
  };
  for (const auto& [name, lengths] : cut.shapes) {
    Value* input = current(name);
    if (!input->is_input()) fail("'{}' is not an input, so its shape cannot be set", name);
    fix_shape(*input, model.inputs[input->position()], lengths);
  }
  for (const auto& entry : cut.frozen) {
    Value* value = current(entry.first);
    within([&] { return fmt::format("while freezing '{}'", entry.first); },
           [&] { graph.replace(value, graph.add_constant(frozen_tensor(value->type(), entry.second))); });
    frozen.insert(value);
  }

  if (moves_ports) erase_checks_of_unneeded_inputs(graph);
  graph.erase_dead_nodes();
  remove_inputs_if(model, [&](const Value* input) {
    return frozen.contains(input) || (moves_ports && input->uses().empty() && !asked_for.contains(input));
  });
  graph.reinfer_all();
}

}  // namespace assay
