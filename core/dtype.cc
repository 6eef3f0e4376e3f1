#include "core/dtype.h"

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <tuple>

namespace assay {
namespace {

constexpr std::string_view kNames[kDTypeCount] = {"bool", "i8",  "i16", "i32",  "i64", "u8", "u16",
                                                  "u32",  "u64", "f16", "bf16", "f32", "f64"};

// A file may hold any byte for a boolean, which C++'s bool does not allow.
enum class Boolean : uint8_t {};

using Storage = std::tuple<Boolean, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
                           Eigen::half, Eigen::bfloat16, float, double>;

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Eigen::half> || std::is_same_v<T, Eigen::bfloat16>;

// Rounds to the neighbour with an odd last bit when inexact, so that a second rounding gives what a single one would.
float round_to_odd(long double exact) {
  const auto nearest = static_cast<float>(exact);
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (nearest == exact || !std::isfinite(nearest) || (bits & 1) != 0) return nearest;
  bits += std::abs(exact) > std::abs(nearest) ? 1 : -1;
  return std::bit_cast<float>(bits);
}

template <class To, class From>
To truncate(From value) {
  if constexpr (sizeof(To) < 4) {
    return static_cast<To>(truncate<int32_t>(value));
  } else {
    using Range = std::numeric_limits<To>;
    if (value >= static_cast<From>(Range::max())) return Range::max();
    if (value <= static_cast<From>(Range::min())) return Range::min();
    return std::isnan(value) ? 0 : static_cast<To>(value);
  }
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, Boolean>) {
    return convert<To>(static_cast<uint8_t>(value != Boolean{}));
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return static_cast<Boolean>(value != 0);
  } else if constexpr (kIsHalf<To>) {
    return To(sizeof(From) < 4 || std::is_same_v<From, float> ? static_cast<float>(value) : round_to_odd(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return truncate<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
void convert_all(const char* __restrict from, char* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(static_cast<void*>(&value), from + i * sizeof(From), sizeof(From));
    const To result = convert<To>(value);
    std::memcpy(to + i * sizeof(To), static_cast<const void*>(&result), sizeof(To));
  }
}

template <size_t... Pair>
constexpr auto make_converters(std::index_sequence<Pair...>) {
  return std::array{&convert_all<std::tuple_element_t<Pair / kDTypeCount, Storage>,
                                 std::tuple_element_t<Pair % kDTypeCount, Storage>>...};
}

}  // namespace

std::string to_string(DType dtype) { return std::string(kNames[static_cast<int>(dtype)]); }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames)) return std::nullopt;
  return static_cast<DType>(found - std::begin(kNames));
}

void convert_elements(const void* from, DType from_type, void* to, DType to_type, int64_t count) {
  static constexpr auto kConverters = make_converters(std::make_index_sequence<kDTypeCount * kDTypeCount>());
  if (count == 0) return;
  if (from_type == to_type && from_type != DType::boolean) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  const auto converter = kConverters[static_cast<int>(from_type) * kDTypeCount + static_cast<int>(to_type)];
  converter(static_cast<const char*>(from), static_cast<char*>(to), count);
}

}  // namespace assay
