#include "formats/onnx/messages.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <functional>

#include "assay_onnx.pb.h"
#include "core/limits.h"
#include "formats/common/wire.h"

namespace assay::onnx {
namespace {

using wire::Field;
using wire::Fields;

constexpr int kTypeCodes[kDTypeCount] = {9, 3, 5, 6, 7, 2, 4, 12, 13, 10, 16, 1, 11};  // In the order of DType.

std::string name_of_missing_type(int64_t code) {
  if (code == 8) return "string";
  if (code == 14 || code == 15) return "complex";
  if ((code >= 17 && code <= 20) || code == 24) return "float8";
  if (code >= 21 && code <= 23) return "4-bit";
  return fmt::format("number {}", code);
}

std::string_view canonical_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

template <class Message>
Message parse(std::string_view bytes) {
  Message message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) fail("the file is damaged");
  return message;
}

Shape shape_from(const proto::Type::Tensor& tensor) {
  if (!tensor.has_shape()) return {};
  const int rank = tensor.shape().dim_size();
  if (rank > limits::kRank) fail("a rank of {} is past the limit of {}", rank, limits::kRank);
  std::vector<Dim> dims;
  for (const proto::Type::Dimension& dim : tensor.shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      dims.emplace_back(dim.dim_value());
    } else {
      dims.push_back(Dim::symbol(dim.dim_param().empty() ? "?" : dim.dim_param()));
    }
  }
  return dims;
}

void append_value(std::string& text, const AttributeView& attribute) {
  constexpr size_t kMostShown = 16;
  const auto out = std::back_inserter(text);
  const auto append_list = [&](const auto& list) {
    const size_t shown = std::min(list.size(), kMostShown);
    fmt::format_to(out, "[{}{}]", fmt::join(list.begin(), list.begin() + shown, ","),
                   shown < list.size() ? ",..." : "");
  };
  switch (attribute.kind) {
    case AttributeKind::real:
      fmt::format_to(out, "{}", attribute.real);
      break;
    case AttributeKind::integer:
      text += fmt::format_int(attribute.integer).c_str();
      break;
    case AttributeKind::reals:
      return append_list(attribute.reals());
    case AttributeKind::integers:
      return append_list(attribute.integers());
    case AttributeKind::texts:
      return append_list(attribute.texts());
    default:
      text += attribute.bytes;
  }
}

}  // namespace

DType dtype_from_code(int64_t code) {
  const int* found = std::find(std::begin(kTypeCodes), std::end(kTypeCodes), code);
  if (found == std::end(kTypeCodes)) fail("unsupported element type: {}", name_of_missing_type(code));
  return static_cast<DType>(found - kTypeCodes);
}

int code_of(DType dtype) { return kTypeCodes[static_cast<int>(dtype)]; }

AttributeView::AttributeView(std::string_view message) : message(message) {
  for (const Field& field : Fields(message)) {
    switch (field.number()) {
      case proto::Attribute::kNameFieldNumber:
        name = field.bytes();
        break;
      case proto::Attribute::kRefAttrNameFieldNumber:
        reference = field.bytes();
        break;
      case proto::Attribute::kTypeFieldNumber:
        kind = static_cast<AttributeKind>(field.integer());
        break;
      case proto::Attribute::kIFieldNumber:
        integer = field.integer();
        break;
      case proto::Attribute::kFFieldNumber:
        real = field.real();
        break;
      case proto::Attribute::kSFieldNumber:
      case proto::Attribute::kTFieldNumber:
      case proto::Attribute::kGFieldNumber:
      case proto::Attribute::kTpFieldNumber:
      case proto::Attribute::kSparseTensorFieldNumber:
        // Some writers store every field, the unused ones empty.
        if (!field.bytes().empty()) bytes = field.bytes();
        break;
    }
  }
}

Dims AttributeView::integers() const {
  Dims values;
  for (const Field& field : Fields(message)) {
    if (field.number() == proto::Attribute::kIntsFieldNumber) field.append_to(values);
  }
  return values;
}

std::vector<float> AttributeView::reals() const {
  std::string packed;
  for (const Field& field : Fields(message)) {
    if (field.number() == proto::Attribute::kFloatsFieldNumber) packed += field.fixed(sizeof(float));
  }
  std::vector<float> values(packed.size() / sizeof(float));
  if (!values.empty()) std::memcpy(values.data(), packed.data(), packed.size());
  return values;
}

Texts AttributeView::texts() const {
  Texts values;
  for (const Field& field : Fields(message)) {
    if (field.number() == proto::Attribute::kStringsFieldNumber) values.push_back(field.bytes());
  }
  return values;
}

std::string describe(const std::vector<AttributeView>& attributes) {
  std::string text;
  for (const AttributeView& attribute : attributes) {
    const AttributeKind kind = attribute.kind;
    if (kind == AttributeKind::tensor || kind == AttributeKind::graph || kind > AttributeKind::texts) continue;
    text.append(text.empty() ? "" : ", ").append(attribute.name).push_back('=');
    append_value(text, attribute);
  }
  return text;
}

void NodeView::parse(std::string_view message) {
  name = op = overload = domain = {};
  inputs.clear();
  outputs.clear();
  attributes.clear();
  for (const Field& field : Fields(message)) {
    switch (field.number()) {
      case proto::Node::kInputFieldNumber:
        inputs.push_back(field.bytes());
        break;
      case proto::Node::kOutputFieldNumber:
        outputs.push_back(field.bytes());
        break;
      case proto::Node::kNameFieldNumber:
        name = field.bytes();
        break;
      case proto::Node::kOpTypeFieldNumber:
        op = field.bytes();
        break;
      case proto::Node::kAttributeFieldNumber:
        attributes.emplace_back(field.bytes());
        break;
      case proto::Node::kDomainFieldNumber:
        domain = canonical_domain(field.bytes());
        break;
      case proto::Node::kOverloadFieldNumber:
        overload = field.bytes();
        break;
    }
  }
}

std::string NodeView::qualified_op() const {
  return domain.empty() ? std::string(op) : fmt::format("{}.{}", domain, op);
}

std::string_view NodeView::label() const {
  if (!name.empty()) return name;
  const auto first = std::find_if_not(outputs.begin(), outputs.end(), std::mem_fn(&std::string_view::empty));
  return first == outputs.end() ? name : *first;
}

GraphView::GraphView(std::string_view message) {
  for (const Field& field : Fields(message)) {
    const int number = field.number();
    if (number == proto::Graph::kNodeFieldNumber) nodes.push_back(field.bytes());
    if (number == proto::Graph::kInitializerFieldNumber) initializers.push_back(field.bytes());
    if (number == proto::Graph::kSparseInitializerFieldNumber) sparse_initializers.push_back(field.bytes());
    if (number == proto::Graph::kInputFieldNumber) inputs.push_back(field.bytes());
    if (number == proto::Graph::kOutputFieldNumber) outputs.push_back(field.bytes());
  }
}

DeclaredType parse_type(std::string_view message) {
  const auto outermost = parse<proto::Type>(message);
  const bool is_optional = outermost.has_optional_type();
  const proto::Type& content = is_optional ? outermost.optional_type().elem_type() : outermost;
  const bool is_sequence = content.has_sequence_type();
  const proto::Type& element = is_sequence ? content.sequence_type().elem_type() : content;
  if (!element.has_tensor_type()) fail("the type is missing, or is not a tensor or a sequence or optional of tensors");

  DeclaredType declared{{dtype_from_code(element.tensor_type().elem_type()), shape_from(element.tensor_type())}};
  declared.type.is_list = is_optional || is_sequence;
  if (is_optional) declared.wrapping = is_sequence ? Wrapping::optional_sequence : Wrapping::optional_tensor;
  // A symbol would claim that all the elements agree on that length.
  for (Dim& dim : declared.type.shape.dims()) {
    if (is_sequence && !dim.is_known()) dim = Dim::unknown();
  }
  return declared;
}

Shape parse_shape(std::string_view type) { return shape_from(parse<proto::Type>(type).tensor_type()); }

PortView::PortView(std::string_view message) {
  for (const Field& field : Fields(message)) {
    if (field.number() == proto::ValueInfo::kNameFieldNumber) name = field.bytes();
    if (field.number() == proto::ValueInfo::kTypeFieldNumber) type = field.bytes();
  }
}

void Opsets::add(std::string_view message) {
  constexpr size_t kMaxDomains = 4096;
  if (versions_.size() == kMaxDomains) fail("more than {} operator sets are imported", kMaxDomains);
  const auto opset = parse<proto::Opset>(message);
  versions_.emplace_back(canonical_domain(opset.domain()), opset.version());
}

std::optional<int64_t> Opsets::find(std::string_view domain) const {
  for (const auto& [name, version] : versions_) {
    if (name == domain) return version;
  }
  return std::nullopt;
}

FunctionView::FunctionView(std::string_view message) {
  for (const Field& field : Fields(message)) {
    const int number = field.number();
    if (number == proto::Function::kNameFieldNumber) name = field.bytes();
    if (number == proto::Function::kDomainFieldNumber) domain = canonical_domain(field.bytes());
    if (number == proto::Function::kOverloadFieldNumber) overload = field.bytes();
    if (number == proto::Function::kInputFieldNumber) inputs.push_back(field.bytes());
    if (number == proto::Function::kOutputFieldNumber) outputs.push_back(field.bytes());
    if (number == proto::Function::kAttributeFieldNumber) attributes.push_back(field.bytes());
    if (number == proto::Function::kAttributeProtoFieldNumber) defaults.emplace_back(field.bytes());
    if (number == proto::Function::kNodeFieldNumber) nodes.push_back(field.bytes());
    if (number == proto::Function::kOpsetImportFieldNumber) opsets.add(field.bytes());
  }
}

ModelView::ModelView(std::string_view message) {
  for (const Field& field : Fields(message)) {
    const int number = field.number();
    if (number == proto::Model::kIrVersionFieldNumber) ir_version = field.integer();
    if (number == proto::Model::kGraphFieldNumber) graph = field.bytes();
    if (number == proto::Model::kOpsetImportFieldNumber) opsets.add(field.bytes());
    if (number == proto::Model::kFunctionsFieldNumber) functions.emplace_back(field.bytes());
  }
  if (graph.empty()) fail("this is not an ONNX model: it holds no graph");
}

}  // namespace assay::onnx
