// Crops, colour spaces and box suppression. Images are [batch, height, width, channels].
#include <limits>

#include "formats/tensorflow/op_table.h"

namespace assay::tf {
namespace {

using composite::join_dims;

Expr channel(Expr x, int64_t which) { return x.apply(op::kGather, {x.builder().i64(which)}, {{"axis", -1}}); }

Expr join_channels(std::initializer_list<Expr> channels) {
  Values parts;
  for (const Expr& one : channels) parts.push_back(one.unsqueeze({-1}));
  return channels.begin()->like(channels.begin()->builder().concat(parts, -1));
}

// (images, boxes[N, 4], the image of each box, size). A box is y1, x1, y2, x2, from 0 to 1 across the image.
Data crop_and_resize(const Call& c) {
  const Expr images = c[0].cast(DType::f32), height = images.dim(1), width = images.dim(2);
  const auto coordinates = [&](int64_t axis) {  // [N, size]
    const Expr size = c.vector(3).apply(op::kGather, {axis}), last = (images.dim(1 + axis) - 1).cast(DType::f32);
    const Expr from = channel(c[1], axis).unsqueeze({1}), to = channel(c[1], axis + 2).unsqueeze({1});
    const Expr step = (to - from) * last / (size - 1).cast(DType::f32);
    return (from * last + c.expr(composite::iota(c.b, size)).cast(DType::f32) * step)
        .where(size > 1, (from + to) * 0.5 * last);
  };
  const Expr y = coordinates(0).unsqueeze({2}), x = coordinates(1).unsqueeze({1});
  const Expr is_inside =
      (y >= 0) & (y <= (height - 1).cast(DType::f32)) & (x >= 0) & (x <= (width - 1).cast(DType::f32));
  const Expr pixels = images.reshape_to(join_dims(c.b, {images.dim(0) * height * width, images.dim(3)}));
  const auto pixel = [&](Expr row, Expr column) {
    const Expr within_image = (row.cast(DType::i64) * width + column.cast(DType::i64)).where(is_inside, 0);
    return pixels.apply(op::kGather, {c[2].cast(DType::i64).unsqueeze({1, 2}) * height * width + within_image},
                        {{"strict", true}});
  };
  const auto between = [](Expr at, auto sample) {
    const Expr below = at.apply(op::kFloor), first = sample(below);
    return first + (sample(at.apply(op::kCeil)) - first) * (at - below).unsqueeze({3});
  };
  const Expr sampled =
      c.choice("method", {"bilinear", "nearest"}, true) == 0
          ? between(y, [&](Expr row) { return between(x, [&](Expr column) { return pixel(row, column); }); })
          : pixel((y + 0.5).apply(op::kFloor), (x + 0.5).apply(op::kFloor));
  return {sampled.where(is_inside.unsqueeze({3}), c.attrs.real("extrapolation_value", 0))};
}

Data adjust_contrast(const Call& c) {
  const Expr mean = c[0].reduce(op::kReduceMean, {-3, -2}, true);
  return {(c[0] - mean) * c[1].cast(c[0]->dtype()) + mean};
}

// A colour as its hue, in turns, and its largest component and how far below that the smallest lies.
struct Colour {
  Expr hue, value, range;

  Expr saturation() const { return (range / value).where(value > 0, 0); }
};

Colour from_rgb(Expr rgb) {
  if (provably_different(rgb->shape()[-1], 3)) fail("the images must have 3 channels, but are {}", rgb->type());
  const Expr r = channel(rgb, 0), g = channel(rgb, 1), b = channel(rgb, 2);
  const Expr value = rgb.reduce(op::kReduceMax, {-1}, false), range = value - rgb.reduce(op::kReduceMin, {-1}, false);
  const Expr sixths =
      ((g - b) / range).where(r.equals(value), ((b - r) / range + 2).where(g.equals(value), (r - g) / range + 4));
  const Expr hue = (sixths / 6).where(range > 0, 0);
  return {(hue + 1).where(hue < 0, hue), value, range};
}

Expr to_rgb(const Colour& colour) {
  const Expr sixths = colour.hue * 6;
  const auto distance = [&](int from) { return (sixths - from).apply(op::kAbs); };
  const auto component = [&](Expr share) { return colour.value + colour.range * (share.apply(op::kClip, {0, 1}) - 1); };
  return join_channels({component(distance(3) - 1), component(-distance(2) + 2), component(-distance(4) + 2)});
}

Data rgb_to_hsv(const Call& c) {
  const Colour colour = from_rgb(c[0]);
  return {join_channels({colour.hue, colour.saturation(), colour.value})};
}

Data hsv_to_rgb(const Call& c) {
  return {to_rgb({channel(c[0], 0), channel(c[0], 2), channel(c[0], 1) * channel(c[0], 2)})};
}

Data adjust_hue(const Call& c) {
  Colour colour = from_rgb(c[0]);
  colour.hue = (colour.hue + c[1].cast(c[0]->dtype())).apply(op::kFloorMod, {1});
  return {to_rgb(colour)};
}

Data adjust_saturation(const Call& c) {
  Colour colour = from_rgb(c[0]);
  colour.range = (colour.saturation() * c[1].cast(c[0]->dtype())).apply(op::kClip, {0, 1}) * colour.value;
  return {to_rgb(colour)};
}

// (boxes[N, 4], scores[N], limit, iou_threshold?, score_threshold?): each later form adds an input.
Expr surviving_boxes(const Call& c) {
  const auto threshold = [&](size_t i, double absent) {
    return i < c.size() ? c[i].cast(DType::f32) : c.b.scalar(absent, DType::f32);
  };
  const Values operands = {c[0].cast(DType::f32).unsqueeze({0}), c[1].cast(DType::f32).unsqueeze({0, 1}),
                           c[2].cast(DType::i64), threshold(3, c.attrs.real("iou_threshold", 0.5F)),
                           threshold(4, -std::numeric_limits<double>::infinity())};
  return channel(c.add(op::kNonMaxSuppression, operands), 2).cast(DType::i32);
}

Data suppress(const Call& c) { return {surviving_boxes(c)}; }

Expr padded_if_asked(const Call& c, Expr kept) {
  if (!c.attrs.flag("pad_to_max_output_size")) return kept;
  return kept.apply(op::kPad, {join_dims(c.b, {0, c[2].cast(DType::i64) - kept.dim(0)}), 0});
}

Data suppress_v4(const Call& c) {
  const Expr kept = surviving_boxes(c);
  return {padded_if_asked(c, kept), kept.dim(0).cast(DType::i32)};
}

Data suppress_v5(const Call& c) {
  if (c.known(5).item<double>() != 0) fail("soft suppression is not supported");
  const Expr kept = surviving_boxes(c);
  return {padded_if_asked(c, kept), padded_if_asked(c, c[1].apply(op::kGather, {kept})), kept.dim(0).cast(DType::i32)};
}

// (boxes[B, N, 1 or C, 4], scores[B, N, C], limit for a class, limit in all, iou_threshold, score_threshold). Each
// class is suppressed as an image of its own; then the best survivors of all classes are taken, and padded with zeros.
Data suppress_combined(const Call& c) {
  constexpr double kNone = -std::numeric_limits<double>::infinity();
  const Expr batch = c[1].dim(0), count = c[1].dim(1), classes = c[1].dim(2), class_limit = c[2].cast(DType::i64);
  const Expr boxes = c[0].transpose({0, 2, 1, 3}).apply(op::kBroadcast, {join_dims(c.b, {batch, classes, count, 4})});
  const Expr scores = c[1].transpose({0, 2, 1}).reshape_to(join_dims(c.b, {batch * classes, 1, count}));
  const Expr kept = c.add(op::kNonMaxSuppression, {boxes.reshape_to(join_dims(c.b, {batch * classes, count, 4})),
                                                   scores, class_limit, c[4], c[5]});
  const Expr surviving =
      filled(scores, kNone, scores.shape()).apply(op::kScatterNDUpdate, {kept, scores.apply(op::kGatherND, {kept})});

  Expr limit = c[3].cast(DType::i64);
  if (c.attrs.flag("pad_per_class")) limit = limit.apply(op::kMin, {class_limit * classes});
  const Expr ranked = surviving.reshape_to(join_dims(c.b, {batch, classes * count}))
                          .apply(op::kPad, {join_dims(c.b, {0, 0, 0, limit}), kNone});
  const Node* best = c.b.add_node(op::kTopK, {ranked, limit});
  const Expr is_real = c.expr(best->output(0)) > kNone, places = c.expr(best->output(1)).where(is_real, 0);
  Expr chosen = boxes.reshape_to(join_dims(c.b, {batch, classes * count, 4}))
                    .apply(op::kGather, {places}, {{"axis", 1}, {"batch_dims", 1}});
  if (c.attrs.flag("clip_boxes", true)) chosen = chosen.apply(op::kClip, {0, 1});
  return {chosen.where(is_real.unsqueeze({2}), 0), c.expr(best->output(0)).where(is_real, 0),
          (places / count).cast(DType::f32), is_real.cast(DType::i32).reduce(op::kReduceSum, {1}, false)};
}

constexpr Mapping kOps[] = {
    {"CropAndResize", 4, crop_and_resize, "method extrapolation_value"},
    {"AdjustContrastv2", 2, adjust_contrast},
    {"AdjustHue", 2, adjust_hue},
    {"AdjustSaturation", 2, adjust_saturation},
    {"RGBToHSV", 1, rgb_to_hsv},
    {"HSVToRGB", 1, hsv_to_rgb},
    {"NonMaxSuppression", 3, suppress, "iou_threshold"},
    {"NonMaxSuppressionV2", 4, suppress},
    {"NonMaxSuppressionV3", 5, suppress},
    {"NonMaxSuppressionV4", 5, suppress_v4, "pad_to_max_output_size", "selected_indices valid_outputs"},
    {"NonMaxSuppressionV5", 6, suppress_v5, "pad_to_max_output_size", "selected_indices selected_scores valid_outputs"},
    {"CombinedNonMaxSuppression", 6, suppress_combined, "pad_per_class clip_boxes",
     "nmsed_boxes nmsed_scores nmsed_classes valid_detections"},
};

}  // namespace

std::span<const Mapping> image_ops() { return kOps; }

}  // namespace assay::tf
