#include "formats/openvino/net.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "core/limits.h"

namespace assay::openvino {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

template <class T>
T parse_number(std::string_view text, std::string_view what) {
  const std::string_view digits = trimmed(text);
  T number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end()) fail("'{}' is not {}", text, what);
  return number;
}

int opset_of(std::string_view version) {
  if (version == "experimental" || version == "extension") return 6;
  int opset = 0;
  if (version.starts_with("opset")) std::from_chars(version.begin() + 5, version.end(), opset);
  return std::max(opset, 0);
}

// The position of each port in its list, by the layer's position and the port's id.
using PortPositions = std::map<std::pair<int, int64_t>, int>;

void add_port(PortPositions& ports, int layer, pugi::xml_node port, int position) {
  const int64_t id = integer_attribute(port, "id");
  if (!ports.emplace(std::pair(layer, id), position).second) fail("two ports have the id {}", id);
}

Layer describe_layer(pugi::xml_node xml) {
  const std::string_view type = xml.attribute("type").value();
  return {xml, xml.attribute("name").value(), type, lower_case(type), opset_of(xml.attribute("version").value())};
}

void add_ports(Layer& layer, int position, PortPositions& inputs, PortPositions& outputs) {
  for (const pugi::xml_node port : layer.xml.child("input").children("port")) {
    add_port(inputs, position, port, layer.inputs.size());
    layer.inputs.emplace_back();
  }
  for (const pugi::xml_node port : layer.xml.child("output").children("port")) {
    add_port(outputs, position, port, layer.outputs.size());
    layer.outputs.push_back({port});
  }
  if (layer.kind == "result" && (layer.inputs.size() != 1 || !layer.outputs.empty())) {
    fail("a Result has one input and no output");
  }
  if (layer.kind == "parameter" && layer.outputs.size() != 1) fail("a Parameter has one output");
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::vector<std::string_view> split_list(std::string_view text) {
  std::vector<std::string_view> entries;
  for (text = trimmed(text); !text.empty();) {
    const size_t length = std::min(text.find(','), text.size());
    entries.push_back(trimmed(text.substr(0, length)));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return entries;
}

std::vector<std::string> split_names(std::string_view text) {
  std::vector<std::string> names(1);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ',') {
      names.emplace_back();
    } else {
      names.back() += text.substr(i).starts_with("\\,") ? text[++i] : text[i];
    }
  }
  std::erase(names, "");
  return names;
}

int64_t parse_integer(std::string_view text) { return parse_number<int64_t>(text, "an integer"); }
double parse_real(std::string_view text) { return parse_number<double>(text, "a number"); }

int64_t integer_attribute(pugi::xml_node xml, const char* name, std::optional<int64_t> fallback) {
  if (const pugi::xml_attribute attribute = xml.attribute(name)) return parse_integer(attribute.value());
  if (!fallback) fail("<{}> has no '{}'", xml.name(), name);
  return *fallback;
}

std::string Layer::place() const { return fmt::format("at {} '{}'", type, name); }

Net::Net(pugi::xml_node xml) {
  if (!xml.child("layers")) fail("<{}> has no <layers>", xml.name());
  PortPositions input_ports, output_ports;
  for (const pugi::xml_node node : xml.child("layers").children("layer")) {
    const int position = static_cast<int>(layers.size());
    if (position == limits::kNodes) fail("there are more than {} layers", limits::kNodes);
    const int64_t id = integer_attribute(node, "id");
    if (!positions_.emplace(id, position).second) fail("two layers have the id {}", id);
    Layer& layer = layers.emplace_back(describe_layer(node));
    within([&] { return layer.place(); }, [&] { add_ports(layer, position, input_ports, output_ports); });
    if (layer.kind == "parameter") parameters.push_back(position);
    if (layer.kind == "result") results.push_back(position);
  }

  for (const pugi::xml_node edge : xml.child("edges").children("edge")) {
    const auto end_of = [&](const PortPositions& ports, const char* layer_key, const char* port_key) {
      const auto found =
          ports.find({position_of(integer_attribute(edge, layer_key)), integer_attribute(edge, port_key)});
      if (found == ports.end()) {
        fail("an edge names port {} of layer {}, which does not exist", edge.attribute(port_key).value(),
             edge.attribute(layer_key).value());
      }
      return Endpoint{found->first.first, found->second};
    };
    const Endpoint from = end_of(output_ports, "from-layer", "from-port"),
                   to = end_of(input_ports, "to-layer", "to-port");
    Endpoint& source = layers[to.layer].inputs[to.output];
    if (source.layer >= 0) fail("two edges lead to input {} of layer '{}'", to.output, layers[to.layer].name);
    source = from;
    layers[from.layer].outputs[from.output].is_used = true;
  }
}

int Net::position_of(int64_t id) const {
  const auto found = positions_.find(id);
  if (found == positions_.end()) fail("there is no layer with the id {}", id);
  return found->second;
}

int Net::find(int64_t id, std::string_view kind) const {
  const int position = position_of(id);
  if (layers[position].kind != kind) fail("layer {} is a {}, but must be a {}", id, layers[position].type, kind);
  return position;
}

std::vector<int> Net::needed_for(std::span<const int> roots) const {
  enum State : uint8_t { unseen, open, done };
  std::vector<State> states(layers.size(), unseen);
  std::vector<int> order;
  std::vector<std::pair<int, size_t>> path;  // Each layer, and how many of its inputs were visited.
  const auto visit = [&](int position) {
    if (states[position] == open) fail("layer '{}' depends on itself", layers[position].name);
    if (states[position] == done) return;
    states[position] = open;
    path.emplace_back(position, 0);
  };
  for (const int root : roots) {
    for (visit(root); !path.empty();) {
      const int position = path.back().first;
      const size_t input = path.back().second++;
      const Layer& layer = layers[position];
      if (input < layer.inputs.size()) {
        if (layer.inputs[input].layer < 0) fail("no edge leads to input {} of layer '{}'", input, layer.name);
        visit(layer.inputs[input].layer);
      } else {
        states[position] = done;
        order.push_back(position);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace assay::openvino
