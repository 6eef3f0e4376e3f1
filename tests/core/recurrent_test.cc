#include <algorithm>

#include "tests/core/op_test.h"

namespace assay {
namespace {

using Vector = std::vector<double>;
constexpr int64_t kSteps = 5, kBatch = 3, kInputs = 7, kWidth = 19;

std::vector<Tensor> random_inputs(std::string_view cell, bool peepholes, DType dtype) {
  const int64_t gates = (cell == "rnn" ? 1 : cell == "gru" ? 3 : 4) * kWidth;
  std::vector<Dims> shapes = {{kSteps, kBatch, kInputs}, {gates, kInputs}, {gates, kWidth}, {2 * gates}, {kBatch},
                              {kBatch, kWidth}};
  if (cell == "lstm") shapes.push_back({kBatch, kWidth});
  if (peepholes) shapes.push_back({3 * kWidth});
  std::vector<Tensor> inputs;
  for (const Dims& dims : shapes) inputs.push_back(random_tensor(dims, inputs.size(), dtype, -0.6, 0.6));
  inputs[4] = Tensor::i64s({kSteps, 0, 3});
  return inputs;
}

/// The equations of the three cells, one unit at a time.
struct NaiveLayer {
  double product(int matrix, int64_t gate, int64_t unit, const Vector& x) const {
    const int64_t row = gate * kWidth + unit;
    double sum = in[3].at<double>((matrix - 1) * in[1].dim(0) + row);
    for (int64_t k = 0; k < std::ssize(x); ++k) sum += in[matrix].at<double>(row * std::ssize(x) + k) * x[k];
    return sum;
  }
  double clipped(double x) const { return std::clamp(x, -attrs.real("clip", 1e9), attrs.real("clip", 1e9)); }
  double gate(double x) const {
    return attrs.has("activations") ? std::clamp(0.25 * clipped(x) + 0.5, 0.0, 1.0) : 1 / (1 + std::exp(-clipped(x)));
  }

  void step(const Vector& x, Vector& h, Vector& c) const {
    const Vector old = h;
    const auto sum = [&](int64_t which, int64_t unit) {
      return product(1, which, unit, x) + product(2, which, unit, old);
    };
    Vector reset = old;
    for (int64_t u = 0; u < kWidth && attrs.text("cell") == "gru"; ++u) reset[u] *= gate(sum(1, u));
    for (int64_t u = 0; u < kWidth; ++u) {
      if (attrs.text("cell") == "rnn") {
        h[u] = std::tanh(clipped(sum(0, u)));
      } else if (attrs.text("cell") == "gru") {
        const double z = gate(sum(0, u));
        const double past =
            attrs.flag("linear_before_reset") ? gate(sum(1, u)) * product(2, 2, u, old) : product(2, 2, u, reset);
        h[u] = (1 - z) * std::tanh(clipped(product(1, 2, u, x) + past)) + z * old[u];
      } else {
        const auto peeping = [&](int64_t k) {
          return gate(sum(k, u) + (in.size() > 7 ? in[7].at<double>(k * kWidth + u) * c[u] : 0));
        };
        const double input = peeping(0), forget = attrs.flag("couple_input_forget") ? 1 - input : peeping(2);
        c[u] = forget * c[u] + input * std::tanh(clipped(sum(3, u)));
        h[u] = peeping(1) * std::tanh(c[u]);
      }
    }
  }

  std::vector<Tensor> run() const {
    Vector y(kSteps * kBatch * kWidth), last_h, last_c;
    for (int64_t b = 0; b < kBatch; ++b) {
      Vector h = in[5].row(b).to_vector<double>(), c = in[in.size() > 6 ? 6 : 5].row(b).to_vector<double>();
      for (int64_t k = 0, length = in[4].at<int64_t>(b); k < length; ++k) {
        const int64_t t = attrs.flag("reverse") ? length - 1 - k : k;
        step(in[0].row(t).row(b).to_vector<double>(), h, c);
        std::ranges::copy(h, y.begin() + (t * kBatch + b) * kWidth);
      }
      last_h.insert(last_h.end(), h.begin(), h.end());
      last_c.insert(last_c.end(), c.begin(), c.end());
    }
    return {Tensor::of({kSteps, kBatch, kWidth}, y), Tensor::of(in[5].dims(), last_h),
            Tensor::of(in[5].dims(), last_c)};
  }

  std::vector<Tensor> in;
  Attributes attrs;
};

TEST(Recurrent, MatchesTheEquations) {
  const std::pair<Attributes, bool> cases[] = {
      {{{"cell", "rnn"}}, false},
      {{{"cell", "gru"}, {"reverse", true}}, false},
      {{{"cell", "gru"}, {"linear_before_reset", true}, {"clip", 0.5}}, false},
      {{{"cell", "lstm"}}, false},
      {{{"cell", "lstm"}, {"reverse", true}, {"clip", 0.75}}, true},
      {{{"cell", "lstm"}, {"couple_input_forget", true}, {"activations", "HardSigmoid:0.25:0.5,Tanh,Tanh"}}, false},
  };
  for (const auto& [attrs, peepholes] : cases) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const NaiveLayer layer = {random_inputs(attrs.text("cell"), peepholes, dtype), attrs};
      WeightCache weights;
      const std::vector<Tensor> want = layer.run(), got = evaluate(op::kRecurrent, attrs, layer.in);
      const std::vector<Tensor> packed = evaluate(op::kRecurrent, attrs, layer.in, &weights, operands(1, 2));
      for (size_t i = 0; i < got.size(); ++i) {
        EXPECT_TRUE(is_close(got[i], want[i], 0, dtype == DType::f32 ? 2e-6 : 1e-14)) << to_string(attrs);
        EXPECT_TRUE(is_identical(packed[i], got[i]));
      }
    }
  }
}

TEST(Recurrent, RefusesBadLengthsShapesAndActivations) {
  std::vector<Tensor> inputs = random_inputs("rnn", false, DType::f32);
  for (const char* activations : {"Nonsense", "Add", "IsNan", "Elu", "Elu:x", "Tanh,Tanh"}) {
    EXPECT_THROW(evaluate(op::kRecurrent, {{"activations", activations}}, inputs), Error) << activations;
  }
  EXPECT_THROW(evaluate(op::kRecurrent, {{"cell", "gru"}}, inputs), Error);
  inputs[4] = Tensor::i64s({1, 2, kSteps + 1});
  EXPECT_EQ(error_of([&] { evaluate(op::kRecurrent, {}, inputs); }), "the sequence length 6 is outside [0, 5]");
}

}  // namespace
}  // namespace assay
