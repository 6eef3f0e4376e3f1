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

constexpr int kStripPixels = 7;

/// Keeps GCC from loading a vector again for each of its uses.
template <class V>
HWY_INLINE V in_register(V vector) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(vector.raw));
#endif
  return vector;
}

/// Adds one input line's share to the sums of neighbouring positions, loading each input once for all the taps that
/// meet it. Columns outside `real` are padding; they lie within half a kernel of either end.
template <int kKernel, int kStride, int kVectors, class T>
HWY_INLINE void add_filtered(const T* x, const T* filters, int64_t step, WindowAxis::Taps real,
                             Vector<T> (&sums)[kStripPixels][kVectors]) {
  const auto load = [](const T* from, Vector<T>(&to)[kVectors]) HWY_ATTR {
    HWY_UNROLL(2) for (int v = 0; v < kVectors; ++v) to[v] = in_register(hn::LoadU(Tag<T>(), from + v * kLanes<T>));
  };
  constexpr int kColumns = (kStripPixels - 1) * kStride + kKernel;
  Vector<T> weights[kKernel][kVectors], input[kVectors];
  HWY_UNROLL(8) for (int tap = 0; tap < kKernel; ++tap, filters += step) load(filters, weights[tap]);
  HWY_UNROLL(32) for (int column = 0; column < kColumns; ++column, x += step) {
    if (HWY_UNLIKELY(column < kKernel / 2 && column < real.begin)) continue;
    if (HWY_UNLIKELY(column >= kColumns - kKernel / 2 && column >= real.end)) break;
    load(x, input);
    HWY_UNROLL(8) for (int pixel = 0; pixel < kStripPixels; ++pixel) {
      const int tap = column - pixel * kStride;
      if (tap < 0 || tap >= kKernel) continue;
      HWY_UNROLL(2)
      for (int v = 0; v < kVectors; ++v) sums[pixel][v] = hn::MulAdd(input[v], weights[tap][v], sums[pixel][v]);
    }
  }
}

/// Goes down all the lines at a few positions and channels, so that the inputs which successive lines share stay in the
/// first-level cache.
template <class T, int kKernel, int kStride, int kVectors>
HWY_NOINLINE void filter_strip(const WindowLines<T>& lines, int64_t position, int64_t channel, const T* filters,
                               const Epilogue<T>& epilogue) {
  const Tag<T> d;
  const int64_t channels = lines.channels, mask = lines.line_mask, line_size = lines.axis.input * channels;
  const int64_t first = lines.axis.source(position, 0);
  const WindowAxis::Taps real{-first, lines.axis.input - first};
  const T* x = lines.x + first * channels + channel;
  const Finisher<T> finish[2] = {{epilogue, channel, kLanes<T>},
                                 {epilogue, channel + (kVectors - 1) * kLanes<T>, kLanes<T>}};
  for (int64_t line = lines.begin; line < lines.end; ++line) {
    Vector<T> sums[kStripPixels][kVectors];
    HWY_UNROLL(8) for (auto& pixel : sums) HWY_UNROLL(2) for (auto& sum : pixel) sum = hn::Zero(d);
    for (const LineSources::Source& source : lines.sources[line]) {
      add_filtered<kKernel, kStride>(x + (source.line & mask) * line_size,
                                     filters + source.first_tap * channels + channel, channels, real, sums);
    }
    T* y = lines.output(line) + position * channels + channel;
    HWY_UNROLL(8) for (int pixel = 0; pixel < kStripPixels; ++pixel, y += channels) {
      HWY_UNROLL(2) for (int v = 0; v < kVectors; ++v) hn::StoreU(finish[v](sums[pixel][v]), d, y + v * kLanes<T>);
    }
  }
}

/// Along both axes, the last strip overlaps the one before.
template <class T, int kKernel, int kStride>
void filter_strips(const WindowLines<T>& lines, const T* filters, const Epilogue<T>& epilogue) {
  constexpr int kWide = kHas32Registers && sizeof(T) == 4 ? 2 : 1;
  for (int64_t next = 0; next < lines.axis.output; next += kStripPixels) {
    const int64_t position = std::min(next, lines.axis.output - kStripPixels);
    int64_t channel = 0;
    for (; channel + kWide * kLanes<T> <= lines.channels; channel += kWide * kLanes<T>) {
      filter_strip<T, kKernel, kStride, kWide>(lines, position, channel, filters, epilogue);
    }
    for (; channel < lines.channels; channel += kLanes<T>) {
      filter_strip<T, kKernel, kStride, 1>(lines, position, std::min(channel, lines.channels - kLanes<T>), filters,
                                           epilogue);
    }
  }
}

template <class T>
void depthwise(const WindowLines<T>& lines, const T* filters, const Epilogue<T>& epilogue) {
  const WindowAxis& axis = lines.axis;
  if constexpr (kLanes<T> != 1) {
    const bool has_strips = axis.output >= kStripPixels && lines.channels >= kLanes<T>;
    if (has_strips && axis.dilation == 1 && std::max(axis.pad_begin, axis.pad_end) <= axis.kernel / 2) {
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
  const int64_t line_size = lines.axis.output * lines.channels;
  if (epilogue.activation) epilogue.activation->apply_rows(lines.y, lines.end - lines.begin, line_size, line_size);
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
