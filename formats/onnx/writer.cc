#include <unordered_map>

#include "formats/onnx/export_table.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/serializer.h"

namespace assay {
namespace onnx {
namespace {

const Export& export_of(const OpDef& op) {
  static const auto index = [] {
    std::unordered_map<const OpDef*, const Export*> exports;
    for (const ExportTable table :
         {kArrayExports, kControlExports, kLayerExports, kListExports, kMathExports, kQuantizedExports}) {
      for (const Export& row : table) exports.emplace(row.op, &row);
    }
    return exports;
  }();
  const auto found = index.find(&op);
  if (found == index.end()) fail("ONNX (opset {}) has nothing for {}", kWrittenOpset, op.name);
  return *found->second;
}

Attrs same_attributes(const Attributes& attrs) {
  Attrs written;
  for (const Attribute& attribute : attrs) {
    std::visit([&](const auto& value) { written.emplace_back(attribute.name, value); }, attribute.value);
  }
  return written;
}

/// What inference shows; if that is not even a rank, what the source claims.
Type port_type(const Port& port, Type type, std::set<std::string>& notes) {
  if (port.is_optional) fail("optional inputs and outputs, such as '{}', cannot be written", port.name);
  if (type.is_list) return type;
  if (!type.shape.has_rank()) type.shape = port.declared_shape;
  if (!type.shape.has_rank())
    notes.insert(
        fmt::format("the rank of '{}' is unknown, which runtimes accept but ONNX's checker does not", port.name));
  return type;
}

/// The names of ports, and the tensors that they went to.
using PortNames = std::unordered_map<std::string_view, int>;

Refs add_inputs(const Model& model, Draft& draft, PortNames& names, std::set<std::string>& notes) {
  Refs inputs;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    const Ref input = inputs.emplace_back(draft.add_input(port_type(port, model.graph->inputs()[i]->type(), notes)));
    if (!names.emplace(port.name, input.id).second) fail("two inputs are named '{}'", port.name);
    draft.suggest_name(input, port.name);
  }
  return inputs;
}

void add_outputs(const Model& model, const Refs& results, Draft& draft, PortNames& names,
                 std::set<std::string>& notes) {
  std::unordered_map<int, int> sources;  // For each port's tensor, the result that it is a copy of.
  for (const auto& [name, id] : names) sources.emplace(id, id);
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = model.outputs[i].name;
    Ref output = results[i];
    if (const auto earlier = names.find(name); earlier != names.end()) {
      if (sources[earlier->second] != output.id) fail("two different inputs or outputs are named '{}'", name);
      output.id = earlier->second;
    } else if (sources.contains(output.id) || draft.tensors[output.id].constant != nullptr) {
      output = output.apply("Identity");
    }
    names.emplace(name, output.id);
    sources.emplace(output.id, results[i].id);
    draft.tensors[output.id].name = name;
    draft.graph.outputs.push_back({output, port_type(model.outputs[i], model.graph->outputs()[i]->type(), notes)});
  }
}

}  // namespace

Refs Exporter::write(const Graph& graph, const Refs& inputs, Draft& draft, std::set<std::string>& notes) {
  Exporter exporter(graph, draft, notes);
  for (size_t i = 0; i < inputs.size(); ++i) exporter.bind(*graph.inputs()[i], inputs[i]);
  for (const Node* node : graph.nodes()) {
    exporter.node_ = node;
    draft.origins = &node->origins;
    within([&] { return place_of(*node); }, [&] { exporter.write_node(); });
  }
  draft.origins = nullptr;
  exporter.node_ = &graph.sink();
  return exporter.inputs();
}

Declarations Exporter::write_region(int region, const Refs& inputs) const {
  const Graph& graph = *node_->regions[region];
  Declarations outputs;
  for (const Ref output : write(graph, inputs, draft, notes_)) {
    outputs.push_back({output, graph.outputs()[outputs.size()]->type()});
  }
  return outputs;
}

void Exporter::write_node() {
  const Export& row = export_of(node_->op());
  if (row.many_outputs) {
    const Refs outputs = row.many_outputs(*this);
    for (size_t i = 0; i < node_->outputs().size(); ++i) bind(result(i), outputs[i]);
  } else if (row.one_output) {
    bind(result(), row.one_output(*this));
  } else {
    const Refs operands = inputs();
    const DType dtype = result().dtype();
    const bool is_like_data = dtype == operands.back().dtype && dtype != DType::boolean;
    bind(result(),
         draft.add(row.name, operands, same_attributes(attrs()), is_like_data ? std::nullopt : std::optional(dtype)));
  }
}

void Exporter::bind(const Value& value, Ref ref) {
  refs_[value.id()] = ref;
  if (!value.names.empty()) draft.suggest_name(ref, value.names.front());
}

Ref Exporter::ref(const Value& value) {
  if (!refs_[value.id()]) bind(value, draft.borrow(*value.known()));
  return refs_[value.id()];
}

Refs Exporter::inputs(size_t first) {
  Refs refs;
  refs.reserve(node_->inputs().size());
  for (size_t i = first; has_input(i); ++i) refs.push_back(input(i));
  return refs;
}

Ref Exporter::vector(size_t i) {
  if (const std::optional<Dims> known = value(i).fact.ints()) return draft.i64s(*known);
  const Ref wide = input(i).cast(DType::i64);
  return value(i).shape().has_rank(1) ? wide : wide.reshape({-1});
}

Ref Exporter::scalar(size_t i) {
  if (const Tensor* known = value(i).known()) return draft.i64(known->item<int64_t>());
  const Ref wide = input(i).cast(DType::i64);
  return value(i).shape().has_rank(0) ? wide : wide.reshape({});
}

}  // namespace onnx

std::vector<std::string> write_onnx(const Model& model, const std::filesystem::path& path) {
  onnx::Draft draft;
  draft.has_unset_slots = onnx::needs_unset_slots(*model.graph);
  onnx::PortNames names;
  std::set<std::string> notes;
  const onnx::Refs inputs = onnx::add_inputs(model, draft, names, notes);
  onnx::add_outputs(model, onnx::Exporter::write(*model.graph, inputs, draft, notes), draft, names, notes);
  // Only now, so that no export takes a default for a constant.
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (model.inputs[i].fallback) draft.tensors[inputs[i].id].constant = &model.inputs[i].fallback;
  }
  onnx::save(draft, path);
  return {notes.begin(), notes.end()};
}

}  // namespace assay
