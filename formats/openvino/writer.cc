// The file as a whole: its ports, the names of its tensors and its notes.

#include <cerrno>
#include <unordered_set>

#include "formats/files.h"
#include "formats/openvino/net.h"
#include "formats/openvino/net_writer.h"
#include "formats/openvino/openvino.h"
#include "formats/producer.h"

namespace assay {
namespace openvino {
namespace {

using Names = std::vector<std::string>;

void drop_checks(Graph& graph, Names& notes) {
  for (Node* node : graph.nodes()) {
    for (const auto& region : node->regions) drop_checks(*region, notes);
    if (!node->is(op::kCheck)) continue;
    notes.push_back(fmt::format("OpenVINO IR has no run-time checks, so the one {} is left out", place_of(*node)));
    graph.erase(*node);
  }
}

// No two tensors of a model may share a name.
class TensorNames {
 public:
  explicit TensorNames(const Model& model) {
    for (const auto* ports : {&model.inputs, &model.outputs}) {
      for (const Port& port : *ports) taken_.insert(port.name);
    }
  }

  /// Those of `names` that were still free.
  Names claim(const Names& names) {
    Names claimed;
    for (const std::string& name : names) {
      if (!name.empty() && taken_.insert(name).second) claimed.push_back(name);
    }
    return claimed;
  }

  Names of_port(const Port& port) {
    Names names = claim(port.aliases);
    names.insert(names.begin(), port.name);
    return names;
  }

 private:
  std::unordered_set<std::string> taken_;
};

// Readers that know this mark can run the model without the input; others pass over it.
void mark_default(pugi::xml_node parameter, const Tensor& value, Weights& weights) {
  append_data(append_mark(parameter, kDefaultMark), constant_data(value, weights));
}

// OpenVINO merges the names of ports that are one tensor, and then loses some. So each gets a tensor of its own.
Value* own_tensor(NetWriter& net, Value* value) {
  return net.add_layer({"Convert", 1, {{"destination_type", value->dtype()}}}, {value}, value->type());
}

void write_main_net(const Model& model, Graph& graph, pugi::xml_node xml, Weights& weights) {
  const std::vector<Node*> nodes = graph.nodes();
  const Values inputs = graph.inputs();
  NetWriter net(graph, xml, weights);
  TensorNames names(model);

  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    net.add_parameter(inputs[i], port.name);
    if (port.fallback) mark_default(net.last_layer(), port.fallback, weights);
    for (const std::string& name : names.of_port(port)) net.add_name(inputs[i], name);
  }
  net.write_nodes(nodes);
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    Value* output = graph.outputs()[i];
    const std::string& name = model.outputs[i].name;
    const bool is_that_input = output->is_input() && model.inputs[output->position()].name == name;
    if (!is_that_input) {
      if (net.has_name(output)) output = own_tensor(net, output);
      for (const std::string& alias : names.of_port(model.outputs[i])) net.add_name(output, alias);
    }
    net.add_result(output, name + "/sink_port_0");
  }
  for (const Node* node : nodes) {
    for (Value* value : node->outputs()) {
      if (net.has_name(value)) continue;  // More names would change the one that a port goes by.
      for (const std::string& name : names.claim(value->names)) net.add_name(value, name);
    }
  }
}

void save(const pugi::xml_document& document, const std::filesystem::path& path) {
  if (!document.save_file(path.c_str())) fail("cannot write {}: {}", path.string(), std::strerror(errno));
}

}  // namespace
}  // namespace openvino

std::vector<std::string> write_openvino(const Model& model, const std::filesystem::path& path) {
  std::vector<std::string> notes;
  for (const Port& input : model.inputs) {
    if (input.fallback)
      notes.push_back(
          fmt::format("OpenVINO IR has no defaults, so OpenVINO must always be given input '{}'", input.name));
  }
  const std::unique_ptr<Graph> graph = model.graph->clone();
  openvino::drop_checks(*graph, notes);
  graph->erase_dead_nodes();

  pugi::xml_document document;
  pugi::xml_node root = document.append_child("net");
  root.append_attribute("name") = path.stem().c_str();
  root.append_attribute("version") = 11;
  openvino::Weights weights;
  openvino::write_main_net(model, *graph, root, weights);
  root.append_child("rt_info").append_child("producer").append_attribute("value") = producer_name().c_str();

  write_file(std::filesystem::path(path).replace_extension(".bin"), weights.pieces());
  openvino::save(document, path);
  return notes;
}

}  // namespace assay
