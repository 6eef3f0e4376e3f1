#include <unordered_map>

#include "core/limits.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/scope.h"

namespace assay {
namespace onnx {
namespace {

/// Before this IR version every initializer had to be listed as an input, so being one meant nothing.
constexpr int64_t kFirstIrWithDefaults = 4;

/// Most lowerings need ranks, so an input that declares none takes it from the options or from the data at hand.
Shape rank_from_options(const std::string& name, const ReadOptions& options) {
  for (const auto* shapes : {&options.shapes, &options.stored_input_shapes}) {
    const auto found = shapes->find(name);
    if (found != shapes->end()) return Shape::of_rank(static_cast<int>(found->second.size()));
  }
  return {};
}

void add_input(const PortView& port, const Tensor& fallback, const ReadOptions& options, Scope& scope, Model& model) {
  const std::string name(port.name);
  auto [type, wrapping] =
      within([&] { return fmt::format("in the input '{}'", name); }, [&] { return parse_type(port.type); });
  if (!type.shape.has_rank() && !type.is_list && !fallback) type.shape = rank_from_options(name, options);
  if (fallback && (type.is_list || fallback.dtype() != type.dtype || !type.shape.accepts(fallback.dims()))) {
    fail("the input '{}' is {}, but its default is {}", name, type, fallback.type());
  }
  scope.define(port.name, {model.graph->add_input(std::move(type)), wrapping});
  model.inputs.push_back({.name = name, .fallback = fallback, .is_optional = wrapping != Wrapping::none});
}

void add_inputs_and_constants(const ModelView& file, const GraphView& graph, const ReadOptions& options, Scope& scope,
                              Model& model) {
  std::unordered_map<std::string_view, Tensor> defaults;
  for (const std::string_view input : graph.inputs) defaults[PortView(input).name];
  const bool has_defaults = file.ir_version >= kFirstIrWithDefaults;
  for (const auto& [name, tensor] : scope.read_initializers(graph)) {
    const auto input = defaults.find(name);
    if (input != defaults.end()) input->second = tensor;
    if (input == defaults.end() || !has_defaults) scope.define(name, {model.graph->add_constant(tensor)});
  }
  for (const std::string_view input : graph.inputs) {
    const PortView port(input);
    const Tensor& fallback = defaults[port.name];
    if (has_defaults || !fallback) add_input(port, fallback, options, scope, model);
  }
}

Model build_model(ImportState& state, const GraphView& graph, const ReadOptions& options) {
  Model model;
  Builder builder(*model.graph);
  Scope scope(state, builder);
  add_inputs_and_constants(state.model, graph, options, scope, model);
  scope.import_nodes(graph.nodes);

  Values outputs;
  for (const std::string_view output : graph.outputs) {
    const PortView port(output);
    const auto [value, wrapping] = scope.lookup(port.name);
    outputs.push_back(value);
    model.outputs.push_back({.name = std::string(port.name),
                             .declared_shape = parse_shape(port.type),
                             .is_optional = wrapping != Wrapping::none});
  }
  model.graph->set_outputs(std::move(outputs));
  return model;
}

/// So that choosing other outputs can cut off ops that are not supported. `cut_model` then sets the outputs.
void drop_nodes_past_cut(GraphView& graph, const ReadOptions& options) {
  Texts wanted(options.outputs.begin(), options.outputs.end());
  wanted.insert(wanted.end(), options.inputs.begin(), options.inputs.end());
  for (const auto& [name, value] : options.frozen) wanted.push_back(name);
  for (const std::string_view input : graph.inputs) std::erase(wanted, PortView(input).name);
  if (std::optional<Texts> needed = nodes_behind(graph.nodes, wanted)) {
    graph.nodes = *std::move(needed);
    graph.outputs.clear();
  }
}

Model import_model(std::string_view bytes, TensorReader& tensors, const ReadOptions& options) {
  const ModelView file(bytes);
  GraphView graph(file.graph);
  if (!options.outputs.empty()) drop_nodes_past_cut(graph, options);
  const Library library(file.functions);
  const std::optional<int64_t> opset = file.opsets.find("");
  if (!file.functions.empty() && survey(graph.nodes, library).node_count > limits::kNodes) {
    fail("with its functions inlined, the model has more than {} nodes", limits::kNodes);
  }

  try {
    ImportState state{file, library, tensors};
    Model model = build_model(state, graph, options);
    model.format = opset ? fmt::format("ONNX (opset {})", *opset) : "ONNX";
    return model;
  } catch (const Error&) {
    // Unsupported ops come before any other complaint, and all at once. Sound files are spared this second walk.
    survey(graph.nodes, library).census.require_supported("ONNX");
    throw;
  }
}

}  // namespace
}  // namespace onnx

Model read_onnx(const std::filesystem::path& path, const ReadOptions& options) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  onnx::TensorReader tensors(file, path);
  Model model = within([&] { return "in " + path.string(); },
                       [&] { return onnx::import_model(file->contents(), tensors, options); });
  model.files = tensors.external_files();
  model.files.insert(model.files.begin(), path);
  return model;
}

Model read_onnx_bytes(std::string_view bytes, std::shared_ptr<const void> owner, const ReadOptions& options) {
  onnx::TensorReader tensors(std::move(owner), {});
  return onnx::import_model(bytes, tensors, options);
}

std::vector<OpCount> count_onnx_ops(const std::filesystem::path& path) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  return within(
      [&] { return "in " + path.string(); },
      [&] {
        const onnx::ModelView model(file->contents());
        return onnx::survey(onnx::GraphView(model.graph).nodes, onnx::Library(model.functions)).census.counts();
      });
}

}  // namespace assay
