#pragma once

#include <optional>
#include <vector>

#include "core/signature.h"

/// What the shape rules of the ops that move elements share.
namespace assay {

inline bool is_positive(Dim dim) { return (dim - 1).is_non_negative(); }

/// The entries of an integer vector (or scalar), each as far as it is known; nothing if their number is unknown.
/// Fails if there are more than `most`.
std::optional<std::vector<Dim>> list_input(const Inference& node, int i, int64_t most);
/// The same for a list that has at most one entry per axis.
std::optional<std::vector<Dim>> per_axis_input(const Inference& node, int i);
/// The shape that an input spells out. Fails on a negative length.
Shape shape_input(const Inference& node, int i);
/// Fails if the input provably has more or fewer elements than one.
void require_one_element(const Inference& node, int i);

/// The position of a text attribute among its `choices`, of which the first is the default.
int choice_of(const Application& node, std::string_view attribute, std::initializer_list<std::string_view> choices);

/// The cost of an op that may leave most of its input untouched.
inline double output_size(const Signature& signature) { return element_count(signature.output_dims()); }

/// Maps each axis onto [0, rank). Fails if one is out of range or repeated.
Dims distinct_axes(Dims axes, int rank);

/// Axes [begin, end) of `dims`, and their product.
template <class T>
std::vector<T> axes_between(const std::vector<T>& dims, size_t begin, size_t end) {
  return {dims.begin() + begin, dims.begin() + end};
}
inline int64_t count_between(const Dims& dims, size_t begin, size_t end) {
  return element_count(std::span(dims).subspan(begin, end - begin));
}

}  // namespace assay
