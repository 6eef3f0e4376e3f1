#pragma once

#include <array>
#include <cstring>
#include <type_traits>

#include "core/kernels/row_kernel.h"
#include "core/ops/ops.h"
#include "core/signature.h"

/// What the families of elementwise ops share.
namespace assay {

/// Runs the op's `row` over its broadcast inputs.
Kernel prepare_elementwise(const Signature& signature);

/// Rules for inputs that share a type, which the output has too: a float, or anything but a boolean.
void infer_float_map(Inference& node);
void infer_number_map(Inference& node);
/// The element type that all inputs must share.
DType shared_dtype(const Inference& node);

constexpr OpDef elementwise_op(std::string_view name, std::string_view inputs, Trait traits, void (*infer)(Inference&),
                               RowKernel (*row)(const Signature&), std::string_view attributes = {}) {
  return {.name = name,
          .inputs = inputs,
          .attributes = attributes,
          .traits = traits | Trait::elementwise | Trait::widens,
          .infer = infer,
          .prepare = prepare_elementwise,
          .row = row};
}

/// Calls `work.template operator()<T>()` with the integer type that a widening op computes in.
template <class Work>
decltype(auto) with_integer(DType dtype, Work&& work) {
  if (dtype == DType::i32) return work.template operator()<int32_t>();
  if (dtype == DType::i64) return work.template operator()<int64_t>();
  if (dtype != DType::u64) fail("elements of type {} are not supported here", dtype);
  return work.template operator()<uint64_t>();
}

/// Integer arithmetic is done in this type, where overflow wraps.
template <class T>
constexpr auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(value);
  } else {
    return value;
  }
}

namespace detail {

// Loops of this fixed length are what the compiler vectorises.
inline constexpr int64_t kChunk = 16;
template <class T>
using Chunk = std::array<T, kChunk>;

template <class T>
class ChunkReader {
 public:
  void open(const void* data, bool is_scalar) {
    data_ = static_cast<const std::byte*>(data);
    if (!is_scalar) return;
    spread_.fill((*this)[0]);
    data_ = reinterpret_cast<const std::byte*>(spread_.data());
    step_ = 0;
  }
  T operator[](int64_t i) const {
    T value;
    std::memcpy(&value, data_ + i * sizeof(T), sizeof(T));
    return value;
  }
  /// A copy, which the compiler knows to overlap nothing.
  Chunk<T> take() {
    Chunk<T> chunk;
    std::memcpy(chunk.data(), data_, sizeof(chunk));
    data_ += step_;
    return chunk;
  }

 private:
  const std::byte* data_;
  size_t step_ = kChunk * sizeof(T);
  Chunk<T> spread_;
};

template <class Function, class Out, class... In>
void map_chunk(Out* __restrict results, const Chunk<In>&... chunks) {
  for (int64_t i = 0; i < kChunk; ++i) results[i] = static_cast<Out>(Function()(chunks[i]...));
}

template <class Function, class Out, class... In>
void scalar_loop(const RowKernel& /*kernel*/, const void* const* inputs, OperandSet scalars, void* output,
                 int64_t count) {
  const auto run = [&](ChunkReader<In>... readers) {
    int position = 0;
    ((readers.open(inputs[position], (scalars >> position & 1) != 0), ++position), ...);
    Out* results = static_cast<Out*>(output);
    for (; count >= kChunk; count -= kChunk, results += kChunk) map_chunk<Function>(results, readers.take()...);
    for (int64_t i = 0; i < count; ++i) results[i] = static_cast<Out>(Function()(readers[i]...));
  };
  run(ChunkReader<In>()...);
}

}  // namespace detail

/// The row kernel that applies a function without state to each element. Booleans are `uint8_t` here.
template <class Out, class... In, class Function>
RowKernel scalar_row(Function /*function*/, double nanoseconds = 0.3) {
  return {detail::scalar_loop<Function, Out, In...>, nanoseconds};
}

/// The same for a function of `kInputs` values of the result's type.
template <class T, int kInputs, class Function>
RowKernel uniform_row(Function function, double nanoseconds = 0.3) {
  if constexpr (kInputs == 1) {
    return scalar_row<T, T>(function, nanoseconds);
  } else if constexpr (kInputs == 2) {
    return scalar_row<T, T, T>(function, nanoseconds);
  } else {
    return scalar_row<T, T, T, T>(function, nanoseconds);
  }
}

/// An `OpDef::row` that applies `Function` to integers.
template <int kInputs, class Function>
RowKernel integer_row(const Signature& signature) {
  return with_integer(signature.dtype(0), []<class T>() { return uniform_row<T, kInputs>(Function()); });
}

}  // namespace assay
