#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/shape.h"

namespace assay {

/// Booleans are the integers 0 and 1; enumerations are lower-case strings.
struct Attribute {
  using Value = std::variant<int64_t, double, std::string, Dims, DType>;

  Attribute(std::string_view name, Value value) : name(name), value(std::move(value)) {}
  template <class T>
  requires std::is_integral_v<T> Attribute(std::string_view name, T number)
      : name(name), value(static_cast<int64_t>(number)) {}
  Attribute(std::string_view name, const char* text) : name(name), value(std::string(text)) {}

  /// Floats compare by their bits.
  bool operator==(const Attribute& other) const;

  std::string_view name;  ///< A literal, or an entry of `OpDef::attributes`.
  Value value;
};

std::string to_string(const Attribute::Value& value);

/// The attributes of a node, sorted by name. A getter fails on the wrong kind, and on absence if it has no fallback.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> attributes);

  Attributes& set(Attribute attribute);
  Attributes& erase(std::string_view name);
  const Attribute::Value* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }

  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback) const { return has(name) ? integer(name) : fallback; }
  bool flag(std::string_view name) const { return integer(name, 0) != 0; }
  double real(std::string_view name) const;
  double real(std::string_view name, double fallback) const { return has(name) ? real(name) : fallback; }
  std::string_view text(std::string_view name) const;
  std::string_view text(std::string_view name, std::string_view fallback) const {
    return has(name) ? text(name) : fallback;
  }
  const Dims& integers(std::string_view name) const;
  Dims integers(std::string_view name, const Dims& fallback) const { return has(name) ? integers(name) : fallback; }
  DType dtype(std::string_view name) const;
  DType dtype(std::string_view name, DType fallback) const { return has(name) ? dtype(name) : fallback; }

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  bool empty() const { return entries_.empty(); }
  bool operator==(const Attributes&) const = default;

 private:
  std::vector<Attribute> entries_;
};

/// "axis=1, mode=\"edge\"".
std::string to_string(const Attributes& attributes);

}  // namespace assay
