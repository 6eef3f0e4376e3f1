#include "core/ops/shape_rules.h"

#include <algorithm>

#include "core/limits.h"

namespace assay {

std::optional<std::vector<Dim>> list_input(const Inference& node, int i, int64_t most) {
  node.require_integer(i);
  if (node.shape(i).dims().size() > 1) fail("{} must be a vector", node.describe(i));
  if (!node.shape(i).is_static()) return std::nullopt;
  const int64_t count = node.shape(i).element_count().value();
  if (count > most) fail("{} may have at most {} entries", node.describe(i), most);
  if (const std::optional<Dims> known = node.input(i).ints()) return std::vector<Dim>(known->begin(), known->end());
  return node.input(i).elements().value_or(std::vector<Dim>(count));
}

std::optional<std::vector<Dim>> per_axis_input(const Inference& node, int i) {
  return list_input(node, i, limits::kRank);
}

Shape shape_input(const Inference& node, int i) {
  std::optional<std::vector<Dim>> lengths = per_axis_input(node, i);
  if (!lengths) return {};
  for (const Dim length : *lengths) {
    if (length.is_known() && length.value() < 0) fail("{} holds the negative length {}", node.describe(i), length);
  }
  return std::move(*lengths);
}

void require_one_element(const Inference& node, int i) {
  if (provably_different(node.shape(i).element_count(), 1)) fail("{} must have one element", node.describe(i));
}

int choice_of(const Application& node, std::string_view attribute, std::initializer_list<std::string_view> choices) {
  const std::string_view text = node.attrs.text(attribute, *choices.begin());
  const auto* found = std::ranges::find(choices, text);
  if (found == choices.end()) fail("there is no {} '{}'", attribute, text);
  return found - choices.begin();
}

Dims distinct_axes(Dims axes, int rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = normalize_axis(axis, rank);
    if (seen[axis]) fail("axis {} is given twice", axis);
    seen[axis] = true;
  }
  return axes;
}

}  // namespace assay
