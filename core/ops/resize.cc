// Resize, as one pass for each axis that changes.
#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "core/kernels/row_kernel.h"
#include "core/ops/axis_view.h"
#include "core/ops/interpolation.h"
#include "core/ops/ops.h"

namespace assay {
namespace {

enum class Coordinates { half_pixel, symmetric, pytorch, align_corners, asymmetric, tf_nearest, crop };
enum class Rounding { prefer_floor, prefer_ceil, floor, ceil };
enum class Aspect { stretch, not_larger, not_smaller };

// Each position of a resized axis has an entry in a table.
constexpr int64_t kLongestAxis = int64_t{1} << 25;

struct Options {
  explicit Options(const Application& node)
      : filter(static_cast<Filter>(choice_of(node, "mode", {"nearest", "linear", "cubic"}))),
        coordinates(static_cast<Coordinates>(
            choice_of(node, "coordinates",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                       "tf_half_pixel_for_nn", "tf_crop_and_resize"}))),
        rounding(static_cast<Rounding>(
            choice_of(node, "rounding", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}))),
        aspect(static_cast<Aspect>(choice_of(node, "aspect", {"stretch", "not_larger", "not_smaller"}))),
        cubic_a(node.attrs.real("cubic_a", -0.75)),
        extrapolation(node.attrs.real("extrapolation", 0)),
        exclude_outside(node.attrs.flag("exclude_outside")),
        antialias(node.attrs.flag("antialias")) {}

  Filter filter;
  Coordinates coordinates;
  Rounding rounding;
  Aspect aspect;
  double cubic_a, extrapolation;
  bool exclude_outside, antialias;
};

Dims axes_of(const Application& node) {
  Dims all(node.shape(0).rank());
  std::iota(all.begin(), all.end(), 0);
  return distinct_axes(node.attrs.integers("axes", all), node.shape(0).rank());
}

/// The one scale of all axes when the aspect ratio is kept.
double common_scale(Aspect aspect, const Shape& shape, const Dims& axes, const Dims& sizes) {
  double scale = aspect == Aspect::not_larger ? std::numeric_limits<double>::infinity() : 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    const double ratio = static_cast<double>(sizes[i]) / static_cast<double>(shape[axes[i]].value());
    scale = aspect == Aspect::not_larger ? std::min(scale, ratio) : std::max(scale, ratio);
  }
  return scale;
}

// The product is rounded to f32, as the scale was: 0.7 times 10 is 7.
Dim scaled_length(Dim length, double scale, double added = 0) {
  if (!(scale > 0 && scale <= kLongestAxis)) fail("the scale {} is out of range", scale);
  if (scale == std::floor(scale)) return length * static_cast<int64_t>(scale);
  if (!length.is_known()) return Dim::unknown();
  const double product = static_cast<float>(static_cast<double>(length.value()) * scale);
  return static_cast<int64_t>(std::min(product + added, 0x1p62));
}

std::vector<Dim> target_lengths(const Inference& node, const Dims& axes, Aspect aspect) {
  const Shape& shape = node.shape(0);
  const Fact& target = node.input(1);
  std::vector<Dim> lengths(axes.size());
  if (is_float(target.dtype())) {
    for (size_t i = 0; i < axes.size() && target.known; ++i) {
      lengths[i] = scaled_length(shape[axes[i]], target.known.at<double>(static_cast<int64_t>(i)));
    }
    return lengths;
  }
  const Shape sizes = shape_input(node, 1);
  if (aspect == Aspect::stretch) return sizes.has_rank() ? sizes.dims() : lengths;
  if (sizes.is_static() && std::ranges::all_of(axes, [&](int64_t axis) { return shape[axis].is_known(); })) {
    const double scale = common_scale(aspect, shape, axes, sizes.static_dims());
    for (size_t i = 0; i < axes.size(); ++i) lengths[i] = scaled_length(shape[axes[i]], scale, 0.5);
  }
  return lengths;
}

void infer_resize(Inference& node) {
  const Options options(node);
  if (node.dtype(0) == DType::boolean && options.filter != Filter::nearest) fail("booleans cannot be interpolated");
  Shape shape = node.shape(0);
  if (shape.has_rank()) {
    const Dims axes = axes_of(node);
    for (int i = 1; i < node.input_count(); ++i) {
      const int64_t wanted = i * std::ssize(axes);
      if (provably_different(node.shape(i).element_count(), wanted))
        fail("{} must have {} entries", node.describe(i), wanted);
    }
    const std::vector<Dim> lengths = target_lengths(node, axes, options.aspect);
    for (size_t i = 0; i < axes.size(); ++i) shape.dims()[axes[i]] = lengths[i];
  }
  node.add_output(node.dtype(0), std::move(shape));
}

struct Axis {
  int64_t position, from, to;
  double scale;
  double start = 0, end = 1;  // The region of interest.
};

/// The axes that change, in the order that keeps the intermediate results small: the shrinking ones first. The
/// innermost axis cannot be vectorised, so it comes where there is least data.
std::vector<Axis> changed_axes(const Signature& signature, const Options& options) {
  const Dims axes = axes_of(signature), from = signature.dims(0), to = signature.output_dims();
  std::vector<Axis> changed;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    Axis axis = {axes[i], from[axes[i]], to[axes[i]]};
    axis.scale = is_float(signature.dtype(1))        ? signature.input(1).known.at<double>(i)
                 : options.aspect == Aspect::stretch ? static_cast<double>(axis.to) / static_cast<double>(axis.from)
                                                     : common_scale(options.aspect, from, axes, signature.ints(1));
    if (options.coordinates == Coordinates::crop && signature.has_input(2)) {
      axis.start = signature.input(2).known.at<double>(i);
      axis.end = signature.input(2).known.at<double>(i + std::ssize(axes));
    }
    if (axis.scale == 1 && axis.start == 0 && axis.end == 1) continue;
    if (axis.to > kLongestAxis) fail("the length {} is above the limit of {} for resizing", axis.to, kLongestAxis);
    changed.push_back(axis);
  }
  std::ranges::sort(changed, {},
                    [](const Axis& axis) { return axis.to < axis.from ? axis.position - 100 : -axis.position; });
  return changed;
}

/// Where an output position lies in the input. Runtimes work this out in the precision of the elements, and its
/// rounding is the larger part of the result's, so the same is done here.
template <class Real>
Real source_of(int64_t position, const Axis& axis, Coordinates coordinates) {
  const Real x = position, from = axis.from, to = axis.to, scale = axis.scale, half = 0.5;
  const Real start = axis.start, end = axis.end;
  switch (coordinates) {
    case Coordinates::half_pixel:
      return (x + half) / scale - half;
    case Coordinates::symmetric:
      return static_cast<Real>(from / 2 * (1 - to / (scale * from)) + (x + 0.5) / scale - 0.5);
    case Coordinates::pytorch:
      return to > 1 ? (x + half) / scale - half : 0;
    case Coordinates::align_corners:
      return to > 1 ? x * (from - 1) / (to - 1) : 0;
    case Coordinates::asymmetric:
      return x / scale;
    case Coordinates::tf_nearest:
      return (x + half) / scale;
    default:
      return to > 1 ? start * (from - 1) + x * (end - start) * (from - 1) / (to - 1)
                    : half * (start + end) * (from - 1);
  }
}

// Decided in f32 whatever the elements, so that every precision takes the same pixels.
bool is_outside(int64_t position, const Axis& axis, Coordinates coordinates) {
  const auto source = source_of<float>(position, axis, coordinates);
  return coordinates == Coordinates::crop && !(source >= 0 && source <= static_cast<float>(axis.from - 1));
}

int64_t nearest_pixel(int64_t position, const Axis& axis, const Options& options) {
  const double source = source_of<float>(position, axis, options.coordinates);
  constexpr double kHalf = 0.5 + 1e-6;  // As in ONNX Runtime, what rounding moved off a tie still counts as one.
  const double rounded[] = {std::ceil(source - kHalf), std::floor(source + kHalf), std::floor(source),
                            std::ceil(source)};
  return std::clamp<int64_t>(static_cast<int64_t>(rounded[static_cast<int>(options.rounding)]), 0, axis.from - 1);
}

/// Resizes one axis. `T` is a float, or for nearest neighbours the word of the element's width.
template <class T>
class Pass {
 public:
  Pass(const AxisView& view, const Axis& axis, const Options& options) : view_(view), to_(axis.to) {
    const double density = options.antialias ? std::min(axis.scale, 1.0) : 1;
    if constexpr (kInterpolates) width_ = 2 * static_cast<int64_t>(std::ceil(reach_of(options.filter) / density));
    for (int64_t position = 0; position < to_; ++position) {
      if (is_outside(position, axis, options.coordinates)) {
        taps_.resize(taps_.size() + width_);
      } else if constexpr (kInterpolates) {
        add_taps(source_of<T>(position, axis, options.coordinates), density, options);
      } else {
        taps_.push_back({nearest_pixel(position, axis, options) * view.inner, 1});
      }
    }
  }

  int64_t result_size() const { return view_.outer * to_ * view_.inner; }

  void run(const T* x, T* y) const {
    const int64_t inner = view_.inner;
    const double nanoseconds = static_cast<double>(width_) * (inner < kVectorRow ? 0.5 * inner : 5 + 0.05 * inner);
    parallel_for(view_.outer * to_, nanoseconds, [&](int64_t begin, int64_t end) {
      for (int64_t slab = begin / to_; slab * to_ < end; ++slab) {
        const int64_t first = std::max<int64_t>(begin - slab * to_, 0), last = std::min(end - slab * to_, to_);
        resample(x + slab * view_.length * inner, y + slab * to_ * inner, first, last);
      }
    });
  }

 private:
  static constexpr bool kInterpolates = std::is_floating_point_v<T>;
  static constexpr int64_t kVectorRow = 8;

  void add_taps(double source, double density, const Options& options) {
    const int64_t first = static_cast<int64_t>(std::floor(source)) - width_ / 2 + 1, last_pixel = view_.length - 1;
    const auto weight_of = [&](int64_t pixel) {
      if (options.exclude_outside && (pixel < 0 || pixel > last_pixel)) return 0.0;
      return filter_weight(options.filter, (static_cast<double>(pixel) - source) * density, options.cubic_a);
    };
    double total = 0;
    for (int64_t pixel = first; pixel < first + width_; ++pixel) total += weight_of(pixel);
    for (int64_t pixel = first; pixel < first + width_; ++pixel) {
      taps_.push_back(
          {std::clamp<int64_t>(pixel, 0, last_pixel) * view_.inner, static_cast<T>(weight_of(pixel) / total)});
    }
  }

  void resample(const T* x, T* y, int64_t first, int64_t last) const {
    const int64_t inner = view_.inner;
    const Tap<T>* const taps = taps_.data();
    if (inner == 1 && width_ == 1) {
      for (int64_t i = first; i < last; ++i) y[i] = x[taps[i].index];
    } else if constexpr (!kInterpolates) {
      for (int64_t i = first; i < last; ++i) std::copy_n(x + taps[i].index, inner, y + i * inner);
    } else if (inner == 1 && width_ == 2) {
      for (int64_t i = first; i < last; ++i) y[i] = weighted_sum(taps + 2 * i, 2, x);
    } else {
      for (int64_t i = first; i < last; ++i) combine_rows(taps + i * width_, x, y + i * inner);
    }
  }

  static T weighted_sum(const Tap<T>* taps, int64_t count, const T* x) {
    T sum = x[taps[0].index] * taps[0].weight;
    for (int64_t k = 1; k < count; ++k) sum += x[taps[k].index] * taps[k].weight;
    return sum;
  }

  void combine_rows(const Tap<T>* taps, const T* x, T* y) const {
    if (view_.inner < kVectorRow) {
      for (int64_t i = 0; i < view_.inner; ++i) y[i] = weighted_sum(taps, width_, x + i);
      return;
    }
    for (int64_t k = 0; k < width_; ++k) {
      const std::array<const void*, 3> arguments = {x + taps[k].index, &taps[k].weight, y};
      (k == 0 ? multiply_ : multiply_add_)(arguments.data(), operands(1), y, view_.inner);
    }
  }

  AxisView view_;
  int64_t to_;
  int64_t width_ = 1;
  std::vector<Tap<T>> taps_;  // `width_` for each output position, with offsets in elements.
  RowKernel multiply_ = kInterpolates ? float_row("Mul", dtype_of<T>()) : RowKernel();
  RowKernel multiply_add_ = kInterpolates ? float_row("MultiplyAdd", dtype_of<T>()) : RowKernel();
};

template <class T>
class Resizer {
 public:
  Resizer(const Signature& signature, const Options& options, DType dtype) : size_(element_count(signature.dims(0))) {
    std::memcpy(&extrapolation_, Tensor::scalar(options.extrapolation, dtype).bytes(), sizeof(T));
    Dims dims = signature.dims(0);
    for (const Axis& axis : changed_axes(signature, options)) {
      passes_.emplace_back(AxisView::of(dims, axis.position), axis, options);
      dims[axis.position] = axis.to;
      const AxisView result = AxisView::of(signature.output_dims(), axis.position);
      for (int64_t position = 0; position < axis.to; ++position) {
        if (is_outside(position, axis, options.coordinates)) outside_.emplace_back(result, position);
      }
    }
  }

  void operator()(const Tensor& input, Tensor& output) const {
    T* const y = output.mutable_data<T>();
    run_passes(passes_, input.data<T>(), y);
    for (const auto& [view, position] : outside_) {
      for (int64_t slab = 0; slab < view.outer; ++slab) {
        std::fill_n(y + (slab * view.length + position) * view.inner, view.inner, extrapolation_);
      }
    }
  }

 private:
  void run_passes(std::span<const Pass<T>> passes, const T* x, T* y) const {
    if (passes.empty()) return void(std::copy_n(x, size_, y));
    if (passes.size() == 1) return passes[0].run(x, y);
    const Scratch scratch(passes[0].result_size() * sizeof(T));
    passes[0].run(x, scratch.as<T>());
    run_passes(passes.subspan(1), scratch.as<T>(), y);
  }

  int64_t size_;
  std::vector<Pass<T>> passes_;
  std::vector<std::pair<AxisView, int64_t>> outside_;
  T extrapolation_;
};

/// Rounds to the nearest integer that `dtype` holds.
void round_into_range(Tensor& values, DType dtype) {
  const double span = std::ldexp(1, 8 * static_cast<int>(size_of(dtype))), lowest = is_unsigned(dtype) ? 0 : -span / 2;
  for (double& value : std::span(values.mutable_data<double>(), values.size())) {
    value = std::clamp(std::nearbyint(value), lowest, lowest + span - 1);
  }
}

Kernel prepare_resize(const Signature& signature) {
  const Options options(signature);
  const DType dtype = signature.dtype(0);
  if (signature.shape(0).element_count().is(0)) fail("{} has no elements to sample", signature.describe(0));
  const auto direct = [&]<class T>() -> Kernel {
    return [resize = Resizer<T>(signature, options, dtype)](Inputs in, Outputs out) { resize(*in[0], *out[0]); };
  };
  if (options.filter == Filter::nearest) return with_word(dtype, direct);
  if (dtype == DType::f32 || dtype == DType::f64) return with_float(dtype, direct);
  return [resize = Resizer<double>(signature, options, DType::f64), dtype](Inputs in, Outputs out) {
    Tensor result(DType::f64, out[0]->dims());
    resize(in[0]->cast(DType::f64), result);
    if (is_integer(dtype)) round_into_range(result, dtype);
    convert_elements(result.bytes(), DType::f64, out[0]->mutable_bytes(), dtype, result.size());
  };
}

}  // namespace

// It rounds only when it interpolates.
constinit const OpDef op::kResize{
    .name = "Resize",
    .inputs = "x target roi?",
    .attributes = "mode coordinates rounding cubic_a exclude_outside antialias extrapolation aspect axes",
    .traits = Trait::rounds,
    .needs_values = operands(1, 2),
    .infer = infer_resize,
    .prepare = prepare_resize,
};

}  // namespace assay
