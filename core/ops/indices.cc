#include "core/ops/indices.h"

#include <algorithm>

#include "core/limits.h"

namespace assay {

// Tuples of no coordinates take no room, but their positions do.
static int64_t room_for(const Tensor& indices) {
  if (indices.rank() == 0 || indices.dim(-1) != 0) return indices.size();
  return element_count(std::span(indices.dims()).first(indices.rank() - 1));
}

Indices::Indices(const Tensor& indices, bool strict)
    : tensor_(indices),
      strict_(strict || is_unsigned(indices.dtype())),
      scratch_(std::min(room_for(indices), limits::kTensorBytes) * sizeof(int64_t)),
      values_(scratch_.as<int64_t>()) {
  convert_elements(indices.bytes(), indices.dtype(), values_, DType::i64, indices.size());
}

int64_t Indices::checked(int64_t index, int64_t length) const {
  const int64_t position = index < 0 && !strict_ ? index + length : index;
  if (position < 0 || position >= length) fail("index {} is out of range for an axis of length {}", index, length);
  return position;
}

std::span<const int64_t> Indices::resolve_on_axis(int64_t length) {
  const std::span<int64_t> positions(values_, tensor_.size());
  for (int64_t& position : positions) position = checked(position, length);
  return positions;
}

std::span<const int64_t> Indices::resolve_tuples(std::span<const int64_t> dims, int64_t count) {
  const int64_t* coordinate = values_;
  for (int64_t tuple = 0; tuple < count; ++tuple) {
    int64_t position = 0;
    for (const int64_t length : dims) position = position * length + checked(*coordinate++, length);
    values_[tuple] = position;
  }
  return {values_, static_cast<size_t>(count)};
}

std::span<const int64_t> Indices::resolve_elements(const Dims& dims, const Dims& strides, int axis) {
  const int last = tensor_.rank() - 1;
  const int64_t columns = tensor_.dim(last), column_step = axis == last ? 0 : 1;
  for (int64_t row = 0; row * columns < tensor_.size(); ++row) {
    int64_t base = 0;
    for (int64_t outer = last - 1, rest = row; rest != 0; rest /= tensor_.dim(outer--)) {
      if (outer != axis) base += rest % tensor_.dim(outer) * strides[outer];
    }
    int64_t* line = values_ + row * columns;
    for (int64_t column = 0; column < columns; ++column) {
      line[column] = base + column * column_step + checked(line[column], dims[axis]) * strides[axis];
    }
  }
  return {values_, static_cast<size_t>(tensor_.size())};
}

}  // namespace assay
