#pragma once

#include <array>

#include "core/kernels/gemm.h"

/// The SIMD half of Winograd's F(4x4, 3x3). A tile of 4x4 outputs comes from a patch of 6x6 inputs, by way of 36
/// independent products. Each transform works on vectors of channels, and keeps its 36 results `stride` apart.
namespace assay::winograd {

inline constexpr int kTile = 4;
inline constexpr int kPatch = 6;
inline constexpr int kProducts = kPatch * kPatch;

/// From [9][count] to [36][count], both aligned, with `count` a multiple of a vector. Returns how many weights are not
/// zero; or zero if one is too large, or not a number.
int64_t transform_filters(const float* filters, int64_t count, float* transformed);

/// The channels of each pixel of a patch, in row-major order.
using Patch = std::array<const float*, kProducts>;

/// Every output's window holds one of the `centre` pixels. Returns false if the rounding error of the whole patch,
/// which reaches all its outputs, might be large beside one of those; or if an input is huge or not a number.
bool transform_patch(const Patch& patch, const std::array<const float*, 4>& centre, int64_t channels,
                     float* transformed, int64_t stride);

struct OutputTile {
  float* y;
  int64_t pixel_step;
  int64_t line_step;
  int64_t rows;
  int64_t columns;
};

/// The residual has the steps of the tile. Of the activation, only a clamp is applied.
void transform_products(const float* products, int64_t stride, int64_t filters, const OutputTile& tile,
                        const Epilogue<float>& epilogue);

}  // namespace assay::winograd
