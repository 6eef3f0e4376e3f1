#include "validate/samples/input_hints.h"

#include <algorithm>
#include <unordered_set>

#include "core/ops/ops.h"

namespace assay {
namespace {

using Purpose = InputHint::Use;
constexpr size_t kMaxValuesFollowed = 256;

int64_t bound_of(Dim length) { return length.is_known() ? length.value() : 0; }

/// The lengths of `count` axes of a shape, from `first` on.
Dims bounds_of(const Shape& shape, int64_t first, Dim count) {
  Dims bounds;
  for (int64_t axis = first; axis < std::ssize(shape.dims()) && axis < first + bound_of(count); ++axis) {
    bounds.push_back(bound_of(shape[axis]));
  }
  return bounds;
}

std::optional<InputHint> hint_from(const Use& use) {
  const Node& node = *use.node;
  if (&node == &node.graph().sink()) return std::nullopt;
  const Shape& data = node.input(0)->shape();
  const bool may_be_negative = !node.attrs.flag("strict");
  if (use.position == 1 && (node.is(op::kGather) || node.is(op::kGatherElements) || node.is(op::kScatterElements))) {
    return InputHint{Purpose::index, {bound_of(data[node.attrs.integer("axis", 0)])}, may_be_negative};
  }
  if (use.position == 1 && (node.is(op::kGatherND) || node.is(op::kScatterNDUpdate))) {
    const Dim depth = node.input(1)->shape()[-1];
    return InputHint{Purpose::index, bounds_of(data, node.attrs.integer("batch_dims", 0), depth), may_be_negative};
  }
  if (use.position == 0 && node.is(op::kSparseToDense)) {
    const Shape& dense = node.output()->shape();
    return InputHint{node.attrs.flag("sorted") ? Purpose::sorted_indices : Purpose::index,
                     bounds_of(dense, 0, std::ssize(dense.dims()))};
  }
  if (use.position == 1 && (node.is(op::kListGet) || node.is(op::kListSet))) return InputHint{Purpose::index};
  if (use.position == 4 && node.is(op::kRecurrent)) return InputHint{Purpose::index, {bound_of(data[0] + 1)}};
  const bool is_compared = node.is(op::kLess) || node.is(op::kLessEqual) || node.is(op::kGreater);
  if ((use.position == 0 && node.is(op::kLoop)) ||
      (is_compared && use.position < 2 && node.input(use.position)->shape().has_rank(0))) {
    return InputHint{Purpose::trip_count};
  }
  if (contains(node.op().needs_values, use.position)) return InputHint{Purpose::length};
  return std::nullopt;
}

/// The values that hold the same numbers as the operand of this use.
Values passed_on(const Use& use) {
  const Node& node = *use.node;
  if (&node == &node.graph().sink()) return {};
  Values values;
  for (const auto& region : node.regions) {
    if (use.position > 0) values.push_back(region->inputs()[use.position - 1]);
  }
  const bool moves = node.op().has(Trait::view) || node.is(op::kIdentity) || node.is(op::kCast) ||
                     node.is(op::kTranspose) || node.is(op::kSlice) || node.is(op::kSplit) || node.is(op::kGather) ||
                     node.is(op::kBroadcast) || node.is(op::kTile);
  // Readers wrap negative indices with a Select.
  const bool chooses = node.is(op::kConcat) || (node.is(op::kSelect) && use.position > 0);
  return (moves && use.position == 0) || chooses ? node.outputs() : values;
}

void merge_into(InputHint& hint, const InputHint& other) {
  if (other.use < hint.use) return;
  if (other.use > hint.use || other.bounds.size() != hint.bounds.size()) {
    hint = other;
    return;
  }
  for (size_t i = 0; i < hint.bounds.size(); ++i) {
    if (other.bounds[i] > 0)
      hint.bounds[i] = hint.bounds[i] > 0 ? std::min(hint.bounds[i], other.bounds[i]) : other.bounds[i];
  }
  hint.may_be_negative &= other.may_be_negative;
}

InputHint hint_for(const Value& input, const Port& port) {
  std::string name = port.name;
  std::transform(name.begin(), name.end(), name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name.find("mask") != std::string::npos) return {Purpose::mask};
  InputHint hint;
  std::vector<const Value*> open{&input};
  std::unordered_set<const Value*> seen{&input};
  while (!open.empty() && seen.size() < kMaxValuesFollowed) {
    const Value* value = open.back();
    open.pop_back();
    for (const Use& use : value->uses()) {
      const std::optional<InputHint> found = is_integer(value->dtype()) ? hint_from(use) : std::nullopt;
      if (found) merge_into(hint, *found);
      for (const Value* next : passed_on(use)) {
        if (seen.insert(next).second) open.push_back(next);
      }
    }
  }
  return hint;
}

}  // namespace

std::vector<InputHint> input_hints(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<InputHint> hints;
  for (size_t i = 0; i < ports.size(); ++i) hints.push_back(hint_for(*graph.inputs()[i], ports[i]));
  return hints;
}

}  // namespace assay
