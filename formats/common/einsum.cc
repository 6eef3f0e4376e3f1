#include <algorithm>
#include <cctype>
#include <string>

#include "formats/common/composites.h"

namespace assay::composite {
namespace {

/// One character per axis. The axes of an ellipsis get the codes 1, 2, ... from the right, which are no letters.
using Labels = std::string;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

template <class Keep>
Labels those_of(Labels labels, Keep keep) {
  std::erase_if(labels, [&](char label) { return !keep(label); });
  return labels;
}

Labels ellipsis_labels(int64_t count) {
  Labels labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

Labels parse_labels(std::string text, int64_t ellipsis_rank) {
  const size_t ellipsis = text.find("...");
  if (ellipsis != text.npos) text.erase(ellipsis, 3);
  if (!std::all_of(text.begin(), text.end(), [](unsigned char c) { return std::isalpha(c) != 0; })) {
    fail("'{}' is not a term of letters and at most one ellipsis", text);
  }
  return ellipsis == text.npos ? text : text.insert(ellipsis, ellipsis_labels(ellipsis_rank));
}

struct Term {
  Dims axes_of(const Labels& wanted) const {
    Dims axes;
    for (const char label : wanted) axes.push_back(static_cast<int64_t>(labels.find(label)));
    return axes;
  }
  Expr arranged(const Labels& order) const { return value.transpose(axes_of(order)); }
  Value* lengths(const Labels& wanted) const { return value.builder().dims_of(value, axes_of(wanted)); }
  Value* count(const Labels& wanted) const { return value.like(lengths(wanted)).reduce(op::kReduceProd, {0}, false); }

  void sum_over(const Labels& summed) {
    if (summed.empty()) return;
    value = value.reduce(op::kReduceSum, axes_of(summed), false);
    labels = those_of(labels, [&](char label) { return !has(summed, label); });
  }

  Expr value;
  Labels labels;
};

/// Leaves one axis for each label.
void take_diagonals(Term& term) {
  Builder& b = term.value.builder();
  for (size_t first = 0; first < term.labels.size();) {
    const char label = term.labels[first];
    const size_t second = term.labels.find(label, first + 1);
    if (second == Labels::npos) {
      ++first;
      continue;
    }
    // With the two axes in front, the diagonal is the positions (0, 0), (1, 1) and so on.
    const Expr paired(b, move_axis(b, move_axis(b, term.value, first, 0), second, 1));
    if (provably_different(paired->shape()[0], paired->shape()[1])) fail("the axes '{}' differ in length", label);
    const Expr positions = paired.like(iota(b, paired.dim(0))).unsqueeze({1});
    term.value = paired.apply(op::kGatherND, {b.concat({positions, positions}, 1)});
    term.labels = label + term.labels.erase(second, 1).erase(first, 1);
    first = 0;
  }
}

/// The product of two terms, summed over the shared labels that are not `needed`.
Term contract(Term left, Term right, const Labels& needed) {
  Builder& b = left.value.builder();
  const auto is_summed = [&](char label) { return has(right.labels, label) && !has(needed, label); };
  // A length of 1 broadcasts, which the inner axis of a matrix product cannot.
  const Labels broadcast = those_of(left.labels, [&](char label) {
    return is_summed(label) &&
           (left.value->shape()[left.labels.find(label)].is(1) || right.value->shape()[right.labels.find(label)].is(1));
  });
  left.sum_over(broadcast);
  right.sum_over(broadcast);

  const Labels inner = those_of(left.labels, is_summed);
  const Labels batch =
      those_of(left.labels, [&](char label) { return has(right.labels, label) && has(needed, label); });
  const Labels rows = those_of(left.labels, [&](char label) { return !has(right.labels, label); });
  const Labels columns = those_of(right.labels, [&](char label) { return !has(left.labels, label); });
  const auto as_matrices = [&](const Term& term, const Labels& first, const Labels& second) {
    const Expr ordered = term.arranged(batch + first + second);
    if (first.size() == 1 && second.size() == 1) return ordered;
    return ordered.reshape_to(join_dims(b, {term.lengths(batch), term.count(first), term.count(second)}));
  };
  Expr product = as_matrices(left, rows, inner)
                     .apply(inner.empty() ? op::kMul : op::kMatMul, {as_matrices(right, inner, columns)});
  if (rows.size() != 1 || columns.size() != 1) {
    Value* batch_lengths = b.dims_of(product, axis_range(0, std::ssize(batch)));
    product = product.reshape_to(join_dims(b, {batch_lengths, left.lengths(rows), right.lengths(columns)}));
  }
  return {product, batch + rows + columns};
}

std::vector<Term> parse_terms(Builder& b, const std::string& text, const Values& operands) {
  if (std::count(text.begin(), text.end(), ',') + 1 != std::ssize(operands)) {
    fail("the number of terms is not that of the {} operands", operands.size());
  }
  std::vector<Term> terms;
  size_t begin = 0;
  for (Value* operand : operands) {
    const std::string term = text.substr(begin, text.find(',', begin) - begin);
    begin += term.size() + 1;
    terms.push_back({{b, operand}, parse_labels(term, operand->rank() - (std::ssize(term) - 3))});
    if (std::ssize(terms.back().labels) != operand->rank()) fail("'{}' does not fit {}", term, operand->type());
  }
  return terms;
}

/// `given` is what follows the arrow, if there is one.
Labels output_labels(const std::vector<Term>& terms, const std::optional<std::string>& given) {
  Labels all;
  for (const Term& term : terms) all += term.labels;
  std::sort(all.begin(), all.end());
  const Labels unnamed = those_of(all, [](char label) { return label < 'A'; });
  const int64_t ellipsis_rank = unnamed.empty() ? 0 : unnamed.back();
  if (!given) {
    return ellipsis_labels(ellipsis_rank) +
           those_of(all, [&](char label) { return label >= 'A' && all.find(label) == all.rfind(label); });
  }
  Labels output = parse_labels(*given, ellipsis_rank);
  for (const char label : output) {
    if (!has(all, label) || output.find(label) != output.rfind(label)) fail("the output cannot have '{}'", label);
  }
  return output;
}

Value* evaluate_equation(Builder& b, std::string equation, const Values& operands) {
  constexpr size_t kMaxOperands = 256;
  if (operands.size() > kMaxOperands) fail("more than {} operands are not supported", kMaxOperands);
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::vector<Term> terms = parse_terms(b, equation.substr(0, arrow), operands);
  const Labels output =
      output_labels(terms, arrow == equation.npos ? std::nullopt : std::optional(equation.substr(arrow + 2)));

  std::optional<Term> result;
  for (size_t i = 0; i < terms.size(); ++i) {
    Labels needed = output;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    Term& term = terms[i];
    take_diagonals(term);
    term.sum_over(those_of(term.labels,
                           [&](char label) { return !has(needed, label) && !(result && has(result->labels, label)); }));
    result = result ? contract(*result, term, needed) : term;
  }
  return result.value().arranged(output);
}

}  // namespace

Value* einsum(Builder& b, std::string_view equation, const Values& operands) {
  return within([&] { return fmt::format("in the equation '{}'", equation); },
                [&] { return evaluate_equation(b, std::string(equation), operands); });
}

}  // namespace assay::composite
