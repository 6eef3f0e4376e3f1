// Chooses the inputs and outputs of a TensorFlow model. A GraphDef declares none, and is mostly not needed whole.
#include <algorithm>
#include <set>

#include "core/text_ir.h"
#include "formats/tensorflow/importer.h"
#include "formats/tensorflow/tensorflow.h"

namespace assay {
namespace tf {
namespace {

namespace fs = std::filesystem;

// Up to this version of the format, a Placeholder's empty shape meant an unknown one.
constexpr int64_t kLastProducerWithoutScalarShapes = 21;

fs::path model_file_of(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  const fs::path binary = path / "saved_model.pb", text = path / "saved_model.pbtxt";
  return !fs::exists(binary, ignored) && fs::exists(text, ignored) ? text : binary;
}

struct ParsedFile {
  explicit ParsedFile(const fs::path& path) {
    const BinaryFile file = open_binary(path);
    if (file.is_saved_model) saved = parse_saved_model(file.bytes);
    graph = parse_graph(saved ? saved->graph : file.bytes, file.owner);
  }

  std::optional<SavedModel> saved;
  GraphDef graph;
};

// What the attributes of a node say of an output, for when the node itself cannot be read.
std::optional<Type> declared_type(const NodeDef& node, int port) {
  for (const std::string_view attribute :
       {"output_types", "component_types", "Tout", "dtype", "out_type", "DstT", "T"}) {
    const std::optional<DType> dtype = node.attrs.numeric_type(attribute, port);
    if (!dtype) continue;
    const std::vector<Shape> shapes =
        node.attrs.shapes(node.attrs.has("output_shapes") ? "output_shapes" : "_output_shapes");
    return Type{*dtype, port < std::ssize(shapes) ? shapes[port] : Shape()};
  }
  return std::nullopt;
}

// Whether a node that nothing uses is only what is left of a loop: the counter, say.
bool is_loop_residue(const Topology& main, const NodeDef& node) {
  if (is_op(node, "Exit")) return true;
  const std::optional<Source> input =
      node.op == "Identity" && !node.inputs.empty() ? main.find(node.inputs[0]) : std::nullopt;
  if (!input) return false;
  const NodeDef& producer = main.node(input->node);
  return producer.op.ends_with("While") && node.name.starts_with(std::string(producer.name) + "/");
}

// Whether a node that nothing uses could be a result, and not a part of saving, training or checking.
bool may_be_result(const NodeDef& node) {
  for (const std::string_view op : {"NoOp", "Assert", "PrintV2", "Placeholder", "VarIsInitializedOp", "VarHandleOp"}) {
    if (node.op == op) return false;
  }
  const bool is_not_numeric = node.attrs.has("T") && node.op == "Identity" && !node.attrs.numeric_type("T");
  return !is_not_numeric && !node.op.starts_with("Assign") && !node.op.starts_with("Save");
}

class Reader {
 public:
  Reader(const fs::path& path, const ReadOptions& options)
      : path_(path), options_(options), file_(path), main_(file_.graph) {
    if (file_.saved) variables_.emplace(file_.graph, file_.saved->restore_op, path);
  }

  Model read() {
    if (file_.saved) {
      feed_signature();
    } else {
      feed_placeholders();
    }
    feed_cuts();
    choose_outputs();
    Model model = build();
    model.format = file_.saved ? "TensorFlow SavedModel" : "TensorFlow GraphDef";
    model.files = variables_ ? variables_->files() : std::vector<fs::path>();
    model.files.insert(model.files.begin(), path_);
    return model;
  }

 private:
  // A tensor that the caller gives.
  struct Feed {
    Source tensor;
    Port port;
    Type type;
  };
  struct Output {
    Source tensor;
    Port port;
  };

  // A signature's key, or a tensor's name.
  std::optional<Source> find(std::string_view name) const {
    const auto key = keys_.find(name);
    return key != keys_.end() ? key->second : main_.find(name);
  }

  // The entry of a map by names that stands for `tensor`; null if there is none.
  template <class T>
  const T* entry_for(const std::map<std::string, T>& entries, const Feed& feed) const {
    const std::string full = main_.name_of(feed.tensor);
    for (const std::string& name :
         {feed.port.name, full, feed.tensor.port == 0 ? full.substr(0, full.size() - 2) : full}) {
      if (const auto found = entries.find(name); found != entries.end()) return &found->second;
    }
    return nullptr;
  }

  Port port_of(Source tensor) const {
    Port port{main_.name_of(tensor)};
    if (tensor.port == 0) port.aliases.emplace_back(main_.node(tensor.node).name);
    return port;
  }

  bool is_fed(Source tensor) const { return main_.after_feeds(tensor).is_argument(); }

  void add_feed(Feed feed) {
    main_.feed(feed.tensor, feeds_.size());
    feeds_.push_back(std::move(feed));
  }

  // The constant that a PlaceholderWithDefault falls back to, if it is one.
  Tensor default_of(const NodeDef& node) const {
    if (node.op != "PlaceholderWithDefault" || node.inputs.empty()) return {};
    const std::optional<Source> input = main_.find(node.inputs[0]);
    if (!input || main_.node(input->node).op != "Const") return {};
    return parse_stored_tensor(main_.node(input->node).attrs.tensor("value"), file_.graph.owner).expanded();
  }

  void feed_signature() {
    const auto bind = [&](const SavedModel::Binding& binding) {
      const std::optional<Source> tensor = main_.find(binding.tensor);
      if (!tensor) fail("the signature's '{}' is the tensor '{}', which the graph lacks", binding.key, binding.tensor);
      keys_.emplace(binding.key, *tensor);
      return Output{*tensor, {std::string(binding.key), {std::string(binding.tensor)}}};
    };
    for (const SavedModel::Binding& binding : file_.saved.value().inputs) {
      auto [tensor, port] = bind(binding);
      const std::optional<DType> dtype = find_dtype(binding.data_type);
      if (!dtype || is_fed(tensor)) continue;  // Reading the node says what is wrong, if it is needed.
      port.fallback = default_of(main_.node(tensor.node));
      add_feed({tensor, port, {*dtype, binding.shape}});
    }
    for (const SavedModel::Binding& binding : file_.saved.value().outputs) signature_outputs_.push_back(bind(binding));
  }

  void feed_placeholders() {
    for (int index = 0; index < main_.size(); ++index) {
      const NodeDef& node = main_.node(index);
      const std::optional<DType> dtype =
          node.op.starts_with("Placeholder") ? node.attrs.numeric_type("dtype") : std::nullopt;
      if (!dtype) continue;
      within([&] { return place_of(node); },
             [&] {
               Feed feed{{index, 0}, port_of({index, 0}), {*dtype, node.attrs.shape("shape")}};
               feed.port.fallback = default_of(node);
               if (node.op == "Placeholder" && file_.graph.producer <= kLastProducerWithoutScalarShapes &&
                   feed.type.shape.has_rank(0)) {
                 feed.type.shape = {};
               }
               const bool computes_default = node.op == "PlaceholderWithDefault" && !feed.port.fallback;
               if (!computes_default || entry_for(options_.stored_input_shapes, feed)) add_feed(feed);
             });
    }
  }

  // The type of a tensor at which the graph is cut. What lies before the cut may well be unreadable.
  Type type_at_cut(Source tensor) {
    try {
      Model scratch;
      Builder b(*scratch.graph);
      const Data arguments = add_inputs(scratch, b, std::vector<bool>(feeds_.size(), true));
      return importer().import(b, main_, arguments, {tensor})[0].require_value("the tensor")->type();
    } catch (const Error&) {
      if (const std::optional<Type> type = declared_type(main_.node(tensor.node), tensor.port)) return *type;
      if (const std::optional<DType> dtype = type_that_users_declare(tensor)) return {*dtype};
      throw;
    }
  }

  std::optional<DType> type_that_users_declare(Source tensor) const {
    for (const NodeDef& user : file_.graph.nodes) {
      if (user.inputs.empty() || main_.find(user.inputs[0]) != tensor) continue;
      if (const std::optional<DType> dtype = user.attrs.numeric_type(user.op == "Cast" ? "SrcT" : "T")) return dtype;
    }
    return std::nullopt;
  }

  // Names inside functions are not found here, and are left to `cut_model`.
  void feed_cuts() {
    std::vector<std::string> names = options_.inputs;
    for (const auto& [name, text] : options_.frozen) names.push_back(name);
    for (const std::string& name : names) {
      const std::optional<Source> tensor = find(name);
      if (!tensor) continue;
      named_.insert(*tensor);
      if (!is_fed(*tensor)) add_feed({*tensor, port_of(*tensor), type_at_cut(*tensor)});
    }
  }

  void choose_outputs() {
    const bool are_asked_for = !options_.outputs.empty();
    std::set<Source> seen;
    bool all_found = true;
    for (const std::string& name : are_asked_for || file_.saved ? options_.outputs : options_.stored_outputs) {
      const std::optional<Source> tensor = find(name);
      all_found &= tensor.has_value();
      if (!tensor) continue;
      named_.insert(*tensor);
      if (!are_asked_for && is_fed(*tensor)) continue;
      if (seen.insert(*tensor).second || keys_.contains(name)) {
        outputs_.push_back({*tensor, keys_.contains(name) ? Port{name, {main_.name_of(*tensor)}} : port_of(*tensor)});
      }
    }
    // A name that is not here may be inside a function.
    if (outputs_.empty() || (are_asked_for && !all_found)) {
      is_whole_ = true;
      for (Output& output : file_.saved ? signature_outputs_ : unused_results()) {
        if (!seen.contains(output.tensor)) outputs_.push_back(std::move(output));
      }
    }
    if (outputs_.empty()) fail("the graph has no output; name one with --output");
  }

  // The first outputs of the nodes that nothing uses, as far as they look like results.
  std::vector<Output> unused_results() {
    std::vector<bool> is_used(main_.size());
    for (const NodeDef& node : file_.graph.nodes) {
      for (const std::string_view input : node.inputs) {
        if (const std::optional<Source> tensor = main_.find(input.substr(input.starts_with('^'))))
          is_used[tensor->node] = true;
      }
    }
    std::vector<int> candidates;
    for (int index = 0; index < main_.size(); ++index) {
      if (!is_used[index] && !is_fed({index, 0}) && may_be_result(main_.node(index))) candidates.push_back(index);
    }
    const Structure structure = find_structure(main_, main_.needed(candidates));
    std::vector<Output> results, residue;
    for (const int index : candidates) {
      if (structure.is_conditional[index]) continue;
      const NodeDef& node = main_.node(index);
      const bool is_residue =
          node.op == "Const" || node.op.starts_with("TensorListReserve") || is_loop_residue(main_, node);
      (is_residue ? residue : results).push_back({{index, 0}, port_of({index, 0})});
    }
    return results.empty() ? residue : results;
  }

  // The shape that the file, the options and the data at hand give an input.
  Shape shape_of(const Feed& feed) const {
    Shape shape = feed.type.shape;
    if (const Dims* asked = entry_for(options_.shapes, feed)) {
      Shape wanted = *asked;
      std::replace_if(
          wanted.dims().begin(), wanted.dims().end(), [](Dim dim) { return dim.value() < 0; }, Dim::unknown());
      const std::optional<Shape> merged = merge(shape, wanted);
      if (!merged) fail("the input '{}' has the shape {}, which {} contradicts", feed.port.name, shape, wanted);
      shape = *merged;
    } else if (const Dims* stored = entry_for(options_.stored_input_shapes, feed); stored && !shape.has_rank()) {
      shape = Shape::of_rank(static_cast<int>(stored->size()));
    }
    for (Dim& dim : shape.dims()) {
      if (!dim.is_known()) dim = Dim::symbol("?");
    }
    return shape;
  }

  // A frozen tensor is a constant from the start, so that a branch that it rules out is never read. Its input is
  // left for `cut_model` to remove.
  Data add_inputs(Model& model, Builder& b, const std::vector<bool>& is_wanted) const {
    Data arguments(feeds_.size());
    for (size_t i = 0; i < feeds_.size(); ++i) {
      if (!is_wanted[i]) continue;
      const Feed& feed = feeds_[i];
      const Type type{feed.type.dtype, shape_of(feed)};
      Value* input = model.graph->add_input(type);
      model.inputs.push_back(feed.port);
      input->names = {feed.port.name};
      if (const std::string name = main_.name_of(feed.tensor); name != feed.port.name) input->names.push_back(name);
      const std::string* text = entry_for(options_.frozen, feed);
      const Tensor frozen = text ? parse_tensor(*text, type.dtype) : Tensor();
      const bool fits = frozen && frozen.dtype() == type.dtype && type.shape.accepts(frozen.dims());
      arguments[i] = fits ? b.constant(frozen) : input;
    }
    return arguments;
  }

  // The feeds that `tensors` need, and those that the options or the data name.
  std::vector<bool> wanted_feeds(const std::vector<Source>& tensors) {
    std::vector<bool> is_wanted(feeds_.size());
    const auto mark = [&](const std::vector<Source>& sources) {
      for (const Source source : sources) {
        if (source.is_argument()) is_wanted[source.port] = true;
      }
    };
    mark(tensors);
    for (const int index : main_.needed(producers_of(tensors))) mark(main_.wires(index).data);
    for (size_t i = 0; i < feeds_.size(); ++i) {
      const Feed& feed = feeds_[i];
      is_wanted[i] = is_wanted[i] || is_whole_ || named_.contains(feed.tensor) || entry_for(options_.shapes, feed) ||
                     entry_for(options_.stored_input_shapes, feed);
    }
    return is_wanted;
  }

  Model build() {
    std::vector<Source> tensors;
    for (const Output& output : outputs_) tensors.push_back(main_.after_feeds(output.tensor));
    Model model;
    Builder b(*model.graph);
    const Data results = importer().import(b, main_, add_inputs(model, b, wanted_feeds(tensors)), tensors);
    Values values;
    for (size_t i = 0; i < results.size(); ++i) {
      const bool is_tensor = results[i].value && !results[i].value->type().is_list;
      if (!is_tensor && !file_.saved && !named_.contains(outputs_[i].tensor)) continue;
      values.push_back(results[i].require_value(fmt::format("the output '{}'", outputs_[i].port.name)));
      model.outputs.push_back(outputs_[i].port);
    }
    model.graph->set_outputs(std::move(values));
    model.graph->erase_dead_nodes();
    return model;
  }

  Importer importer() { return {file_.graph, variables_ ? &*variables_ : nullptr}; }

  const fs::path& path_;
  const ReadOptions& options_;
  ParsedFile file_;
  Topology main_;
  std::optional<Variables> variables_;
  std::map<std::string_view, Source, std::less<>> keys_;
  std::vector<Feed> feeds_;
  std::vector<Output> outputs_, signature_outputs_;
  std::set<Source> named_;  // By the options.
  bool is_whole_ = false;   // Whether the outputs are the file's own.
};

std::vector<const NodeDef*> served_nodes(const ParsedFile& file) {
  std::vector<const NodeDef*> nodes;
  if (!file.saved) {
    for (const NodeDef& node : file.graph.nodes) nodes.push_back(&node);
    return nodes;
  }
  Topology main(file.graph);
  std::vector<int> targets;
  for (const SavedModel::Binding& output : file.saved->outputs) targets.push_back(main.resolve(output.tensor).node);
  for (const int index : main.needed(targets)) nodes.push_back(&main.node(index));
  return nodes;
}

}  // namespace
}  // namespace tf

Model read_tensorflow(const std::filesystem::path& path, const ReadOptions& options) {
  const std::filesystem::path file = tf::model_file_of(path);
  return within([&] { return "in " + file.string(); }, [&] { return tf::Reader(file, options).read(); });
}

std::vector<OpCount> count_tensorflow_ops(const std::filesystem::path& path) {
  const std::filesystem::path file = tf::model_file_of(path);
  return within([&] { return "in " + file.string(); },
                [&] {
                  const tf::ParsedFile parsed(file);
                  return tf::take_census(parsed.graph, tf::served_nodes(parsed)).counts();
                });
}

std::vector<std::string> supported_tensorflow_ops() { return tf::mapped_ops(); }

}  // namespace assay
