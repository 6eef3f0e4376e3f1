// Reductions, scans, softmax and the norms, against loops in long double.
#include <algorithm>
#include <functional>
#include <numeric>

#include "core/text_ir.h"
#include "tests/core/every_target.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

using Line = std::vector<long double>;

/// Applies `change` to each set of elements that differ only along `axes`. It keeps their number, or leaves one.
Tensor map_lines(const Tensor& x, const Dims& axes, const std::function<Line(Line)>& change) {
  Dims kept = x.dims();
  for (const int64_t axis : axes) kept[axis] = 1;
  const Dims strides = strides_of(x.dims()), kept_strides = strides_of(kept);
  std::vector<Dims> members(element_count(kept));
  for (int64_t i = 0; i < x.size(); ++i) {
    int64_t line = 0;
    for (int axis = 0; axis < x.rank(); ++axis) line += i / strides[axis] % kept[axis] * kept_strides[axis];
    members[line].push_back(i);
  }
  std::vector<double> mapped = x.to_vector<double>(), reduced;
  for (const Dims& positions : members) {
    Line line;
    for (const int64_t i : positions) line.push_back(mapped[i]);
    line = change(line);
    if (line.size() != positions.size()) reduced.push_back(line[0]);
    for (size_t k = 0; k < line.size(); ++k) mapped[positions[k]] = line[k];
  }
  return reduced.empty() ? Tensor::of(x.dims(), mapped) : Tensor::of(kept, reduced);
}

long double sum_of(const Line& x) { return std::accumulate(x.begin(), x.end(), 0.0L); }

Line log_softmax(Line x) {
  long double sum = 0;
  for (const long double value : x) sum += std::exp(value);
  for (long double& value : x) value -= std::log(sum);
  return x;
}

Line standardized(Line x) {
  const long double mean = sum_of(x) / x.size();
  long double squares = 0;
  for (long double& value : x) value -= mean, squares += value * value;
  for (long double& value : x) value /= std::sqrt(squares / x.size() + 1e-3L);
  return x;
}

double tolerance_of(DType dtype) { return dtype == DType::f32 ? 2e-6 : 1e-14; }

void expect_everywhere(const OpDef& op, const std::vector<Tensor>& inputs, const Attributes& attrs,
                       const Tensor& want) {
  const double tolerance = tolerance_of(inputs[0].dtype());
  for_every_target([&] {
    EXPECT_TRUE(is_close(evaluate(op, attrs, inputs)[0], want, tolerance, tolerance))
        << op.name << " " << to_string(attrs);
  });
}

TEST(Reduce, MatchesLoopsOnEverySetOfAxes) {
  const std::pair<const OpDef*, Line (*)(const Line&)> cases[] = {
      {&op::kReduceSum, [](const Line& x) { return Line{sum_of(x)}; }},
      {&op::kReduceMean, [](const Line& x) { return Line{sum_of(x) / x.size()}; }},
      {&op::kReduceMax, [](const Line& x) { return Line{std::ranges::max(x)}; }},
      {&op::kReduceMin, [](const Line& x) { return Line{std::ranges::min(x)}; }},
  };
  for (const DType dtype : {DType::f32, DType::f64, DType::i64}) {
    const Tensor x = random_tensor({2, 35, 1, 19}, 1, dtype, 1, 9);
    for (int set = 0; set < 16; ++set) {
      Dims axes;
      for (int axis = 0; axis < 4; ++axis) axes.insert(axes.end(), set >> axis & 1, axis);
      for (const auto& [op, rule] : cases) {
        expect_everywhere(*op, {x, Tensor::i64s(axes)}, {{"keep_dims", true}}, map_lines(x, axes, rule).cast(dtype));
      }
    }
  }
}

TEST(Reduce, SumsLongRunsAccurately) {
  const Tensor x = Tensor::of({1 << 18, 2}, std::vector<float>(1 << 19, 0.1F));
  expect_everywhere(op::kReduceMean, {x, Tensor::i64s({0})}, {}, parse_tensor("[0.1, 0.1]:f32"));
  expect_everywhere(op::kReduceMean, {x, Tensor::i64s({0, 1})}, {}, parse_tensor("0.1:f32"));
}

TEST(Reduce, GivesExactResultsAtTheEdges) {
  const auto check = [](const OpDef& op, const Tensor& x, const char* want) {
    for_every_target([&] {
      const Tensor got = compute(op, {x, Tensor::i64s({0})}), expected = parse_tensor(want);
      EXPECT_TRUE(is_float(x.dtype()) ? is_close(got, expected, 0, 0) : is_identical(got, expected)) << op.name;
    });
  };
  check(op::kReduceMax, parse_tensor("[1, nan, 3]:f32"), "nan:f32");
  check(op::kReduceMin, parse_tensor("[1, nan, 3, 4]:f32").reshaped({2, 2}), "[1, nan]:f32");
  check(op::kReduceProd, parse_tensor("[2, -3, 4]:f32"), "-24:f32");
  check(op::kReduceProd, parse_tensor("[2, -3, 4, 5]:i32").reshaped({2, 2}), "[8, -15]:i32");
  check(op::kReduceMean, parse_tensor("[2147483647, 2147483645]:i32"), "2147483646:i32");
  check(op::kReduceSum, parse_tensor("[200, 100]:u8"), "44:u8");
  check(op::kReduceMin, parse_tensor("[true, false]:bool"), "false:bool");
  check(op::kReduceSum, Tensor(DType::f32, {0, 2}), "[0, 0]:f32");
  check(op::kReduceProd, Tensor(DType::i64, {0}), "1:i64");
  check(op::kReduceMean, Tensor(DType::f32, {0}), "nan:f32");
  check(op::kReduceMax, Tensor(DType::f16, {0}), "-inf:f16");
  check(op::kReduceMax, Tensor(DType::i8, {0}), "-128:i8");
  check(op::kReduceMin, Tensor(DType::i16, {0}), "32767:i16");
  check(op::kReduceMin, Tensor(DType::boolean, {0}), "true:bool");
}

TEST(AlongAnAxis, MatchesLoops) {
  const auto running = [](Line x) { return std::partial_sum(x.begin(), x.end(), x.begin()), x; };
  const auto remaining = [](Line x) { return std::exclusive_scan(x.rbegin(), x.rend(), x.rbegin(), 0.0L), x; };
  const auto first_largest = [](Line x) { return Line(1, std::ranges::max_element(x) - x.begin()); };
  const auto last_smallest = [](Line x) { return Line(1, x.rend() - std::min_element(x.rbegin(), x.rend()) - 1); };
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Dims& dims : {Dims{2, 3, 530}, Dims{41, 2, 5}}) {
      const Tensor x = random_tensor(dims, 2, dtype, -3, 3), tied = x.cast(DType::i32);
      for (int64_t axis = 0; axis < 3; ++axis) {
        const Tensor logarithms = map_lines(x, {axis}, log_softmax);
        expect_everywhere(op::kLogSoftmax, {x}, {{"axis", axis}}, logarithms);
        expect_everywhere(op::kSoftmax, {x}, {{"axis", axis}}, compute(op::kExp, {logarithms}));
        expect_everywhere(op::kCumSum, {tied, Tensor::scalar(axis)}, {}, map_lines(tied, {axis}, running));
        expect_everywhere(op::kCumSum, {tied.cast(dtype), Tensor::scalar(axis - 3)},
                          {{"exclusive", true}, {"reverse", true}}, map_lines(tied, {axis}, remaining));
        expect_everywhere(op::kArgMax, {tied.cast(dtype)}, {{"axis", axis}, {"keep_dims", true}},
                          map_lines(tied, {axis}, first_largest));
        expect_everywhere(op::kArgMin, {tied}, {{"axis", axis}, {"keep_dims", true}, {"last", true}},
                          map_lines(tied, {axis}, last_smallest));
      }
    }
  }
}

TEST(AlongAnAxis, ARunningSumKeepsTermsBelowItsRounding) {
  EXPECT_TRUE(is_identical(compute(op::kCumSum, {parse_tensor("[16777216, 1, 1, -16777216]:f32"), Tensor::scalar(0)}),
                           parse_tensor("[16777216, 16777216, 16777218, 2]:f32")));
}

TEST(AlongAnAxis, HandlesSpecialValues) {
  const Attributes axis = {{"axis", 0}};
  expect_everywhere(op::kSoftmax, {parse_tensor("[-inf, 1e30, 1e30, -1e30]:f32")}, axis,
                    parse_tensor("[0, 0.5, 0.5, 0]:f32"));
  expect_everywhere(op::kSoftmax, {parse_tensor("[1, nan, 2]:f32")}, axis, parse_tensor("[nan, nan, nan]:f32"));
  expect_everywhere(op::kLogSoftmax, {parse_tensor("[-inf, 0, -1000]:f32")}, axis,
                    parse_tensor("[-inf, 0, -1000]:f32"));
  expect_everywhere(op::kArgMax, {parse_tensor("[inf, nan, nan]:f32")}, axis, parse_tensor("1:i64"));
  expect_everywhere(op::kCumProd, {parse_tensor("[2, -3, 4]:i32"), Tensor::scalar(0)}, {},
                    parse_tensor("[2, -6, -24]:i32"));
  EXPECT_THROW(compute(op::kArgMax, {Tensor(DType::f32, {0})}, axis), Error);
}

TEST(Norms, MatchTheirFormulas) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor x = random_tensor({3, 4, 37}, 3, dtype, 1, 5), normal = map_lines(x, {2}, standardized);
    const auto wide = [](const OpDef& op, const Tensor& a, const Tensor& b) {
      return compute(op, {a.cast(DType::f64), b.cast(DType::f64)});
    };
    expect_everywhere(op::kLayerNorm, {x}, {{"axis", 1}, {"epsilon", 1e-3}}, map_lines(x, {1, 2}, standardized));
    for (const Dims& dims : {Dims{37}, Dims{4, 1}, Dims{}}) {
      const Tensor scale = random_tensor(dims, 4, dtype);
      const Attributes attrs = {{"axis", -1}, {"epsilon", 1e-3}};
      expect_everywhere(op::kLayerNorm, {x, scale}, attrs, wide(op::kMul, normal, scale));
      for (const Dims& bias_dims : {Dims{37}, Dims{4, 1}, Dims{}}) {
        const Tensor bias = random_tensor(bias_dims, 5, dtype);
        expect_everywhere(op::kLayerNorm, {x, scale, bias}, attrs, wide(op::kAdd, wide(op::kMul, normal, scale), bias));
      }
    }
    for (const int axis : {1, 2}) {
      std::vector<Tensor> in = {x};
      for (int i = 0; i < 4; ++i) in.push_back(random_tensor({x.dim(axis)}, 6 + i, dtype, 0.5, 2));
      std::vector<double> want = x.to_vector<double>();
      for (int64_t i = 0; i < x.size(); ++i) {
        const auto at = [&](int input) { return in[input].at<double>(axis == 1 ? i / 37 % 4 : i % 37); };
        want[i] = (want[i] - at(3)) / std::sqrt(at(4) + 1e-3) * at(1) + at(2);
      }
      expect_everywhere(op::kBatchNorm, in, {{"axis", axis}, {"epsilon", 1e-3}}, Tensor::of(x.dims(), want));
    }
  }
}

TEST(Norms, SurviveALargeMean) {
  const Tensor x = random_tensor({768}, 7, DType::f32, 999, 1001);
  EXPECT_TRUE(is_close(compute(op::kLayerNorm, {x}, {{"axis", 0}, {"epsilon", 1e-3}}), map_lines(x, {0}, standardized),
                       0, 5e-4));
}

TEST(Reductions, GiveASampleTheSameBitsInAnyBatch) {
  const Tensor batch = random_tensor({9, 50, 7, 90}, 8), sample = batch.rows(5, 6);
  const auto check = [&](const std::function<Tensor(const Tensor&)>& run) {
    EXPECT_TRUE(is_identical(run(batch).rows(5, 6), run(sample)));
  };
  for (const Dims& axes : {Dims{1, 2}, Dims{3}, Dims{1, 3}}) {
    check([&](const Tensor& x) { return compute(op::kReduceMean, {x, Tensor::i64s(axes)}); });
    check([&](const Tensor& x) { return compute(op::kSoftmax, {x}, {{"axis", axes[0]}}); });
    check([&](const Tensor& x) { return compute(op::kLayerNorm, {x}, {{"axis", axes[0]}, {"epsilon", 1e-5}}); });
  }
}

}  // namespace
}  // namespace assay
