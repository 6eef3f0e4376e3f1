// Ops that interpolate at positions which are data: GridSample and RoiAlign.
#include <algorithm>
#include <array>
#include <limits>

#include "core/ops/interpolation.h"
#include "core/ops/ops.h"
#include "core/ops/shape_rules.h"
#include "core/parallel.h"

namespace assay {
namespace {

enum class Padding { zeros, border, reflection };
constexpr int kMostGridAxes = 4;

struct GridOptions {
  explicit GridOptions(const Application& node)
      : filter(std::array{Filter::linear, Filter::nearest,
                          Filter::cubic}[choice_of(node, "mode", {"linear", "nearest", "cubic"})]),
        padding(static_cast<Padding>(choice_of(node, "padding", {"zeros", "border", "reflection"}))),
        align_corners(node.attrs.flag("align_corners")) {}

  Filter filter;
  Padding padding;
  bool align_corners;
};

void infer_grid_sample(Inference& node) {
  const GridOptions checked(node);
  node.require_float(0);
  const DType dtype = node.common_dtype({0, 1});
  const Shape &x = node.shape(0), &grid = node.shape(1);
  if (!x.has_rank() || !grid.has_rank()) return node.add_output(dtype, Shape());
  node.require_min_rank(0, 3);
  node.require_rank(1, x.rank());
  if (x.rank() - 2 > kMostGridAxes) fail("{} has more than {} spatial axes", node.describe(0), kMostGridAxes);
  if (provably_different(grid[-1], x.rank() - 2) || provably_different(grid[0], x[0])) {
    fail("{} does not fit {}", node.describe(1), node.describe(0));
  }
  std::vector<Dim> dims = {x[0].is_known() ? x[0] : grid[0], x[1]};
  dims.insert(dims.end(), grid.dims().begin() + 1, grid.dims().end() - 1);
  node.add_output(dtype, std::move(dims));
}

/// The pixel that stands for `index`, or -1 for a zero.
int64_t padded_index(int64_t index, int64_t length, const GridOptions& options) {
  if (index >= 0 && index < length) return index;
  if (options.padding == Padding::zeros) return -1;
  if (options.padding == Padding::border || length == 1) return std::clamp<int64_t>(index, 0, length - 1);
  const int64_t period = 2 * (options.align_corners ? length - 1 : length), phase = (index % period + period) % period;
  return phase < length ? phase : period - phase - !options.align_corners;
}

/// The taps along one axis for a coordinate in [-1, 1]. Returns how many there are.
template <class T>
int axis_taps(T coordinate, int64_t length, const GridOptions& options, Tap<T>* taps) {
  const auto size = static_cast<T>(length);
  T source = options.align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  if (std::isnan(source)) {
    taps[0] = {0, source};
    return 1;
  }
  source = std::clamp<T>(source, -0x1p60, 0x1p60);
  const bool is_nearest = options.filter == Filter::nearest;
  const T base = is_nearest ? std::nearbyint(source) : std::floor(source);
  int count = 0;
  for (int step = 1 - reach_of(options.filter); step <= (is_nearest ? 0 : reach_of(options.filter)); ++step) {
    const int64_t index = padded_index(static_cast<int64_t>(base) + step, length, options);
    const double weight = is_nearest ? 1 : filter_weight(options.filter, double{source - base} - step, -0.75);
    if (index >= 0) taps[count++] = {index, static_cast<T>(weight)};
  }
  return count;
}

/// The taps of a point over all axes. Its coordinates come with the innermost axis first.
template <class T>
int point_taps(const T* point, std::span<const int64_t> lengths, const GridOptions& options, Tap<T>* taps) {
  taps[0] = {0, 1};
  int count = 1;
  for (size_t axis = 0; axis < lengths.size(); ++axis) {
    std::array<Tap<T>, 4> line;
    const int width = axis_taps(point[lengths.size() - 1 - axis], lengths[axis], options, line.data());
    for (int i = count; i-- > 0;) {
      const Tap<T> outer = taps[i];
      for (int k = 0; k < width; ++k) {
        taps[i * width + k] = {outer.index * lengths[axis] + line[k].index, outer.weight * line[k].weight};
      }
    }
    count *= width;
  }
  return count;
}

/// The taps of a block of points are found once, and then serve every channel.
template <class T>
void sample_grid(const Tensor& x, const Tensor& grid, const GridOptions& options, Tensor& y) {
  constexpr int64_t kBlock = 64;
  const std::span<const int64_t> lengths = std::span(x.dims()).subspan(2);
  const int64_t channels = x.dim(1), pixels = element_count(lengths), points = y.size() / (y.dim(0) * channels);
  const int64_t blocks = (points + kBlock - 1) / kBlock, most_taps = 1 << (reach_of(options.filter) * lengths.size());
  const T *const images = x.data<T>(), *const coordinates = grid.data<T>();
  parallel_for(y.dim(0) * blocks, 0.5 * kBlock * most_taps * (channels + 10), [&](int64_t begin, int64_t end) {
    const Scratch scratch(kBlock * most_taps * sizeof(Tap<T>));
    auto* const taps = scratch.as<Tap<T>>();
    std::array<int, kBlock + 1> starts = {0};
    for (int64_t task = begin; task < end; ++task) {
      const int64_t image = task / blocks, first = task % blocks * kBlock, count = std::min(kBlock, points - first);
      for (int64_t i = 0; i < count; ++i) {
        const T* const point = coordinates + (image * points + first + i) * lengths.size();
        starts[i + 1] = starts[i] + point_taps(point, lengths, options, taps + starts[i]);
      }
      for (int64_t plane = image * channels; plane < (image + 1) * channels; ++plane) {
        for (int64_t i = 0; i < count; ++i) {
          T sum = 0;
          for (int k = starts[i]; k < starts[i + 1]; ++k)
            sum += images[plane * pixels + taps[k].index] * taps[k].weight;
          y.mutable_data<T>()[plane * points + first + i] = sum;
        }
      }
    }
  });
}

Kernel prepare_grid_sample(const Signature& signature) {
  if (signature.shape(0).element_count().is(0)) fail("{} has no elements to sample", signature.describe(0));
  return with_float(signature.dtype(0), [&]<class T>() -> Kernel {
    return [options = GridOptions(signature)](Inputs in, Outputs out) {
      sample_grid<T>(*in[0], *in[1], options, *out[0]);
    };
  });
}

// These bound the work that one region can ask for.
constexpr int64_t kMostSamplingRatio = 256;
constexpr double kMostSamplesPerAxis = 1 << 20;

struct RoiOptions {
  explicit RoiOptions(const Application& node)
      : height(node.attrs.integer("height")),
        width(node.attrs.integer("width")),
        sampling_ratio(node.attrs.integer("sampling_ratio", 0)),
        scale(node.attrs.real("scale", 1)),
        takes_max(choice_of(node, "mode", {"avg", "max"}) == 1),
        half_pixel(node.attrs.flag("half_pixel")) {
    if (height < 1 || width < 1) fail("height and width must be positive");
    if (sampling_ratio > kMostSamplingRatio) fail("sampling_ratio is above the limit of {}", kMostSamplingRatio);
  }

  int64_t height, width, sampling_ratio;
  double scale;
  bool takes_max, half_pixel;
};

void infer_roi_align(Inference& node) {
  const RoiOptions options(node);
  node.require_float(0);
  node.require_integer(2);
  node.require_rank(0, 4);
  node.require_rank(1, 2);
  node.require_rank(2, 1);
  const Shape& rois = node.shape(1);
  if (provably_different(rois[1], 4) || provably_different(rois[0], node.shape(2)[0])) {
    fail("{} must have four coordinates for each of {}", node.describe(1), node.describe(2));
  }
  node.add_output(node.common_dtype({0, 1}), Shape::of({rois[0], node.shape(0)[1], options.height, options.width}));
}

/// The samples of a region along one axis. Those outside the image count as zeros, and are not listed.
template <class T>
struct RoiAxis {
  RoiAxis(T low, T high, int64_t bins, int64_t length, const RoiOptions& options) {
    const T scale = options.scale, offset = options.half_pixel ? 0.5 : 0, start = low * scale - offset;
    const T extent = high * scale - offset - start;
    const T bin_size = (options.half_pixel ? extent : std::max<T>(extent, 1)) / static_cast<T>(bins);
    const double wanted =
        options.sampling_ratio > 0 ? options.sampling_ratio : std::max<double>(std::ceil(bin_size), 0);
    if (!(wanted * bins <= kMostSamplesPerAxis)) fail("the region from {} to {} needs too many samples", low, high);
    per_bin = static_cast<int64_t>(wanted);
    for (int64_t bin = 0; bin < bins; ++bin) {
      for (int64_t i = 0; i < per_bin; ++i) add(start + bin * bin_size + (i + T{0.5}) * bin_size / per_bin, length);
      ends.push_back(taps.size());
    }
  }

  void add(T position, int64_t length) {
    if (!(position >= -1 && position <= length)) return;
    position = std::clamp<T>(position, 0, length - 1);
    const int64_t before = std::min(static_cast<int64_t>(position), length - 1);
    taps.push_back({before, 1 - (position - before)});
    taps.push_back({std::min(before + 1, length - 1), position - before});
  }

  std::span<const Tap<T>> of_bin(int64_t bin) const { return {taps.data() + ends[bin], taps.data() + ends[bin + 1]}; }

  int64_t per_bin;
  std::vector<Tap<T>> taps;  // Two for each sample.
  std::vector<size_t> ends = {0};
};

/// As ONNX defines it, the maximum is over the weighted corners of the samples.
template <class T>
T pool_bin(const T* plane, int64_t width, std::span<const Tap<T>> rows, std::span<const Tap<T>> columns,
           int64_t samples, bool takes_max) {
  const bool has_zeros = samples == 0 || std::ssize(rows) * std::ssize(columns) < 4 * samples;
  double result = takes_max && !has_zeros ? -std::numeric_limits<double>::infinity() : 0;
  for (const Tap<T>& row : rows) {
    for (const Tap<T>& column : columns) {
      const double term = row.weight * column.weight * plane[row.index * width + column.index];
      result = !takes_max ? result + term : term > result || std::isnan(term) ? term : result;
    }
  }
  return static_cast<T>(takes_max || samples == 0 ? result : result / static_cast<double>(samples));
}

template <class T>
void align_region(const Tensor& x, const T* box, int64_t image, const RoiOptions& options, T* y) {
  if (image < 0 || image >= x.dim(0)) fail("the batch index {} is outside [0, {})", image, x.dim(0));
  const int64_t channels = x.dim(1), height = x.dim(2), width = x.dim(3);
  const RoiAxis<T> rows(box[1], box[3], options.height, height, options),
      columns(box[0], box[2], options.width, width, options);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const T* const plane = x.data<T>() + (image * channels + channel) * height * width;
    for (int64_t i = 0; i < options.height; ++i) {
      for (int64_t j = 0; j < options.width; ++j) {
        *y++ = pool_bin(plane, width, rows.of_bin(i), columns.of_bin(j), rows.per_bin * columns.per_bin,
                        options.takes_max);
      }
    }
  }
}

Kernel prepare_roi_align(const Signature& signature) {
  if (signature.shape(0).element_count().is(0)) fail("{} has no elements to sample", signature.describe(0));
  return with_float(signature.dtype(0), [&]<class T>() -> Kernel {
    return [options = RoiOptions(signature)](Inputs in, Outputs out) {
      const int64_t regions = out[0]->dim(0), each = out[0]->size() / regions;
      parallel_for(regions, 16.0 * static_cast<double>(each), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          align_region(*in[0], in[1]->data<T>() + 4 * i, in[2]->at<int64_t>(i), options,
                       out[0]->mutable_data<T>() + i * each);
        }
      });
    };
  });
}

}  // namespace

// It decides only when it takes the nearest pixel.
constinit const OpDef op::kGridSample{
    .name = "GridSample",
    .inputs = "x grid",
    .attributes = "mode padding align_corners",
    .traits = Trait::widens | Trait::rounds | Trait::decides,
    .infer = infer_grid_sample,
    .prepare = prepare_grid_sample,
};

constinit const OpDef op::kRoiAlign{
    .name = "RoiAlign",
    .inputs = "x rois batch_indices",
    .attributes = "height width sampling_ratio scale mode half_pixel",
    .traits = Trait::widens | Trait::rounds,
    .infer = infer_roi_align,
    .prepare = prepare_roi_align,
};

}  // namespace assay
