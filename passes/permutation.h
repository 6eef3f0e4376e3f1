#pragma once

#include <optional>
#include <vector>

#include "core/graph.h"
#include "core/ops/ops.h"

namespace assay {

/// `items[order[0]], items[order[1]], ...`
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Dims& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int64_t position : order) result.push_back(items[position]);
  return result;
}

inline Dims inverted(const Dims& permutation) {
  Dims inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse[permutation[i]] = i;
  return inverse;
}

/// The permutation, with no negative axis, if `value` comes from a Transpose that fits its input.
inline std::optional<Dims> permutation_of(const Value* value) {
  const Node* transpose = value->producer_if(op::kTranspose);
  if (transpose == nullptr || !value->shape().has_rank()) return std::nullopt;
  Dims permutation = transpose->attrs.integers("perm");
  for (int64_t& axis : permutation) axis = normalize_axis(axis, value->rank());
  return permutation;
}

}  // namespace assay
