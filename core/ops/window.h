#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/attributes.h"

/// The geometry of Conv, ConvTranspose and the pools.
namespace assay {

/// One spatial axis. Position `o` of the output and tap `t` meet position `o * stride + t * dilation - pad_begin` of
/// the input; for ConvTranspose, input and output change places in that.
struct WindowAxis {
  int64_t input = 0;
  int64_t output = 0;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;  ///< For ConvTranspose it is less the output padding, and may be negative.

  struct Taps {
    int64_t begin;
    int64_t end;
    int64_t size() const { return end - begin; }
  };

  int64_t extent() const { return (kernel - 1) * dilation + 1; }
  int64_t source(int64_t position, int64_t tap) const { return position * stride + tap * dilation - pad_begin; }
  /// The taps at an output position whose sources lie in [low, high).
  Taps taps_within(int64_t position, int64_t low, int64_t high) const;
  /// Those that are not padding.
  Taps real_taps(int64_t position) const { return taps_within(position, 0, input); }
};

using Window = std::vector<WindowAxis>;

enum class WindowKind : uint8_t { forward, transposed };

/// Checks a node's attributes, and resolves `auto_pad`, `ceil_mode` and `output_size` for these spatial lengths.
Window resolve_window(const Attributes& attrs, const Dims& input, const Dims& kernel,
                      WindowKind kind = WindowKind::forward);

/// The output's spatial lengths, as far as they follow from what is known. It checks the same.
std::vector<Dim> window_output(const Attributes& attrs, std::span<const Dim> input, std::span<const Dim> kernel,
                               WindowKind kind = WindowKind::forward);

/// The product of one member over the axes: `volume(window, &WindowAxis::output)`.
int64_t volume(std::span<const WindowAxis> window, int64_t WindowAxis::*member);

/// A line is a run of positions along the last spatial axis. This lists, for each line of a sample's output, the lines
/// of its input that the window covers, in the order of their taps.
class LineSources {
 public:
  struct Source {
    int64_t line;
    int64_t first_tap;  ///< Among all the taps of the window, in row-major order.
  };

  explicit LineSources(const Window& window, WindowKind kind = WindowKind::forward);

  int64_t size() const { return static_cast<int64_t>(starts_.size()) - 1; }
  std::span<const Source> operator[](int64_t line) const {
    return {sources_.data() + starts_[line], sources_.data() + starts_[line + 1]};
  }

 private:
  std::vector<Source> sources_ = {{0, 0}};
  std::vector<size_t> starts_ = {0, 1};
};

}  // namespace assay
