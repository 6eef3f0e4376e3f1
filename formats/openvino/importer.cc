#include "formats/openvino/importer.h"

#include <algorithm>
#include <map>

#include "core/limits.h"

namespace assay::openvino {
namespace {

const std::map<std::string, Mapping>& mappings_by_kind() {
  static const auto table = [] {
    std::map<std::string, Mapping> all;
    for (const auto family : {math_layers, signal_layers, array_layers, index_layers, window_layers, recurrent_layers,
                              control_flow_layers, constant_layers}) {
      for (const Mapping& mapping : family()) all.emplace(lower_case(mapping.type), mapping);
    }
    return all;
  }();
  return table;
}

std::shared_ptr<const Origin> origin_of(const Layer& layer) {
  Origin origin{std::string(layer.name), std::string(layer.type)};
  for (const pugi::xml_attribute attribute : layer.xml.child("data").attributes()) {
    origin.attributes +=
        fmt::format("{}{}={}", origin.attributes.empty() ? "" : ", ", attribute.name(), attribute.value());
  }
  return std::make_shared<const Origin>(std::move(origin));
}

Dim parse_length(std::string_view text) {
  const size_t dots = text.find("..");
  const std::string_view low = text.substr(0, dots);
  if (text == "?" || text == "-1" || (dots != text.npos && low != text.substr(dots + 2))) return Dim::symbol("?");
  const int64_t length = parse_integer(low);
  if (length < 0) fail("the length {} is negative", length);
  return length;
}

}  // namespace

void Importer::build(Builder& b, const Net& net, std::span<const int> order, LayerValues& values) {
  for (const int position : order) {
    const Layer& layer = net.layers[position];
    Values inputs;
    for (const Endpoint& source : layer.inputs) inputs.push_back(values[source.layer][source.output]);
    if (layer.kind == "result") {
      values[position] = std::move(inputs);
    } else if (layer.kind != "parameter") {
      values[position] = import_layer(b, layer, std::move(inputs));
    } else if (values[position].empty()) {
      fail("the port map gives no value to the Parameter '{}'", layer.name);
    }
  }
}

Values Importer::import_layer(Builder& b, const Layer& layer, Values inputs) {
  b.origins = {origin_of(layer)};
  try {
    LayerReader reader(*this, b, layer, std::move(inputs));
    Values outputs = mappings_by_kind().at(layer.kind).import(reader);
    reader.require_all_read();
    if (layer.outputs.size() > outputs.size()) fail("it has {} outputs, not {}", outputs.size(), layer.outputs.size());
    for (size_t i = 0; i < layer.outputs.size(); ++i) {
      if (outputs[i] == nullptr && layer.outputs[i].is_used) fail("output {} is not supported", i);
    }
    outputs.resize(layer.outputs.size());
    return outputs;
  } catch (Error& error) {
    // The builder names the layer when a rule rejects one of its nodes.
    if (!std::string_view(error.what()).ends_with(layer.place())) error.add_place(layer.place());
    throw;
  }
}

void Importer::build_body(Builder& b, const Net& body, LayerValues& values) {
  const Origins own = b.origins;
  const std::vector<int> order = body.needed_for(body.results);
  build(b, body, order, values);
  b.origins = own;
  if (&b.graph() == &main_) return;  // The names in a branch that was inlined could clash with the model's own.
  for (const int position : order) {
    const Layer& layer = body.layers[position];
    for (size_t i = 0; i < layer.outputs.size() && layer.kind != "parameter"; ++i) {
      Value* value = values[position][i];
      if (value != nullptr && &value->graph() == &b.graph() && value->names.empty())
        value->names = tensor_names(layer, i);
    }
  }
}

const std::shared_ptr<const MappedFile>& Importer::weights() {
  if (weights_) return weights_;
  std::error_code ignored;
  const auto exists = [&](const char* extension) {
    return std::filesystem::exists(std::filesystem::path(path_).replace_extension(extension), ignored);
  };
  const char* extension = !exists(".bin") && exists(".BIN") ? ".BIN" : ".bin";
  return weights_ = MappedFile::open(companion_file(path_, path_.filename().replace_extension(extension)));
}

std::vector<std::filesystem::path> Importer::files() const {
  if (!weights_) return {path_};
  return {path_, weights_->path()};
}

void count_layers(const Net& net, std::span<const int> order, OpCensus& census, int depth) {
  if (depth > limits::kNesting) fail("control flow is nested more than {} deep", limits::kNesting);
  for (const int position : order) {
    const Layer& layer = net.layers[position];
    if (layer.opset == 0) {
      census.add(fmt::format("{} (version '{}')", layer.type, layer.xml.attribute("version").value()), false);
    } else {
      census.add(layer.type,
                 layer.kind == "parameter" || layer.kind == "result" || mappings_by_kind().contains(layer.kind));
    }
    for (const char* section : {"body", "then_body", "else_body"}) {
      if (!layer.xml.child(section)) continue;
      within([&] { return layer.place(); },
             [&] {
               const Net body(layer.xml.child(section));
               count_layers(body, body.needed_for(body.results), census, depth + 1);
             });
    }
  }
}

std::vector<std::string> supported_layers() {
  std::vector<std::string> types = {"Parameter", "Result"};
  for (const auto& [kind, mapping] : mappings_by_kind()) types.emplace_back(mapping.type);
  std::ranges::sort(types);
  return types;
}

Type declared_type(LayerReader& parameter) {
  const DType dtype = parameter.dtype("element_type");
  const std::string text = parameter.text("shape");
  if (text == "...") return {dtype, Shape()};
  std::vector<Dim> dims;
  for (const std::string_view length : split_list(text)) {
    if (dims.size() == limits::kRank) fail("the shape has more than {} axes", limits::kRank);
    dims.push_back(parse_length(length));
  }
  return {dtype, std::move(dims)};
}

std::vector<std::string> tensor_names(const Layer& layer, int output) {
  return split_names(layer.outputs[output].xml.attribute("names").value());
}

std::string name_after_layer(const Layer& layer, int output) {
  return layer.outputs.size() == 1 ? std::string(layer.name) : fmt::format("{}.{}", layer.name, output);
}

}  // namespace assay::openvino
