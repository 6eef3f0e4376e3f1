#include "formats/common/strided_slice.h"

#include <algorithm>
#include <bit>

#include "formats/common/expr.h"

namespace assay {
namespace {

constexpr int kMaskBits = 64;

bool has_bit(uint64_t mask, int i) { return (mask >> i & 1) != 0; }

int count_entries(std::initializer_list<const Value*> vectors) {
  Shape shape = Shape::of_rank(1);
  for (const Value* vector : vectors) {
    if (vector == nullptr) continue;
    const std::optional<Shape> merged = merge(shape, vector->shape());
    if (!merged || !is_integer(vector->dtype())) {
      fail("begin, end and strides must be integer vectors of one length, but one is {}", vector->type());
    }
    shape = *merged;
  }
  if (!shape.is_static()) fail("the number of entries in begin, end and strides must be known");
  if (shape[0].value() >= kMaskBits) fail("a slice cannot have {} entries", shape[0]);
  return static_cast<int>(shape[0].value());
}

// Applies the entries one at a time. Those before the ellipsis count their axes from the front and those after it from
// the back, so the rank is never needed. Single positions are taken first, so that `x[i, a:b]` reads only one row.
class Slicer {
 public:
  Slicer(Builder& b, Value* x, Value* begin, Value* end, Value* strides, const SliceMasks& masks)
      : b_(b), x_(x), begin_(begin), end_(end), strides_(strides), masks_(masks) {}

  // `direction` is 1 from the front, and -1 from the back.
  void apply(int first, int stop, int direction) {
    int64_t axis = direction > 0 ? 0 : -1, output_axis = axis;
    for (int i = first; i != stop; i += direction) {
      if (has_bit(masks_.new_axis, i)) {
        new_axes_.push_back(output_axis);
      } else if (has_bit(masks_.shrink, i)) {
        x_ = b_.add(op::kGather, {x_, entry(begin_, i)}, {{"axis", axis}});
        continue;
      } else {
        add_range(i, axis);
        axis += direction;
      }
      output_axis += direction;
    }
  }

  Value* finish() {
    if (!axes_.empty()) x_ = b_.add(op::kSlice, {x_, joined(starts_), joined(ends_), b_.i64s(axes_), joined(steps_)});
    return b_.unsqueeze(x_, new_axes_);
  }

 private:
  void add_range(int i, int64_t axis) {
    Value* step = strides_ ? entry(strides_, i) : b_.i64(1);
    if (has_bit(masks_.begin & masks_.end, i) && step->fact.element().is(1)) return;
    starts_.push_back(has_bit(masks_.begin, i) ? edge(step, 0, -1) : entry(begin_, i));
    ends_.push_back(has_bit(masks_.end, i) ? edge(step, INT64_MAX, INT64_MIN) : entry(end_, i));
    steps_.push_back(step);
    axes_.push_back(axis);
  }

  Value* entry(Value* vector, int i) const {
    const std::optional<std::vector<Dim>> elements = vector->fact.elements();
    if (elements && (*elements)[i].is_known()) return b_.i64((*elements)[i].value());
    return b_.cast(b_.add(op::kGather, {vector, b_.i64(i)}), DType::i64);
  }

  Value* edge(Value* step, int64_t forward, int64_t backward) const {
    if (const Dim known = step->fact.element(); known.is_known()) return b_.i64(known.value() > 0 ? forward : backward);
    return Expr(b_, b_.i64(forward)).where(Expr(b_, step) > 0.0, b_.i64(backward));
  }

  Value* joined(Values scalars) const {
    Dims numbers;
    for (const Value* scalar : scalars) {
      if (scalar->is_constant()) numbers.push_back(scalar->known()->item<int64_t>());
    }
    if (numbers.size() == scalars.size()) return b_.i64s(numbers);
    for (Value*& scalar : scalars) scalar = b_.unsqueeze(scalar, {0});
    return b_.concat(scalars, 0);
  }

  Builder& b_;
  Value *x_, *begin_, *end_, *strides_;
  SliceMasks masks_;
  Values starts_, ends_, steps_;
  Dims axes_, new_axes_;
};

}  // namespace

Value* strided_slice(Builder& b, Value* x, Value* begin, Value* end, Value* strides, const SliceMasks& masks) {
  const int count = count_entries({begin, end, strides});
  const uint64_t entries = (uint64_t{1} << count) - 1, ellipses = masks.ellipsis & entries;
  if (std::popcount(ellipses) > 1) fail("a slice may have only one ellipsis");
  const int indexed = std::popcount(entries & ~ellipses & ~masks.new_axis);
  if (x->shape().has_rank() && indexed > x->rank()) fail("a slice of {} axes does not fit {}", indexed, x->type());

  const int ellipsis = std::min(std::countr_zero(ellipses), count);
  Slicer slicer(b, x, begin, end, strides, masks);
  slicer.apply(0, ellipsis, 1);
  if (ellipsis < count) slicer.apply(count - 1, ellipsis, -1);
  return slicer.finish();
}

}  // namespace assay
