#pragma once

#include <limits>

#include "core/kernels/gemm.h"
#include "core/ops/window.h"

/// Windows that treat each channel alone, one line of output at a time, with the channels last.
namespace assay {

template <class T>
struct WindowLine {
  const WindowAxis& axis;  ///< The last spatial one.
  int64_t channels;
  std::span<const LineSources::Source> sources;
  const T* x;  ///< The sample's first line.
  T* y;
  int64_t line_mask = -1;  ///< Where `x` is a ring of lines: their number, a power of two, less one.

  const T* input(const LineSources::Source& source) const {
    return x + (source.line & line_mask) * axis.input * channels;
  }
};

/// `filters` is [tap][channel]. The epilogue has no residual.
template <class T>
void depthwise_line(const WindowLine<T>& line, const T* filters, const Epilogue<T>& epilogue);

/// Multiplies each pixel by one factor per channel.
template <class T>
void scale_pixels(const T* x, const T* factors, int64_t pixels, int64_t channels, T* y);

/// The maximum of a window that is all padding.
template <class T>
inline constexpr T kBelowAll = std::numeric_limits<T>::has_infinity ? -std::numeric_limits<T>::infinity()
                                                                    : std::numeric_limits<T>::lowest();

/// For float, double and int32_t. A NaN is passed on.
template <class T>
void max_line(const WindowLine<T>& line);

/// The sum at position `i` is divided by `factor * counts[i]`.
template <class T>
void average_line(const WindowLine<T>& line, T factor, const T* counts);

}  // namespace assay
