#include <cmath>
#include <utility>

#include "core/kernels/window_lines.h"
#include "core/ops/image.h"
#include "core/ops/ops.h"

namespace assay {
namespace {

Shape pooled_shape(const Inference& node) {
  const Dims& kernel = node.attrs.integers("kernel");
  if (kernel.empty()) fail("kernel must not be empty");
  const int rank = static_cast<int>(kernel.size()) + 2;
  node.require_rank(0, rank);
  const bool channels_last = node.attrs.flag("channels_last");
  Image<Dim> image((node.shape(0).has_rank() ? node.shape(0) : Shape::of_rank(rank)).dims(), channels_last);
  image.spatial = window_output(node.attrs, image.spatial, Shape(kernel).dims());
  return image.dims(channels_last);
}

void infer_max_pool(Inference& node) {
  if (node.dtype(0) == DType::boolean) fail("{} must hold numbers", node.describe(0));
  const Shape shape = pooled_shape(node);
  node.add_output(node.dtype(0), shape);
  if (node.attrs.flag("with_indices")) node.add_output(DType::i64, shape);
}

void infer_average_pool(Inference& node) {
  node.require_float(0);
  node.add_output(node.dtype(0), pooled_shape(node));
}

struct Pool {
  explicit Pool(const Signature& signature)
      : image(signature.dims(0), signature.attrs.flag("channels_last")),
        window(resolve_window(signature.attrs, image.spatial, signature.attrs.integers("kernel"))),
        sources(window) {}

  template <class T, class Work>
  void run(const T* x, T* y, const Work& work) const {
    for_all_lines(window, sources, image.batch, image.channels, x, y, work);
  }

  Image<int64_t> image;
  Window window;
  LineSources sources;
};

/// The first of the largest elements in a window, or the first NaN; null if the window is all padding.
template <class T>
const T* find_maximum(const WindowLines<T>& lines, int64_t line, int64_t position, int64_t channel) {
  const auto [begin, end] = lines.axis.real_taps(position);
  const T* best = nullptr;
  for (const LineSources::Source& source : lines.sources[line]) {
    for (int64_t tap = begin; tap < end; ++tap) {
      const T* x = lines.input(source) + lines.axis.source(position, tap) * lines.channels + channel;
      if (std::isnan(*x)) return x;
      if (best == nullptr || *x > *best) best = x;
    }
  }
  return best;
}

template <class T>
Kernel searching_max_pool(const Signature& signature) {
  Pool pool(signature);
  if (!signature.attrs.flag("channels_last")) pool.image.batch *= std::exchange(pool.image.channels, 1);
  return [pool](Inputs in, Outputs out) {
    const T* x = in[0]->data<T>();
    T* y = out[0]->mutable_data<T>();
    pool.run(x, y, [&](const WindowLines<T>& lines) {
      for (int64_t i = 0; i < lines.output(lines.end) - lines.y; ++i) {
        const int64_t pixel = i / lines.channels, width = lines.axis.output;
        const T* best = find_maximum(lines, lines.begin + pixel / width, pixel % width, i % lines.channels);
        lines.y[i] = best ? *best : kBelowAll<T>;
        if (out.size() > 1) out[1]->mutable_data<int64_t>()[lines.y + i - y] = best ? best - x : -1;
      }
    });
  };
}

Kernel prepare_max_pool(const Signature& signature) {
  return with_number(signature.dtype(0), [&]<class T>() {
    if constexpr (std::is_floating_point_v<T> || sizeof(T) == 4) {
      if (!signature.attrs.flag("with_indices")) {
        return in_node_layout<T>(signature,
                                 [pool = Pool(signature)](const T* x, T* y, Inputs) { pool.run(x, y, max_lines<T>); });
      }
    }
    return searching_max_pool<T>(signature);
  });
}

/// How many elements the window at each position of these axes averages, in row-major order.
template <class T>
std::vector<T> counts_over(std::span<const WindowAxis> axes, bool count_pads) {
  std::vector<T> counts = {1};
  for (const WindowAxis& axis : axes) {
    const int64_t low = count_pads ? -axis.pad_begin : 0, high = axis.input + (count_pads ? axis.pad_end : 0);
    std::vector<T> finer;
    for (const T count : counts) {
      for (int64_t i = 0; i < axis.output; ++i) finer.push_back(count * axis.taps_within(i, low, high).size());
    }
    counts = std::move(finer);
  }
  return counts;
}

Kernel prepare_average_pool(const Signature& signature) {
  return with_float(signature.dtype(0), [&]<class T>() {
    const Pool pool(signature);
    const std::span<const WindowAxis> axes = pool.window;
    const bool count_pads = signature.attrs.flag("count_pads");
    const std::vector<T> by_line = counts_over<T>(axes.first(axes.size() - 1), count_pads);
    const std::vector<T> by_position = counts_over<T>(axes.last(1), count_pads);
    return in_node_layout<T>(signature, [pool, by_line, by_position](const T* x, T* y, Inputs) {
      pool.run(x, y, [&](const WindowLines<T>& lines) { average_lines(lines, by_line.data(), by_position.data()); });
    });
  });
}

double pool_flops(const Signature& signature) {
  double flops = element_count(signature.output_dims());
  for (const int64_t length : signature.attrs.integers("kernel")) flops *= length;
  return flops;
}

}  // namespace

// It decides only when it gives the indices.
constinit const OpDef op::kMaxPool{
    .name = "MaxPool",
    .inputs = "x",
    .attributes = "strides dilations pads auto_pad channels_last kernel ceil_mode with_indices",
    .traits = Trait::widens | Trait::decides,
    .infer = infer_max_pool,
    .prepare = prepare_max_pool,
    .flops = pool_flops,
};

constinit const OpDef op::kAveragePool{
    .name = "AveragePool",
    .inputs = "x",
    .attributes = "strides dilations pads auto_pad channels_last kernel ceil_mode count_pads",
    .traits = Trait::widens | Trait::rounds | Trait::sums,
    .infer = infer_average_pool,
    .prepare = prepare_average_pool,
    .flops = pool_flops,
};

}  // namespace assay
