#include "formats/openvino/net_writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/scoped_value.h"
#include "formats/openvino/element_types.h"

namespace assay::openvino {
namespace {

const Exporters& all_exporters() {
  static const Exporters table = [] {
    Exporters all;
    for (const auto family : {math_exporters, array_exporters, network_exporters, control_flow_exporters})
      all.merge(family());
    return all;
  }();
  return table;
}

const ElementType& spelling_of(DType dtype) { return kElementTypes[static_cast<int>(dtype)]; }

void set(pugi::xml_node xml, std::string_view name, std::string_view value) {
  xml.append_attribute(std::string(name).c_str()) = std::string(value).c_str();
}

std::string attribute_text(const Attribute::Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* list = std::get_if<Dims>(&value)) return fmt::to_string(fmt::join(*list, ","));
  if (const auto* dtype = std::get_if<DType>(&value)) return std::string(spelling_of(*dtype).name);
  if (const auto* real = std::get_if<double>(&value)) return fmt::to_string(*real);
  return std::to_string(std::get<int64_t>(value));
}

std::string shape_text(const Shape& shape) {
  if (!shape.has_rank()) return "...";
  std::vector<std::string> lengths;
  for (const Dim dim : shape.dims()) lengths.push_back(dim.is_known() ? std::to_string(dim.value()) : "?");
  return fmt::to_string(fmt::join(lengths, ","));
}

pugi::xml_node append_port(pugi::xml_node layer, const char* side, int id, const Type& type) {
  if (type.is_list) fail("OpenVINO IR has no lists, and this {} could not be turned into a tensor", type);
  pugi::xml_node port = (layer.child(side) ? layer.child(side) : layer.append_child(side)).append_child("port");
  port.append_attribute("id") = id;
  set(port, "precision", spelling_of(type.dtype).precision);
  for (const Dim dim : type.shape.dims()) port.append_child("dim").text() = dim.is_known() ? dim.value() : -1;
  return port;
}

}  // namespace

int64_t Weights::add(const Tensor& tensor) {
  constexpr size_t kSmall = 256;
  static constexpr char kPadding[64] = {};
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  const int64_t alignment = bytes.size() <= kSmall ? sizeof(int64_t) : sizeof(kPadding);
  const int64_t next = (size_ + alignment - 1) / alignment * alignment;
  // Small constants are shared if they are equal, and large ones if they are the same, which takes no reading.
  const int64_t offset = bytes.size() <= kSmall
                             ? small_offsets_.emplace(bytes, next).first->second
                             : large_offsets_.emplace(std::pair(bytes.data(), bytes.size()), next).first->second;
  if (offset != next) return offset;
  kept_.push_back(tensor);
  pieces_.insert(pieces_.end(), {std::string_view(kPadding, next - size_), bytes});
  size_ = next + bytes.size();
  return offset;
}

Attributes constant_data(const Tensor& tensor, Weights& weights) {
  return {{"element_type", tensor.dtype()},
          {"shape", tensor.dims()},
          {"offset", weights.add(tensor)},
          {"size", tensor.byte_size()}};
}

void append_data(pugi::xml_node xml, const Attributes& data) {
  if (data.empty()) return;
  const pugi::xml_node node = xml.append_child("data");
  for (const Attribute& attribute : data) set(node, attribute.name, attribute_text(attribute.value));
}

pugi::xml_node append_mark(pugi::xml_node layer, const char* name) {
  const pugi::xml_node mark = layer.append_child("rt_info").append_child("attribute");
  set(mark, "name", name);
  set(mark, "version", "0");
  return mark;
}

NetWriter::NetWriter(Graph& graph, pugi::xml_node xml, Weights& weights)
    : b(graph), weights(weights), layers_(xml.append_child("layers")), edges_(xml.append_child("edges")) {}

int NetWriter::add_parameter(Value* input, std::string_view name) {
  const ScopedValue named(next_name_, name);
  const Attributes data = {{"shape", shape_text(input->shape())}, {"element_type", input->dtype()}};
  alias(input, add_layer({"Parameter", 1, data}, {}, input->type()));
  return layer_count_ - 1;
}

int NetWriter::add_result(Value* value, std::string_view name) {
  output_of(value);
  const ScopedValue named(next_name_, name);
  add_layer({"Result"}, {value}, std::vector<Type>());

  return layer_count_ - 1;
}

void NetWriter::write_nodes(std::span<Node* const> nodes) {
  for (Node* node : nodes) {
    b.origins = node->origins;
    const ScopedValue named(next_name_, node->name());
    within([&] { return place_of(*node); }, [&] { write_node(*node); });
  }
}

void NetWriter::write_node(Node& node) {
  const auto exporter = all_exporters().find(&node.op());
  if (exporter == all_exporters().end()) fail("OpenVINO IR cannot express {}", node.op().name);
  NodeWriter writer(*this, node);
  const Values results = exporter->second(writer);
  for (size_t i = 0; i < results.size(); ++i) alias(node.output(i), results[i]);
}

void NetWriter::write_constant(Value* constant) {
  const Tensor& tensor = *constant->known();
  const ScopedValue named(next_name_, constant->names.empty() ? std::string_view() : constant->names[0]);
  alias(constant, add_layer({"Const", 1, constant_data(tensor, weights)}, {}, tensor.type()));
}

// Only constants and the few nodes of one lowering are written on demand, so this does not recurse far.
NetWriter::Output NetWriter::output_of(Value* value) {
  if (!outputs_.contains(value)) {
    if (value->known()) {
      write_constant(value);
    } else {
      write_node(*value->producer());
    }
  }
  return outputs_.at(value);
}

void NetWriter::alias(Value* value, Value* same) { outputs_[value] = output_of(same); }

void NetWriter::add_name(Value* value, std::string_view name) {
  pugi::xml_node port = output_of(value).xml;
  pugi::xml_attribute attribute = port.attribute("names");
  std::string names = attribute ? attribute.value() + std::string(",") : "";
  for (const char letter : name) names += letter == ',' ? "\\," : std::string(1, letter);
  (attribute ? attribute : port.append_attribute("names")) = names.c_str();
}

std::string NetWriter::unique_name(std::string_view wanted) {
  std::string name(wanted);
  for (int& count = name_counts_[name]; count++ > 0;) {
    name = fmt::format("{}/{}", wanted, count - 1);
    if (name_counts_.emplace(name, 1).second) break;
  }
  return name;
}

Values NetWriter::add_layer(const LayerSpec& spec, const Values& inputs, const std::vector<Type>& outputs) {
  std::vector<Output> sources;
  for (Value* input : inputs) sources.push_back(output_of(input));

  const int id = layer_count_++;
  pugi::xml_node layer = layers_.append_child("layer");
  layer.append_attribute("id") = id;
  set(layer, "name", unique_name(next_name_.empty() ? fmt::format("{}_{}", spec.type, id) : next_name_));
  set(layer, "type", spec.type);
  set(layer, "version", fmt::format("opset{}", spec.opset));
  append_data(layer, spec.data);

  int port = 0;
  for (const Output& source : sources) {
    append_port(layer, "input", port, inputs[port]->type());
    pugi::xml_node edge = edges_.append_child("edge");
    edge.append_attribute("from-layer") = source.layer;
    edge.append_attribute("from-port") = source.port;
    edge.append_attribute("to-layer") = id;
    edge.append_attribute("to-port") = port++;
  }
  Values results;
  for (const Type& type : outputs) {
    results.push_back(b.graph().add_input(type));
    outputs_[results.back()] = {id, port, append_port(layer, "output", port, type)};
    ++port;
  }
  return results;
}

Expr NodeWriter::vector_input(size_t i) const {
  const Expr x = input(i);
  return (x->shape().has_rank(1) ? x : x.reshape({-1})).cast(DType::i64);
}

Values NodeWriter::as_layer(const LayerSpec& spec, const Values& inputs) const {
  std::vector<Type> types;
  for (const Value* output : node.outputs()) types.push_back(output->type());
  return net.add_layer(spec, inputs, types);
}

}  // namespace assay::openvino
