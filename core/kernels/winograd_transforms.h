#pragma once

#include <array>

#include "core/kernels/gemm.h"

/// The SIMD half of Winograd's method. A square tile of outputs comes from a patch of inputs that is two pixels wider,
/// by way of one independent product per pixel of the patch.
namespace assay::winograd {

inline constexpr int kMaxPatch = 6;

struct Patch {
  std::array<const float*, kMaxPatch * kMaxPatch> pixels;  ///< In row-major order.
  std::array<const float*, 4> centre;                      ///< Every output's window holds one of these.
};

struct OutputTile {
  float* y;
  int64_t pixel_step;
  int64_t line_step;
  int64_t rows;
  int64_t columns;
};

/// Each works on vectors of channels, and finds or puts the operands of successive products `stride` apart.
struct Transforms {
  /// From [9][count], aligned, with `count` a multiple of a vector. Returns how many weights are not zero; or zero if
  /// one is huge or not a number.
  int64_t (*filters)(const float* filters, int64_t count, float* transformed, int64_t stride);
  /// Returns false if the rounding error of the whole patch, which reaches all its outputs, might be large beside a
  /// central pixel; or if an input is huge or not a number. Needs a whole vector of channels.
  bool (*input)(const Patch& patch, int64_t channels, float* transformed, int64_t stride);
  /// The residual has the steps of the tile. Of the activation, only a clamp is applied.
  void (*output)(const float* products, int64_t stride, int64_t filters, const OutputTile& tile,
                 const Epilogue<float>& epilogue);
};

/// For tiles of 2 or 4 pixels a side.
Transforms transforms(int64_t tile);

}  // namespace assay::winograd
