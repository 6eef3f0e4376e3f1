#pragma once

#include <atomic>
#include <mutex>

#include "core/kernels/convolution.h"
#include "core/kernels/winograd_transforms.h"

namespace assay {

/// A 3x3 convolution of floats with a half to a quarter of the multiplications. Its rounding error is spread over each
/// tile, so it computes a sample directly where that would show: beside a NaN or an infinity, where faint pixels lie
/// next to strong ones, or with mostly zero weights.
class WinogradConv {
 public:
  class Filters {
    friend class WinogradConv;
    struct Direct {
      std::once_flag packed;
      DirectConv<float>::Filters filters;
    };

    std::shared_ptr<std::byte> transformed_;  // [panel][product][channel][filter]; null if the weights do not suit.
    const std::byte* weights_;
    std::shared_ptr<Direct> direct_ = std::make_shared<Direct>();
  };

  /// The side of the fastest tile; 0 if the method does not apply or `DirectConv` is faster. The batch does not enter
  /// into that.
  static int64_t best_tile(const ConvShape& shape);

  /// The shape must have a best tile.
  explicit WinogradConv(const ConvShape& shape);
  const ConvShape& shape() const { return shape_; }
  std::string packing() const { return fmt::format("winograd {}", tile_); }
  /// The weights must outlive the result.
  Filters pack(const std::byte* weights) const;
  void run(const float* x, const Filters& filters, float* y, const Epilogue<float>& epilogue) const;

 private:
  struct Place {
    int64_t sample, row, column;
  };
  struct Block {
    int64_t first_tile, tiles;
    float* inputs;  ///< [product][tile][channel]
    int64_t input_stride;
  };

  int64_t panel_start(int64_t first_filter) const;
  Place place_of(int64_t tile) const;
  int64_t pixel_of(const Place& place) const;
  void transform_inputs(const Block& block, const float* x, std::atomic<bool>* is_unsuited) const;
  void run_panel(const Block& block, int64_t first_filter, const Filters& filters, float* y,
                 const Epilogue<float>& epilogue) const;
  void run_tiles(const float* x, const Filters& filters, float* y, const Epilogue<float>& epilogue,
                 std::atomic<bool>* is_unsuited) const;
  void run_directly(int64_t sample, const float* x, const Filters& filters, float* y,
                    const Epilogue<float>& epilogue) const;

  ConvShape shape_;
  int64_t tile_, products_, tiles_across_, sample_tiles_;
  winograd::Transforms transforms_;
  std::vector<float> zeros_;
  DirectConv<float> direct_;  // Of one sample.
};

}  // namespace assay
