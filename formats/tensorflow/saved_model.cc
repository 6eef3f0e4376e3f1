#include "formats/tensorflow/saved_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "assay_tensorflow.pb.h"
#include "core/limits.h"

namespace assay::tf {
namespace {

using MetaGraph = proto::MetaGraph;

std::string_view choose_meta_graph(std::string_view message) {
  const std::vector<std::string_view> graphs = repeated_field(message, proto::SavedModel::kMetaGraphsFieldNumber);
  if (graphs.size() == 1) return graphs[0];
  for (const std::string_view graph : graphs) {
    const std::string_view info = bytes_field(graph, MetaGraph::kMetaInfoDefFieldNumber);
    if (repeated_field(info, MetaGraph::Info::kTagsFieldNumber) == std::vector<std::string_view>{"serve"}) return graph;
  }
  fail("of the SavedModel's {} graphs, none has just the tag 'serve'", graphs.size());
}

std::string_view choose_signature(std::string_view meta_graph) {
  std::vector<std::string_view> keys;
  std::string_view signature;
  for (const std::string_view entry : repeated_field(meta_graph, MetaGraph::kSignatureDefFieldNumber)) {
    const std::string_view key = bytes_field(entry, MetaGraph::SignatureEntry::kKeyFieldNumber);
    if (key.starts_with("__saved_model_")) continue;  // These name ops to run on loading and for training.
    signature = bytes_field(entry, MetaGraph::SignatureEntry::kValueFieldNumber);
    if (key == "serving_default") return signature;
    keys.push_back(key);
  }
  if (keys.empty()) fail("the SavedModel has no signature");
  if (keys.size() > 1)
    fail("none of the SavedModel's signatures is 'serving_default': {}", fmt::to_string(fmt::join(keys, ", ")));
  return signature;
}

std::vector<SavedModel::Binding> parse_bindings(std::string_view signature, int number) {
  using Entry = proto::Signature::Entry;
  using Info = proto::Signature::TensorInfo;
  std::vector<SavedModel::Binding> bindings;
  for (const std::string_view entry : repeated_field(signature, number)) {
    const std::string_view key = bytes_field(entry, Entry::kKeyFieldNumber),
                           info = bytes_field(entry, Entry::kValueFieldNumber);
    const std::string_view tensor = bytes_field(info, Info::kNameFieldNumber);
    if (tensor.empty()) fail("the signature's '{}' is sparse or composite, which is not supported", key);
    const std::optional<wire::Field> shape = find_field(info, Info::kTensorShapeFieldNumber);
    bindings.push_back(
        {key, tensor, integer_field(info, Info::kDtypeFieldNumber), shape ? parse_shape(shape->bytes()) : Shape()});
  }
  std::sort(bindings.begin(), bindings.end(), [](const auto& a, const auto& b) { return a.key < b.key; });
  return bindings;
}

// Restore ops put an Identity or two on a tensor's way. The bound keeps a long chain from being walked many times.
Source skip_identities(Topology& topology, Source tensor) {
  for (int step = 0; step < limits::kNesting && !tensor.is_argument(); ++step) {
    const std::vector<Source>& inputs = topology.wires(tensor.node).data;
    if (topology.node(tensor.node).op != "Identity" || inputs.size() != 1) break;
    tensor = inputs[0];
  }
  return tensor;
}

}  // namespace

SavedModel parse_saved_model(std::string_view message) {
  const std::string_view meta_graph = choose_meta_graph(message), signature = choose_signature(meta_graph);
  return {bytes_field(meta_graph, MetaGraph::kGraphDefFieldNumber),
          bytes_field(bytes_field(meta_graph, MetaGraph::kSaverDefFieldNumber),
                      MetaGraph::Saver::kRestoreOpNameFieldNumber),
          parse_bindings(signature, proto::Signature::kInputsFieldNumber),
          parse_bindings(signature, proto::Signature::kOutputsFieldNumber)};
}

Variables::Variables(const GraphDef& graph, std::string_view restore_op, const std::filesystem::path& model)
    : graph_(graph), checkpoint_(model) {
  if (restore_op.empty()) return;
  Topology main(graph);
  trace(main, main.needed(std::array{main.resolve(restore_op).node}), {}, 0);
}

void Variables::trace(Topology& topology, const std::vector<int>& nodes, const Handles& arguments, int depth) {
  traced_ += std::ssize(nodes);
  if (depth > limits::kNesting || traced_ > limits::kNodes) fail("the restore op is recursive, or too large");
  const auto handle_at = [&](Source input) -> const NodeDef* {
    input = skip_identities(topology, input);
    if (!input.is_argument()) return &topology.node(input.node);
    return input.port < std::ssize(arguments) ? arguments[input.port] : nullptr;
  };
  for (const int index : nodes) {
    const NodeDef& node = topology.node(index);
    const std::vector<Source>& inputs = topology.wires(index).data;
    if ((node.op == "AssignVariableOp" || node.op == "Assign") && inputs.size() == 2) {
      if (const NodeDef* variable = handle_at(inputs[0]))
        record(topology, *variable, skip_identities(topology, inputs[1]));
    } else if (const FunctionDef* function =
                   graph_.find_function(node.op.ends_with("PartitionedCall") ? node.attrs.callee("f").name : node.op)) {
      Handles handles;
      for (const Source input : inputs) handles.push_back(handle_at(input));
      Topology body(graph_, function);
      std::vector<int> all(body.size());
      std::iota(all.begin(), all.end(), 0);
      trace(body, all, handles, depth + 1);
    }
  }
}

// Output k of RestoreV2(prefix, keys, slices) is the tensor with the k-th key.
void Variables::record(Topology& topology, const NodeDef& variable, Source value) {
  if (value.is_argument() || topology.node(value.node).op != "RestoreV2") return;
  const auto entry_of = [&](size_t position) {
    const std::vector<Source>& inputs = topology.wires(value.node).data;
    if (position >= inputs.size() || inputs[position].is_argument()) fail("the restore op's keys are not constants");
    const NodeDef& constant = topology.node(inputs[position].node);
    const auto [strings, is_new] = strings_.try_emplace(&constant);
    if (is_new) strings->second = constant.attrs.strings("value").value_or(std::vector<std::string_view>());
    // As in any constant, the last of the stored elements repeats.
    return strings->second.empty() ? "" : strings->second[std::min<size_t>(value.port, strings->second.size() - 1)];
  };
  restored_[&variable] = {entry_of(1), !entry_of(2).empty()};
}

const Tensor& Variables::value_of(const NodeDef& variable) {
  const auto found = restored_.find(&variable);
  if (found == restored_.end()) fail("the SavedModel does not restore the variable '{}'", variable.name);
  if (found->second.is_slice) fail("'{}' is a part of a partitioned variable, which is not supported", variable.name);
  const Tensor& value = checkpoint_.read(found->second.key);
  const Type declared{variable.attrs.dtype("dtype"), variable.attrs.shape("shape")};
  if (value.dtype() != declared.dtype || !declared.shape.accepts(value.dims())) {
    fail("the variable '{}' is {}, but the checkpoint holds {}", variable.name, declared, value.type());
  }
  return value;
}

}  // namespace assay::tf
