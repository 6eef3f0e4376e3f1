#pragma once

#include "core/kernels/convolution.h"

namespace assay {

/// A two-dimensional depthwise convolution of floats with the pointwise ones before and after it, a few lines at a
/// time, so that the wide tensors between them never leave the cache. The bits are those of the separate steps.
class SeparableBlock {
 public:
  struct Pointwise {
    const PackedMatrix<float>* filters = nullptr;  ///< Null if the block lacks this step.
    Epilogue<float> epilogue;
  };
  struct Steps {
    Pointwise expand;      ///< With no residual.
    const float* filters;  ///< From `DepthwiseConv::pack`.
    Epilogue<float> epilogue;
    Pointwise project;
  };

  /// The batch does not enter into this.
  static bool pays(const ConvShape& depthwise);

  explicit SeparableBlock(const ConvShape& depthwise);
  void run(const float* x, const Steps& steps, float* y) const;

 private:
  void run_lines(int64_t sample, int64_t begin, int64_t end, const float* x, const Steps& steps, float* y) const;
  void expand_lines(int64_t begin, int64_t end, const float* x, const Pointwise& expand, float* ring) const;

  ConvShape shape_;
  LineSources sources_;
  int64_t ring_lines_;  // Of the depthwise input.
  int64_t band_lines_;  // Of its output.
};

}  // namespace assay
