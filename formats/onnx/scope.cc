#include "formats/onnx/scope.h"

#include <algorithm>

#include "core/limits.h"
#include "formats/onnx/import_table.h"

namespace assay::onnx {
namespace {

auto named(std::string_view name) {
  return [name](const AttributeView& attribute) { return attribute.name == name; };
}

bool has_subgraph(const NodeView& node) {
  return std::any_of(node.attributes.begin(), node.attributes.end(),
                     [](const AttributeView& attribute) { return attribute.kind == AttributeKind::graph; });
}

/// An error from a core op has already been given the node's name.
void add_place_once(Error& error, const NodeView& node) {
  const std::string_view text = error.what();
  const size_t last_place = text.rfind("\n  at ");
  if (last_place != text.npos && text.find(fmt::format("'{}'", node.label()), last_place) != text.npos) return;
  error.add_place(fmt::format("at {} '{}'", node.qualified_op(), node.label()));
}

}  // namespace

Scope::Scope(const Scope& outer, Builder& builder, const Frame& frame)
    : state_(outer.state_),
      builder_(builder),
      frame_(&frame),
      parent_(&frame == outer.frame_ ? &outer : nullptr),
      depth_(outer.depth_ + 1),
      keeps_names_(outer.keeps_names_ && &builder != &outer.builder_) {
  require_nesting(depth_);
}

void Scope::define(std::string_view name, Binding binding) {
  if (!bindings_.insert(name, binding)) fail("the tensor '{}' is defined twice", name);
  Value* value = binding.value;
  if (keeps_names_ && value != nullptr && &value->graph() == &builder_.graph()) value->names.emplace_back(name);
}

const Binding* Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    if (const Binding* found = scope->bindings_.find(name)) return found;
  }
  return nullptr;
}

Binding Scope::lookup(std::string_view name) const {
  const Binding* binding = find(name);
  if (binding == nullptr || binding->value == nullptr) fail("the output '{}' is never defined", name);
  return *binding;
}

std::vector<NamedTensor> Scope::read_initializers(const GraphView& graph) const {
  std::vector<NamedTensor> initializers;
  initializers.reserve(graph.initializers.size());
  for (const std::string_view tensor : graph.initializers) initializers.push_back(tensors().read(tensor));
  for (const std::string_view tensor : graph.sparse_initializers) initializers.push_back(tensors().read_sparse(tensor));
  return initializers;
}

void Scope::import_nodes(Texts nodes) {
  state_.imported_nodes += static_cast<int64_t>(nodes.size());
  if (state_.imported_nodes > limits::kNodes) fail("the model has more than {} nodes", limits::kNodes);
  bindings_.reserve(bindings_.size() + nodes.size());
  const Origins outer_origins = builder_.origins;

  for (size_t i = 0; i < nodes.size(); ++i) {
    node_.parse(nodes[i]);
    if (!resolve_inputs()) {
      sort_nodes(std::span(nodes).subspan(i), [&](std::string_view name) { return find(name) != nullptr; });
      node_.parse(nodes[i]);
      resolve_inputs();
    }
    try {
      import_node();
    } catch (Error& error) {
      add_place_once(error, node_);
      throw;
    }
  }
  builder_.origins = outer_origins;
}

/// False if the node uses a name that is not defined yet.
bool Scope::resolve_inputs() {
  inputs_.clear();
  for (const std::string_view name : node_.inputs) {
    const Binding absent;
    const Binding* binding = name.empty() ? &absent : find(name);
    if (binding == nullptr) return false;
    inputs_.push_back(*binding);
  }
  if (!has_subgraph(node_)) return true;
  const Texts used = names_used_by(node_);
  return std::all_of(used.begin(), used.end(), [&](std::string_view name) { return find(name) != nullptr; });
}

/// An attribute that refers to one that the call lacks is dropped, so that the op's own default applies.
void Scope::resolve_references() {
  for (AttributeView& attribute : node_.attributes) {
    if (attribute.reference.empty()) continue;
    if (frame_->function == nullptr) fail("the attribute '{}' refers to a call, outside any function", attribute.name);
    const auto given = std::find_if(frame_->attributes.begin(), frame_->attributes.end(), named(attribute.reference));
    if (given == frame_->attributes.end()) continue;
    if (given->kind == AttributeKind::graph) fail("graphs cannot be passed to functions ('{}')", given->name);
    const std::string_view name = attribute.name;
    attribute = *given;
    attribute.name = name;
  }
  std::erase_if(node_.attributes, [](const AttributeView& attribute) { return !attribute.reference.empty(); });
}

void Scope::import_node() {
  resolve_references();
  builder_.origins.clear();
  builder_.origins.push_back(std::make_shared<const Origin>(
      Origin{std::string(node_.label()), std::string(node_.op), describe(node_.attributes)}));
  builder_.origins.insert(builder_.origins.end(), frame_->origins.begin(), frame_->origins.end());

  if (const FunctionView* function = state_.library.find(node_)) {
    const Bindings results = call_function(*function);
    for (size_t i = 0; i < node_.outputs.size(); ++i) define_output(i, i < results.size() ? results[i] : Binding{});
    return;
  }

  const Import* import = find_import(node_.domain, node_.op);
  if (import == nullptr) fail("the op is not supported");
  Call call(*this, node_, inputs_, opset_of(node_.domain));
  const Values results = import->apply(call);
  call.require_all_read();
  for (size_t i = 0; i < node_.outputs.size(); ++i) {
    define_output(i, {i < results.size() ? results[i] : nullptr,
                      i < call.output_wrappings.size() ? call.output_wrappings[i] : Wrapping::none});
  }
}

void Scope::define_output(size_t position, Binding binding) {
  const std::string_view name = node_.outputs[position];
  if (name.empty()) return;
  if (binding.value == nullptr) fail("unsupported output {} ('{}')", position, name);
  // Each name gets a value of its own, so that cutting the graph at one leaves the others alone.
  if (keeps_names_ && (!binding.value->names.empty() || &binding.value->graph() != &builder_.graph())) {
    binding.value = builder_.add(op::kIdentity, {binding.value});
  }
  define(name, binding);
}

int64_t Scope::opset_of(std::string_view domain) const {
  std::optional<int64_t> version = frame_->function ? frame_->function->opsets.find(domain) : std::nullopt;
  if (!version) version = state_.model.opsets.find(domain);
  if (!version) fail("the model does not import the operator set '{}'", domain.empty() ? "ai.onnx" : domain);
  const int64_t newest = domain.empty() ? kNewestOpset : 1;
  if (*version < 1 || *version > newest) fail("opset {} is not supported; the newest is {}", *version, newest);
  return *version;
}

Bindings Scope::call_function(const FunctionView& function) {
  if (inputs_.size() > function.inputs.size()) fail("the function takes only {} inputs", function.inputs.size());
  for (const AttributeView& attribute : node_.attributes) {
    if (std::find(function.attributes.begin(), function.attributes.end(), attribute.name) ==
            function.attributes.end() &&
        std::none_of(function.defaults.begin(), function.defaults.end(), named(attribute.name))) {
      fail("the function has no attribute '{}'", attribute.name);
    }
  }
  Frame frame{&function, node_.attributes, builder_.origins};
  frame.attributes.insert(frame.attributes.end(), function.defaults.begin(), function.defaults.end());

  Scope body(*this, builder_, frame);
  for (size_t i = 0; i < function.inputs.size(); ++i) {
    body.define(function.inputs[i], i < inputs_.size() ? inputs_[i] : Binding{});
  }
  body.import_nodes(function.nodes);
  Bindings results;
  for (const std::string_view output : function.outputs) results.push_back(body.lookup(output));
  return results;
}

Bindings Scope::import_subgraph(Builder& builder, const GraphView& graph, const Bindings& arguments) {
  Scope inner(*this, builder, *frame_);
  for (const auto& [name, tensor] : read_initializers(graph)) inner.define(name, {builder.constant(tensor)});

  // Before IR version 4, the initializers follow as further inputs.
  size_t input_count = graph.inputs.size();
  while (input_count > arguments.size() && inner.bindings_.find(PortView(graph.inputs[input_count - 1]).name)) {
    --input_count;
  }
  if (input_count != arguments.size()) fail("the subgraph takes {} inputs, not {}", input_count, arguments.size());
  for (size_t i = 0; i < input_count; ++i) {
    const PortView port(graph.inputs[i]);
    Binding argument = arguments[i];
    if (argument.value->type().is_list && !port.type.empty()) argument.wrapping = parse_type(port.type).wrapping;
    inner.define(port.name, argument);
  }

  inner.import_nodes(graph.nodes);
  Bindings results;
  for (const std::string_view output : graph.outputs) results.push_back(inner.lookup(PortView(output).name));
  return results;
}

}  // namespace assay::onnx
