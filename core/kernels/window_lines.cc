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

/// Folds the window at each position, one vector of channels at a time. `Fold` has `start`, `add`, `merge` (of one
/// input line's result into the total) and `finish`.
template <class T, class Fold>
HWY_INLINE void fold_windows(const WindowLine<T>& line, const Fold& fold) {
  const WindowAxis& axis = line.axis;
  const int64_t channels = line.channels, step = axis.dilation * channels;
  for (int64_t position = 0; position < axis.output; ++position) {
    const auto [begin, end] = axis.real_taps(position);
    const int64_t first = axis.source(position, begin) * channels;
    for (int64_t channel = 0; channel < channels; channel += kLanes<T>) {
      const int64_t lanes = channels - channel;
      Vector<T> total = fold.start();
      for (const LineSources::Source& source : line.sources) {
        const T* x = line.input(source) + first + channel;
        Vector<T> part = fold.start();
        for (int64_t tap = begin; tap < end; ++tap, x += step) {
          part = fold.add(part, load_first(x, lanes), (source.first_tap + tap) * channels + channel, lanes);
        }
        total = fold.merge(total, part);
      }
      store_first(fold.finish(total, position, channel, lanes), line.y + position * channels + channel, lanes);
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
  Vector<T> finish(Vector<T> sum, int64_t position, int64_t, int64_t) const {
    return hn::Div(sum, hn::Set(Tag<T>(), std::max<T>(factor * counts[position], 1)));
  }
  T factor;
  const T* counts;
};

template <class T>
struct Filter : Sum<T> {
  Vector<T> add(Vector<T> sum, Vector<T> x, int64_t weight, int64_t lanes) const {
    return hn::MulAdd(x, load_first(filters + weight, lanes), sum);
  }
  Vector<T> finish(Vector<T> sum, int64_t, int64_t channel, int64_t lanes) const {
    return Finisher<T>(epilogue, channel, lanes)(sum);
  }
  const T* filters;
  const Epilogue<T>& epilogue;
};

template <class T>
struct Maximum {
  Vector<T> start() const { return hn::Set(Tag<T>(), kBelowAll<T>); }
  Vector<T> merge(Vector<T> best, Vector<T> x) const {
    return hn::IfThenElse(hn::Or(hn::Gt(x, best), hn::Not(hn::Eq(x, x))), x, best);
  }
  Vector<T> add(Vector<T> best, Vector<T> x, int64_t, int64_t) const { return merge(best, x); }
  Vector<T> finish(Vector<T> best, int64_t, int64_t, int64_t) const { return best; }
};

constexpr int kTilePixels = 8;

/// A few neighbouring positions at a time, so that each input is loaded once for all the taps that meet it.
/// Needs a whole vector of channels: the last one overlaps the one before.
template <class T, int kKernel, int kStride>
void filter_tiles(const WindowLine<T>& line, const T* filters, const Epilogue<T>& epilogue) {
  const Tag<T> d;
  constexpr int kColumns = (kTilePixels - 1) * kStride + kKernel;
  const int64_t channels = line.channels;
  for (int64_t position = 0; position < line.axis.output; position += kTilePixels) {
    const int64_t first = line.axis.source(position, 0), pixels = line.axis.output - position;
    const auto columns_before = [&](int64_t bound) {
      return (1U << std::clamp<int64_t>(bound - first, 0, kColumns)) - 1;
    };
    const uint32_t real_columns = columns_before(line.axis.input) & ~columns_before(0);

    for (int64_t next = 0; next < channels; next += kLanes<T>) {
      const int64_t channel = std::min(next, channels - kLanes<T>);
      Vector<T> sums[kTilePixels];
      HWY_UNROLL(8) for (auto& sum : sums) sum = hn::Zero(d);
      for (const LineSources::Source& source : line.sources) {
        Vector<T> weights[kKernel];
        HWY_UNROLL(8) for (int tap = 0; tap < kKernel; ++tap) {
          weights[tap] = hn::LoadU(d, filters + (source.first_tap + tap) * channels + channel);
        }
        const T* input = line.input(source);
        int64_t offset = first * channels + channel;
        HWY_UNROLL(32) for (int column = 0; column < kColumns; ++column, offset += channels) {
          if (HWY_UNLIKELY((real_columns >> column & 1) == 0)) continue;
          const Vector<T> x = hn::LoadU(d, input + offset);
          HWY_UNROLL(8) for (int pixel = 0; pixel < kTilePixels; ++pixel) {
            const int tap = column - pixel * kStride;
            if (tap >= 0 && tap < kKernel) sums[pixel] = hn::MulAdd(x, weights[tap], sums[pixel]);
          }
        }
      }
      const Finisher<T> finish(epilogue, channel, kLanes<T>);
      T* y = line.y + position * channels + channel;
      HWY_UNROLL(8) for (int pixel = 0; pixel < kTilePixels; ++pixel, y += channels) {
        if (pixel < pixels) hn::StoreU(finish(sums[pixel]), d, y);
      }
    }
  }
}

template <class T>
void depthwise(const WindowLine<T>& line, const T* filters, const Epilogue<T>& epilogue) {
  const WindowAxis& axis = line.axis;
  if constexpr (kLanes < T >> 1) {
    if (axis.dilation == 1 && line.channels >= kLanes<T>) {
      if (axis.kernel == 3 && axis.stride == 1) return filter_tiles<T, 3, 1>(line, filters, epilogue);
      if (axis.kernel == 3 && axis.stride == 2) return filter_tiles<T, 3, 2>(line, filters, epilogue);
      if (axis.kernel == 5 && axis.stride == 1) return filter_tiles<T, 5, 1>(line, filters, epilogue);
      if (axis.kernel == 5 && axis.stride == 2) return filter_tiles<T, 5, 2>(line, filters, epilogue);
      if (axis.kernel == 7 && axis.stride == 1) return filter_tiles<T, 7, 1>(line, filters, epilogue);
    }
  }
  fold_windows(line, Filter<T>{{}, filters, epilogue});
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
void maximum(const WindowLine<T>& line) {
  fold_windows(line, Maximum<T>());
}

template <class T>
void average(const WindowLine<T>& line, T factor, const T* counts) {
  fold_windows(line, Average<T>{{}, factor, counts});
}

}  // namespace
}  // namespace assay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace assay {

template <class T>
void depthwise_line(const WindowLine<T>& line, const T* filters, const Epilogue<T>& epilogue) {
  ASSAY_DISPATCH(depthwise<T>)(line, filters, epilogue);
  if (epilogue.activation) epilogue.activation->apply_row(line.y, line.axis.output * line.channels);
}

template <class T>
void scale_pixels(const T* x, const T* factors, int64_t pixels, int64_t channels, T* y) {
  ASSAY_DISPATCH(scale<T>)(x, factors, pixels, channels, y);
}

template <class T>
void max_line(const WindowLine<T>& line) {
  ASSAY_DISPATCH(maximum<T>)(line);
}

template <class T>
void average_line(const WindowLine<T>& line, T factor, const T* counts) {
  ASSAY_DISPATCH(average<T>)(line, factor, counts);
}

template void depthwise_line(const WindowLine<float>&, const float*, const Epilogue<float>&);
template void depthwise_line(const WindowLine<double>&, const double*, const Epilogue<double>&);
template void scale_pixels(const float*, const float*, int64_t, int64_t, float*);
template void scale_pixels(const double*, const double*, int64_t, int64_t, double*);
template void max_line(const WindowLine<float>&);
template void max_line(const WindowLine<double>&);
template void max_line(const WindowLine<int32_t>&);
template void average_line(const WindowLine<float>&, float, const float*);
template void average_line(const WindowLine<double>&, double, const double*);

}  // namespace assay
#endif
