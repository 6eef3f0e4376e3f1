#pragma once

#include <vector>

#include "core/kernels/gemm.h"
#include "core/ops/window.h"

/// Ways to compute a convolution with the channels last. Each has `Filters`, `pack` to make them from the op's weights
/// at any alignment, `packing` to tell them from others made of the same weights, and `run`. An epilogue's residual is
/// laid out as the output.
namespace assay {

struct ConvShape {
  int64_t batch;
  int64_t channels;
  int64_t filters;
  int64_t groups;
  Window window;
  bool planar_input = false;  ///< The input has its channels first, which only `DirectConv` takes.

  int64_t taps() const { return volume(window, &WindowAxis::kernel); }
  int64_t input_pixels() const { return volume(window, &WindowAxis::input); }
  int64_t output_pixels() const { return volume(window, &WindowAxis::output); }
  Dims output_dims() const;
  bool is_depthwise() const { return groups > 1 && groups == channels; }
  /// Each output pixel is a matrix product of the input pixel in its place.
  bool is_pointwise() const;
};

/// One matrix product per group, whose rows are the windows where they lie in a padded piece of the input.
template <class T>
class DirectConv {
 public:
  using Filters = std::vector<PackedMatrix<T>>;

  explicit DirectConv(ConvShape shape);
  const ConvShape& shape() const { return shape_; }
  std::string packing() const { return fmt::format("direct in {} groups", shape_.groups); }
  Filters pack(const std::byte* weights) const;
  void run(const T* x, const Filters& filters, T* y, const Epilogue<T>& epilogue) const;
  /// For a pointwise convolution in one group: of `x` times `scales`, which is [sample][channel].
  void run_scaled(const T* x, const T* scales, const Filters& filters, T* y, const Epilogue<T>& epilogue) const;

 private:
  void choose_pieces();
  void make_offsets();
  void pad(const T* x, size_t axis, int64_t begin, int64_t count, T* padded) const;
  void run_piece(int64_t piece, const T* x, const Filters& filters, T* y, const Epilogue<T>& epilogue) const;
  void multiply_groups(LeftMatrix<T> windows, const Filters& filters, T* y, const Epilogue<T>& epilogue) const;

  ConvShape shape_;
  bool copies_ = false;
  // A piece is some whole samples, or some slices of one: positions of the output's first spatial axis.
  int64_t piece_samples_ = 1, piece_slices_ = 1, slice_pixels_ = 1;
  // Of the source that the windows are read from, the input or its padded copy; in elements.
  Dims lengths_, steps_, input_steps_;
  int64_t channel_step_ = 1, sample_step_ = 0;
  Dims row_offsets_, column_offsets_;
};

/// One group per input channel. The epilogue has no residual.
template <class T>
class DepthwiseConv {
 public:
  using Filters = std::shared_ptr<const T>;

  explicit DepthwiseConv(ConvShape shape) : shape_(std::move(shape)), sources_(shape_.window) {}
  const ConvShape& shape() const { return shape_; }
  std::string packing() const { return "depthwise"; }
  Filters pack(const std::byte* weights) const;
  void run(const T* x, const Filters& filters, T* y, const Epilogue<T>& epilogue) const;

 private:
  ConvShape shape_;
  LineSources sources_;
};

/// ConvTranspose: each line of the output gathers one matrix product per tap. The epilogue is only a bias.
template <class T>
class TransposedConv {
 public:
  using Filters = std::vector<PackedMatrix<T>>;

  explicit TransposedConv(ConvShape shape)
      : shape_(std::move(shape)), sources_(shape_.window, WindowKind::transposed) {}
  const ConvShape& shape() const { return shape_; }
  std::string packing() const { return fmt::format("transposed in {} groups", shape_.groups); }
  Filters pack(const std::byte* weights) const;
  void run(const T* x, const Filters& filters, T* y, const Epilogue<T>& epilogue) const;

 private:
  void add_line(const T* x, const PackedMatrix<T>* filters, T* y) const;

  ConvShape shape_;
  LineSources sources_;
};

}  // namespace assay
