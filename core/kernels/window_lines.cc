#include "core/kernels/window_lines.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/window_lines.cc"
#include <hwy/foreach_target.h>

#include "core/kernels/dispatch.h"
#include "core/kernels/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace assay::HWY_NAMESPACE {
namespace {

/// A vector of channels at one position of the output.
struct Spot {
  int64_t line, position, channel, lanes;
};

/// Folds one window over `kVectors` vectors of channels. `Fold` has `start`, `add`, `merge` (of one input line's result
/// into the total) and `finish`.
template <int kVectors, class T, class Fold>
HWY_INLINE void fold_window(const WindowLines<T>& lines, const Fold& fold, Spot spot, WindowAxis::Taps taps) {
  const int64_t channels = lines.channels, step = lines.axis.dilation * channels;
  const int64_t first = lines.axis.source(spot.position, taps.begin) * channels + spot.channel;
  Vector<T> totals[kVectors], parts[kVectors];
  for (auto& total : totals) total = fold.start();
  for (const LineSources::Source& source : lines.sources[spot.line]) {
    const T* x = lines.input(source) + first;
    for (auto& part : parts) part = fold.start();
    for (int64_t tap = taps.begin; tap < taps.end; ++tap, x += step) {
      const int64_t weight = (source.first_tap + tap) * channels + spot.channel;
      HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v) {
        parts[v] = fold.add(parts[v], load_first(x + v * kLanes<T>, spot.lanes), weight + v * kLanes<T>, spot.lanes);
      }
    }
    HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v) totals[v] = fold.merge(totals[v], parts[v]);
  }
  T* y = lines.output(spot.line) + spot.position * channels;
  HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v, spot.channel += kLanes<T>) {
    store_first(fold.finish(totals[v], spot), y + spot.channel, spot.lanes);
  }
}

template <class T, class Fold>
HWY_INLINE void fold_windows(const WindowLines<T>& lines, const Fold& fold) {
  constexpr int kAtOnce = kLanes<T> == 1 ? 1 : 4;
  for (int64_t line = lines.begin; line < lines.end; ++line) {
    for (int64_t position = 0; position < lines.axis.output; ++position) {
      const WindowAxis::Taps taps = lines.axis.real_taps(position);
      int64_t channel = 0;
      for (; channel + kAtOnce * kLanes<T> <= lines.channels; channel += kAtOnce * kLanes<T>) {
        fold_window<kAtOnce>(lines, fold, {line, position, channel, kLanes<T>}, taps);
      }
      for (; kAtOnce != 1 && channel < lines.channels; channel += kLanes<T>) {
        fold_window<1>(lines, fold, {line, position, channel, lines.channels - channel}, taps);
      }
    }
  }
}

template <class T>
struct Sum {
  Vector<T> start() const { return hn::Zero(Tag<T>()); }
  Vector<T> merge(Vector<T> total, Vector<T> part) const { return hn::Add(total, part); }
};

template <class T>
struct Average : Sum<T> {
  Vector<T> add(Vector<T> sum, Vector<T> x, int64_t, int64_t) const { return hn::Add(sum, x); }
  Vector<T> finish(Vector<T> sum, Spot spot) const {
    return hn::Div(sum, hn::Set(Tag<T>(), std::max<T>(by_line[spot.line] * by_position[spot.position], 1)));
  }
  const T* by_line;
  const T* by_position;
};

template <class T>
struct Filter : Sum<T> {
  Vector<T> add(Vector<T> sum, Vector<T> x, int64_t weight, int64_t lanes) const {
    return hn::MulAdd(x, load_first(filters + weight, lanes), sum);
  }
  Vector<T> finish(Vector<T> sum, Spot spot) const { return Finisher<T>(epilogue, spot.channel, spot.lanes)(sum); }
  const T* filters;
  const Epilogue<T>& epilogue;
};

template <class T>
struct Maximum {
  Vector<T> start() const { return hn::Set(Tag<T>(), kBelowAll<T>); }
  Vector<T> merge(Vector<T> best, Vector<T> x) const { return hn::IfThenElse(hn::Eq(x, x), at_least(best, x), x); }
  Vector<T> add(Vector<T> best, Vector<T> x, int64_t, int64_t) const { return merge(best, x); }
  Vector<T> finish(Vector<T> best, Spot) const { return best; }
};

constexpr int kTilePixels = 8;

/// Adds one input line's share to the sums of neighbouring positions, loading each input once for all the taps that
/// meet it. Only the columns that have a bit in `real_columns` exist.
template <int kKernel, int kStride, class T>
HWY_INLINE void add_filtered(const T* x, const T* filters, int64_t step, uint32_t real_columns,
                             Vector<T> (&sums)[kTilePixels]) {
  const Tag<T> d;
  Vector<T> weights[kKernel];
  HWY_UNROLL(8) for (int tap = 0; tap < kKernel; ++tap, filters += step) weights[tap] = hn::LoadU(d, filters);
  HWY_UNROLL(32) for (int column = 0; column < (kTilePixels - 1) * kStride + kKernel; ++column, x += step) {
    if (HWY_UNLIKELY((real_columns >> column & 1) == 0)) continue;
    const Vector<T> input = hn::LoadU(d, x);
    HWY_UNROLL(8) for (int pixel = 0; pixel < kTilePixels; ++pixel) {
      const int tap = column - pixel * kStride;
      if (tap >= 0 && tap < kKernel) sums[pixel] = hn::MulAdd(input, weights[tap], sums[pixel]);
    }
  }
}

/// Goes down the lines in strips of a few positions and one vector of channels, so that the inputs which successive
/// lines share stay in the first-level cache. Needs a whole vector of channels: the last one overlaps the one before.
template <class T, int kKernel, int kStride>
void filter_strips(const WindowLines<T> lines, const T* filters, const Epilogue<T>& epilogue) {
  const Tag<T> d;
  const WindowAxis axis = lines.axis;
  const int64_t channels = lines.channels;
  for (int64_t position = 0; position < axis.output; position += kTilePixels) {
    const int64_t first = axis.source(position, 0), pixels = axis.output - position;
    const auto columns_before = [&](int64_t bound) { return (1U << std::clamp<int64_t>(bound - first, 0, 31)) - 1; };
    const uint32_t real_columns = columns_before(axis.input) & ~columns_before(0);

    for (int64_t next = 0; next < channels; next += kLanes<T>) {
      const int64_t channel = std::min(next, channels - kLanes<T>);
      const Finisher<T> finish(epilogue, channel, kLanes<T>);
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        Vector<T> sums[kTilePixels];
        HWY_UNROLL(8) for (auto& sum : sums) sum = hn::Zero(d);
        for (const LineSources::Source& source : lines.sources[line]) {
          add_filtered<kKernel, kStride>(lines.input(source) + first * channels + channel,
                                         filters + source.first_tap * channels + channel, channels, real_columns, sums);
        }
        T* y = lines.output(line) + position * channels + channel;
        HWY_UNROLL(8) for (int pixel = 0; pixel < kTilePixels; ++pixel, y += channels) {
          if (pixel < pixels) hn::StoreU(finish(sums[pixel]), d, y);
        }
      }
    }
  }
}

template <class T>
void depthwise(const WindowLines<T>& lines, const T* filters, const Epilogue<T>& epilogue) {
  const WindowAxis& axis = lines.axis;
  if constexpr (kLanes<T> != 1) {
    if (axis.dilation == 1 && lines.channels >= kLanes<T>) {
      if (axis.kernel == 3 && axis.stride == 1) return filter_strips<T, 3, 1>(lines, filters, epilogue);
      if (axis.kernel == 3 && axis.stride == 2) return filter_strips<T, 3, 2>(lines, filters, epilogue);
      if (axis.kernel == 5 && axis.stride == 1) return filter_strips<T, 5, 1>(lines, filters, epilogue);
      if (axis.kernel == 5 && axis.stride == 2) return filter_strips<T, 5, 2>(lines, filters, epilogue);
      if (axis.kernel == 7 && axis.stride == 1) return filter_strips<T, 7, 1>(lines, filters, epilogue);
    }
  }
  fold_windows(lines, Filter<T>{{}, filters, epilogue});
}

template <class T>
void scale(const T* x, const T* factors, int64_t pixels, int64_t channels, T* y) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel, x += channels, y += channels) {
    for (int64_t i = 0; i < channels; i += kLanes<T>) {
      store_first(hn::Mul(load_first(x + i, channels - i), load_first(factors + i, channels - i)), y + i, channels - i);
    }
  }
}

template <class T>
void maximum(const WindowLines<T>& lines) {
  fold_windows(lines, Maximum<T>());
}

template <class T>
void average(const WindowLines<T>& lines, const T* by_line, const T* by_position) {
  fold_windows(lines, Average<T>{{}, by_line, by_position});
}

}  // namespace
}  // namespace assay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace assay {

template <class T>
void filter_lines(const WindowLines<T>& lines, const T* filters, const Epilogue<T>& epilogue) {
  ASSAY_DISPATCH(depthwise<T>)(lines, filters, epilogue);
  if (epilogue.activation) epilogue.activation->apply_row(lines.y, lines.output(lines.end) - lines.y);
}

template <class T>
void scale_pixels(const T* x, const T* factors, int64_t pixels, int64_t channels, T* y) {
  ASSAY_DISPATCH(scale<T>)(x, factors, pixels, channels, y);
}

template <class T>
void max_lines(const WindowLines<T>& lines) {
  ASSAY_DISPATCH(maximum<T>)(lines);
}

template <class T>
void average_lines(const WindowLines<T>& lines, const T* by_line, const T* by_position) {
  ASSAY_DISPATCH(average<T>)(lines, by_line, by_position);
}

template void filter_lines(const WindowLines<float>&, const float*, const Epilogue<float>&);
template void filter_lines(const WindowLines<double>&, const double*, const Epilogue<double>&);
template void scale_pixels(const float*, const float*, int64_t, int64_t, float*);
template void scale_pixels(const double*, const double*, int64_t, int64_t, double*);
template void max_lines(const WindowLines<float>&);
template void max_lines(const WindowLines<double>&);
template void max_lines(const WindowLines<int32_t>&);
template void average_lines(const WindowLines<float>&, const float*, const float*);
template void average_lines(const WindowLines<double>&, const double*, const double*);

}  // namespace assay
#endif
