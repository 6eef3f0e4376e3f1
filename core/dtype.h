#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "core/error.h"

namespace assay {

enum class DType : uint8_t { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64 };
inline constexpr int kDTypeCount = 13;

constexpr size_t size_of(DType dtype) {
  constexpr uint8_t kSizes[kDTypeCount] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}
constexpr bool is_float(DType dtype) { return dtype >= DType::f16; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::i8 && dtype <= DType::i64; }
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::u8 && dtype <= DType::u64; }
constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned(dtype); }

/// "bool", "i64", "f32" and so on.
std::string to_string(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

/// The element type that the C++ type `T` stores. f16 and bf16 have none: see `convert_elements`.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) return DType::boolean;
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  constexpr int kWidth = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? DType::i8 : DType::u8) + kWidth);
}

/// Converts `count` elements, at any alignment, rounding once. Integers wrap. Floats become integers by truncation
/// (to i32 and wider: saturating, NaN as 0; to narrower types: through i32, then wrapping). Non-zero is true.
void convert_elements(const void* from, DType from_type, void* to, DType to_type, int64_t count);

}  // namespace assay

template <>
struct fmt::formatter<assay::DType> : assay::FormatAsString {};
