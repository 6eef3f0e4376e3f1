#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "validate/samples/dataset.h"

/// How arrays that may hold many samples are cut into samples.
namespace assay {

/// A stored array, beside the shape that the model has for it.
struct StackedArray {
  std::string name;
  Dims dims;
  Shape in_model;
  bool is_input = false;
};

/// What one sample gets of an array.
struct Share {
  Dims dims;
  std::optional<int64_t> rows;  ///< Of the first axis. Without a number, every sample gets the whole array.
};

struct Split {
  Stacking stacking = Stacking::none;
  int64_t samples = 1;
  std::vector<Share> shares;  ///< One per array, unless the stacking is `none`.
};

/// Whether the layout alone makes samples of the first axis, as it must for a model that states no ranks.
bool has_sample_axis(std::span<const StackedArray> arrays, Layout layout);

/// Fails if the arrays disagree on the number of samples.
Split split_into_samples(std::span<const StackedArray> arrays, Layout layout);

/// Fails, with a hint where the axes are merely in another order, unless the input accepts `dims`.
void require_fit(const std::string& name, const Shape& input, const Dims& dims);

}  // namespace assay
