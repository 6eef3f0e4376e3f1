#include "core/kernels/row_program.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "core/limits.h"
#include "core/parallel.h"
#include "core/signature.h"

namespace assay {
namespace {

// Long enough to hide the cost of a call, and short enough that a handful of blocks fit in the first-level cache.
constexpr int64_t kBlock = 1024;
constexpr size_t kBufferBytes = kBlock * sizeof(double);
// Below this length, copying the broadcast operands costs less than calling the kernels row by row.
constexpr int64_t kShortRow = 48;

template <class Word>
void copy_row(const std::byte* from, int64_t stride, int64_t count, std::byte* to) {
  if (stride == 1 && count > 4) {
    std::memcpy(to, from, count * sizeof(Word));
  } else if (stride == 0) {
    Word word;
    std::memcpy(&word, from, sizeof(Word));
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * sizeof(Word), &word, sizeof(Word));
  } else {
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + i * sizeof(Word), from + i * stride * sizeof(Word), sizeof(Word));
  }
}

}  // namespace

Dims broadcast_strides(const Dims& from, const Dims& to) {
  Dims strides(to.size(), 0);
  int64_t stride = 1;
  for (size_t back = 1; back <= from.size(); ++back) {
    const int64_t length = from[from.size() - back];
    if (length != 1) strides[to.size() - back] = stride;
    stride *= length;
  }
  return strides;
}

/// A row's position on the outer axes.
struct RowProgram::Cursor {
  Cursor(const Dims& lengths, int64_t row) : lengths(lengths) {
    for (size_t axis = lengths.size(); axis-- > 0;) {
      index[axis] = row == 0 ? 0 : row % lengths[axis];
      row = row == 0 ? 0 : row / lengths[axis];
    }
  }

  int64_t offset(const Dims& strides) const {
    int64_t sum = 0;
    for (size_t axis = 0; axis < lengths.size(); ++axis) sum += index[axis] * strides[axis];
    return sum;
  }

  void advance() {
    for (size_t axis = lengths.size(); axis-- > 0 && ++index[axis] == lengths[axis];) index[axis] = 0;
  }

  const Dims& lengths;
  std::array<int64_t, limits::kRank> index;
};

RowProgram::RowProgram(const Dims& dims, std::vector<Operand> operands, std::vector<Step> steps)
    : operands_(std::move(operands)), steps_(std::move(steps)), size_(element_count(dims)) {
  merge_axes(dims);
  choose_access();
  assign_buffers();
  for (const Step& step : steps_) {
    OperandSet scalars = 0;
    for (size_t i = 0; i < step.arguments.size(); ++i) {
      const size_t value = step.arguments[i];
      if (value < access_.size() && access_[value] == Access::scalar) scalars |= assay::operands(i);
    }
    scalars_.push_back(scalars);
    nanoseconds_ += step.kernel.nanoseconds;
  }
}

// Drops the axes of length 1, and joins neighbours that every operand walks as one. The last axis left is the row.
void RowProgram::merge_axes(const Dims& dims) {
  size_t kept = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) continue;
    const bool joins = kept > 0 && std::all_of(operands_.begin(), operands_.end(), [&](const Operand& operand) {
                         return operand.strides[kept - 1] == operand.strides[axis] * dims[axis];
                       });
    if (joins) {
      outer_.back() *= dims[axis];
    } else {
      outer_.push_back(dims[axis]);
      ++kept;
    }
    for (Operand& operand : operands_) operand.strides[kept - 1] = operand.strides[axis];
  }
  for (Operand& operand : operands_) operand.strides.resize(kept);

  const auto is_strided = [](const Operand& operand) { return operand.strides.back() > 1; };
  if (kept == 0 || std::any_of(operands_.begin(), operands_.end(), is_strided)) {
    for (Operand& operand : operands_) operand.strides.push_back(1);
  } else {
    row_length_ = outer_.back();
    outer_.pop_back();
  }
}

void RowProgram::choose_access() {
  Dims dense = strides_of(outer_);
  for (int64_t& stride : dense) stride *= row_length_;
  dense.push_back(1);
  for (const auto& [dtype, strides] : operands_) {
    if (std::all_of(strides.begin(), strides.end() - 1, [](int64_t stride) { return stride == 0; })) {
      access_.push_back(strides.back() == 0 ? Access::scalar : Access::repeated);
    } else {
      access_.push_back(strides == dense ? Access::in_place : Access::gathered);
    }
  }
  const bool gathers = std::ranges::count(access_, Access::gathered) > 0;
  const bool joins_rows =
      row_length_ < kShortRow ? size_ > 4 * row_length_ : !gathers && row_length_ <= kBlock / 4 && size_ > 8 * kBlock;
  if (joins_rows) {
    rows_per_block_ = kBlock / row_length_;
    return;
  }
  for (size_t i = 0; i < operands_.size(); ++i) {
    access_[i] = operands_[i].strides.back() == 0 ? Access::scalar : Access::in_place;
  }
}

void RowProgram::assign_buffers() {
  for (const Access access : access_) buffer_of_.push_back(access >= Access::gathered ? buffer_count_++ : -1);
  std::array<size_t, kMaxOperands + kMaxSteps> last_use{};
  for (size_t i = 0; i < steps_.size(); ++i) {
    for (const int value : steps_[i].arguments) last_use[value] = i;
  }
  std::vector<int> spare;
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (steps_[i].output >= 0) {
      buffer_of_.push_back(-1);
    } else if (spare.empty()) {
      buffer_of_.push_back(buffer_count_++);
    } else {
      buffer_of_.push_back(spare.back());
      spare.pop_back();
    }
    for (size_t value = operands_.size(); value < operands_.size() + i; ++value) {
      if (last_use[value] == i && buffer_of_[value] >= 0) spare.push_back(buffer_of_[value]);
    }
  }
}

void RowProgram::run(const void* const* operands, void* const* outputs) const {
  if (size_ <= kBlock) {
    if (steps_.size() > 1 || !outer_.empty()) return run_range(operands, outputs, 0, size_);
    const Step& step = steps_[0];
    std::array<const void*, RowKernel::kMaxInputs> arguments;
    for (size_t i = 0; i < step.arguments.size(); ++i) arguments[i] = operands[step.arguments[i]];
    return step.kernel(arguments.data(), scalars_[0], outputs[0], size_);
  }
  const int64_t unit = rows_per_block_ > 1 ? rows_per_block_ * row_length_ : kBlock;
  parallel_for((size_ + unit - 1) / unit, nanoseconds_ * static_cast<double>(unit), [&](int64_t begin, int64_t end) {
    run_range(operands, outputs, begin * unit, std::min(size_, end * unit));
  });
}

void RowProgram::run_range(const void* const* operands, void* const* outputs, int64_t begin, int64_t end) const {
  std::optional<Scratch> scratch;
  std::byte* const buffers =
      buffer_count_ > 0 ? scratch.emplace(buffer_count_ * kBufferBytes).as<std::byte>() : nullptr;
  std::array<const void*, kMaxOperands + kMaxSteps> values;
  Cursor cursor(outer_, begin == 0 ? 0 : begin / row_length_);
  int64_t column = begin == 0 ? 0 : begin % row_length_;
  const int64_t longest = buffer_count_ > 0 ? kBlock : row_length_;

  for (int64_t position = begin; position < end;) {
    const int64_t count = std::min(
        end - position, rows_per_block_ > 1 ? rows_per_block_ * row_length_ : std::min(longest, row_length_ - column));
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Operand& operand = operands_[i];
      if (access_[i] < Access::gathered) {
        const int64_t offset = cursor.offset(operand.strides) + column * operand.strides.back();
        values[i] = static_cast<const std::byte*>(operands[i]) + offset * size_of(operand.dtype);
      } else if (access_[i] == Access::gathered || position == begin) {
        std::byte* const buffer = buffers + buffer_of_[i] * kBufferBytes;
        gather(i, operands[i], cursor, count / row_length_, buffer);
        values[i] = buffer;
      }
    }
    run_steps(values.data(), outputs, buffers, position, count);

    position += count;
    if (rows_per_block_ > 1) {
      cursor.index = Cursor(outer_, position / row_length_).index;
    } else if ((column += count) == row_length_) {
      column = 0;
      cursor.advance();
    }
  }
}

void RowProgram::gather(size_t operand, const void* data, Cursor cursor, int64_t rows, std::byte* buffer) const {
  const Dims& strides = operands_[operand].strides;
  const size_t last = outer_.size() - 1;
  with_word(operands_[operand].dtype, [&]<class Word>() {
    while (rows > 0) {
      const int64_t run = std::min(rows, outer_[last] - cursor.index[last]);
      const std::byte* from = static_cast<const std::byte*>(data) + cursor.offset(strides) * sizeof(Word);
      const int64_t length = row_length_, row_stride = strides[last] * sizeof(Word), stride = strides.back();
      for (int64_t row = 0; row < run; ++row, buffer += length * sizeof(Word)) {
        copy_row<Word>(from + row * row_stride, stride, length, buffer);
      }
      rows -= run;
      cursor.index[last] += run - 1;
      cursor.advance();
    }
  });
}

void RowProgram::run_steps(const void** values, void* const* outputs, std::byte* buffers, int64_t position,
                           int64_t count) const {
  for (size_t i = 0, value = operands_.size(); i < steps_.size(); ++i, ++value) {
    const Step& step = steps_[i];
    std::array<const void*, RowKernel::kMaxInputs> arguments;
    for (size_t k = 0; k < step.arguments.size(); ++k) arguments[k] = values[step.arguments[k]];
    std::byte* const result = step.output < 0
                                  ? buffers + buffer_of_[value] * kBufferBytes
                                  : static_cast<std::byte*>(outputs[step.output]) + position * size_of(step.dtype);
    step.kernel(arguments.data(), scalars_[i], result, count);
    values[value] = result;
  }
}

}  // namespace assay
