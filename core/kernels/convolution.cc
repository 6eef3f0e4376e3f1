#include "core/kernels/convolution.h"

#include <algorithm>

#include "core/kernels/blocking.h"
#include "core/kernels/window_lines.h"
#include "core/limits.h"
#include "core/tensor.h"

namespace assay {
namespace {

// A piece has enough pixels to pay for reading the filters, and no more than keep its offsets and its input in cache.
constexpr int64_t kLeastPiecePixels = 384;
constexpr int64_t kMostPiecePixels = 2048;
// Likewise for the rows that are scaled at a time.
constexpr int64_t kLeastScaledRows = 24, kMostScaledRows = 96;

/// Replaces each offset by `count` of them, `step` apart.
void subdivide(Dims& offsets, int64_t count, int64_t step) {
  Dims finer;
  finer.reserve(offsets.size() * count);
  for (const int64_t offset : offsets) {
    for (int64_t i = 0; i < count; ++i) finer.push_back(offset + i * step);
  }
  offsets = std::move(finer);
}

int64_t span_of(const WindowAxis& axis, int64_t outputs) { return (outputs - 1) * axis.stride + axis.extent(); }

bool reads_padding(const WindowAxis& axis) { return axis.pad_begin > 0 || span_of(axis, axis.output) > axis.input; }

}  // namespace

Dims ConvShape::output_dims() const {
  Dims dims = {batch};
  for (const WindowAxis& axis : window) dims.push_back(axis.output);
  dims.push_back(filters);
  return dims;
}

bool ConvShape::is_pointwise() const {
  return std::all_of(window.begin(), window.end(), [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
  });
}

template <class T>
DirectConv<T>::DirectConv(ConvShape shape) : shape_(std::move(shape)) {
  if (shape_.is_pointwise() && !shape_.planar_input) return;
  const Window& window = shape_.window;
  copies_ = shape_.planar_input || std::any_of(window.begin(), window.end(), reads_padding);
  choose_pieces();

  const int64_t pixel_size = shape_.planar_input ? 1 : shape_.channels;
  Dims input_lengths;
  for (const WindowAxis& axis : window) {
    input_lengths.push_back(axis.input);
    lengths_.push_back(copies_ ? span_of(axis, lengths_.empty() ? piece_slices_ : axis.output) : axis.input);
  }
  input_lengths.push_back(pixel_size);
  lengths_.push_back(pixel_size);
  const int64_t plane = element_count(lengths_);
  if (copies_ && plane > limits::kTensorBytes / sizeof(T)) fail("the padded input is too large");
  input_steps_ = strides_of(input_lengths);
  steps_ = strides_of(lengths_);
  channel_step_ = shape_.planar_input ? plane : 1;
  sample_step_ = shape_.planar_input ? element_count(Dims{plane, shape_.channels}) : plane;
  make_offsets();
}

template <class T>
void DirectConv<T>::choose_pieces() {
  const Window& window = shape_.window;
  const int64_t pixels = shape_.output_pixels();
  const int64_t bytes_each = std::max<int64_t>(shape_.input_pixels() * shape_.channels * sizeof(T) / pixels, 1);
  const int64_t wanted = std::clamp(kCacheBudget / 2 / bytes_each, kLeastPiecePixels, kMostPiecePixels);
  slice_pixels_ = pixels / window[0].output;
  // Neighbouring pieces both copy the slices that their windows share.
  const int64_t overlap = (window[0].extent() - 1) / window[0].stride;
  piece_slices_ = even_share(window[0].output, std::max(wanted / slice_pixels_, overlap));
  piece_samples_ = even_share(shape_.batch, wanted / pixels);
}

template <class T>
void DirectConv<T>::make_offsets() {
  row_offsets_ = column_offsets_ = {0};
  subdivide(row_offsets_, piece_samples_, sample_step_);
  for (size_t i = 0; i < shape_.window.size(); ++i) {
    const WindowAxis& axis = shape_.window[i];
    subdivide(row_offsets_, i == 0 ? piece_slices_ : axis.output, axis.output > 1 ? axis.stride * steps_[i] : 0);
    subdivide(column_offsets_, axis.kernel, axis.kernel > 1 ? axis.dilation * steps_[i] : 0);
  }
  subdivide(column_offsets_, shape_.channels / shape_.groups, channel_step_);
}

template <class T>
auto DirectConv<T>::pack(const std::byte* weights) const -> Filters {
  const int64_t taps = shape_.taps(), depth = shape_.channels / shape_.groups * taps;
  const int64_t width = shape_.filters / shape_.groups;
  Filters filters;
  for (int64_t group = 0; group < shape_.groups; ++group) {
    filters.emplace_back(MatrixView{weights + group * width * depth * sizeof(T), depth, width, 1, depth, taps});
  }
  return filters;
}

// Copies `count` positions of an axis from `begin` on, which may lie outside the input.
template <class T>
void DirectConv<T>::pad(const T* x, size_t axis, int64_t begin, int64_t count, T* padded) const {
  const int64_t step = steps_[axis];
  const int64_t first = std::clamp<int64_t>(-begin, 0, count);
  const int64_t last = std::clamp<int64_t>(shape_.window[axis].input - begin, first, count);
  std::fill_n(padded, first * step, T{0});
  if (axis + 1 < shape_.window.size()) {
    for (int64_t i = first; i < last; ++i) {
      pad(x + (begin + i) * input_steps_[axis], axis + 1, -shape_.window[axis + 1].pad_begin, lengths_[axis + 1],
          padded + i * step);
    }
  } else if (first < last) {
    std::copy_n(x + (begin + first) * step, (last - first) * step, padded + first * step);
  }
  std::fill_n(padded + last * step, (count - last) * step, T{0});
}

template <class T>
void DirectConv<T>::multiply_groups(LeftMatrix<T> windows, const Filters& filters, T* y,
                                    const Epilogue<T>& epilogue) const {
  const int64_t width = filters[0].columns(), group_step = shape_.channels / shape_.groups * channel_step_;
  for_each_block(shape_.groups, fma_nanoseconds<T>(windows.rows * filters[0].rows() * width), [&](int64_t group) {
    LeftMatrix<T> part = windows;
    part.data += group * group_step;
    multiply(part, filters[group], y + group * width, shape_.filters, epilogue.from(0, group * width));
  });
}

template <class T>
void DirectConv<T>::run_piece(int64_t piece, const T* x, const Filters& filters, T* y,
                              const Epilogue<T>& epilogue) const {
  const WindowAxis& outer = shape_.window[0];
  const int64_t bands = ceil_div(outer.output, piece_slices_), sample_size = outer.input * input_steps_[0];
  const int64_t sample = piece / bands * piece_samples_, samples = std::min(piece_samples_, shape_.batch - sample);
  const int64_t slice = piece % bands * piece_slices_, slices = std::min(piece_slices_, outer.output - slice);
  const int64_t planes = shape_.planar_input ? shape_.channels : 1;
  x += sample * planes * sample_size;

  const Scratch padded(copies_ ? samples * sample_step_ * sizeof(T) : 0);
  for (int64_t plane = 0; copies_ && plane < samples * planes; ++plane) {
    pad(x + plane * sample_size, 0, outer.source(slice, 0), span_of(outer, slices),
        padded.as<T>() + plane * lengths_[0] * steps_[0]);
  }
  const T* source = copies_ ? padded.as<T>() : x + outer.source(slice, 0) * steps_[0];
  const int64_t pixel = (sample * outer.output + slice) * slice_pixels_;
  multiply_groups({source, samples * slices * slice_pixels_, 0, row_offsets_.data(), column_offsets_.data()}, filters,
                  y + pixel * shape_.filters, epilogue.from(pixel));
}

template <class T>
void DirectConv<T>::run(const T* x, const Filters& filters, T* y, const Epilogue<T>& epilogue) const {
  if (row_offsets_.empty()) {
    return multiply_groups({x, shape_.batch * shape_.output_pixels(), shape_.channels}, filters, y, epilogue);
  }
  const int64_t pieces = ceil_div(shape_.batch, piece_samples_) * ceil_div(shape_.window[0].output, piece_slices_);
  for_each_block(pieces, fma_nanoseconds<T>(row_offsets_.size() * column_offsets_.size() * shape_.filters),
                 [&](int64_t piece) { run_piece(piece, x, filters, y, epilogue); });
}

template <class T>
void DirectConv<T>::run_scaled(const T* x, const T* scales, const Filters& filters, T* y,
                               const Epilogue<T>& epilogue) const {
  const int64_t channels = shape_.channels, pixels = shape_.output_pixels(), rows = shape_.batch * pixels;
  const int64_t block_rows = thread_share(rows, kLeastScaledRows, kMostScaledRows);
  for_each_block(ceil_div(rows, block_rows), fma_nanoseconds<T>(block_rows * channels * shape_.filters),
                 [&](int64_t i) {
                   const int64_t begin = i * block_rows, end = std::min(begin + block_rows, rows);
                   const Scratch scaled((end - begin) * channels * sizeof(T));
                   for (int64_t row = begin, next = 0; row < end; row = next) {
                     next = std::min(round_up(row + 1, pixels), end);
                     scale_pixels(x + row * channels, scales + row / pixels * channels, next - row, channels,
                                  scaled.as<T>() + (row - begin) * channels);
                   }
                   multiply<T>({scaled.as<T>(), end - begin, channels}, filters[0], y + begin * shape_.filters,
                               shape_.filters, epilogue.from(begin));
                 });
}

template <class T>
auto DepthwiseConv<T>::pack(const std::byte* weights) const -> Filters {
  const int64_t taps = shape_.taps(), count = shape_.filters;
  const std::shared_ptr<std::byte> memory = allocate_bytes(taps * count * sizeof(T));
  T* filters = reinterpret_cast<T*>(memory.get());
  for (int64_t filter = 0; filter < count; ++filter) {
    for (int64_t tap = 0; tap < taps; ++tap, weights += sizeof(T)) {
      std::memcpy(filters + tap * count + filter, weights, sizeof(T));
    }
  }
  return {memory, filters};
}

template <class T>
void DepthwiseConv<T>::run(const T* x, const Filters& filters, T* y, const Epilogue<T>& epilogue) const {
  const int64_t sample_size = shape_.input_pixels() * shape_.filters, multiplier = shape_.filters / shape_.channels;
  // With several filters per channel, each gets a copy of its channel.
  const Scratch repeated(multiplier > 1 ? shape_.batch * sample_size * sizeof(T) : 0);
  if (multiplier > 1) {
    for (int64_t i = 0; i < shape_.batch * sample_size / multiplier; ++i) {
      std::fill_n(repeated.as<T>() + i * multiplier, multiplier, x[i]);
    }
    x = repeated.as<T>();
  }
  for_all_lines(shape_.window, sources_, shape_.batch, shape_.filters, x, y,
                [&](const WindowLines<T>& lines) { filter_lines(lines, filters.get(), epilogue); });
}

template <class T>
auto TransposedConv<T>::pack(const std::byte* weights) const -> Filters {
  const int64_t taps = shape_.taps(), depth = shape_.channels / shape_.groups, width = shape_.filters / shape_.groups;
  Filters filters;
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t group = 0; group < shape_.groups; ++group) {
      const std::byte* first = weights + (group * depth * width * taps + tap) * sizeof(T);
      filters.emplace_back(MatrixView{first, depth, width, width * taps, taps});
    }
  }
  return filters;
}

// Adds what one line of the input gives to one line of the output.
template <class T>
void TransposedConv<T>::add_line(const T* x, const PackedMatrix<T>* filters, T* y) const {
  const WindowAxis& axis = shape_.window.back();
  const int64_t stride = axis.stride * shape_.filters;
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const auto inputs_before = [&](int64_t bound) {
      return std::min(ceil_div(std::max<int64_t>(bound - axis.source(0, tap), 0), axis.stride), axis.input);
    };
    const int64_t begin = inputs_before(0), end = inputs_before(axis.output);
    for (int64_t group = 0; group < shape_.groups && begin < end; ++group) {
      const PackedMatrix<T>& matrix = filters[tap * shape_.groups + group];
      T* sums = y + axis.source(begin, tap) * shape_.filters + group * matrix.columns();
      multiply<T>({x + begin * shape_.channels + group * matrix.rows(), end - begin, shape_.channels}, matrix, sums,
                  stride, {.residual = sums, .residual_stride = stride});
    }
  }
}

template <class T>
void TransposedConv<T>::run(const T* x, const Filters& filters, T* y, const Epilogue<T>& epilogue) const {
  const WindowAxis& axis = shape_.window.back();
  const int64_t lines = sources_.size(), count = shape_.filters, pixels = shape_.input_pixels();
  const int64_t products = pixels * shape_.taps() * filters[0].rows() * count / lines;
  for_each_block(shape_.batch * lines, fma_nanoseconds<T>(2 * products), [&](int64_t i) {
    T* line = y + i * axis.output * count;
    std::fill_n(line, axis.output * count, T{0});
    for (const LineSources::Source& source : sources_[i % lines]) {
      add_line(x + (i / lines * pixels + source.line * axis.input) * shape_.channels,
               &filters[source.first_tap * shape_.groups], line);
    }
    for (int64_t position = 0; epilogue.bias && position < axis.output; ++position, line += count) {
      for (int64_t filter = 0; filter < count; ++filter) line[filter] += epilogue.bias[filter];
    }
  });
}

template class DirectConv<float>;
template class DirectConv<double>;
template class DepthwiseConv<float>;
template class DepthwiseConv<double>;
template class TransposedConv<float>;
template class TransposedConv<double>;

}  // namespace assay
