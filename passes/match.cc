#include "passes/match.h"

#include <algorithm>
#include <cmath>

namespace assay {

std::optional<double> uniform_number(const Value* value) {
  const Tensor* tensor = value->known();
  if (tensor == nullptr || tensor->is_list() || tensor->size() == 0) return std::nullopt;
  const size_t width = size_of(tensor->dtype());
  if (std::memcmp(tensor->bytes(), tensor->bytes() + width, tensor->byte_size() - width) != 0) return std::nullopt;
  return tensor->at<double>(0);
}

bool is_all(const Value* value, double number) {
  const std::optional<double> found = uniform_number(value);
  return found == number && std::signbit(*found) == std::signbit(number);
}

std::optional<double> scalar_operand(const Node& node, int position) {
  const Tensor* tensor = node.input(position)->known();
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  const Shape& other = node.input(position == 0 ? 1 : 0)->shape();
  return tensor->rank() <= std::ssize(other.dims()) ? std::optional(tensor->at<double>(0)) : std::nullopt;
}

bool same_value(const Value* a, const Value* b) {
  if (a == b) return true;
  if (a->known() && b->known()) return identical(*a->known(), *b->known());
  return a->type() == b->type() && !a->fact.partial.empty() &&
         std::ranges::equal(a->fact.partial, b->fact.partial, [](Dim x, Dim y) { return provably_equal(x, y); });
}

bool broadcasts_into(const Shape& operand, const Shape& shape) {
  if (!operand.has_rank() || operand.dims().size() > shape.dims().size()) return false;
  return std::equal(operand.dims().rbegin(), operand.dims().rend(), shape.dims().rbegin(),
                    [](Dim from, Dim to) { return from.is(1) || provably_equal(from, to); });
}

Value* other_input(const Node& node, const Value* operand) { return node.input(node.input(0) == operand ? 1 : 0); }

std::optional<Dims> known_axes(const Value* value, int rank) {
  std::optional<Dims> axes = value->fact.ints();
  if (!axes) return std::nullopt;
  for (int64_t& axis : *axes) axis = normalize_axis(axis, rank);
  return axes;
}

Value* reshape_by_constant(Builder& builder, Value* x, std::span<const Dim> lengths) {
  const std::vector<Dim>& own = x->shape().dims();
  const auto is_positive = [](Dim length) { return length.is_known() && length.value() > 0; };
  // A -1 is ambiguous beside a length that may be 0.
  const bool one_is_open = std::ranges::count_if(lengths, is_positive) + 1 == std::ssize(lengths);
  Dims target;
  bool copies = false, has_zero = false;
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i].is_known()) {
      target.push_back(lengths[i].value());
      has_zero |= lengths[i].is(0);
    } else if (one_is_open) {
      target.push_back(-1);
    } else if (i < own.size() && provably_equal(lengths[i], own[i])) {
      target.push_back(0);
      copies = true;
    } else {
      return nullptr;
    }
  }
  if (copies && has_zero) return nullptr;
  return builder.add(op::kReshape, {x, builder.i64s(target)},
                     copies ? Attributes{{"zero_copies", true}} : Attributes{});
}

}  // namespace assay
