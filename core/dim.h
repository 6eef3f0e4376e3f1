#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/error.h"

namespace assay {

/// An integer that may not be known yet: a number, a polynomial in symbols such as `2*batch+1`, or unknown.
/// It serves as the length of an axis and as an element of a small integer or boolean tensor.
/// Polynomials have one normal form. Arithmetic that overflows or grows too long gives unknown.
class Dim {
 public:
  Dim() = default;  ///< Unknown.
  Dim(int64_t value) : value_(value), terms_(nullptr) {}
  static Dim unknown() { return {}; }

  /// A new non-negative symbol. `label` is only for display: two calls never give equal symbols, because runtimes
  /// accept different lengths for axes that a file labels alike.
  static Dim symbol(std::string_view label);
  /// The symbol for whatever two symbolic lengths broadcast to: the same one for the same lengths.
  static Dim broadcast_of(Dim a, Dim b);

  bool is_known() const { return terms_ == nullptr; }
  bool is_unknown() const { return terms_ == unknown_terms(); }
  bool is_symbolic() const { return !is_known() && !is_unknown(); }
  bool is(int64_t value) const { return is_known() && value_ == value; }
  /// Requires `is_known()`.
  int64_t value() const { return value_; }
  /// The label, if this is one bare symbol.
  std::optional<std::string> label() const;
  /// True if provably at least zero.
  bool is_non_negative() const;

  friend Dim operator+(Dim a, Dim b);
  friend Dim operator-(Dim a, Dim b);
  friend Dim operator*(Dim a, Dim b);
  /// `a / b` where that provably leaves no remainder; otherwise unknown.
  friend Dim divide_exactly(Dim a, Dim b);

  /// Same representation: two unknowns compare equal here. To reason about values, use `provably_equal`.
  bool operator==(const Dim&) const = default;
  friend std::string to_string(Dim dim);

  struct Terms;

 private:
  static const Terms* unknown_terms() { return reinterpret_cast<const Terms*>(&kUnknownTag); }
  static constexpr int64_t kUnknownTag = 0;

  int64_t value_ = 0;  // The constant term.
  const Terms* terms_ = unknown_terms();
};

inline bool provably_equal(Dim a, Dim b) { return !a.is_unknown() && a == b; }
inline bool provably_different(Dim a, Dim b) { return (a - b).is_known() && a != b; }

}  // namespace assay

template <>
struct fmt::formatter<assay::Dim> : assay::FormatAsString {};
