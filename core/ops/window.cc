#include "core/ops/window.h"

#include <algorithm>

#include "core/kernels/blocking.h"
#include "core/limits.h"

namespace assay {
namespace {

// A length times a step then fits in 64 bits.
constexpr int64_t kMaxLength = limits::kTensorBytes;
constexpr int64_t kMaxStep = int64_t{1} << 24;

int64_t checked(std::string_view what, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) fail("{} must lie in [{}, {}], but one is {}", what, least, most, value);
  return value;
}

/// The attributes of a window over `rank` axes, checked.
class Settings {
 public:
  Settings(const Attributes& attrs, size_t rank, WindowKind kind)
      : kind_(kind),
        auto_pad_(attrs.text("auto_pad", "")),
        ceil_mode_(attrs.flag("ceil_mode")),
        strides_(list(attrs, "strides", rank, 1, kMaxStep)),
        dilations_(list(attrs, "dilations", rank, 1, kMaxStep)),
        pads_(list(attrs, "pads", 2 * rank, 0, kMaxLength)),
        output_padding_(list(attrs, "output_padding", rank, 0, kMaxStep)) {
    if (attrs.has("output_size")) output_size_ = list(attrs, "output_size", rank, 0, kMaxLength);
    if (attrs.has("auto_pad") && auto_pad_ != "same_upper" && auto_pad_ != "same_lower") {
      fail("auto_pad must be same_upper or same_lower, but is '{}'", auto_pad_);
    }
  }

  WindowAxis resolve(size_t i, int64_t input, int64_t kernel) const {
    WindowAxis axis{.input = checked("spatial lengths", input, 0, kMaxLength),
                    .kernel = checked("the kernel's lengths", kernel, 1, kMaxLength),
                    .stride = strides_[i],
                    .dilation = dilations_[i],
                    .pad_begin = pads_[i],
                    .pad_end = pads_[i + strides_.size()]};
    if (kind_ == WindowKind::forward) {
      resolve_forward(axis);
    } else {
      resolve_transposed(axis, i);
    }
    return axis;
  }

  Dim output(size_t i, Dim input, Dim kernel) const {
    if (input.is_known() && kernel.is_known()) return resolve(i, input.value(), kernel.value()).output;
    if (kernel.is_known()) checked("the kernel's lengths", kernel.value(), 1, kMaxLength);
    const Dim overhang = (kernel - 1) * dilations_[i] - pads_[i] - pads_[i + strides_.size()];
    if (kind_ == WindowKind::transposed) {
      if (!output_size_.empty()) return output_size_[i];
      return auto_pad_.empty() ? (input - 1) * strides_[i] + 1 + overhang + output_padding_[i] : input * strides_[i];
    }
    if (strides_[i] != 1 || ceil_mode_) return Dim::unknown();
    return auto_pad_.empty() ? input - overhang : input;
  }

 private:
  // The default is the least value.
  static Dims list(const Attributes& attrs, std::string_view name, size_t count, int64_t least, int64_t most) {
    Dims values = attrs.integers(name, Dims(count, least));
    if (values.size() != count) fail("{} must have {} entries, but is {}", name, count, to_string(values));
    for (const int64_t value : values) checked(name, value, least, most);
    return values;
  }

  void split_padding(WindowAxis& axis, int64_t total) const {
    total = std::max<int64_t>(total, 0);
    axis.pad_begin = auto_pad_ == "same_upper" ? total / 2 : total - total / 2;
    axis.pad_end = total - axis.pad_begin;
  }

  void resolve_forward(WindowAxis& axis) const {
    if (!auto_pad_.empty()) {
      axis.output = ceil_div(axis.input, axis.stride);
      return split_padding(axis, (axis.output - 1) * axis.stride + axis.extent() - axis.input);
    }
    const int64_t padded = axis.input + axis.pad_begin + axis.pad_end;
    const int64_t room = padded - axis.extent() + axis.stride;
    if (room < 0) fail("a window that spans {} does not fit in a padded length of {}", axis.extent(), padded);
    axis.output = ceil_mode_ ? ceil_div(room, axis.stride) : room / axis.stride;
    if (ceil_mode_ && axis.output > 0 && axis.source(axis.output - 1, 0) >= axis.input) --axis.output;
  }

  void resolve_transposed(WindowAxis& axis, size_t i) const {
    const int64_t full = (axis.input - 1) * axis.stride + axis.extent(), padded = full + output_padding_[i];
    if (output_size_.empty() && auto_pad_.empty()) {
      axis.output = padded - axis.pad_begin - axis.pad_end;
      if (axis.output < 0) fail("the pads remove more than the output's length of {}", padded);
    } else {
      axis.output = output_size_.empty() ? axis.input * axis.stride : output_size_[i];
      split_padding(axis, padded - axis.output);
    }
    axis.pad_end = full - axis.pad_begin - axis.output;
  }

  WindowKind kind_;
  std::string_view auto_pad_;
  bool ceil_mode_;
  Dims strides_, dilations_, pads_, output_padding_, output_size_;
};

void check_ranks(size_t input, size_t kernel) {
  if (input != kernel) fail("the kernel has {} spatial axes, but the input has {}", kernel, input);
}

/// The input positions that reach an output position, each with its tap.
std::vector<LineSources::Source> sources_along(const WindowAxis& axis, int64_t position, WindowKind kind) {
  std::vector<LineSources::Source> sources;
  if (kind == WindowKind::forward) {
    const auto [begin, end] = axis.real_taps(position);
    for (int64_t tap = begin; tap < end; ++tap) sources.push_back({axis.source(position, tap), tap});
    return sources;
  }
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const int64_t steps = position + axis.pad_begin - tap * axis.dilation;
    if (steps >= 0 && steps % axis.stride == 0 && steps / axis.stride < axis.input) {
      sources.push_back({steps / axis.stride, tap});
    }
  }
  return sources;
}

}  // namespace

WindowAxis::Taps WindowAxis::taps_within(int64_t position, int64_t low, int64_t high) const {
  const auto taps_before = [&](int64_t bound) {
    const int64_t distance = std::max<int64_t>(bound - source(position, 0), 0);
    return std::min(dilation == 1 ? distance : ceil_div(distance, dilation), kernel);
  };
  return {taps_before(low), taps_before(high)};
}

Window resolve_window(const Attributes& attrs, const Dims& input, const Dims& kernel, WindowKind kind) {
  check_ranks(input.size(), kernel.size());
  const Settings settings(attrs, input.size(), kind);
  Window window;
  for (size_t i = 0; i < input.size(); ++i) window.push_back(settings.resolve(i, input[i], kernel[i]));
  // Kernels build tables along the output before it is allocated.
  if (const int64_t pixels = volume(window, &WindowAxis::output); pixels > limits::kTensorBytes / sizeof(float)) {
    fail("an output of {} pixels is too large", pixels);
  }
  return window;
}

std::vector<Dim> window_output(const Attributes& attrs, std::span<const Dim> input, std::span<const Dim> kernel,
                               WindowKind kind) {
  check_ranks(input.size(), kernel.size());
  const Settings settings(attrs, input.size(), kind);
  std::vector<Dim> output;
  for (size_t i = 0; i < input.size(); ++i) output.push_back(settings.output(i, input[i], kernel[i]));
  return output;
}

int64_t volume(std::span<const WindowAxis> window, int64_t WindowAxis::*member) {
  Dims lengths;
  for (const WindowAxis& axis : window) lengths.push_back(axis.*member);
  return element_count(lengths);
}

LineSources::LineSources(const Window& window, WindowKind kind) {
  for (const WindowAxis& axis : std::span(window).first(window.size() - 1)) {
    std::vector<Source> sources;
    std::vector<size_t> starts = {0};
    for (int64_t line = 0; line < size(); ++line) {
      for (int64_t position = 0; position < axis.output; ++position) {
        const std::vector<Source> along = sources_along(axis, position, kind);
        for (const Source& outer : (*this)[line]) {
          for (const auto [index, tap] : along) {
            sources.push_back({outer.line * axis.input + index, outer.first_tap * axis.kernel + tap});
          }
        }
        starts.push_back(sources.size());
      }
    }
    sources_ = std::move(sources);
    starts_ = std::move(starts);
  }
  for (Source& source : sources_) source.first_tap *= window.back().kernel;
}

}  // namespace assay
