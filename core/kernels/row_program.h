#pragma once

#include <span>
#include <vector>

#include "core/kernels/row_kernel.h"

namespace assay {

/// The strides, in elements, with which a dense tensor of shape `from` is read when it is broadcast to `to`.
Dims broadcast_strides(const Dims& from, const Dims& to);

/// Row kernels applied over a whole shape. It broadcasts, merges axes and spreads the work over threads, and runs
/// chains block by block, so that their intermediate results never leave the first-level cache.
class RowProgram {
 public:
  static constexpr int kMaxOperands = 24;
  static constexpr int kMaxSteps = 32;

  struct Operand {
    DType dtype;
    Dims strides;  ///< In elements, one per axis of the result; 0 where the operand is broadcast.
  };
  struct Step {
    RowKernel kernel;
    std::vector<int> arguments;  ///< Operands are numbered from 0, and the results of the steps follow them.
    DType dtype;
    int output = -1;  ///< The position among the outputs, or -1 for an intermediate result.
  };

  RowProgram(const Dims& dims, std::vector<Operand> operands, std::vector<Step> steps);

  /// Outputs are dense. In a program of one step, the output may be an operand of the same shape and type.
  void run(const void* const* operands, void* const* outputs) const;

 private:
  /// How an operand reaches the kernels.
  enum class Access : uint8_t {
    in_place,
    scalar,
    gathered,  ///< Copied into a buffer for each block.
    repeated,  ///< Likewise, but all rows are the same, so the buffer is filled once.
  };
  struct Cursor;

  void merge_axes(const Dims& dims);
  void choose_access();
  void assign_buffers();
  void run_range(const void* const* operands, void* const* outputs, int64_t begin, int64_t end) const;
  void gather(size_t operand, const void* data, Cursor cursor, int64_t rows, std::byte* buffer) const;
  void run_steps(const void** values, void* const* outputs, std::byte* buffers, int64_t position, int64_t count) const;

  std::vector<Operand> operands_;  // With strides for `outer_` and then the row.
  std::vector<Step> steps_;
  Dims outer_;
  int64_t row_length_ = 1;
  int64_t size_ = 1;
  int64_t rows_per_block_ = 1;  // Above 1 where rows are too short to pay for a call each.
  std::vector<Access> access_;
  std::vector<OperandSet> scalars_;  // For each step.
  std::vector<int> buffer_of_;       // For each operand and step; -1 if it needs none.
  int buffer_count_ = 0;
  double nanoseconds_ = 0;
};

}  // namespace assay
