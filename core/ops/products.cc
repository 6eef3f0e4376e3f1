#include "core/ops/products.h"

#include <algorithm>
#include <cmath>
#include <future>

namespace assay {
namespace {

// Every integer up to these is exact.
constexpr double kExactInFloat = 0x1p24;
constexpr double kExactInDouble = 0x1p52;
// What the operands of a quantized model reach once their zero point is taken off.
constexpr double kQuantizedMagnitude = 255;

double largest_magnitude(const Tensor& tensor) {
  return with_number(tensor.dtype(), [&]<class T>() {
    const T* elements = tensor.data<T>();
    T low = 0, high = 0;
    for (int64_t i = 0; i < tensor.size(); ++i) low = std::min(low, elements[i]), high = std::max(high, elements[i]);
    return std::max(-static_cast<double>(low), static_cast<double>(high));
  });
}

/// The right operand of a product of integers, as floats.
struct FloatWeights {
  FloatWeights(const Tensor& integers, int64_t depth, int64_t step) {
    with_number(integers.dtype(), [&]<class T>() {
      const T* elements = integers.data<T>();
      for (const T* end = elements + integers.size(); elements != end;) {
        std::vector<double> sums(step);
        for (int64_t k = 0; k < depth; ++k) {
          for (double& sum : sums) sum += std::abs(static_cast<double>(*elements++));
        }
        gain = std::max(gain, *std::max_element(sums.begin(), sums.end()));
      }
    });
    floats = integers.cast(gain * kQuantizedMagnitude <= kExactInFloat ? DType::f32 : DType::f64);
  }

  double gain = 1;  ///< No sum exceeds this times the left operand's largest magnitude.
  Tensor floats;
  std::shared_ptr<WeightCache> packed = std::make_shared<WeightCache>();
};

}  // namespace

void check_bias(const Inference& node, Dim length) {
  if (!node.has_input(2)) return;
  node.require_rank(2, 1);
  if (provably_different(node.shape(2)[0], length)) fail("{} must have {} elements", node.describe(2), length);
}

Kernel prepare_through_floats(const Signature& signature, int64_t depth, int64_t step, Kernel fallback) {
  std::shared_ptr<const std::shared_future<std::shared_ptr<const FloatWeights>>> constant;
  if (const Tensor* weight = signature.weight(1)) {
    // Made on first use, since a product of bytes may never need it.
    const auto convert = [integers = *weight, depth, step] {
      return std::make_shared<const FloatWeights>(integers, depth, step);
    };
    constant = signature.packed(1, fmt::format("floats {} {}", depth, step),
                                [&] { return std::async(std::launch::deferred, convert).share(); });
  }
  return [=, op = &signature.op, attrs = signature.attrs, fallback = std::move(fallback)](Inputs in, Outputs out) {
    const auto weights = constant ? constant->get() : std::make_shared<const FloatWeights>(*in[1], depth, step);
    const double bound =
        std::max(largest_magnitude(*in[0]), 1.0) * weights->gain + (in.size() > 2 ? largest_magnitude(*in[2]) : 0);
    if (bound > kExactInDouble) return fallback(in, out);

    const DType dtype = bound > kExactInFloat ? DType::f64 : weights->floats.dtype();
    std::vector<Tensor> operands = {in[0]->cast(dtype),
                                    dtype == weights->floats.dtype() ? weights->floats : in[1]->cast(dtype)};
    if (in.size() > 2) operands.push_back(in[2]->cast(dtype));
    const bool is_packed = constant && dtype == weights->floats.dtype();
    Tensor sums = evaluate(*op, attrs, operands, weights->packed.get(), is_packed ? assay::operands(1) : 0)[0];
    if (bound > kExactInFloat) sums = sums.cast(DType::i64);  // From there, narrowing wraps.
    convert_elements(sums.bytes(), sums.dtype(), out[0]->mutable_bytes(), out[0]->dtype(), sums.size());
  };
}

}  // namespace assay
