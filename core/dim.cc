#include "core/dim.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <mutex>
#include <set>
#include <vector>

namespace assay {
namespace {

using Monomial = std::vector<int>;               // Symbols, sorted; empty for the constant term.
using Polynomial = std::map<Monomial, int64_t>;  // No coefficient is zero.

constexpr size_t kMaxTerms = 8;
constexpr size_t kMaxDegree = 6;

}  // namespace

// Polynomials are interned, so that a Dim is two words and compares in one step.
struct Dim::Terms {
  Polynomial polynomial;  // Without the constant term.
  bool operator<(const Terms& other) const { return polynomial < other.polynomial; }

  struct Table {
    std::mutex mutex;
    std::set<Terms> interned;
    std::vector<std::string> labels;
    // A symbol may stand for the broadcast of several dims. Both directions are kept.
    std::map<std::set<Polynomial>, int> broadcast_symbols;
    std::map<int, std::set<Polynomial>> broadcast_operands;
  };
  static Table& table() {
    static auto* const table = new Table;
    return *table;
  }

  static Polynomial expand(Dim dim) {
    Polynomial result = dim.is_known() ? Polynomial() : dim.terms_->polynomial;
    if (dim.value_ != 0) result[{}] = dim.value_;
    return result;
  }

  static Dim intern(Polynomial polynomial) {
    std::erase_if(polynomial, [](const auto& term) { return term.second == 0; });
    Dim dim = 0;
    if (auto constant = polynomial.extract(Monomial())) dim = constant.mapped();
    if (polynomial.empty()) return dim;
    if (polynomial.size() > kMaxTerms) return {};
    const std::lock_guard lock(table().mutex);
    dim.terms_ = &*table().interned.insert({std::move(polynomial)}).first;
    return dim;
  }

  static std::optional<int> bare_symbol(Dim dim) {
    if (!dim.is_symbolic() || dim.value_ != 0 || dim.terms_->polynomial.size() != 1) return std::nullopt;
    const auto& [monomial, coefficient] = *dim.terms_->polynomial.begin();
    return coefficient == 1 && monomial.size() == 1 ? std::optional(monomial[0]) : std::nullopt;
  }

  static std::string label_of(int symbol) {
    const std::lock_guard lock(table().mutex);
    return table().labels[symbol];
  }
};

Dim Dim::symbol(std::string_view label) {
  Terms::Table& table = Terms::table();
  std::unique_lock lock(table.mutex);
  const auto symbol = static_cast<int>(table.labels.size());
  table.labels.emplace_back(label);
  lock.unlock();
  return Terms::intern({{{symbol}, 1}});
}

Dim Dim::broadcast_of(Dim a, Dim b) {
  if (!a.is_symbolic() || !b.is_symbolic()) return {};
  const std::string label = a.label().value_or(b.label().value_or("n"));
  Terms::Table& table = Terms::table();
  std::unique_lock lock(table.mutex);
  std::set<Polynomial> operands;
  for (const Dim dim : {a, b}) {
    const auto nested = table.broadcast_operands.find(Terms::bare_symbol(dim).value_or(-1));
    if (nested == table.broadcast_operands.end()) {
      operands.insert(Terms::expand(dim));
    } else {
      operands.insert(nested->second.begin(), nested->second.end());
    }
  }
  if (operands.size() > kMaxTerms) return {};
  const auto [entry, is_new] = table.broadcast_symbols.emplace(operands, static_cast<int>(table.labels.size()));
  const int symbol = entry->second;
  if (is_new) {
    table.labels.push_back(label);
    table.broadcast_operands[symbol] = std::move(operands);
  }
  lock.unlock();
  return Terms::intern({{{symbol}, 1}});
}

std::optional<std::string> Dim::label() const {
  const std::optional<int> symbol = Terms::bare_symbol(*this);
  return symbol ? std::optional(Terms::label_of(*symbol)) : std::nullopt;
}

bool Dim::is_non_negative() const {
  if (is_unknown() || value_ < 0) return false;
  return is_known() || std::all_of(terms_->polynomial.begin(), terms_->polynomial.end(),
                                   [](const auto& term) { return term.second > 0; });
}

Dim operator+(Dim a, Dim b) {
  if (a.is_unknown() || b.is_unknown()) return {};
  if (a.is_known()) std::swap(a, b);
  if (b.is_known()) return __builtin_add_overflow(a.value_, b.value_, &a.value_) ? Dim() : a;
  Polynomial sum = Dim::Terms::expand(a);
  for (const auto& [monomial, coefficient] : Dim::Terms::expand(b)) {
    int64_t& total = sum[monomial];
    if (__builtin_add_overflow(total, coefficient, &total)) return {};
  }
  return Dim::Terms::intern(std::move(sum));
}

Dim operator-(Dim a, Dim b) {
  if (a.is_unknown() || a.terms_ != b.terms_) return a + b * -1;
  int64_t difference = 0;
  return __builtin_sub_overflow(a.value_, b.value_, &difference) ? Dim() : Dim(difference);
}

Dim operator*(Dim a, Dim b) {
  if (a.is(0) || b.is(1)) return a;
  if (b.is(0) || a.is(1)) return b;
  if (a.is_unknown() || b.is_unknown()) return {};
  int64_t term = 0;
  if (a.is_known() && b.is_known()) return __builtin_mul_overflow(a.value_, b.value_, &term) ? Dim() : Dim(term);
  Polynomial product;
  for (const auto& [left, left_coefficient] : Dim::Terms::expand(a)) {
    for (const auto& [right, right_coefficient] : Dim::Terms::expand(b)) {
      Monomial monomial;
      std::merge(left.begin(), left.end(), right.begin(), right.end(), std::back_inserter(monomial));
      int64_t& total = product[monomial];
      if (monomial.size() > kMaxDegree || __builtin_mul_overflow(left_coefficient, right_coefficient, &term) ||
          __builtin_add_overflow(total, term, &total)) {
        return {};
      }
    }
  }
  return Dim::Terms::intern(std::move(product));
}

Dim divide_exactly(Dim a, Dim b) {
  if (a.is_unknown() || b.is_unknown() || b.is(0)) return {};
  if (b.is(1) || b.is(-1)) return a * b;
  if (a.is_known() && b.is_known()) return a.value_ % b.value_ == 0 ? Dim(a.value_ / b.value_) : Dim();

  // Divide by the divisor's last term the terms that allow it; the guess is right if it multiplies back.
  const auto [divisor, scale] = *Dim::Terms::expand(b).rbegin();
  Polynomial guess;
  for (const auto& [monomial, coefficient] : Dim::Terms::expand(a)) {
    if (!std::includes(monomial.begin(), monomial.end(), divisor.begin(), divisor.end())) continue;
    if (coefficient == INT64_MIN) return {};
    Monomial rest;
    std::set_difference(monomial.begin(), monomial.end(), divisor.begin(), divisor.end(), std::back_inserter(rest));
    guess[rest] = coefficient / scale;
  }
  const Dim quotient = Dim::Terms::intern(std::move(guess));
  return quotient * b == a ? quotient : Dim();
}

std::string to_string(Dim dim) {
  if (dim.is_unknown()) return "?";
  if (dim.is_known()) return std::to_string(dim.value_);
  std::string text;
  for (const auto& [monomial, coefficient] : dim.terms_->polynomial) {
    if (coefficient > 0 && !text.empty()) text += '+';
    if (coefficient != 1) text += coefficient == -1 ? "-" : fmt::format("{}*", coefficient);
    for (size_t i = 0; i < monomial.size(); ++i) text += (i > 0 ? "*" : "") + Dim::Terms::label_of(monomial[i]);
  }
  return dim.value_ == 0 ? text : fmt::format("{}{:+}", text, dim.value_);
}

}  // namespace assay
