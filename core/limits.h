#pragma once

#include <cstdint>

/// Input beyond these is refused. Each is well above what real models need.
namespace assay::limits {

inline constexpr int kRank = 32;
inline constexpr int64_t kTensorBytes = int64_t{1} << 36;
inline constexpr int kNesting = 24;  ///< Regions within regions, and functions within functions.
inline constexpr int64_t kNodes = 10'000'000;
inline constexpr int64_t kLoopTrips = 100'000'000;
inline constexpr int64_t kListLength = 100'000'000;

}  // namespace assay::limits
