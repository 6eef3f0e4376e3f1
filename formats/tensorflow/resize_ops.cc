// Resizing of images, which are [batch, height, width, channels].
#include <algorithm>
#include <cmath>
#include <numbers>

#include "formats/tensorflow/op_table.h"

namespace assay::tf {
namespace {

enum class Sampling : uint8_t { from_origin, corners, centers };

Sampling sampling_of(const Call& c) {
  const bool corners = c.attrs.flag("align_corners"), centers = c.attrs.flag("half_pixel_centers");
  if (corners && centers) fail("align_corners and half_pixel_centers exclude each other");
  return corners ? Sampling::corners : centers ? Sampling::centers : Sampling::from_origin;
}

// `on_centers` is the core's name for the op's coordinates with half_pixel_centers.
Expr resized(const Call& c, Expr images, const char* on_centers, Attributes attrs) {
  const Sampling sampling = sampling_of(c);
  attrs.set({"coordinates", sampling == Sampling::corners   ? "align_corners"
                            : sampling == Sampling::centers ? on_centers
                                                            : "asymmetric"});
  attrs.set({"axes", Dims{2, 3}});
  return images.transpose({0, 3, 1, 2}).apply(op::kResize, {c.vector(1)}, attrs).transpose({0, 2, 3, 1});
}

Data resize_bilinear(const Call& c) { return {resized(c, c[0].cast(DType::f32), "half_pixel", {{"mode", "linear"}})}; }

Data resize_nearest(const Call& c) {
  const char* rounding = sampling_of(c) == Sampling::corners ? "round_prefer_ceil" : "floor";
  return {resized(c, c[0], "tf_half_pixel_for_nn", {{"mode", "nearest"}, {"rounding", rounding}})};
}

float& clamped(std::span<float> weights, int64_t position) {
  return weights[std::clamp<int64_t>(position, 0, std::ssize(weights) - 1)];
}

// These set the weight of each input position in the output position `at`. `scale` is input positions per output
// position.
void weigh_area(std::span<float> weights, int64_t at, float scale, Sampling) {
  const float begin = static_cast<float>(at) * scale, end = static_cast<float>(at + 1) * scale;
  for (auto i = static_cast<int64_t>(begin); static_cast<float>(i) < end; ++i) {
    clamped(weights, i) += (std::min(end, static_cast<float>(i + 1)) - std::max(begin, static_cast<float>(i))) / scale;
  }
}

double keys_cubic(double d, double a) {
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (d - 1) * (d - 2) * (d - 2);
}

// TensorFlow looks the cubic up in a table of 1024 steps, which is far coarser than rounding.
void weigh_cubic(std::span<float> weights, int64_t at, float scale, Sampling sampling) {
  const bool on_centers = sampling == Sampling::centers;
  const double a = on_centers ? -0.5 : -0.75;
  const float shift = on_centers ? 0.5F : 0;
  const float position = (static_cast<float>(at) + shift) * scale - shift, base = std::floor(position);
  const float fraction = std::nearbyint((position - base) * 1024) / 1024;
  float total = 0;
  for (int tap = -1; tap <= 2; ++tap) {
    const int64_t i = static_cast<int64_t>(base) + tap;
    if (on_centers && (i < 0 || i >= std::ssize(weights))) continue;
    const auto weight = static_cast<float>(keys_cubic(std::abs(static_cast<float>(tap) - fraction), a));
    clamped(weights, i) += weight;
    total += weight;
  }
  for (float& weight : weights) weight /= on_centers ? total : 1;
}

// Resizes by one matrix product for each axis.
Data resample(const Call& c, FunctionRef<void(std::span<float> weights, int axis, int64_t at)> weigh) {
  constexpr int64_t kMostWeights = 1 << 26;
  const Dims sizes = c.known_ints(1);
  if (sizes.size() != 2) fail("the size must have two entries, not {}", sizes.size());
  const auto matrix = [&](int axis) {
    const int64_t from = static_length(c[0], axis + 1), to = sizes[axis], count = element_count(Dims{to, from});
    if (count == 0 || count > kMostWeights) fail("resizing {} positions to {} is not supported", from, to);
    std::vector<float> weights(count);
    for (int64_t at = 0; at < to; ++at) weigh(std::span(weights).subspan(at * from, from), axis, at);
    return c.b.constant(Tensor::of({to, from}, weights));
  };
  const Expr planes = c[0].cast(DType::f32).transpose({0, 3, 1, 2});
  const Expr widened = planes.apply(op::kMatMul, {matrix(1)}, {{"transpose_b", true}});
  return {c.add(op::kMatMul, {matrix(0), widened}).transpose({0, 2, 3, 1})};
}

template <auto kWeigh>
Data resize_by_weights(const Call& c) {
  const Sampling sampling = sampling_of(c);
  const Dims sizes = c.known_ints(1);
  return resample(c, [&](std::span<float> weights, int axis, int64_t at) {
    const int64_t inset = sampling == Sampling::corners && sizes[axis] > 1 ? 1 : 0;
    kWeigh(weights, at, static_cast<float>(std::ssize(weights) - inset) / static_cast<float>(sizes[axis] - inset),
           sampling);
  });
}

template <int kRadius>
double lanczos(double d) {
  const double angle = std::numbers::pi * d;
  return d > kRadius ? 0 : d <= 1e-3 ? 1 : kRadius * std::sin(angle) * std::sin(angle / kRadius) / (angle * angle);
}

double mitchell_cubic(double d) {
  return d >= 2 ? 0 : d >= 1 ? (((-7 * d + 36) * d - 60) * d + 32) / 18 : ((21 * d - 36) * d * d + 16) / 18;
}

// (images, size, scale, translation): what `tf.image.resize` uses to smooth.
Data scale_and_translate(const Call& c) {
  constexpr double (*kFilters[])(double distance) = {lanczos<3>,
                                                     lanczos<1>,
                                                     lanczos<5>,
                                                     [](double d) { return d < 1.5 ? std::exp(-2 * d * d) : 0; },
                                                     [](double d) { return d < 0.5    ? 1
                                                                           : d == 0.5 ? 0.5
                                                                                      : 0; },
                                                     [](double d) { return std::max(1 - d, 0.0); },
                                                     [](double d) { return d < 2 ? keys_cubic(d, -0.5) : 0; },
                                                     mitchell_cubic};
  const auto filter = kFilters[c.choice(
      "kernel_type", {"lanczos3", "lanczos1", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"},
      true)];
  const std::vector<float> scales = c.known(2).to_vector<float>(), shifts = c.known(3).to_vector<float>();
  if (scales.size() != 2 || shifts.size() != 2 || !(scales[0] > 0 && scales[1] > 0))
    fail("the scale must be two positive numbers, and the translation two numbers");
  const bool smooths = c.attrs.flag("antialias", true);
  return resample(c, [&](std::span<float> weights, int axis, int64_t at) {
    const float step = 1 / scales[axis], sharpness = 1 / (smooths ? std::max(step, 1.0F) : 1);
    const float position = (static_cast<float>(at) + 0.5F) * step - step * shifts[axis];
    if (position < 0 || position > static_cast<float>(weights.size())) return;
    float total = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i] = static_cast<float>(filter(std::abs((static_cast<float>(i) + 0.5F - position) * sharpness)));
      total += weights[i];
    }
    for (float& weight : weights) weight = total == 0 ? 0 : weight / total;
  });
}

constexpr std::string_view kResize = "align_corners half_pixel_centers";

constexpr Mapping kOps[] = {
    {"ResizeBilinear", 2, resize_bilinear, kResize},
    {"ResizeNearestNeighbor", 2, resize_nearest, kResize},
    {"ResizeBicubic", 2, resize_by_weights<weigh_cubic>, kResize},
    {"ResizeArea", 2, resize_by_weights<weigh_area>, "align_corners"},
    {"ScaleAndTranslate", 4, scale_and_translate, "kernel_type antialias"},
};

}  // namespace

std::span<const Mapping> resize_ops() { return kOps; }

}  // namespace assay::tf
