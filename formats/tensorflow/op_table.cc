#include "formats/tensorflow/op_table.h"

#include <algorithm>

namespace assay::tf {
namespace {

// Ops such as Unpack get one node per output.
constexpr int64_t kMostOutputs = 1'000'000;

const std::unordered_map<std::string_view, const Mapping*>& mappings() {
  static const auto table = [] {
    std::unordered_map<std::string_view, const Mapping*> rows;
    for (const auto family : {array_ops(), control_ops(), image_ops(), index_ops(), list_ops(), math_ops(),
                              matrix_ops(), nn_ops(), resize_ops(), signal_ops(), window_ops()}) {
      for (const Mapping& mapping : family) rows.emplace(mapping.op, &mapping);
    }
    return rows;
  }();
  return table;
}

void check_attributes(const Mapping& mapping, const Attrs& attrs) {
  for (const auto& [name, value] : attrs.entries()) {
    if (name == "T" || name == "N" || name.starts_with('_') || (name.starts_with('T') && attrs.holds_types(name)))
      continue;
    const std::vector<std::string_view> known = words_of(mapping.attributes);
    if (std::find(known.begin(), known.end(), name) == known.end()) fail("the attribute '{}' is not supported", name);
  }
}

// The flow of a TensorArray is declared a float, so lists are passed over.
void check_element_type(const Call& call) {
  const std::optional<DType> declared = call.attrs.numeric_type("T");
  const auto fits = [&](const Datum& input) {
    return input.value == nullptr || input.value->type().is_list || input.value->dtype() == declared;
  };
  if (declared && !call.inputs.empty() && std::none_of(call.inputs.begin(), call.inputs.end(), fits)) {
    fail("the attribute T is {}, but no input has that type: the first is {}", *declared, call[0]->type());
  }
}

}  // namespace

Value* Datum::require_value(std::string_view what) const {
  if (value != nullptr) return value;
  if (definition == nullptr) fail("{} is an output that assay does not compute", what);
  if (complex.pairs != nullptr) fail("{} must be real, but is the complex result of '{}'", what, definition->name);
  fail("{} must be numeric, but is the string or handle '{}'", what, definition->name);
}

const Datum& Call::datum(size_t i) const {
  if (i >= size()) fail("the op needs more than {} inputs", size());
  return inputs[i];
}

Expr Call::operator[](size_t i) const {
  const Datum& input = datum(i);
  return expr(input.value ? input.value : input.require_value(fmt::format("input {}", i)));
}

Values Call::values(size_t first, size_t spared) const {
  Values result = {(*this)[first]};
  for (size_t i = first + 1; i + spared < size(); ++i) result.push_back((*this)[i]);
  return result;
}

Expr Call::vector(size_t i) const {
  const Expr input = (*this)[i];
  if (!is_integer(input->dtype())) fail("input {} must have an integer type, but is {}", i, input->type());
  if (const std::optional<Dims> numbers = input->fact.ints()) return expr(b.i64s(*numbers));
  return (input->shape().has_rank(1) ? input : input.reshape({-1})).cast(DType::i64);
}

const Tensor& Call::known(size_t i) const {
  const Tensor* tensor = (*this)[i]->known();
  if (tensor == nullptr) fail("input {} must be a constant; --freeze can make it one", i);
  return *tensor;
}

size_t Call::choice(std::string_view name, std::initializer_list<std::string_view> options, bool is_optional) const {
  if (is_optional && !attrs.has(name)) return 0;
  const auto* found = std::find(options.begin(), options.end(), attrs.text(name));
  if (found == options.end()) fail("{} '{}' is not supported", name, attrs.text(name));
  return found - options.begin();
}

int64_t Call::output_count(std::string_view name) const {
  const int64_t count = attrs.integer(name);
  if (count < 0 || count > kMostOutputs) fail("the attribute '{}' is {}, outside [0, {}]", name, count, kMostOutputs);
  return count;
}

const Mapping* find_mapping(std::string_view op) {
  const auto found = mappings().find(op);
  return found == mappings().end() ? nullptr : found->second;
}

std::vector<std::string> mapped_ops() {
  std::vector<std::string> ops;
  for (const auto& [op, mapping] : mappings()) ops.emplace_back(op);
  std::sort(ops.begin(), ops.end());
  return ops;
}

Data convert(const Mapping& mapping, const Call& call) {
  if (mapping.inputs != kAnyCount && mapping.inputs != std::ssize(call.inputs)) {
    fail("the op takes {} inputs, but is given {}", mapping.inputs, call.size());
  }
  check_attributes(mapping, call.attrs);
  check_element_type(call);
  return mapping.convert(call);
}

std::string describe_attributes(const Mapping& mapping, const Attrs& attrs) {
  std::string text;
  for (const std::string_view name : words_of(mapping.attributes)) {
    const std::string value = attrs.display(name);
    if (!value.empty()) text += fmt::format("{}{}={}", text.empty() ? "" : ", ", name, value);
  }
  return text;
}

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (size_t start = 0; start < text.size(); start += words.back().size() + 1) {
    words.push_back(text.substr(start, text.find(' ', start) - start));
  }
  return words;
}

Data apply_directly(const OpDef& op, const Call& call) {
  return as_data(call.b.add_node(op, call.values())->outputs());
}

Data pass_on(const Call& call) { return {call.datum(0)}; }

int64_t static_length(const Value* x, int64_t axis) {
  const Dim length = x->shape()[axis];
  if (!length.is_known()) fail("the length of axis {} of {} must be known; --shape can fix it", axis, x->type());
  return length.value();
}

Expr filled(Expr like, double number, Value* shape) { return like.like(number).apply(op::kBroadcast, {shape}); }

void add_check(const Call& call, Value* holds, const std::string& message) {
  call.b.add_node(op::kCheck, {holds}, {{"message", message}});
}

}  // namespace assay::tf
