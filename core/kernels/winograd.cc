#include "core/kernels/winograd.h"

#include <algorithm>

#include "core/kernels/activation.h"
#include "core/kernels/blocking.h"
#include "core/tensor.h"

namespace assay {
namespace {

using Packed = PackedMatrix<float>;

constexpr int64_t kLineFloats = kCacheLine / sizeof(float);
// Times, counted in multiplications: to transform one operand of a product, and to read one weight from memory.
constexpr int64_t kTransformCost = 7;
constexpr double kStreamCost = 14;
// A block of tiles should stay in cache, unless the filters are so large that reading them for each block costs more.
constexpr int64_t kSmallBlock = 30, kLargeBlock = 66;
constexpr int64_t kCachedFilterPairs = 128 * 128;
// With fewer weights than one in this many, an output may follow from a few channels that are faint around it.
constexpr int64_t kMaxSparsity = 12;

int64_t tiles_in(const ConvShape& shape, int64_t tile) {
  return ceil_div(shape.window[0].output, tile) * ceil_div(shape.window[1].output, tile);
}

/// An odd number of cache lines, so that the products do not compete for one set of the cache.
int64_t staggered(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

ConvShape one_sample(ConvShape shape) {
  shape.batch = 1;
  return shape;
}

}  // namespace

int64_t WinogradConv::best_tile(const ConvShape& shape) {
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.input > 0 && axis.pad_begin <= 1 &&
           axis.pad_end <= 1;
  };
  if (shape.groups != 1 || shape.planar_input || shape.channels < kLineFloats) return 0;
  if (shape.window.size() != 2 || !fits(shape.window[0]) || !fits(shape.window[1])) return 0;
  const double pairs = static_cast<double>(shape.channels) * shape.filters;
  // It must beat the direct method clearly to be worth its larger filters, and more so where that can skip the zeros
  // which a Relu is likely to have left.
  const bool skips_zeros = shape.channels % kLongestStretch == 0 && shape.filters >= kLongestStretch;
  double least = (skips_zeros ? 0.5 : 0.8) * 9 * pairs * std::max<double>(shape.output_pixels(), kStreamCost);
  int64_t best = 0;
  for (const int64_t tile : {2, 4}) {
    const double tiles = tiles_in(shape, tile), products = (tile + 2) * (tile + 2);
    const double cost =
        products * (pairs * std::max(tiles, kStreamCost) + tiles * kTransformCost * (shape.channels + shape.filters));
    if (cost < least) least = cost, best = tile;
  }
  return best;
}

WinogradConv::WinogradConv(const ConvShape& shape)
    : shape_(shape),
      tile_(best_tile(shape)),
      products_((tile_ + 2) * (tile_ + 2)),
      tiles_across_(ceil_div(shape.window[1].output, tile_)),
      sample_tiles_(tiles_in(shape, tile_)),
      transforms_(winograd::transforms(tile_)),
      zeros_(shape.channels),
      direct_(one_sample(shape)) {}

// A cache line follows each product's matrix, for the same reason as in `staggered`.
int64_t WinogradConv::panel_start(int64_t first_filter) const {
  return products_ * (first_filter * shape_.channels + ceil_div(first_filter, Packed::panel_width()) * kLineFloats);
}

auto WinogradConv::pack(const std::byte* weights) const -> Filters {
  const int64_t channels = shape_.channels, depth = 9 * channels, width = Packed::panel_width();
  Filters filters;
  filters.weights_ = weights;
  filters.transformed_ = allocate_bytes(panel_start(Packed::padded_width(shape_.filters)) * sizeof(float));
  float* transformed = reinterpret_cast<float*>(filters.transformed_.get());
  std::atomic<bool> is_suited = true;
  for_each_block(
      ceil_div(shape_.filters, width), copy_nanoseconds(Packed::bytes_for(5 * depth, width)), [&](int64_t i) {
        const int64_t first = i * width, columns = std::min(width, shape_.filters - first);
        const Scratch memory(Packed::bytes_for(depth, columns));
        const Packed panel({weights + first * depth * sizeof(float), depth, columns, 1, depth, 9}, memory.as<float>());
        const int64_t count = channels * Packed::padded_width(columns);
        const int64_t non_zero =
            transforms_.filters(panel.data(), count, transformed + panel_start(first), count + kLineFloats);
        if (non_zero * kMaxSparsity < depth * columns) is_suited = false;
      });
  if (!is_suited) filters.transformed_.reset();
  return filters;
}

auto WinogradConv::place_of(int64_t tile) const -> Place {
  const int64_t within = tile % sample_tiles_;
  return {tile / sample_tiles_, within / tiles_across_ * tile_, within % tiles_across_ * tile_};
}

int64_t WinogradConv::pixel_of(const Place& place) const {
  return (place.sample * shape_.window[0].output + place.row) * shape_.window[1].output + place.column;
}

void WinogradConv::transform_inputs(const Block& block, const float* x, std::atomic<bool>* is_unsuited) const {
  const WindowAxis &down = shape_.window[0], &across = shape_.window[1];
  const int64_t channels = shape_.channels;
  for (int64_t i = 0; i < block.tiles; ++i) {
    const Place place = place_of(block.first_tile + i);
    const int64_t top = down.source(place.row, 0), left = across.source(place.column, 0);
    const auto pixel = [&](int64_t row, int64_t column) {
      return x + ((place.sample * down.input + row) * across.input + column) * channels;
    };
    winograd::Patch patch;
    const float** entry = patch.pixels.data();
    for (int64_t row = top; row < top + tile_ + 2; ++row) {
      for (int64_t column = left; column < left + tile_ + 2; ++column) {
        const bool is_real = row >= 0 && row < down.input && column >= 0 && column < across.input;
        *entry++ = is_real ? pixel(row, column) : zeros_.data();
      }
    }
    for (int k = 0; k < 4; ++k) {
      patch.centre[k] = pixel(std::min(top + tile_ / 2 + k / 2, down.input - 1),
                              std::min(left + tile_ / 2 + k % 2, across.input - 1));
    }
    if (!transforms_.input(patch, channels, block.inputs + i * channels, block.input_stride)) {
      is_unsuited[place.sample] = true;
    }
  }
}

void WinogradConv::run_panel(const Block& block, int64_t first_filter, const Filters& filters, float* y,
                             const Epilogue<float>& epilogue) const {
  const int64_t channels = shape_.channels, columns = std::min(Packed::panel_width(), shape_.filters - first_filter);
  const int64_t width = Packed::padded_width(columns), stride = staggered(block.tiles * width);
  const float* panel = reinterpret_cast<const float*>(filters.transformed_.get()) + panel_start(first_filter);
  const Scratch products(products_ * stride * sizeof(float));
  for (int64_t i = 0; i < products_; ++i) {
    multiply<float>({block.inputs + i * block.input_stride, block.tiles, channels},
                    Packed(panel + i * (channels * width + kLineFloats), channels, width),
                    products.as<float>() + i * stride, width);
  }
  const WindowAxis &down = shape_.window[0], &across = shape_.window[1];
  for (int64_t i = 0; i < block.tiles; ++i) {
    const Place place = place_of(block.first_tile + i);
    const int64_t pixel = pixel_of(place);
    const winograd::OutputTile tile{y + pixel * shape_.filters + first_filter, shape_.filters,
                                    across.output * shape_.filters, std::min(tile_, down.output - place.row),
                                    std::min(tile_, across.output - place.column)};
    transforms_.output(products.as<float>() + i * width, stride, columns, tile, epilogue.from(pixel, first_filter));
    for (int64_t row = 0; epilogue.activation && row < tile.rows; ++row) {
      epilogue.activation->apply_rows(tile.y + row * tile.line_step, tile.columns, columns, tile.pixel_step);
    }
  }
}

void WinogradConv::run_tiles(const float* x, const Filters& filters, float* y, const Epilogue<float>& epilogue,
                             std::atomic<bool>* is_unsuited) const {
  const int64_t tiles = shape_.batch * sample_tiles_, channels = shape_.channels, threads = available_threads();
  const int64_t width = Packed::panel_width(), panels = ceil_div(shape_.filters, width);
  const int64_t least_blocks =
      ceil_div(tiles, channels * shape_.filters <= kCachedFilterPairs ? kSmallBlock : kLargeBlock);
  // Threads that share a block each transform its inputs: that is faster than reading them from another core's cache.
  const int64_t shares = std::min(panels, ceil_div(threads, least_blocks));
  const int64_t block_tiles = ceil_div(tiles, round_up(least_blocks, ceil_div(threads, shares)));
  const double nanoseconds = fma_nanoseconds<float>(products_ * block_tiles * channels * shape_.filters / shares);

  parallel_for(ceil_div(tiles, block_tiles) * shares, nanoseconds, [&](int64_t begin, int64_t end) {
    const SerialScope serial;
    const int64_t stride = staggered(block_tiles * channels);
    const Scratch inputs(products_ * stride * sizeof(float));
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i / shares * block_tiles;
      const Block block{first, std::min(block_tiles, tiles - first), inputs.as<float>(), stride};
      if (i == begin || i % shares == 0) transform_inputs(block, x, is_unsuited);
      for (int64_t panel = i % shares; panel < panels; panel += shares) {
        run_panel(block, panel * width, filters, y, epilogue);
      }
    }
  });
}

void WinogradConv::run_directly(int64_t sample, const float* x, const Filters& filters, float* y,
                                const Epilogue<float>& epilogue) const {
  Filters::Direct& direct = *filters.direct_;
  std::call_once(direct.packed, [&] { direct.filters = direct_.pack(filters.weights_); });
  const int64_t pixel = pixel_of({sample, 0, 0});
  direct_.run(x + sample * shape_.input_pixels() * shape_.channels, direct.filters, y + pixel * shape_.filters,
              epilogue.from(pixel));
}

void WinogradConv::run(const float* x, const Filters& filters, float* y, const Epilogue<float>& epilogue) const {
  const Scratch flags(shape_.batch * sizeof(std::atomic<bool>));
  auto* is_unsuited = flags.as<std::atomic<bool>>();
  for (int64_t sample = 0; sample < shape_.batch; ++sample) {
    std::construct_at(is_unsuited + sample, !filters.transformed_);
  }

  if (filters.transformed_) run_tiles(x, filters, y, epilogue, is_unsuited);
  for (int64_t sample = 0; sample < shape_.batch; ++sample) {
    if (is_unsuited[sample]) run_directly(sample, x, filters, y, epilogue);
  }
}

}  // namespace assay
