// The file as a whole: its version, its ports and the names of its tensors.

#include <algorithm>
#include <unordered_set>

#include "formats/openvino/importer.h"
#include "formats/openvino/openvino.h"

namespace assay {
namespace openvino {
namespace {

using Names = std::vector<std::string>;

struct Document {
  explicit Document(std::string_view text) {
    const pugi::xml_parse_result parsed = xml.load_buffer(text.data(), text.size());
    if (!parsed) fail("this is not well-formed XML: {}, at byte {}", parsed.description(), parsed.offset);
    root = xml.child("net");
    if (!root) fail("this is not OpenVINO IR: its root is <{}>, not <net>", xml.document_element().name());
    version = integer_attribute(root, "version");
    if (version != 10 && version != 11) fail("this is IR version {}; versions 10 and 11 are supported", version);
  }

  pugi::xml_document xml;
  pugi::xml_node root;
  int64_t version;
};

template <class Work>
auto with_document(const std::filesystem::path& path, const Work& work) {
  const auto file = MappedFile::open(path);
  return within([&] { return "in " + path.string(); }, [&] { return work(Document(file->contents())); });
}

// Every name by which an output of the main net can be asked for. A layer's name yields to the tensor names.
class NameTable {
 public:
  explicit NameTable(const Net& net) : names_(net.layers.size()) {
    for (const bool after_layer : {false, true}) {
      for (int position = 0; position < std::ssize(net.layers); ++position) {
        const Layer& layer = net.layers[position];
        names_[position].resize(layer.outputs.size());
        for (int output = 0; output < std::ssize(layer.outputs); ++output) {
          for (const std::string& name :
               after_layer ? Names{name_after_layer(layer, output)} : tensor_names(layer, output)) {
            add(name, {position, output});
          }
        }
      }
    }
  }

  const Names& of(Endpoint output) const { return names_[output.layer][output.output]; }

  /// Empty unless every name is found.
  std::vector<Endpoint> find_all(const Names& names) const {
    std::vector<Endpoint> outputs;
    for (const std::string& name : names) {
      const auto found = outputs_.find(name);
      if (found == outputs_.end()) return {};
      outputs.push_back(found->second);
    }
    return outputs;
  }

 private:
  void add(const std::string& name, Endpoint output) {
    if (!name.empty() && outputs_.emplace(name, output).second) names_[output.layer][output.output].push_back(name);
  }

  std::vector<std::vector<Names>> names_;
  std::unordered_map<std::string, Endpoint> outputs_;
};

// A port goes by the first of `preferred` that is among its tensor names, else by any of those, else by the first of
// `preferred` at all; but never by a name that an earlier port took.
Port make_port(const Names& tensor, const Names& preferred, std::unordered_set<std::string>& taken) {
  Names candidates;
  for (const std::string& name : preferred) {
    if (std::ranges::count(tensor, name) > 0) candidates.push_back(name);
  }
  candidates.insert(candidates.end(), tensor.begin(), tensor.end());
  candidates.insert(candidates.end(), preferred.begin(), preferred.end());
  Port port;
  std::unordered_set<std::string> seen = {""};
  for (const std::string& name : candidates) {
    if (taken.contains(name) || !seen.insert(name).second) continue;
    (port.name.empty() ? port.name : port.aliases.emplace_back()) = name;
  }
  if (port.name.empty()) port.name = fmt::format("{}.{}", preferred.back(), taken.size());
  taken.insert(port.name);
  return port;
}

class ModelReader {
 public:
  ModelReader(const std::filesystem::path& path, const Document& document)
      : is_v10_(document.version == 10), net_(document.root), names_(net_), importer_(path, *model_.graph) {
    model_.format = fmt::format("OpenVINO IR (v{})", document.version);
    if (document.root.child("pre-process")) fail("the <pre-process> block, with its mean values, is not supported");
  }

  Model read(const ReadOptions& options) {
    const Names& chosen_outputs = options.outputs;
    // Building only what the chosen outputs need lets a user cut off layers that are not supported.
    const std::vector<Endpoint> chosen = names_.find_all(chosen_outputs);
    const std::vector<int> order = net_.needed_for(roots(chosen));
    OpCensus census;
    count_layers(net_, order, census);
    census.require_supported("OpenVINO");

    add_inputs(options);
    importer_.build(builder_, net_, order, values_);
    name_values();
    if (chosen.empty()) add_results();
    for (size_t i = 0; i < chosen.size(); ++i)
      add_output({chosen_outputs[i]}, values_[chosen[i].layer][chosen[i].output]);
    if (outputs_.empty()) fail("the model has no Result");
    model_.graph->set_outputs(outputs_);
    model_.graph->erase_dead_nodes();
    model_.files = importer_.files();
    return std::move(model_);
  }

 private:
  std::vector<int> roots(const std::vector<Endpoint>& chosen) {
    if (chosen.empty()) return net_.results;
    std::vector<int> layers;
    for (const Endpoint& output : chosen) {
      net_.layers[output.layer].outputs[output.output].is_used = true;
      layers.push_back(output.layer);
    }
    return layers;
  }

  void add_inputs(const ReadOptions& options) {
    std::unordered_set<std::string> taken;
    for (const int position : net_.parameters) {
      const Layer& layer = net_.layers[position];
      model_.inputs.push_back(make_port(tensor_names(layer, 0), {std::string(layer.name)}, taken));
      within([&] { return layer.place(); },
             [&] { values_[position] = {add_input(layer, model_.inputs.back(), options)}; });
    }
  }

  Value* add_input(const Layer& layer, Port& port, const ReadOptions& options) {
    LayerReader parameter(importer_, builder_, layer, {});
    Type type = declared_type(parameter);
    // The caller applies the shapes that were asked for, but many layers cannot be built without a rank.
    if (const auto asked = options.shapes.find(port.name); asked != options.shapes.end() && !type.shape.has_rank()) {
      type.shape = Shape::of_rank(static_cast<int>(asked->second.size()));
    }
    if (const Layer stored{layer.mark(kDefaultMark)}; stored.xml) {
      LayerReader constant(importer_, builder_, stored, {});
      port.fallback = read_constant(constant);
    }
    // OpenVINO's reader changes the types of a version 10 model's ports, so references carry the changed ones.
    const DType given = is_v10_ && type.dtype == DType::f16 ? DType::f32 : type.dtype;
    return builder_.cast(model_.graph->add_input(Type{given, type.shape}), type.dtype);
  }

  void name_values() {
    for (int position = 0; position < std::ssize(net_.layers); ++position) {
      if (values_[position].empty()) continue;
      for (int output = 0; output < std::ssize(net_.layers[position].outputs); ++output) {
        Value* value = values_[position][output];
        const Names& names = names_.of({position, output});
        if (value != nullptr) value->names.insert(value->names.end(), names.begin(), names.end());
      }
    }
  }

  void add_results() {
    std::unordered_set<std::string> taken;
    for (const int position : net_.results) {
      const Layer& result = net_.layers[position];
      const auto [layer, output] = result.inputs[0];
      Names tensor = split_names(result.xml.attribute("output_names").value());
      if (tensor.empty()) tensor = tensor_names(net_.layers[layer], output);
      const std::string_view own = result.name.substr(0, result.name.rfind("/sink_port_"));
      Names preferred = {std::string(own), name_after_layer(net_.layers[layer], output)};
      if (tensor.empty()) std::swap(preferred[0], preferred[1]);

      builder_.origins = {};
      Value* value = values_[position][0];
      const DType dtype = value->dtype();
      const bool is_wide_integer = is_integer(dtype) && size_of(dtype) >= 4;
      if (is_v10_) value = builder_.cast(value, is_wide_integer ? DType::i32 : DType::f32);
      add_output(make_port(tensor, preferred, taken), value);
    }
  }

  void add_output(Port port, Value* value) {
    model_.outputs.push_back(std::move(port));
    outputs_.push_back(value);
  }

  bool is_v10_;
  Net net_;
  NameTable names_;
  Model model_;
  Builder builder_{*model_.graph};
  Importer importer_;
  LayerValues values_{net_.layers.size()};
  Values outputs_;
};

}  // namespace
}  // namespace openvino

Model read_openvino(const std::filesystem::path& path, const ReadOptions& options) {
  return openvino::with_document(
      path, [&](const openvino::Document& document) { return openvino::ModelReader(path, document).read(options); });
}

std::vector<OpCount> count_openvino_ops(const std::filesystem::path& path) {
  return openvino::with_document(path, [](const openvino::Document& document) {
    const openvino::Net net(document.root);
    OpCensus census;
    count_layers(net, net.needed_for(net.results), census);
    return census.counts();
  });
}

std::vector<std::string> supported_openvino_ops() { return openvino::supported_layers(); }

}  // namespace assay
