#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/inference.h"

namespace assay {

/// What kernels derive from constants (packed weights), made once and shared by the plans of all input shapes.
class WeightCache {
 public:
  WeightCache();
  ~WeightCache();
  /// Thread-safe. `weight` is identified by its address, type and shape, and is kept alive.
  std::shared_ptr<const void> get(const Tensor& weight, const std::string& key,
                                  FunctionRef<std::shared_ptr<const void>()> make);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// What `OpDef::prepare` sees: an application whose input shapes are all numbers, and that `infer` has accepted.
class Signature : public Application {
 public:
  Signature(const OpDef& op, const Attributes& attrs, std::span<const Fact* const> inputs,
            std::span<const Fact> outputs, WeightCache* weights = nullptr)
      : Application(op, attrs, inputs), outputs(outputs), weights(weights) {}

  Dims dims(int i) const { return shape(i).static_dims(); }
  /// The elements of an input that is in the op's `needs_values`.
  Dims ints(int i) const { return input(i).known.to_vector<int64_t>(); }
  DType output_dtype(int i = 0) const { return outputs[i].dtype(); }
  Dims output_dims(int i = 0) const { return outputs[i].shape().static_dims(); }

  /// The value of an input if it is the same in every call of the kernel, so that it is worth packing; else null.
  const Tensor* weight(int i) const { return input(i).known ? &input(i).known : nullptr; }
  /// `make()`, computed once per weight and key for a whole program. Requires `weight(i)`.
  template <class Make>
  auto packed(int i, const std::string& key, const Make& make) const {
    using Result = const decltype(make());
    const auto shared = [&]() -> std::shared_ptr<const void> { return std::make_shared<Result>(make()); };
    return std::static_pointer_cast<Result>(weights ? weights->get(*weight(i), key, shared) : shared());
  }

  std::span<const Fact> outputs;
  WeightCache* weights;
};

/// The op's kernel, with narrow types widened around it if the op asks for that. Not for ops with regions.
/// When every output is static and empty, the op's `prepare` is not called.
Kernel prepare_kernel(const Signature& signature);

/// Estimated floating-point operations of one run.
double estimate_flops(const Signature& signature);

/// Prepares the op, allocates its outputs and runs it.
std::vector<Tensor> run_once(const Signature& signature, Inputs inputs);

/// Infers, prepares and runs one op that has no regions. Views share the input's elements.
/// The inputs in `constants` are packed through `weights`.
std::vector<Tensor> evaluate(const OpDef& op, const Attributes& attrs, std::span<const Tensor> inputs,
                             WeightCache* weights = nullptr, OperandSet constants = 0);
/// The same for an op with one output.
Tensor compute(const OpDef& op, std::initializer_list<Tensor> inputs, const Attributes& attrs = {});

/// Calls `work.template operator()<T>()` with float or double, and fails for other types.
template <class Work>
decltype(auto) with_float(DType dtype, Work&& work) {
  if (dtype == DType::f32) return work.template operator()<float>();
  if (dtype != DType::f64) fail("elements of type {} are not supported here", dtype);
  return work.template operator()<double>();
}

/// The same for the five types that a widening op computes in.
template <class Work>
decltype(auto) with_number(DType dtype, Work&& work) {
  if (dtype == DType::i32) return work.template operator()<int32_t>();
  if (dtype == DType::i64) return work.template operator()<int64_t>();
  if (dtype == DType::u64) return work.template operator()<uint64_t>();
  return with_float(dtype, work);
}

/// The same with the unsigned integer of the element's width, for ops that only move bits.
template <class Work>
decltype(auto) with_word(DType dtype, Work&& work) {
  if (size_of(dtype) == 1) return work.template operator()<uint8_t>();
  if (size_of(dtype) == 2) return work.template operator()<uint16_t>();
  if (size_of(dtype) == 4) return work.template operator()<uint32_t>();
  return work.template operator()<uint64_t>();
}

}  // namespace assay
