#include "formats/onnx/draft.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "assay_onnx.pb.h"
#include "formats/onnx/messages.h"

namespace assay::onnx {
namespace {

using enum DType;
using TypeSet = uint32_t;

template <class... Types>
constexpr TypeSet set_of(Types... types) {
  return ((TypeSet{1} << static_cast<int>(types)) | ...);
}

constexpr TypeSet kFloats = set_of(f16, f32, f64), kIndices = set_of(i32, i64);
constexpr TypeSet kUnsigned = set_of(u8, u16, u32, u64), kIntegers = kUnsigned | kIndices | set_of(i8, i16);

/// The element types that both the standard and ONNX Runtime have for an op. Ops that are not listed take floats.
TypeSet types_of(std::string_view op) {
  static const std::unordered_map<std::string_view, TypeSet> table = [] {
    std::unordered_map<std::string_view, TypeSet> types;
    const auto list = [&](TypeSet set, std::initializer_list<std::string_view> ops) {
      for (const std::string_view name : ops) types[name] = set;
    };
    list(~TypeSet{0}, {"Cast", "Concat", "Gather", "GatherElements", "GatherND", "Identity", "Reshape",
                       "ScatterElements", "ScatterND", "Shape", "Slice", "Squeeze", "Transpose", "Unsqueeze"});
    list(~TypeSet{0},
         {"ConcatFromSequence", "SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength", "SplitToSequence"});
    list(kFloats | kIntegers | set_of(boolean), {"Equal", "Expand", "Tile"});
    list(kFloats | kIntegers,
         {"Abs", "Add", "Div", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Mod", "Mul", "Sign", "Sub"});
    list(kFloats | kIndices | set_of(u64), {"Clip", "MatMul", "Max", "Min", "Pad"});
    list(kFloats | kIndices | set_of(u8), {"ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "Where"});
    list(kFloats | kIndices, {"CumSum", "Neg", "Pow", "ReduceMean", "ReduceProd", "ReduceSum", "TopK"});
    list(kFloats | kIndices | set_of(boolean), {"NonZero"});
    list(kFloats | set_of(i8, u8), {"MaxPool"});
    list(kFloats | set_of(i8, u8, i32), {"Resize"});
    list(kFloats | set_of(i64), {"Unique"});
    list(kIndices | set_of(f32, f64), {"Range"});
    list(kIntegers, {"BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"});
    list(set_of(u8, u32, u64), {"BitShift"});
    list(set_of(i8, u8), {"ConvInteger", "MatMulInteger"});
    list(set_of(boolean), {"And", "Not", "Or", "Xor"});
    return types;
  }();
  const auto found = table.find(op);
  return found == table.end() ? kFloats : found->second;
}

/// The type that `op` computes elements of `dtype` in: the narrowest that it has and that holds them all.
DType computed_type(std::string_view op, DType dtype) {
  if (dtype == f32) return dtype;
  const TypeSet types = types_of(op);
  if ((types & set_of(dtype)) != 0) return dtype;
  if (is_float(dtype)) return std::max(dtype, f32);
  if (dtype == boolean && (types & set_of(u8)) != 0) return u8;
  for (const DType wider : {i32, u32, i64}) {
    const bool holds = size_of(wider) > size_of(dtype) && !(is_unsigned(wider) && is_signed_integer(dtype));
    if (holds && (types & set_of(wider)) != 0) return wider;
  }
  if (dtype == u64 && (types & set_of(i64)) != 0 && op != "Neg" && op != "Pow" && op != "Range") return dtype;
  fail("ONNX has no {} for {}", op, dtype);
}

/// Where's data follows its condition.
size_t first_data_input(std::string_view op) { return op == "Where" ? 1 : 0; }

wire::Message attribute_header(std::string_view name, AttributeKind kind) {
  wire::Message message;
  message.bytes(proto::Attribute::kNameFieldNumber, name)
      .integer(proto::Attribute::kTypeFieldNumber, static_cast<int>(kind));
  return message;
}

}  // namespace

Attr::Attr(std::string_view name, const Dims& values, bool is_list)
    : message(attribute_header(name, is_list ? AttributeKind::integers : AttributeKind::integer)) {
  const int field = is_list ? proto::Attribute::kIntsFieldNumber : proto::Attribute::kIFieldNumber;
  for (const int64_t value : values) message.integer(field, value);
}

Attr::Attr(std::string_view name, DType dtype) : Attr(name, code_of(dtype)) {}

Attr::Attr(std::string_view name, double value) : message(attribute_header(name, AttributeKind::real)) {
  message.real(proto::Attribute::kFFieldNumber, static_cast<float>(value));
}

Attr::Attr(std::string_view name, std::string_view text) : message(attribute_header(name, AttributeKind::text)) {
  message.bytes(proto::Attribute::kSFieldNumber, text);
}

Attr::Attr(std::string_view name, const std::vector<float>& values)
    : message(attribute_header(name, AttributeKind::reals)) {
  for (const float value : values) message.real(proto::Attribute::kFloatsFieldNumber, value);
}

Attr::Attr(std::string_view name, const std::vector<std::string>& texts)
    : message(attribute_header(name, AttributeKind::texts)) {
  for (const std::string& text : texts) message.bytes(proto::Attribute::kStringsFieldNumber, text);
}

Ref Ref::apply(std::string_view op, std::initializer_list<Ref> others, const Attrs& attrs,
               std::optional<DType> result) const {
  Refs inputs = {*this};
  inputs.insert(inputs.end(), others);
  return draft->add(op, inputs, attrs, result);
}

Ref Ref::where(Ref condition, Ref other) const { return condition.apply("Where", {*this, other}); }

Ref Ref::like(double value) const { return draft->constant(Tensor::scalar(value, dtype)); }

Ref Ref::cast(DType to) const {
  if (to == dtype) return *this;
  const Tensor* constant = draft->tensors[id].constant;
  if (constant && constant->size() <= kMaxTrackedElements) return draft->constant(constant->cast(to));
  return apply("Cast", {}, {{"to", to}}, to);
}

Ref Ref::dim(int64_t axis) const { return shape().apply("Gather", {draft->i64(axis)}); }

Ref Ref::reshape(const Dims& dims) const { return apply("Reshape", {draft->i64s(dims)}); }

Ref Ref::squeeze(const Dims& axes) const { return apply("Squeeze", {draft->i64s(axes)}); }

Ref Ref::unsqueeze(const Dims& axes) const {
  const Tensor* constant = draft->tensors[id].constant;
  if (constant == nullptr || axes != Dims{0}) return apply("Unsqueeze", {draft->i64s(axes)});
  Dims dims = constant->dims();
  dims.insert(dims.begin(), 1);
  return draft->constant(constant->reshaped(dims));
}

Ref Draft::new_tensor(DType dtype) {
  tensors.push_back({.scope = scope_});
  return {this, static_cast<int>(tensors.size()) - 1, dtype};
}

Ref Draft::borrow(const Tensor& tensor) {
  if (tensor.is_list()) fail("ONNX has no constant sequences");
  const auto add_constant = [&] {
    const Ref ref = new_tensor(tensor.dtype());
    tensors.back() = {.constant = &tensor};
    return ref;
  };
  if (tensor.size() <= kMaxTrackedElements) return add_constant();
  Ref& shared = large_tensors_[{tensor.bytes(), tensor.dtype(), tensor.dims()}];
  return shared ? shared : shared = add_constant();
}

Ref Draft::i64s(const Dims& values) {
  Ref& shared = vectors_[values];
  return shared ? shared : shared = constant(Tensor::i64s(values));
}

Ref Draft::add_input(const Type& type) { return graph.inputs.emplace_back(Declared{new_tensor(type.dtype), type}).ref; }

std::string_view Draft::node_name(std::string_view op) const {
  if (origins == nullptr || origins->empty()) return {};
  const auto same_op =
      std::find_if(origins->begin(), origins->end(), [&](const auto& origin) { return origin->op == op; });
  return (same_op == origins->end() ? origins->front() : *same_op)->name;
}

int Draft::record(std::string_view op, std::span<const Ref> inputs, const Attrs& attrs, int output_count) {
  while (!inputs.empty() && !inputs.back() && op != "Loop") inputs = inputs.first(inputs.size() - 1);
  NodeRecord& node = graph.nodes.emplace_back(NodeRecord{op, node_name(op), static_cast<int>(operands.size()),
                                                         static_cast<int>(inputs.size()),
                                                         static_cast<int>(tensors.size()), output_count});
  for (const Ref& input : inputs) operands.push_back(input.id);
  tensors.resize(tensors.size() + output_count, {.scope = scope_});
  if (!attrs.empty()) {
    node.attributes = static_cast<int>(attribute_fields.size());
    wire::Message& fields = attribute_fields.emplace_back();
    for (const Attr& attr : attrs) fields.nested(proto::Node::kAttributeFieldNumber, attr.message);
  }
  return node.first_output;
}

Refs Draft::add(std::string_view op, std::span<const Ref> inputs, const Attrs& attrs,
                std::initializer_list<std::optional<DType>> results) {
  const size_t first = first_data_input(op);
  const DType own = inputs[first].dtype, computed = computed_type(op, own);
  Refs widened;
  if (computed != own) {
    for (const Ref& input : inputs) {
      widened.push_back(widened.size() >= first && input && input.dtype == own ? input.cast(computed) : input);
    }
    inputs = widened;
  }
  int id = record(op, inputs, attrs, static_cast<int>(results.size()));
  Refs outputs;
  for (const std::optional<DType> result : results) {
    outputs.push_back(result ? Ref{this, id++, *result} : Ref{this, id++, computed}.cast(own));
  }
  return outputs;
}

Ref Draft::add(std::string_view op, std::span<const Ref> inputs, const Attrs& attrs, std::optional<DType> result) {
  return add(op, inputs, attrs, std::initializer_list<std::optional<DType>>{result}).front();
}

Refs Draft::add_exactly(std::string_view op, std::span<const Ref> inputs, const Attrs& attrs,
                        const std::vector<DType>& results, std::vector<GraphRecord> graphs) {
  int id = record(op, inputs, attrs, static_cast<int>(results.size()));
  graph.nodes.back().first_body = static_cast<int>(bodies.size());
  graph.nodes.back().body_count = static_cast<int>(graphs.size());
  for (GraphRecord& body : graphs) bodies.push_back(std::move(body));
  Refs outputs;
  for (const DType result : results) outputs.push_back({this, id++, result});
  return outputs;
}

Draft::GraphRecord Draft::subgraph(std::string_view role, FunctionRef<Declarations()> build) {
  GraphRecord outer = std::exchange(graph, {.role = role});
  const int outer_scope = std::exchange(scope_, scope_count_++);
  const Origins* own_origins = origins;
  Declarations outputs = build();
  origins = own_origins;

  // Runtimes want each output to come from a node of the subgraph, and to be listed once.
  std::unordered_map<int, int> listed;
  for (const Declared& input : graph.inputs) ++listed[input.ref.id];
  for (Declared& output : outputs) {
    if (tensors[output.ref.id].scope != scope_ || listed[output.ref.id]++ > 0)
      output.ref = output.ref.apply("Identity");
  }
  graph.outputs = std::move(outputs);
  scope_ = outer_scope;
  return std::exchange(graph, std::move(outer));
}

Refs Draft::branch(Ref condition, FunctionRef<Declarations()> on_true, FunctionRef<Declarations()> on_false) {
  std::vector<GraphRecord> sides;
  sides.push_back(subgraph("then_branch", on_true));
  sides.push_back(subgraph("else_branch", on_false));
  std::vector<DType> results;
  for (const Declared& output : sides[0].outputs) results.push_back(output.ref.dtype);
  return add_exactly("If", Refs{condition}, {}, results, std::move(sides));
}

Refs Draft::loop(Ref trips, Ref condition, const Declarations& carried,
                 FunctionRef<Declarations(Ref, const Refs&)> body) {
  const Type flag{boolean, Shape::scalar()};
  std::vector<GraphRecord> graphs;
  graphs.push_back(subgraph("body", [&] {
    const Ref counter = add_input({DType::i64, Shape::scalar()}), running = add_input(flag);
    Refs arguments;
    for (const Declared& value : carried) arguments.push_back(add_input(value.type));
    Declarations results = body(counter, arguments);
    results[0] = {results[0].ref ? results[0].ref : running, flag};
    return results;
  }));

  Refs inputs = {trips, condition};
  for (const Declared& value : carried) inputs.push_back(value.ref);
  std::vector<DType> results;
  for (const Declared& output : std::span(graphs[0].outputs).subspan(1)) results.push_back(output.ref.dtype);
  return add_exactly("Loop", inputs, {}, results, std::move(graphs));
}

void Draft::suggest_name(Ref ref, std::string_view name) {
  if (tensors[ref.id].name.empty()) tensors[ref.id].name = name;
}

}  // namespace assay::onnx
