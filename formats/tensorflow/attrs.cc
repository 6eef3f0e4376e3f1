#include <algorithm>

#include "assay_tensorflow.pb.h"
#include "formats/tensorflow/messages.h"

namespace assay::tf {
namespace {

using Kind = proto::AttrValue;

Callee parse_callee(std::string_view message) {
  Callee callee{bytes_field(message, proto::Callee::kNameFieldNumber)};
  for (const std::string_view entry : repeated_field(message, proto::Callee::kAttrFieldNumber)) callee.attrs.add(entry);
  return callee;
}

Dims integers_in(std::string_view list, int number) {
  Dims values;
  for (const wire::Field& field : wire::Fields(list)) {
    if (field.number() == number) field.append_to(values);
  }
  return values;
}

}  // namespace

void Attrs::add(std::string_view entry) {
  entries_.push_back(
      {bytes_field(entry, proto::AttrEntry::kKeyFieldNumber), bytes_field(entry, proto::AttrEntry::kValueFieldNumber)});
}

Attrs Attrs::bound_to(const Attrs& caller) const {
  Attrs bound = *this;
  for (Entry& entry : bound.entries_) {
    const std::optional<wire::Field> placeholder = find_field(entry.value, Kind::kPlaceholderFieldNumber);
    if (!placeholder) continue;
    const Entry* given = caller.find(placeholder->bytes());
    if (given == nullptr) fail("the caller gives no attribute '{}'", placeholder->bytes());
    entry.value = given->value;
  }
  return bound;
}

const Attrs::Entry* Attrs::find(std::string_view name) const {
  const auto found = std::find_if(entries_.rbegin(), entries_.rend(), [&](const Entry& e) { return e.name == name; });
  return found == entries_.rend() ? nullptr : &*found;
}

wire::Field Attrs::field(std::string_view name, int number, std::string_view kind) const {
  const Entry* entry = find(name);
  if (entry == nullptr) fail("the attribute '{}' is missing", name);
  const std::optional<wire::Field> field = find_field(entry->value, number);
  if (!field) fail("the attribute '{}' must be {}", name, kind);
  return *field;
}

std::string_view Attrs::list(std::string_view name) const {
  const Entry* entry = find(name);
  return entry == nullptr || entry->value.empty() ? "" : field(name, Kind::kListFieldNumber, "a list").bytes();
}

int64_t Attrs::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : field(name, Kind::kIFieldNumber, "an integer").integer();
}

bool Attrs::flag(std::string_view name, bool fallback) const {
  return has(name) ? field(name, Kind::kBFieldNumber, "a boolean").integer() != 0 : fallback;
}

double Attrs::real(std::string_view name, std::optional<float> fallback) const {
  return fallback && !has(name) ? *fallback : field(name, Kind::kFFieldNumber, "a float").real();
}

std::string_view Attrs::text(std::string_view name, std::optional<std::string_view> fallback) const {
  return fallback && !has(name) ? *fallback : field(name, Kind::kSFieldNumber, "a string").bytes();
}

DType Attrs::dtype(std::string_view name, std::optional<DType> fallback) const {
  return fallback && !has(name) ? *fallback : to_dtype(field(name, Kind::kTypeFieldNumber, "a type").integer());
}

std::optional<DType> Attrs::numeric_type(std::string_view name, size_t index) const {
  const Entry* entry = find(name);
  if (entry == nullptr) return std::nullopt;
  if (const auto single = find_field(entry->value, Kind::kTypeFieldNumber)) return find_dtype(single->integer());
  const Dims types = integers_in(bytes_field(entry->value, Kind::kListFieldNumber), Kind::List::kTypeFieldNumber);
  return index < types.size() ? find_dtype(types[index]) : std::nullopt;
}

bool Attrs::holds_types(std::string_view name) const {
  const Entry* entry = find(name);
  return entry &&
         (find_field(entry->value, Kind::kTypeFieldNumber) || find_field(entry->value, Kind::kListFieldNumber));
}

Shape Attrs::shape(std::string_view name) const {
  return has(name) ? parse_shape(field(name, Kind::kShapeFieldNumber, "a shape").bytes()) : Shape();
}

std::string_view Attrs::tensor(std::string_view name) const {
  return field(name, Kind::kTensorFieldNumber, "a tensor").bytes();
}

std::optional<std::vector<std::string_view>> Attrs::strings(std::string_view name) const {
  const std::string_view message = tensor(name);
  if (integer_field(message, proto::Tensor::kDtypeFieldNumber) != proto::DT_STRING) return std::nullopt;
  return repeated_field(message, proto::Tensor::kStringValFieldNumber);
}

Callee Attrs::callee(std::string_view name) const {
  return parse_callee(field(name, Kind::kFuncFieldNumber, "a function").bytes());
}

Dims Attrs::integers(std::string_view name) const { return integers_in(list(name), Kind::List::kIFieldNumber); }

std::vector<float> Attrs::reals(std::string_view name) const {
  std::string bytes;
  for (const wire::Field& field : wire::Fields(list(name))) {
    if (field.number() == Kind::List::kFFieldNumber) bytes += field.fixed(sizeof(float));
  }
  std::vector<float> values(bytes.size() / sizeof(float));
  std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char*>(values.data()));
  return values;
}

std::vector<Shape> Attrs::shapes(std::string_view name) const {
  std::vector<Shape> shapes;
  for (const std::string_view shape : repeated_field(list(name), Kind::List::kShapeFieldNumber)) {
    shapes.push_back(parse_shape(shape));
  }
  return shapes;
}

std::vector<Callee> Attrs::callees(std::string_view name) const {
  const Entry* entry = find(name);
  if (entry == nullptr) return {};
  if (find_field(entry->value, Kind::kFuncFieldNumber)) return {callee(name)};
  std::vector<Callee> callees;
  const std::string_view items = bytes_field(entry->value, Kind::kListFieldNumber);
  for (const std::string_view item : repeated_field(items, Kind::List::kFuncFieldNumber)) {
    callees.push_back(parse_callee(item));
  }
  return callees;
}

std::string Attrs::display(std::string_view name) const {
  const Entry* entry = find(name);
  if (entry == nullptr || entry->value.empty()) return {};
  const wire::Field value = *wire::Fields(entry->value);
  switch (value.number()) {
    case Kind::kIFieldNumber:
      return std::to_string(value.integer());
    case Kind::kFFieldNumber:
      return fmt::format("{}", value.real());
    case Kind::kBFieldNumber:
      return value.integer() != 0 ? "true" : "false";
    case Kind::kSFieldNumber:
      return std::string(value.bytes());
    case Kind::kListFieldNumber:
      if (const Dims values = integers(name); !values.empty()) return to_string(values);
      [[fallthrough]];
    default:
      return {};
  }
}

}  // namespace assay::tf
