// Every call draws fresh numbers. No framework's stream is imitated, so they cannot be compared with a reference.
#include <atomic>
#include <cmath>
#include <random>

#include "core/ops/ops.h"
#include "core/ops/shape_rules.h"

namespace assay {
namespace {

void infer_random(Inference& node) {
  const DType dtype = node.attrs.dtype("dtype");
  if (!is_float(dtype)) fail("random numbers must have a floating-point type, not {}", dtype);
  node.add_output(dtype, shape_input(node, 0));
}

template <class Draw>
void fill_randomly(Tensor& tensor, Draw draw) {
  static std::atomic<uint64_t> calls = 0;
  std::mt19937_64 bits(calls++);
  const size_t width = size_of(tensor.dtype());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = draw(bits);
    convert_elements(&value, DType::f64, tensor.mutable_bytes() + i * width, tensor.dtype(), 1);
  }
}

// With no more digits than the type holds, rounding cannot reach 1.
Kernel prepare_uniform(const Signature& signature) {
  const DType dtype = signature.output_dtype();
  const int digits = dtype == DType::f64 ? 53 : dtype == DType::f32 ? 24 : dtype == DType::f16 ? 11 : 8;
  return [digits, unit = std::ldexp(1.0, -digits)](Inputs, Outputs out) {
    fill_randomly(*out[0], [&](std::mt19937_64& bits) { return static_cast<double>(bits() >> (64 - digits)) * unit; });
  };
}

Kernel prepare_normal(const Signature& /*signature*/) {
  return [](Inputs, Outputs out) { fill_randomly(*out[0], std::normal_distribution<double>()); };
}

constexpr OpDef random_op(std::string_view name, Kernel (*prepare)(const Signature&)) {
  return {.name = name,
          .inputs = "shape",
          .attributes = "dtype",
          .traits = Trait::random,
          .needs_values = operands(0),
          .infer = infer_random,
          .prepare = prepare};
}

}  // namespace

constinit const OpDef op::kRandomUniform = random_op("RandomUniform", prepare_uniform);
constinit const OpDef op::kRandomNormal = random_op("RandomNormal", prepare_normal);

}  // namespace assay
