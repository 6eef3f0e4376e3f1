#pragma once

#include <limits>

#include "core/kernels/blocking.h"
#include "core/kernels/gemm.h"
#include "core/ops/window.h"

/// Windows that treat each channel alone, with the channels last.
namespace assay {

/// Some lines of one sample's output.
template <class T>
struct WindowLines {
  const WindowAxis& axis;  ///< The last spatial one.
  int64_t channels;
  const LineSources& sources;
  int64_t begin;
  int64_t end;
  const T* x;              ///< The sample's first line.
  T* y;                    ///< The line `begin`.
  int64_t line_mask = -1;  ///< Where `x` is a ring of lines: their number, a power of two, less one.

  const T* input(const LineSources::Source& source) const {
    return x + (source.line & line_mask) * axis.input * channels;
  }
  T* output(int64_t line) const { return y + (line - begin) * axis.output * channels; }
};

/// Covers the output of a batch with calls of `work`, in parallel if that pays.
template <class T, class Work>
void for_all_lines(const Window& window, const LineSources& sources, int64_t batch, int64_t channels, const T* x, T* y,
                   const Work& work) {
  const WindowAxis& axis = window.back();
  const int64_t lines = sources.size(), line_size = axis.output * channels;
  const int64_t sample_size = volume(window, &WindowAxis::input) * channels;
  const int64_t taps = sources[lines / 2].size() * std::min(axis.kernel, axis.input);
  const int64_t band = std::max<int64_t>(kCacheBudget / 4 / (line_size * sizeof(T)), 1);
  parallel_for(batch * lines, fma_nanoseconds<T>(line_size) * 2 * taps, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin, count = 0; i < end; i += count) {
      const int64_t first = i % lines;
      count = std::min({band, lines - first, end - i});
      work(WindowLines<T>{axis, channels, sources, first, first + count, x + i / lines * sample_size,
                          y + i * line_size});
    }
  });
}

/// `filters` is [tap][channel]. The epilogue has no residual.
template <class T>
void filter_lines(const WindowLines<T>& lines, const T* filters, const Epilogue<T>& epilogue);

/// Multiplies each pixel by one factor per channel.
template <class T>
void scale_pixels(const T* x, const T* factors, int64_t pixels, int64_t channels, T* y);

/// The maximum of a window that is all padding.
template <class T>
inline constexpr T kBelowAll = std::numeric_limits<T>::has_infinity ? -std::numeric_limits<T>::infinity()
                                                                    : std::numeric_limits<T>::lowest();

/// For float, double and int32_t. A NaN is passed on.
template <class T>
void max_lines(const WindowLines<T>& lines);

/// Each sum is divided by the product of two counts.
template <class T>
void average_lines(const WindowLines<T>& lines, const T* by_line, const T* by_position);

}  // namespace assay
