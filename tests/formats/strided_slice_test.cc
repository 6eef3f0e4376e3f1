#include "formats/common/strided_slice.h"

#include <algorithm>
#include <numeric>

#include "runtime/interpreter.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

/// A random slice of a tensor whose elements are their own positions, with the result worked out entry by entry.
class RandomSlice {
 public:
  RandomSlice(uint64_t seed, const Dims& input) : random_(seed), input_(input), input_strides_(strides_of(input)) {
    while (axis_ < input.size() && (masks.ellipsis != 0 || pick(0, 5) != 0)) add_entry();
    keep_whole(input.size() - axis_);
  }

  Dims begin, end, strides, dims, elements = {0};
  SliceMasks masks;

 private:
  int64_t pick(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }

  void take(const Dims& positions) {
    Dims longer;
    for (const int64_t element : elements) {
      for (const int64_t position : positions) longer.push_back(element + position * input_strides_[axis_]);
    }
    elements = longer;
    ++axis_;
  }

  void take_range(int64_t first, int64_t stop, int64_t step) {
    Dims positions;
    for (int64_t i = first; step > 0 ? i < stop : i > stop; i += step) positions.push_back(i);
    dims.push_back(std::ssize(positions));
    take(positions);
  }

  void keep_whole(size_t count) {
    for (size_t i = 0; i < count; ++i) take_range(0, input_[axis_], 1);
  }

  void add_entry() {
    const uint64_t bit = uint64_t{1} << begin.size();
    const int64_t length = input_[axis_], kind = pick(0, 5), step = pick(0, 2) == 0 ? -pick(1, 2) : pick(1, 2);
    begin.push_back(kind == 0 ? pick(-length, length - 1) : pick(-6, 6));
    end.push_back(pick(-6, 6));
    strides.push_back(step);
    masks.begin |= pick(0, 1) * bit;
    masks.end |= pick(0, 1) * bit;
    if (kind == 0) {
      masks.shrink |= bit;
      take({(begin.back() + length) % length});
    } else if (kind == 1) {
      masks.new_axis |= bit;
      dims.push_back(1);
    } else if (kind == 2 && masks.ellipsis == 0) {
      masks.ellipsis = bit;
      keep_whole(pick(0, static_cast<int64_t>(input_.size() - axis_)));
    } else {
      const int64_t low = step > 0 ? 0 : -1, high = low + length;
      const auto bound = [&](int64_t i) { return std::clamp(i < 0 ? i + length : i, low, high); };
      take_range((masks.begin & bit) != 0 ? (step > 0 ? low : high) : bound(begin.back()),
                 (masks.end & bit) != 0 ? (step > 0 ? high : low) : bound(end.back()), step);
    }
  }

  std::mt19937_64 random_;
  Dims input_, input_strides_;
  size_t axis_ = 0;
};

TEST(StridedSlice, MatchesPythonsRulesWhetherOrNotAnythingIsKnown) {
  const Dims dims = {3, 4, 5};
  Dims positions(element_count(dims));
  std::iota(positions.begin(), positions.end(), 0);
  for (uint64_t seed = 0; seed < 600; ++seed) {
    const RandomSlice slice(seed, dims);
    const std::vector<Tensor> inputs = {Tensor::of(dims, positions), Tensor::i64s(slice.begin), Tensor::i64s(slice.end),
                                        Tensor::i64s(slice.strides)};
    const bool is_known = seed % 2 == 0;
    Graph graph;
    Builder b(graph);
    Values operands = {graph.add_input(Type{DType::i64, is_known ? Shape(dims) : Shape()})};
    for (size_t i = 1; i < inputs.size(); ++i)
      operands.push_back(graph.add_input(is_known ? Fact(inputs[i]) : inputs[i].type()));
    graph.set_outputs({strided_slice(b, operands[0], operands[1], operands[2], operands[3], slice.masks)});
    ASSERT_TRUE(is_identical(Interpreter().run(graph, inputs)[0], Tensor::of(slice.dims, slice.elements))) << seed;
  }
}

}  // namespace
}  // namespace assay
