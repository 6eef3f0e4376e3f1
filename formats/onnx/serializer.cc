#include "formats/onnx/serializer.h"

#include <algorithm>
#include <utility>

#include "assay_onnx.pb.h"
#include "core/tensor_list.h"
#include "formats/files.h"
#include "formats/onnx/messages.h"
#include "formats/onnx/name_map.h"
#include "formats/onnx/onnx.h"
#include "formats/producer.h"

namespace assay::onnx {
namespace {

using wire::Message;
using GraphRecord = Draft::GraphRecord;
using NodeRecord = Draft::NodeRecord;

/// The most that protobuf's parsers accept, less what they keep in reserve.
constexpr size_t kMaxMessageSize = INT32_MAX - 1024;

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()};
}

void add_tensor_header(Message& message, std::string_view name, const Tensor& tensor) {
  for (const int64_t dim : tensor.dims()) message.integer(proto::Tensor::kDimsFieldNumber, dim);
  message.integer(proto::Tensor::kDataTypeFieldNumber, code_of(tensor.dtype()))
      .bytes(proto::Tensor::kNameFieldNumber, name);
}

Message tensor_message(std::string_view name, const Tensor& tensor) {
  Message message;
  add_tensor_header(message, name, tensor);
  message.borrowed(proto::Tensor::kRawDataFieldNumber, bytes_of(tensor));
  return message;
}

/// Runtimes take axes with one label to be equally long, so only the model's own inputs and outputs get labels.
std::string value_info(std::string_view name, const Type& type, bool has_labels) {
  proto::ValueInfo info;
  info.set_name(std::string(name));
  proto::Type* element =
      type.is_list ? info.mutable_type()->mutable_sequence_type()->mutable_elem_type() : info.mutable_type();
  proto::Type::Tensor& tensor = *element->mutable_tensor_type();
  tensor.set_elem_type(code_of(type.dtype));
  if (type.shape.has_rank()) tensor.mutable_shape();
  for (const Dim dim : type.shape.dims()) {
    proto::Type::Dimension& written = *tensor.mutable_shape()->add_dim();
    const std::string label = has_labels ? dim.label().value_or("?") : "?";
    if (dim.is_known()) written.set_dim_value(dim.value());
    if (!label.empty() && label != "?") written.set_dim_param(label);
  }
  return info.SerializeAsString();
}

/// Makes names unique. Of those that are offered alike, the first keeps its own.
class Namer {
 public:
  explicit Namer(size_t expected) { taken_.reserve(expected); }

  void offer(std::string_view& name) {
    if (name.empty() || !taken_.insert(name)) waiting_.push_back(&name);
  }
  /// Names the others, now that no wish can be thwarted by that.
  void settle(std::string_view fallback) {
    int64_t counter = 0;
    for (std::string_view* name : waiting_) {
      std::string& made = made_.emplace_back();
      do {
        made = fmt::format("{}_{}", name->empty() ? fallback : *name, ++counter);
      } while (!taken_.insert(made));
      *name = made;
    }
  }

 private:
  NameMap<std::monostate> taken_;
  std::vector<std::string_view*> waiting_;
  std::deque<std::string> made_;
};

/// The weights that lie beside the model.
class ExternalData {
 public:
  explicit ExternalData(std::filesystem::path path) : path_(std::move(path)) {}

  /// Adds the elements to the file, and their place to the tensor's message.
  void add(Message& tensor, std::string_view elements) {
    static constexpr char kPadding[64] = {};
    const size_t offset = (size_ + sizeof kPadding - 1) / sizeof kPadding * sizeof kPadding;
    pieces_.insert(pieces_.end(), {std::string_view(kPadding, offset - size_), elements});
    size_ = offset + elements.size();
    const auto add_entry = [&](std::string_view key, std::string_view value) {
      tensor.nested(proto::Tensor::kExternalDataFieldNumber,
                    Message()
                        .bytes(proto::Tensor::Entry::kKeyFieldNumber, key)
                        .bytes(proto::Tensor::Entry::kValueFieldNumber, value));
    };
    add_entry("location", path_.filename().string());
    add_entry("offset", std::to_string(offset));
    add_entry("length", std::to_string(elements.size()));
    tensor.integer(proto::Tensor::kDataLocationFieldNumber, 1);
  }
  void write() const { write_file(path_, pieces_); }

 private:
  std::filesystem::path path_;
  std::vector<std::string_view> pieces_;
  size_t size_ = 0;
};

class Serializer {
 public:
  explicit Serializer(Draft& draft)
      : draft_(draft),
        is_used_(draft.tensors.size()),
        tensor_names_(draft.tensors.size()),
        node_names_(draft.tensors.size()) {
    keep_used_nodes(draft.graph);
    node_names_.settle("node");
    name_tensors();
  }

  /// With no `external`, all the weights are in the message.
  Message model(ExternalData* external) const {
    Message main = graph(draft_.graph), tensor;
    for (size_t id = 0; id < draft_.tensors.size(); ++id) {
      const Draft::TensorRecord& record = draft_.tensors[id];
      if (record.constant == nullptr || !is_used_[id]) continue;
      tensor.clear();
      add_tensor_header(tensor, record.name, *record.constant);
      // Shape inference must be able to read the small ones.
      if (external != nullptr && record.constant->size() > kMaxTrackedElements) {
        external->add(tensor, bytes_of(*record.constant));
      } else {
        tensor.borrowed(proto::Tensor::kRawDataFieldNumber, bytes_of(*record.constant));
      }
      main.nested(proto::Graph::kInitializerFieldNumber, tensor);
    }
    Message message;
    message.integer(proto::Model::kIrVersionFieldNumber, kWrittenIrVersion)
        .bytes(proto::Model::kProducerNameFieldNumber, producer_name())
        .nested(proto::Model::kOpsetImportFieldNumber, Message()
                                                           .bytes(proto::Opset::kDomainFieldNumber, "")
                                                           .integer(proto::Opset::kVersionFieldNumber, kWrittenOpset))
        .nested(proto::Model::kGraphFieldNumber, main);
    return message;
  }

 private:
  std::span<const int> inputs_of(const NodeRecord& node) const {
    return std::span(draft_.operands).subspan(node.first_input, node.input_count);
  }
  std::span<GraphRecord> bodies_of(const NodeRecord& node) const {
    return std::span(draft_.bodies).subspan(node.first_body, node.body_count);
  }
  std::string_view name_of(int id) const { return id < 0 ? "" : draft_.tensors[id].name; }

  /// Walks backwards, so of the nodes that share a source, the one that gives its result keeps its name.
  void keep_used_nodes(GraphRecord& graph) {
    for (const Declared& input : graph.inputs) is_used_[input.ref.id] = true;
    for (const Declared& output : graph.outputs) is_used_[output.ref.id] = true;
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      const auto first = is_used_.begin() + node->first_output, last = first + node->output_count;
      if (std::find(first, last, true) == last) {
        node->op = {};
        continue;
      }
      std::fill(first, last, true);
      if (!node->name.empty()) node_names_.offer(node->name);
      for (const int input : inputs_of(*node)) {
        if (input >= 0) is_used_[input] = true;
      }
      for (GraphRecord& body : bodies_of(*node)) keep_used_nodes(body);
    }
  }

  /// The ports choose first, then the rest of the main graph, then the subgraphs.
  void name_tensors() {
    std::vector<char> is_pending = is_used_;
    const auto offer = [&](int id) {
      if (std::exchange(is_pending[id], false)) tensor_names_.offer(draft_.tensors[id].name);
    };
    for (const Declared& port : draft_.graph.inputs) offer(port.ref.id);
    for (const Declared& port : draft_.graph.outputs) offer(port.ref.id);
    for (int id = 0; id < std::ssize(is_pending); ++id) {
      if (draft_.tensors[id].scope == 0) offer(id);
    }
    for (int id = 0; id < std::ssize(is_pending); ++id) offer(id);
    tensor_names_.settle("t");
  }

  void add_node(Message& message, const NodeRecord& node) const {
    for (const int input : inputs_of(node)) message.bytes(proto::Node::kInputFieldNumber, name_of(input));
    for (int i = 0; i < node.output_count; ++i)
      message.bytes(proto::Node::kOutputFieldNumber, name_of(node.first_output + i));
    if (!node.name.empty()) message.bytes(proto::Node::kNameFieldNumber, node.name);
    message.bytes(proto::Node::kOpTypeFieldNumber, node.op);
    if (node.attributes >= 0) message.merge(draft_.attribute_fields[node.attributes]);
    for (const GraphRecord& body : bodies_of(node)) {
      Message attribute;
      attribute.bytes(proto::Attribute::kNameFieldNumber, body.role)
          .integer(proto::Attribute::kTypeFieldNumber, static_cast<int>(AttributeKind::graph))
          .nested(proto::Attribute::kGFieldNumber, graph(body));
      message.nested(proto::Node::kAttributeFieldNumber, attribute);
    }
  }

  Message graph(const GraphRecord& record) const {
    const bool is_main = &record == &draft_.graph;
    Message message, node;
    message.bytes(proto::Graph::kNameFieldNumber, is_main ? "main" : record.role);
    for (const NodeRecord& kept : record.nodes) {
      if (kept.op.empty()) continue;
      node.clear();
      add_node(node, kept);
      message.nested(proto::Graph::kNodeFieldNumber, node);
    }
    const auto add_ports = [&](int field, const Declarations& ports) {
      for (const auto& [ref, type] : ports) message.bytes(field, value_info(name_of(ref.id), type, is_main));
    };
    add_ports(proto::Graph::kInputFieldNumber, record.inputs);
    add_ports(proto::Graph::kOutputFieldNumber, record.outputs);
    return message;
  }

  Draft& draft_;
  std::vector<char> is_used_;
  Namer tensor_names_, node_names_;
};

}  // namespace

void save(Draft& draft, const std::filesystem::path& path) {
  const Serializer serializer(draft);
  Message model = serializer.model(nullptr);
  if (model.size() > kMaxMessageSize) {
    ExternalData external(path.string() + ".data");
    model = serializer.model(&external);
    if (model.size() > kMaxMessageSize) fail("even without its weights, the model is too large for an ONNX file");
    external.write();
  }
  write_file(path, model.pieces());
}

}  // namespace assay::onnx

namespace assay {

void write_onnx_value(const OnnxValue& value, const std::filesystem::path& path) {
  using onnx::proto::Container;
  wire::Message message;
  if (value.tensor.is_list()) {
    message.bytes(Container::kNameFieldNumber, value.name).integer(Container::kElemTypeFieldNumber, 1);
    const TensorList& list = value.tensor.list();
    for (int64_t i = 0; i < list.length(); ++i) {
      if (!list[i]) fail("element {} of the list '{}' was never set", i, value.name);
      message.nested(Container::kTensorValuesFieldNumber, onnx::tensor_message("", list[i]));
    }
  } else {
    message = onnx::tensor_message(value.name, value.tensor);
  }
  if (message.size() > onnx::kMaxMessageSize) fail("'{}' is too large for an ONNX tensor file", value.name);
  write_file(path, message.pieces());
}

}  // namespace assay
