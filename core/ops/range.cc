#include <algorithm>
#include <cmath>

#include "core/limits.h"
#include "core/ops/ops.h"
#include "core/ops/shape_rules.h"

namespace assay {
namespace {

__int128 wide_integer(const Tensor& scalar) {
  if (is_unsigned(scalar.dtype())) return scalar.item<uint64_t>();
  return scalar.item<int64_t>();
}

int64_t known_length(const Tensor& start, const Tensor& limit, const Tensor& step) {
  double length;
  if (is_float(start.dtype())) {
    length = std::ceil((limit.item<double>() - start.item<double>()) / step.item<double>());
  } else {
    const __int128 stride = wide_integer(step), distance = wide_integer(limit) - wide_integer(start);
    const __int128 steps = (distance + stride - (stride > 0 ? 1 : -1)) / stride;
    length = static_cast<double>(steps);
  }
  if (!(length <= limits::kTensorBytes)) fail("a range cannot have {} elements", length);
  return static_cast<int64_t>(std::max(length, 0.0));
}

Dim range_length(const Inference& node) {
  const Fact &start = node.input(0), &limit = node.input(1), &step = node.input(2);
  if (step.known && step.known.item<double>() == 0) fail("the step of a range must not be 0");
  if (start.known && limit.known && step.known) return known_length(start.known, limit.known, step.known);
  if (!is_signed_integer(node.dtype(0)) || !step.known) return Dim::unknown();
  const Dim length = divide_exactly(limit.element() - start.element(), step.element());
  return length.is_non_negative() ? length : Dim::unknown();
}

void infer_range(Inference& node) {
  const DType dtype = node.common_dtype({0, 1, 2});
  if (dtype == DType::boolean) fail("{} must be a number", node.describe(0));
  for (int i = 0; i < 3; ++i) require_one_element(node, i);
  node.add_output(dtype, Shape::of({range_length(node)}));
}

// Each element is computed afresh in the widest type of its kind, so errors do not add up along the range.
template <class Wide>
void fill_range(Inputs inputs, Outputs outputs) {
  constexpr int64_t kBlock = 512;
  const Wide start = inputs[0]->item<Wide>(), step = inputs[2]->item<Wide>();
  Tensor& result = *outputs[0];
  for (int64_t first = 0; first < result.size(); first += kBlock) {
    Wide block[kBlock];
    const int64_t count = std::min(kBlock, result.size() - first);
    for (int64_t i = 0; i < count; ++i) block[i] = start + static_cast<Wide>(first + i) * step;
    convert_elements(block, dtype_of<Wide>(), result.mutable_bytes() + first * size_of(result.dtype()), result.dtype(),
                     count);
  }
}

Kernel prepare_range(const Signature& signature) {
  return is_float(signature.dtype(0)) ? fill_range<double> : fill_range<uint64_t>;
}

}  // namespace

constinit const OpDef op::kRange{
    .name = "Range",
    .inputs = "start limit step",
    .traits = Trait::rounds,
    .needs_values = operands(0, 1, 2),
    .infer = infer_range,
    .prepare = prepare_range,
};

}  // namespace assay
