#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/model.h"

/// The text IR, which docs/text-ir.md describes. By hand:
///
///   graph(%x: f32[batch,4], %n: i64[] = 3) {               # `= 3` is the input's default
///     %w = random(1):f32[4,4]                              # seeded, in [-1, 1); also 0:f32[4,4] and [[1,2],[3,4]]:f32
///     %a, %b = Split(%x, [1, 3]; axis=1)                   # untyped literals are i64, f32 or bool
///     %y = MatMul(%x, %w; transpose_b=1) -> f32[batch,4] names("y:0") from("dense", "Gemm")
///     %last, %all = Loop(%n, true, %y; carried=1, sliced=0) (%i: i64[], %h: f32[?,4]) {
///       %next = Tanh(MatMul(%h, %w))                       # calls nest, and outer values are captured
///       return true, %next, %next
///     }
///     %z = If(Less(%n, 2)) () { return %a } () { return Neg(%a) }
///     return %last, %z port("result")                      # a port is otherwise named after its label
///   }
namespace assay {

/// Lossless for constants, names, origins, ports, defaults and regions.
std::string to_text(const Model& model);
/// The same with no ports and no version line, for messages and for comparing graphs: equal graphs whose nodes were
/// made in one order print alike.
std::string to_text(const Graph& graph);

enum class Labels : uint8_t {
  local,  ///< A `%label` means nothing outside the text.
  names,  ///< It also names its value, and its node, where the text gives no `names(...)` or `from(...)`.
};

/// Fails with the line and column.
Model parse_model(std::string_view text, Labels labels = Labels::local);

/// A literal such as "3", "true", "[[1, 2], [3, 4]]:f32" or "random(7):f32[2,3]". One that states no element type
/// gets `dtype`; without that, i64, f32 or bool, as it is written. Fails if a number does not fit.
Tensor parse_tensor(std::string_view text, std::optional<DType> dtype = std::nullopt);
/// The literal that `parse_tensor` reads back to the same bits.
std::string to_text(const Tensor& tensor);

}  // namespace assay
