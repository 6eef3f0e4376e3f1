#include "core/kernels/separable.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/kernels/blocking.h"
#include "core/kernels/window_lines.h"

namespace assay {

namespace {

// Smaller samples are better off merged into one product for each step.
constexpr int64_t kLeastPixels = 48;
constexpr int64_t kLeastElements = 8192;

}  // namespace

bool SeparableBlock::pays(const ConvShape& depthwise) {
  if (!depthwise.is_depthwise() || depthwise.filters != depthwise.channels || depthwise.window.size() != 2)
    return false;
  const int64_t pixels = depthwise.input_pixels();
  return pixels >= kLeastPixels && pixels * depthwise.channels >= kLeastElements && depthwise.output_pixels() > 0 &&
         depthwise.window[0].extent() <= depthwise.window[0].input;
}

SeparableBlock::SeparableBlock(const ConvShape& depthwise) : shape_(depthwise), sources_(depthwise.window) {
  const WindowAxis& down = depthwise.window[0];
  const size_t line_bytes = depthwise.window[1].input * depthwise.channels * sizeof(float);
  ring_lines_ = std::max(std::bit_floor(kCacheBudget * 2 / 3 / line_bytes),
                         std::bit_ceil<size_t>(down.extent() + down.stride - 1));
  band_lines_ = ring_lines_ >= down.input ? down.output : (ring_lines_ - down.extent()) / down.stride + 1;
}

void SeparableBlock::expand_lines(int64_t begin, int64_t end, const float* x, const Pointwise& expand,
                                  float* ring) const {
  const int64_t width = shape_.window[1].input;
  const int64_t narrow = expand.filters->rows(), wide = expand.filters->columns();
  for (int64_t line = begin, next = 0; line < end; line = next) {
    next = std::min(round_up(line + 1, ring_lines_), end);
    multiply<float>({x + line * width * narrow, (next - line) * width, narrow}, *expand.filters,
                    ring + line % ring_lines_ * width * wide, wide, expand.epilogue);
  }
}

void SeparableBlock::run_lines(int64_t sample, int64_t begin, int64_t end, const float* x, const Steps& steps,
                               float* y) const {
  const WindowAxis &down = shape_.window[0], &across = shape_.window[1];
  const PackedMatrix<float>*expand = steps.expand.filters, *project = steps.project.filters;
  const int64_t line_size = across.output * shape_.channels, band_lines = even_share(end - begin, band_lines_);
  const Scratch ring(expand ? std::min(ring_lines_, down.input) * across.input * shape_.channels * sizeof(float) : 0);
  const Scratch band(project ? band_lines * line_size * sizeof(float) : 0);
  x += sample * down.input * across.input * (expand ? expand->rows() : shape_.channels);

  for (int64_t first = begin, expanded = 0; first < end; first += band_lines) {
    const int64_t lines = std::min(band_lines, end - first), pixel = (sample * down.output + first) * across.output;
    if (expand) {
      const int64_t needed = std::clamp<int64_t>(down.source(first + lines - 1, 0) + down.extent(), 0, down.input);
      expand_lines(std::max(expanded, down.source(first, 0)), needed, x, steps.expand, ring.as<float>());
      expanded = needed;
    }
    float* filtered = project ? band.as<float>() : y + pixel * shape_.channels;
    filter_lines<float>({across, shape_.channels, sources_, first, first + lines, expand ? ring.as<float>() : x,
                         filtered, expand ? ring_lines_ - 1 : -1},
                        steps.filters, steps.epilogue);
    if (project) {
      multiply<float>({filtered, lines * across.output, shape_.channels}, *project, y + pixel * project->columns(),
                      project->columns(), steps.project.epilogue.from(pixel));
    }
  }
}

void SeparableBlock::run(const float* x, const Steps& steps, float* y) const {
  // Threads that share a sample both expand the lines at their border.
  const int64_t lines = shape_.window[0].output, threads = available_threads();
  const int64_t share = ceil_div(lines, threads / std::gcd(threads, shape_.batch)), parts = ceil_div(lines, share);
  const int64_t products = shape_.taps() + (steps.expand.filters ? steps.expand.filters->rows() : 0) +
                           (steps.project.filters ? steps.project.filters->columns() : 0);
  const double nanoseconds = fma_nanoseconds<float>(share * shape_.window[1].output * shape_.channels * products);
  for_each_block(shape_.batch * parts, nanoseconds, [&](int64_t i) {
    const int64_t begin = i % parts * share;
    run_lines(i / parts, begin, std::min(begin + share, lines), x, steps, y);
  });
}

}  // namespace assay
