#include "core/attributes.h"

#include <algorithm>
#include <bit>

namespace assay {
namespace {

template <class T>
const T& get(const Attributes& attributes, std::string_view name, std::string_view kind) {
  const Attribute::Value* value = attributes.find(name);
  if (value == nullptr) fail("the attribute '{}' is missing", name);
  const T* typed = std::get_if<T>(value);
  if (typed == nullptr) fail("the attribute '{}' must be {}, not {}", name, kind, to_string(*value));
  return *typed;
}

}  // namespace

bool Attribute::operator==(const Attribute& other) const {
  const double *a = std::get_if<double>(&value), *b = std::get_if<double>(&other.value);
  return name == other.name &&
         (a && b ? std::bit_cast<uint64_t>(*a) == std::bit_cast<uint64_t>(*b) : value == other.value);
}

std::string to_string(const Attribute::Value& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&value)) return fmt::format("{}", *real);
  if (const auto* text = std::get_if<std::string>(&value)) return '"' + *text + '"';
  if (const auto* integers = std::get_if<Dims>(&value)) return to_string(*integers);
  return to_string(std::get<DType>(value));
}

Attributes::Attributes(std::initializer_list<Attribute> attributes) {
  entries_.reserve(attributes.size());
  for (const Attribute& attribute : attributes) set(attribute);
}

Attributes& Attributes::set(Attribute attribute) {
  const auto place = std::find_if(entries_.begin(), entries_.end(),
                                  [&](const Attribute& entry) { return entry.name >= attribute.name; });
  if (place != entries_.end() && place->name == attribute.name) {
    *place = std::move(attribute);
  } else {
    entries_.insert(place, std::move(attribute));
  }
  return *this;
}

Attributes& Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const Attribute& entry) { return entry.name == name; });
  return *this;
}

const Attribute::Value* Attributes::find(std::string_view name) const {
  for (const Attribute& entry : entries_) {
    if (entry.name == name) return &entry.value;
  }
  return nullptr;
}

int64_t Attributes::integer(std::string_view name) const { return get<int64_t>(*this, name, "an integer"); }

double Attributes::real(std::string_view name) const {
  if (const int64_t* whole = std::get_if<int64_t>(find(name))) return static_cast<double>(*whole);
  return get<double>(*this, name, "a number");
}

std::string_view Attributes::text(std::string_view name) const { return get<std::string>(*this, name, "text"); }
const Dims& Attributes::integers(std::string_view name) const { return get<Dims>(*this, name, "a list of integers"); }
DType Attributes::dtype(std::string_view name) const { return get<DType>(*this, name, "an element type"); }

std::string to_string(const Attributes& attributes) {
  std::string text;
  for (const Attribute& entry : attributes) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", entry.name, to_string(entry.value));
  }
  return text;
}

}  // namespace assay
