#include "formats/tensorflow/messages.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <climits>

#include "assay_tensorflow.pb.h"
#include "core/limits.h"
#include "formats/files.h"

namespace assay::tf {
namespace {

// Keeps the first problem in a text file. An unknown field is one only in the messages that the .proto file spells out
// in full, where it can be nothing but a slip.
class TextProblems : public google::protobuf::io::ErrorCollector {
 public:
  void AddError(int line, int column, const std::string& message) override {
    if (first.empty()) first = fmt::format("line {}, column {}: {}", line + 1, column + 1, message);
  }
  void AddWarning(int line, int column, const std::string& message) override {
    for (const char* name :
         {"Graph", "Node", "AttrEntry", "AttrValue", "AttrValue.List", "Tensor", "Shape", "Shape.Dim"}) {
      if (message.find(fmt::format("proto.{}\" has no field", name)) != std::string::npos)
        AddError(line, column, message);
    }
  }

  std::string first;
};

std::string text_to_binary(std::string_view text, google::protobuf::Message&& message) {
  if (text.size() > INT_MAX) fail("a text model of {} bytes is above protobuf's limit of 2 GB", text.size());
  google::protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  TextProblems problems;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&problems);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(100);
  if (!parser.Parse(&stream, &message) || !problems.first.empty()) fail("not a valid text model: {}", problems.first);
  return message.SerializeAsString();
}

// A binary file has a control character as soon as its first node's name ends.
bool is_text(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, 4096);
  return std::all_of(head.begin(), head.end(), [](uint8_t c) { return c >= ' ' || std::isspace(c) != 0; });
}

// By the first field of a text, after any comments.
bool starts_as_saved_model(std::string_view text) {
  google::protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(std::min<size_t>(text.size(), INT_MAX)));
  TextProblems ignored;
  google::protobuf::io::Tokenizer words(&stream, &ignored);
  words.set_comment_style(google::protobuf::io::Tokenizer::SH_COMMENT_STYLE);
  words.Next();
  return words.current().text == "saved_model_schema_version" || words.current().text == "meta_graphs";
}

// Packed floats in one piece stay in the file.
Tensor fixed_elements(std::string_view message, int number, DType dtype, const std::shared_ptr<const void>& owner) {
  std::vector<std::string_view> pieces;
  for (const wire::Field& field : wire::Fields(message)) {
    if (field.number() == number) pieces.push_back(field.fixed(size_of(dtype)));
  }
  const auto viewed = [&](std::string_view bytes, std::shared_ptr<const void> keeper) {
    return Tensor::view(dtype, {static_cast<int64_t>(bytes.size() / size_of(dtype))}, bytes.data(), std::move(keeper));
  };
  if (pieces.size() == 1) return viewed(pieces[0], owner);
  std::string joined;
  for (const std::string_view piece : pieces) joined += piece;
  return viewed(joined, nullptr).copy();
}

Tensor varint_elements(std::string_view message, int number, DType dtype) {
  Dims values;
  for (const wire::Field& field : wire::Fields(message)) {
    if (field.number() == number) field.append_to(values);
  }
  if (!is_float(dtype)) return Tensor::of({std::ssize(values)}, values, dtype);
  const Tensor bits = Tensor::of({std::ssize(values)}, values, DType::u16);
  return Tensor::view(dtype, bits.dims(), bits.bytes(), nullptr).copy();
}

Tensor typed_elements(std::string_view message, DType dtype, const std::shared_ptr<const void>& owner) {
  using Fields = proto::Tensor;
  if (dtype == DType::f32) return fixed_elements(message, Fields::kFloatValFieldNumber, dtype, owner);
  if (dtype == DType::f64) return fixed_elements(message, Fields::kDoubleValFieldNumber, dtype, owner);
  if (is_float(dtype)) return varint_elements(message, Fields::kHalfValFieldNumber, dtype);
  if (dtype == DType::boolean) return varint_elements(message, Fields::kBoolValFieldNumber, dtype);
  if (dtype == DType::i64) return varint_elements(message, Fields::kInt64ValFieldNumber, dtype);
  if (dtype == DType::u32) return varint_elements(message, Fields::kUint32ValFieldNumber, dtype);
  if (dtype == DType::u64) return varint_elements(message, Fields::kUint64ValFieldNumber, dtype);
  return varint_elements(message, Fields::kIntValFieldNumber, dtype);
}

NodeDef parse_node(std::string_view message) {
  NodeDef node;
  for (const wire::Field& field : wire::Fields(message)) {
    if (field.number() == proto::Node::kNameFieldNumber) node.name = field.bytes();
    if (field.number() == proto::Node::kOpFieldNumber) node.op = field.bytes();
    if (field.number() == proto::Node::kInputFieldNumber) node.inputs.push_back(field.bytes());
    if (field.number() == proto::Node::kAttrFieldNumber) node.attrs.add(field.bytes());
  }
  if (node.name.empty() || node.op.empty()) fail("a node has no name or no op: this is not a TensorFlow graph");
  return node;
}

std::vector<NodeDef> parse_nodes(std::string_view message, int number) {
  const std::vector<std::string_view> messages = repeated_field(message, number);
  if (std::ssize(messages) > limits::kNodes)
    fail("{} nodes are above the limit of {}", messages.size(), limits::kNodes);
  std::vector<NodeDef> nodes;
  nodes.reserve(messages.size());
  for (const std::string_view node : messages) nodes.push_back(parse_node(node));
  return nodes;
}

void add_function(GraphDef& graph, std::string_view message) {
  using Fields = proto::Function;
  const std::string_view signature = bytes_field(message, Fields::kSignatureFieldNumber);
  const std::string_view name = bytes_field(signature, Fields::Signature::kNameFieldNumber);
  const auto name_of = [](std::string_view argument) {
    return bytes_field(argument, Fields::Argument::kNameFieldNumber);
  };
  const auto value_of = [](std::string_view entry) { return bytes_field(entry, Fields::Entry::kValueFieldNumber); };

  FunctionDef function;
  function.nodes = parse_nodes(message, Fields::kNodeDefFieldNumber);
  for (const std::string_view argument : repeated_field(signature, Fields::Signature::kInputArgFieldNumber)) {
    function.arguments.push_back(name_of(argument));
  }
  std::unordered_map<std::string_view, std::string_view> returned;
  for (const std::string_view entry : repeated_field(message, Fields::kRetFieldNumber)) {
    returned[bytes_field(entry, Fields::Entry::kKeyFieldNumber)] = value_of(entry);
  }
  for (const std::string_view result : repeated_field(signature, Fields::Signature::kOutputArgFieldNumber)) {
    function.results.push_back({name_of(result), returned[name_of(result)]});
  }
  for (const std::string_view entry : repeated_field(message, Fields::kControlRetFieldNumber)) {
    function.control_results.push_back(value_of(entry));
  }
  if (!graph.functions.emplace(name, std::move(function)).second) fail("two functions have the name '{}'", name);
}

}  // namespace

std::optional<wire::Field> find_field(std::string_view message, int number) {
  std::optional<wire::Field> found;
  for (const wire::Field& field : wire::Fields(message)) {
    if (field.number() == number) found = field;
  }
  return found;
}

std::string_view bytes_field(std::string_view message, int number) {
  const std::optional<wire::Field> field = find_field(message, number);
  return field ? field->bytes() : "";
}

int64_t integer_field(std::string_view message, int number) {
  const std::optional<wire::Field> field = find_field(message, number);
  return field ? field->integer() : 0;
}

std::vector<std::string_view> repeated_field(std::string_view message, int number) {
  std::vector<std::string_view> items;
  for (const wire::Field& field : wire::Fields(message)) {
    if (field.number() == number) items.push_back(field.bytes());
  }
  return items;
}

std::optional<DType> find_dtype(int64_t data_type) {
  constexpr std::pair<proto::DataType, DType> kTypes[] = {
      {proto::DT_FLOAT, DType::f32},  {proto::DT_INT32, DType::i32},     {proto::DT_INT64, DType::i64},
      {proto::DT_DOUBLE, DType::f64}, {proto::DT_BOOL, DType::boolean},  {proto::DT_HALF, DType::f16},
      {proto::DT_INT8, DType::i8},    {proto::DT_BFLOAT16, DType::bf16}, {proto::DT_INT16, DType::i16},
      {proto::DT_UINT8, DType::u8},   {proto::DT_UINT16, DType::u16},    {proto::DT_UINT32, DType::u32},
      {proto::DT_UINT64, DType::u64}};
  constexpr int kReferenceOffset = proto::DT_FLOAT_REF - proto::DT_FLOAT;
  for (const auto& [theirs, ours] : kTypes) {
    if (data_type == theirs || data_type == theirs + kReferenceOffset) return ours;
  }
  return std::nullopt;
}

DType to_dtype(int64_t data_type) {
  if (const std::optional<DType> dtype = find_dtype(data_type)) return *dtype;
  const std::string& name = proto::DataType_Name(static_cast<int>(data_type));
  fail("the element type {} is not supported", name.empty() ? std::to_string(data_type) : name);
}

Shape parse_shape(std::string_view message) {
  if (integer_field(message, proto::Shape::kUnknownRankFieldNumber) != 0) return {};
  std::vector<Dim> dims;
  for (const std::string_view dim : repeated_field(message, proto::Shape::kDimFieldNumber)) {
    const int64_t size = integer_field(dim, proto::Shape::Dim::kSizeFieldNumber);
    dims.push_back(size < 0 ? Dim::unknown() : Dim(size));
  }
  if (dims.size() > limits::kRank) fail("a shape has {} axes, above the limit of {}", dims.size(), limits::kRank);
  return dims;
}

Tensor StoredTensor::expanded() const {
  constexpr int64_t kMostAddedElements = 1 << 12;
  const int64_t missing = element_count(dims) - elements.size();
  if (missing == 0) return elements.reshaped(dims);
  if (missing > kMostAddedElements) return {};
  Tensor whole(elements.dtype(), dims);
  const size_t width = size_of(whole.dtype());
  std::byte* next = std::copy_n(elements.bytes(), elements.byte_size(), whole.mutable_bytes());
  while (next != whole.bytes() + whole.byte_size()) next = std::copy_n(next - width, width, next);
  return whole;
}

StoredTensor parse_stored_tensor(std::string_view message, const std::shared_ptr<const void>& owner) {
  const DType dtype = to_dtype(integer_field(message, proto::Tensor::kDtypeFieldNumber));
  const Shape shape = parse_shape(bytes_field(message, proto::Tensor::kTensorShapeFieldNumber));
  if (!shape.is_static()) fail("a constant cannot have the shape {}", shape);
  const Dims dims = shape.static_dims();
  const int64_t count = element_count(dims);

  const std::string_view content = bytes_field(message, proto::Tensor::kTensorContentFieldNumber);
  if (!content.empty()) return {view_elements({dtype, shape}, content, owner).reshaped({count}), dims};
  const Tensor elements = typed_elements(message, dtype, owner);
  if (elements.size() == 0) return {Tensor::zeros(dtype, {std::min<int64_t>(count, 1)}), dims};
  return {elements.size() > count ? elements.rows(0, count) : elements, dims};
}

Tensor view_elements(const Type& type, std::string_view bytes, const std::shared_ptr<const void>& owner) {
  const Dim size = type.shape.element_count() * static_cast<int64_t>(size_of(type.dtype));
  if (!type.is_static() || !size.is(std::ssize(bytes))) fail("a tensor of type {} holds {} bytes", type, bytes.size());
  // Kernels rely on booleans being 0 or 1, which a file need not respect.
  const DType stored = type.dtype == DType::boolean ? DType::u8 : type.dtype;
  return Tensor::view(stored, type.shape.static_dims(), bytes.data(), owner).cast(type.dtype);
}

const FunctionDef* GraphDef::find_function(std::string_view name) const {
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : &found->second;
}

BinaryFile open_binary(const std::filesystem::path& path) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  std::string_view bytes = file->contents();
  if (bytes.empty()) fail("the file is empty");
  if (!is_text(bytes)) {
    // A SavedModel opens with its version, a number; a GraphDef with a message.
    constexpr char kVersionTag = proto::SavedModel::kSavedModelSchemaVersionFieldNumber << 3;
    return {bytes, file, bytes.front() == kVersionTag || (bytes.front() != '\n' && path.stem() == "saved_model")};
  }
  if (constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF"; bytes.starts_with(kByteOrderMark)) {
    bytes.remove_prefix(kByteOrderMark.size());
  }
  const bool is_saved_model = starts_as_saved_model(bytes);
  const auto binary = std::make_shared<const std::string>(is_saved_model ? text_to_binary(bytes, proto::SavedModel())
                                                                         : text_to_binary(bytes, proto::Graph()));
  return {*binary, binary, is_saved_model};
}

GraphDef parse_graph(std::string_view message, std::shared_ptr<const void> owner) {
  using Fields = proto::Graph;
  GraphDef graph{.nodes = parse_nodes(message, Fields::kNodeFieldNumber), .owner = std::move(owner)};
  if (graph.nodes.empty()) fail("the graph has no nodes");
  graph.producer =
      integer_field(bytes_field(message, Fields::kVersionsFieldNumber), Fields::Versions::kProducerFieldNumber);
  for (const std::string_view library : repeated_field(message, Fields::kLibraryFieldNumber)) {
    for (const std::string_view function : repeated_field(library, Fields::Library::kFunctionFieldNumber)) {
      add_function(graph, function);
    }
  }
  return graph;
}

}  // namespace assay::tf
