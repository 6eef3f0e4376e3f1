#include "core/ops/window.h"

#include <numeric>

#include "tests/core/every_target.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

/// A window with explicit pads.
struct Case {
  Dims x;  // Channels first.
  int64_t filters, groups;
  Dims kernel, strides, dilations, pads;

  Attributes attrs() const { return {{"strides", strides}, {"dilations", dilations}, {"pads", pads}}; }
  int rank() const { return static_cast<int>(kernel.size()); }
  int64_t overhang(int i) const { return (kernel[i] - 1) * dilations[i] + 1 - pads[i] - pads[i + rank()]; }
  Dims y(int64_t channels) const {
    Dims dims = {x[0], channels};
    for (int i = 0; i < rank(); ++i) dims.push_back((x[2 + i] - overhang(i)) / strides[i] + 1);
    return dims;
  }
  Dims weights() const {
    Dims dims = {filters, x[1] / groups};
    dims.insert(dims.end(), kernel.begin(), kernel.end());
    return dims;
  }

  struct Meeting {
    int64_t output, tap, input;
  };
  /// Every output pixel and tap that meet a pixel of the input.
  std::vector<Meeting> meetings() const {
    const Dims outputs = y(1);
    std::vector<Meeting> all;
    for (int64_t output = 0; output < element_count(outputs) / x[0]; ++output) {
      for (int64_t tap = 0; tap < element_count(kernel); ++tap) {
        int64_t input = 0, step = 1;
        bool inside = true;
        for (int64_t i = rank() - 1, o = output, t = tap; i >= 0; o /= outputs[2 + i], t /= kernel[i], --i) {
          const int64_t position = o % outputs[2 + i] * strides[i] + t % kernel[i] * dilations[i] - pads[i];
          inside = inside && position >= 0 && position < x[2 + i];
          input += position * step;
          step *= x[2 + i];
        }
        if (inside) all.push_back({output, tap, input});
      }
    }
    return all;
  }
};

std::vector<Case> cases() {
  std::vector<Case> all = {
      {{3, 20, 5, 6}, 33, 1, {1, 1}, {1, 1}, {1, 1}, {0, 0, 0, 0}},
      {{1, 2, 70, 50}, 3, 1, {3, 2}, {1, 1}, {1, 1}, {1, 0, 1, 1}},  // Several pieces, padded and not.
      {{2, 2, 5000}, 2, 1, {3}, {2}, {1}, {0, 0}},
      {{50, 2, 7, 7}, 2, 1, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
      {{1, 50, 4, 4}, 5, 1, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
      {{1, 3, 2, 2}, 4, 1, {1, 1}, {1, 1}, {1, 1}, {2, 0, 0, 3}},
      {{1, 6, 9}, 18, 6, {3}, {1}, {1}, {1, 1}},
  };
  for (const int64_t k : {3, 5, 7}) {
    for (const int64_t s : {1, 2}) all.push_back({{2, 19, 4, 21}, 19, 19, {3, k}, {s, s}, {1, 1}, {1, k / 2, 1, 1}});
  }
  std::mt19937 random(1);
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  for (int i = 0; i < 40; ++i) {
    const int64_t rank = between(1, 3), groups = between(1, 3);
    Case next{{between(1, 2), groups * between(1, 3)}, groups * between(1, 3), groups};
    for (int64_t axis = 0; axis < rank; ++axis) {
      next.kernel.push_back(between(1, 3));
      next.strides.push_back(between(1, 3));
      next.dilations.push_back(between(1, 2));
      next.x.push_back(between(5, 7));
      for (int side = 0; side < 2; ++side) next.pads.push_back(between(0, 2));
    }
    all.push_back(next);
  }
  return all;
}

/// Calls `work` with the flat indices of each output, weight and input that a convolution brings together.
template <class Work>
void for_each_term(const Case& c, const Work& work) {
  const int64_t inputs = element_count(c.x) / c.x[0] / c.x[1], outputs = element_count(c.y(1)) / c.x[0];
  const int64_t depth = c.x[1] / c.groups, width = c.filters / c.groups, taps = element_count(c.kernel);
  const int64_t channels = c.x[1], planes = c.x[0] * c.filters;
  for (const auto [output, tap, input] : c.meetings()) {
    for (int64_t plane = 0; plane < planes; ++plane) {
      const int64_t sample = plane / c.filters, filter = plane % c.filters;
      for (int64_t k = 0; k < depth; ++k) {
        work(plane * outputs + output, (filter * depth + k) * taps + tap,
             (sample * channels + filter / width * depth + k) * inputs + input);
      }
    }
  }
}

Tensor channels_last(const Tensor& x) {
  Dims order(x.rank());
  std::iota(order.begin() + 1, order.end(), 2);
  order.back() = 1;
  return compute(op::kTranspose, {x}, {{"perm", order}});
}

/// In both types and layouts, on every instruction set.
void expect_everywhere(const OpDef& op, const Attributes& attrs, const std::vector<Tensor>& inputs,
                       const Tensor& want) {
  SCOPED_TRACE(fmt::format("{} of {}: {}", op.name, inputs[0].type(), to_string(attrs)));
  for_every_target([&] {
    for (const DType dtype : {DType::f32, DType::f64}) {
      std::vector<Tensor> typed;
      for (const Tensor& input : inputs) typed.push_back(input.cast(dtype));
      const Tensor got = evaluate(op, attrs, typed)[0];
      EXPECT_TRUE(is_close(got, want, 0, dtype == DType::f32 ? 2e-5 : 1e-13));
      typed[0] = channels_last(typed[0]);
      WeightCache cache;
      EXPECT_TRUE(
          is_identical(evaluate(op, Attributes(attrs).set({"channels_last", true}), typed, &cache, operands(1))[0],
                       channels_last(got)));
    }
  });
}

std::vector<double> filled_with_bias(const Dims& dims, const Tensor& bias) {
  std::vector<double> values(element_count(dims));
  const int64_t pixels = element_count(dims) / dims[0] / dims[1];
  for (size_t i = 0; i < values.size(); ++i) values[i] = bias.at<double>(i / pixels % dims[1]);
  return values;
}

TEST(Conv, MatchesNaiveLoops) {
  for (const Case& c : cases()) {
    const Tensor x = random_tensor(c.x, 1), weights = random_tensor(c.weights(), 2),
                 bias = random_tensor({c.filters}, 3);
    std::vector<double> want = filled_with_bias(c.y(c.filters), bias);
    const float *xs = x.data<float>(), *ws = weights.data<float>();
    for_each_term(c, [&](int64_t o, int64_t w, int64_t i) { want[o] += static_cast<double>(ws[w]) * xs[i]; });
    expect_everywhere(op::kConv, c.attrs().set({"groups", c.groups}), {x, weights, bias},
                      Tensor::of(c.y(c.filters), want));
  }
}

TEST(ConvTranspose, IsTheAdjointOfConv) {
  for (const Case& c : cases()) {
    const Tensor y = random_tensor(c.y(c.filters), 1), weights = random_tensor(c.weights(), 2);
    const Tensor bias = random_tensor({c.x[1]}, 3);
    std::vector<double> want = filled_with_bias(c.x, bias);
    const float *ys = y.data<float>(), *ws = weights.data<float>();
    for_each_term(c, [&](int64_t o, int64_t w, int64_t i) { want[i] += static_cast<double>(ws[w]) * ys[o]; });
    Dims left_over;
    for (int i = 0; i < c.rank(); ++i) left_over.push_back((c.x[2 + i] - c.overhang(i)) % c.strides[i]);
    expect_everywhere(op::kConvTranspose, c.attrs().set({"groups", c.groups}).set({"output_padding", left_over}),
                      {y, weights, bias}, Tensor::of(c.x, want));
  }
}

TEST(Pools, MatchNaiveLoops) {
  for (Case c : cases()) {
    c.filters = c.groups = c.x[1];
    const Tensor x = random_tensor(c.x, 1);
    const Dims dims = c.y(c.filters);
    const int64_t size = element_count(dims);
    std::vector<double> maxima(size, -INFINITY), sums(size), counts(size), means(size), padded_means(size);
    Dims places(size, -1);
    for_each_term(c, [&, xs = x.data<float>()](int64_t o, int64_t, int64_t i) {
      if (xs[i] > maxima[o]) maxima[o] = xs[i], places[o] = i;
      sums[o] += xs[i];
      means[o] = sums[o] / ++counts[o];
    });
    for (int64_t i = 0; i < size; ++i) padded_means[i] = sums[i] / element_count(c.kernel);

    Attributes attrs = c.attrs().set({"kernel", c.kernel});
    expect_everywhere(op::kMaxPool, attrs, {x}, Tensor::of(dims, maxima));
    expect_everywhere(op::kAveragePool, attrs, {x}, Tensor::of(dims, means));
    expect_everywhere(op::kAveragePool, Attributes(attrs).set({"count_pads", true}), {x},
                      Tensor::of(dims, padded_means));
    const std::vector<Tensor> found = evaluate(op::kMaxPool, attrs.set({"with_indices", true}), {&x, 1});
    EXPECT_TRUE(is_close(found[0], Tensor::of(dims, maxima), 0, 0));
    EXPECT_TRUE(is_identical(found[1], Tensor::of(dims, places)));
  }
}

TEST(Pools, CeilModeCountsPadsButNotTheOverhang) {
  const Tensor x = Tensor::of<float>({1, 1, 4}, {1, 2, 3, 6});
  const Attributes attrs = {
      {"kernel", Dims{3}}, {"strides", Dims{2}}, {"pads", Dims{1, 1}}, {"ceil_mode", true}, {"count_pads", true}};
  expect_everywhere(op::kAveragePool, attrs, {x}, Tensor::of<double>({1, 1, 3}, {1, 11.0 / 3, 3}));
}

TEST(Pools, MaxPointsAtTheFirstOfEqualElements) {
  const Tensor x = Tensor::of<float>({1, 1, 2, 3}, {0, 7, 7, 7, 7, 7});
  const Tensor places = evaluate(op::kMaxPool, {{"kernel", Dims{2, 2}}, {"with_indices", true}}, {&x, 1})[1];
  EXPECT_TRUE(is_identical(places, Tensor::of<int64_t>({1, 1, 1, 2}, {1, 1})));
}

TEST(Pools, MaxPassesNanOnAndTakesIntegers) {
  const Attributes attrs = {{"kernel", Dims{2}}};
  expect_everywhere(op::kMaxPool, attrs, {Tensor::of<float>({1, 1, 4}, {1, NAN, 3, 2})},
                    Tensor::of<float>({1, 1, 3}, {NAN, NAN, 3}));
  for (const DType dtype : {DType::i8, DType::i64}) {
    EXPECT_TRUE(is_identical(compute(op::kMaxPool, {Tensor::of<int>({1, 1, 3}, {-5, -7, 4}, dtype)}, attrs),
                             Tensor::of<int>({1, 1, 2}, {-5, 4}, dtype)));
  }
}

TEST(Conv, IntegersAreExact) {
  const Tensor x = Tensor::of<int>({1, 1, 3}, {16'777'217, 1, -2}), weights = Tensor::of<int>({1, 1, 2}, {3, 5});
  EXPECT_TRUE(is_identical(compute(op::kConv, {x, weights}), Tensor::of<int>({1, 1, 2}, {50'331'656, -7})));
}

TEST(Conv, AnEmptyInputLeavesTheBias) {
  const Tensor bias = Tensor::of<float>({1}, {2}), want = Tensor::of<float>({1, 1, 2}, {2, 2});
  constexpr int64_t kHuge = int64_t{1} << 34;
  expect_everywhere(op::kConv, {{"pads", Dims{kHuge - 1, 0}}},
                    {Tensor(DType::f32, {1, 0, 2}), Tensor(DType::f32, {1, 0, kHuge}), bias}, want);
  expect_everywhere(op::kConv, {{"pads", Dims{1, 1}}},
                    {Tensor(DType::f32, {1, 3, 0}), random_tensor({1, 3, 1}, 1), bias}, want);
  expect_everywhere(op::kConvTranspose, {}, {Tensor(DType::f32, {1, 0, 1}), Tensor(DType::f32, {0, 1, 2}), bias}, want);
}

TEST(Window, ResolvesAutomaticPadsAndCeilMode) {
  const auto resolve = [](Attributes attrs, int64_t input, int64_t kernel, WindowKind kind = WindowKind::forward) {
    const WindowAxis axis = resolve_window(attrs.set({"strides", Dims{2}}), {input}, {kernel}, kind)[0];
    return Dims{axis.output, axis.pad_begin, axis.pad_end};
  };
  EXPECT_EQ(resolve({{"auto_pad", "same_upper"}}, 6, 3), (Dims{3, 0, 1}));
  EXPECT_EQ(resolve({{"auto_pad", "same_lower"}}, 6, 3), (Dims{3, 1, 0}));
  EXPECT_EQ(resolve({{"auto_pad", "same_upper"}}, 6, 1), (Dims{3, 0, 0}));
  EXPECT_EQ(resolve({{"ceil_mode", true}}, 5, 2), (Dims{3, 0, 0}));
  EXPECT_EQ(resolve({{"ceil_mode", true}, {"pads", Dims{1, 1}}}, 5, 2), (Dims{3, 1, 1}));
  EXPECT_EQ(resolve({{"auto_pad", "same_upper"}}, 3, 3, WindowKind::transposed), (Dims{6, 0, 1}));
  EXPECT_EQ(resolve({{"output_size", Dims{6}}}, 3, 3, WindowKind::transposed), (Dims{6, 1, 0}));
  EXPECT_EQ(resolve({{"output_size", Dims{8}}}, 3, 3, WindowKind::transposed), (Dims{8, 0, -1}));
}

TEST(Window, RefusesWhatDoesNotFit) {
  const Tensor x = random_tensor({1, 4, 5}, 1), weights = random_tensor({2, 4, 3}, 2);
  const std::pair<Attribute, std::string> refusals[] = {
      {{"strides", Dims{0}}, "strides must lie in"},
      {{"dilations", Dims{INT64_MAX}}, "dilations must lie in"},
      {{"pads", Dims{1}}, "pads must have 2 entries"},
      {{"pads", Dims{-1, 0}}, "pads must lie in"},
      {{"dilations", Dims{9}}, "does not fit"},
      {{"auto_pad", "valid"}, "auto_pad must be"},
      {{"pads", Dims{int64_t{1} << 35, 0}}, "too large"},
      {{"groups", 0}, "groups must be positive"},
      {{"groups", 2}, "has 4 channels"},
  };
  for (const auto& refusal : refusals) {
    const std::string error = error_of([&] { compute(op::kConv, {x, weights}, {refusal.first}); });
    EXPECT_NE(error.find(refusal.second), std::string::npos) << error;
  }
}

}  // namespace
}  // namespace assay
