#include "formats/openvino/layer_reader.h"

#include <algorithm>

#include "formats/openvino/element_types.h"

namespace assay::openvino {
namespace {

template <class Parse>
auto in_attribute(const char* name, const Parse& parse) {
  return within([&] { return fmt::format("in the attribute '{}'", name); }, parse);
}

}  // namespace

LayerReader::LayerReader(Importer& importer, Builder& builder, const Layer& layer, Values inputs)
    : importer(importer),
      b(builder),
      layer(layer),
      data_(layer.xml.child("data")),
      inputs_(std::move(inputs)),
      inputs_read_(inputs_.size()) {}

Expr LayerReader::input(int i) {
  if (i < 0 || !has_input(i)) fail("input {} is missing", i);
  inputs_read_[i] = true;
  return expr(inputs_[i]);
}

Values LayerReader::all_inputs() {
  inputs_read_.assign(inputs_.size(), true);
  return inputs_;
}

Expr LayerReader::vector_input(int i) {
  const Expr x = input(i);
  if (!is_integer(x->dtype())) fail("input {} must hold integers, but is {}", i, x->type());
  if (x->known()) return expr(b.i64s(x->known()->to_vector<int64_t>()));
  return (x->shape().has_rank(1) ? x : x.reshape({-1})).cast(DType::i64);
}

const Tensor& LayerReader::constant(int i) {
  const Tensor* known = input(i)->known();
  if (known == nullptr) fail("input {} must be a constant", i);
  return *known;
}

std::optional<std::string_view> LayerReader::find(const char* name, bool is_required) {
  attributes_read_.emplace_back(name);
  if (const pugi::xml_attribute attribute = data_.attribute(name)) return attribute.value();
  if (is_required) fail("the attribute '{}' is missing", name);
  return std::nullopt;
}

std::string LayerReader::text(const char* name, std::optional<std::string_view> fallback) {
  return lower_case(find(name, !fallback).value_or(fallback.value_or("")));
}

std::string LayerReader::choice(const char* name, std::initializer_list<std::string_view> choices) {
  std::string value = text(name, *choices.begin());
  if (std::ranges::find(choices, value) == choices.end()) fail("{}=\"{}\" is not supported", name, value);
  return value;
}

int64_t LayerReader::integer(const char* name, std::optional<int64_t> fallback) {
  const std::optional<std::string_view> value = find(name, !fallback);
  return value ? in_attribute(name, [&] { return parse_integer(*value); }) : fallback.value_or(0);
}

double LayerReader::real(const char* name, std::optional<double> fallback) {
  const std::optional<std::string_view> value = find(name, !fallback);
  return value ? in_attribute(name, [&] { return parse_real(*value); }) : fallback.value_or(0);
}

bool LayerReader::flag(const char* name, bool fallback) {
  const std::string value = choice(name, {fallback ? "true" : "false", "true", "false", "1", "0"});
  return value == "true" || value == "1";
}

Dims LayerReader::integers(const char* name) {
  Dims numbers;
  for (const std::string_view entry : split_list(find(name, false).value_or(""))) {
    numbers.push_back(in_attribute(name, [&] { return parse_integer(entry); }));
  }
  return numbers;
}

DType LayerReader::dtype(const char* name, std::optional<DType> fallback) {
  if (fallback && !data_.attribute(name)) return *fallback;
  const std::string value = text(name);
  for (int i = 0; i < kDTypeCount; ++i) {
    if (value == kElementTypes[i].name || value == lower_case(kElementTypes[i].precision)) return static_cast<DType>(i);
  }
  fail("the element type '{}' is not supported", value);
}

void LayerReader::ignore(std::initializer_list<const char*> names) {
  attributes_read_.insert(attributes_read_.end(), names.begin(), names.end());
}

void LayerReader::require_all_read() const {
  for (int i = 0; i < input_count(); ++i) {
    if (!inputs_read_[i]) fail("input {} is not supported", i);
  }
  for (const pugi::xml_attribute attribute : data_.attributes()) {
    if (std::ranges::find(attributes_read_, attribute.name()) == attributes_read_.end()) {
      fail("the attribute '{}' is not supported", attribute.name());
    }
  }
}

}  // namespace assay::openvino
