#include "validate/samples/stacking.h"

#include <algorithm>

namespace assay {
namespace {

Dims without_first(const Dims& dims) { return {dims.begin() + 1, dims.end()}; }

Dims with_rows(Dims dims, int64_t rows) {
  dims[0] = rows;
  return dims;
}

bool has_extra_axis(const StackedArray& array) {
  return array.in_model.has_rank(static_cast<int>(array.dims.size()) - 1);
}

/// The fixed batch size that keeps the model from taking the array whole.
std::optional<int64_t> fixed_batch(const StackedArray& array) {
  if (array.dims.empty() || !array.in_model.has_rank(array.dims.size())) return std::nullopt;
  const Dim batch = array.in_model[0];
  if (!batch.is_known() || batch.is(0) || batch.is(array.dims[0])) return std::nullopt;
  return batch.value();
}

/// The inputs decide. A model that has none, or that states no rank for them, leaves it to the results and the layout.
Split count_samples(std::span<const StackedArray> arrays, Layout layout) {
  const bool has_inputs = std::any_of(arrays.begin(), arrays.end(), [](const auto& array) { return array.is_input; });
  const auto decides = [&](const StackedArray& array) {
    return array.is_input == has_inputs && array.in_model.has_rank();
  };
  for (const StackedArray& array : arrays) {
    if (decides(array) && has_extra_axis(array)) return {Stacking::extra_axis, array.dims[0]};
  }
  for (const StackedArray& array : arrays) {
    const std::optional<int64_t> batch = array.is_input ? fixed_batch(array) : std::nullopt;
    if (!batch) continue;
    if (!array.in_model.accepts(with_rows(array.dims, *batch))) require_fit(array.name, array.in_model, array.dims);
    if (array.dims[0] % *batch != 0) {
      fail("the input '{}' has {} rows, which is no multiple of the model's batch size {}", array.name, array.dims[0],
           *batch);
    }
    return {Stacking::batches, array.dims[0] / *batch};
  }
  if (std::none_of(arrays.begin(), arrays.end(), decides) && has_sample_axis(arrays, layout)) {
    return {Stacking::extra_axis, arrays[0].dims[0]};
  }
  return {};
}

Share share_of(const StackedArray& array, const Split& split) {
  const int64_t rows = array.dims.empty() ? -1 : array.dims[0];
  // A result follows the inputs, not the model's own rank: that may be the very fault to find.
  const bool follows_split = !array.is_input || !array.in_model.has_rank();
  if (has_extra_axis(array) || (follows_split && split.stacking == Stacking::extra_axis)) {
    if (rows == split.samples) return {without_first(array.dims), 1};
  }
  if (rows >= 0 && rows % split.samples == 0 && (!follows_split || split.stacking == Stacking::batches)) {
    const Dims batch = with_rows(array.dims, rows / split.samples);
    if (follows_split || array.in_model.accepts(batch)) return {batch, batch[0]};
  }
  if (!follows_split && array.in_model.accepts(array.dims)) return {array.dims, std::nullopt};
  fail("'{}' has the shape {}, whose first axis does not hold the {} samples of the other stacked tensors", array.name,
       to_string(array.dims), split.samples);
}

std::string order_hint(const Shape& input, const Dims& dims) {
  constexpr int kImageAxes = 3;
  if (dims.size() < kImageAxes || !input.has_rank() || input.rank() < kImageAxes) return "";
  const Shape image(std::vector<Dim>(input.dims().end() - kImageAxes, input.dims().end()));
  const int64_t* last = &dims.back() - 2;
  if (image.accepts({last, kImageAxes})) return "";
  if (image.accepts(Dims{last[2], last[0], last[1]})) return ": the data looks like NHWC, and the model takes NCHW";
  if (image.accepts(Dims{last[1], last[2], last[0]})) return ": the data looks like NCHW, and the model takes NHWC";
  return "";
}

}  // namespace

bool has_sample_axis(std::span<const StackedArray> arrays, Layout layout) {
  const auto has_common_rows = [&](const StackedArray& array) {
    return !array.dims.empty() && array.dims[0] == arrays[0].dims[0];
  };
  return layout == Layout::stacked && !arrays.empty() && std::all_of(arrays.begin(), arrays.end(), has_common_rows);
}

Split split_into_samples(std::span<const StackedArray> arrays, Layout layout) {
  Split split = count_samples(arrays, layout);
  if (split.samples == 0) fail("the stacked tensors hold no sample");
  if (split.stacking == Stacking::none) return split;
  for (const StackedArray& array : arrays) {
    const Share& share = split.shares.emplace_back(share_of(array, split));
    if (array.is_input) require_fit(array.name, array.in_model, share.dims);
  }
  return split;
}

void require_fit(const std::string& name, const Shape& input, const Dims& dims) {
  if (input.accepts(dims)) return;
  fail("the input '{}' takes the shape {}, but the stored tensor has {}{}", name, input, to_string(dims),
       order_hint(input, dims));
}

}  // namespace assay
