#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "core/tensor.h"

namespace assay {

class Inference;
class Signature;
struct RowKernel;

using Inputs = std::span<const Tensor* const>;
using Outputs = std::span<Tensor* const>;

/// An op prepared for one signature. Many threads may call it at once. Outputs of static shape arrive allocated and
/// uninitialized, and never overlap an input; the kernel assigns the others (lists, shapes that depend on the data).
/// It must not keep or return an input that does not own its elements.
using Kernel = std::function<void(Inputs, Outputs)>;

enum class Trait : uint32_t {
  none = 0,
  elementwise = 1 << 0,  ///< Each output element comes from the same position of the broadcast inputs.
  view = 1 << 1,         ///< The output is the first input's bytes under another shape. It needs no kernel.
  commutative = 1 << 2,
  random = 1 << 3,   ///< Never folded or merged.
  effect = 1 << 4,   ///< Runs even if nothing uses it.
  widens = 1 << 5,   ///< `prepare` sees f16 and bf16 as f32, 8 and 16-bit integers as i32, and u32 as i64.
  rounds = 1 << 6,   ///< A float result is rounded; without this trait it is exact.
  sums = 1 << 7,     ///< It is a sum of products of its float inputs, so the order of the terms matters.
  decides = 1 << 8,  ///< The result jumps when a float input crosses a boundary.
};
constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}

/// A set of input positions. `kAllOperands` also covers positions past 31.
using OperandSet = uint32_t;
inline constexpr OperandSet kAllOperands = ~OperandSet{0};
template <class... Positions>
constexpr OperandSet operands(Positions... positions) {
  return ((OperandSet{1} << positions) | ...);
}
constexpr bool contains(OperandSet set, size_t position) {
  return set == kAllOperands || (position < 32 && (set >> position & 1) != 0);
}

/// The whole definition of an op. `core/ops/ops.def` lists them all.
struct OpDef {
  std::string_view name;
  /// Input names, separated by spaces. Trailing ones may end in "?" (optional); the last in "..." (any number).
  std::string_view inputs;
  /// The attribute names that a node may have, separated by spaces.
  std::string_view attributes;
  Trait traits = Trait::none;
  /// The inputs whose values, not just shapes, decide the output's shape or the kernel. In `prepare` they are known.
  OperandSet needs_values = 0;
  /// The only type and shape rule: it sees symbolic dims at import, and numbers when a plan is made.
  void (*infer)(Inference&) = nullptr;
  /// Folding and inference both run this. Views have none, nor do ops with regions.
  Kernel (*prepare)(const Signature&) = nullptr;
  /// The innermost loop of an elementwise op, so that chains of them can be fused.
  RowKernel (*row)(const Signature&) = nullptr;
  /// Floating-point operations of one run, if that is not about one per element touched.
  double (*flops)(const Signature&) = nullptr;

  constexpr bool has(Trait trait) const { return (static_cast<uint32_t>(traits) & static_cast<uint32_t>(trait)) != 0; }
  /// The name of the input at `position`, for messages.
  std::string_view input_name(size_t position) const;
  bool accepts_input_count(size_t count) const;
  /// The entry of `attributes` that equals `name`; empty if there is none.
  std::string_view find_attribute(std::string_view name) const;
};

/// Null if there is none.
const OpDef* find_op(std::string_view name);

}  // namespace assay
