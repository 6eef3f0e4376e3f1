#include "tests/validate/verdict_test.h"

#include "core/tensor_list.h"

#include <cmath>
#include <limits>

#include "core/ops/ops.h"
#include "core/parallel.h"

namespace assay {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN(), kInfinity = std::numeric_limits<float>::infinity();

using Record = std::vector<NamedTensor>;

Record record_of(const Tensor& x, const Tensor& y) { return {{Role::input, "x", x}, {Role::output, "y", y}}; }

ModelResult check_records(std::string_view text, std::vector<Record> records, const Options& options = {},
                          Layout layout = Layout::per_sample) {
  return check(model_of(text), tensors_in_memory(std::move(records), layout), {}, options);
}

/// The stored tensor is compared with `got` itself.
ModelResult check_echo(const Tensor& got, const Tensor& want, const Options& options = {}) {
  const std::string text = fmt::format("graph(%x: {}) {{ %y = Identity(%x) return %y }}", got.type());
  return check_records(text, {record_of(got, want)}, options);
}

Tensor floats(const std::vector<float>& values) { return Tensor::of({std::ssize(values)}, values); }

Tensor with_element(const Tensor& tensor, int64_t index, FunctionRef<double(double)> change) {
  std::vector<double> values = tensor.to_vector<double>();
  values[index] = change(values[index]);
  return Tensor::of(tensor.dims(), values, tensor.dtype());
}

/// x[rows, 64] times fixed weights, with the first four columns a million times the others.
struct Dense {
  static constexpr int kInputs = 64, kOutputs = 32;

  Dense() {
    std::vector<double> values = random_tensor({kInputs, kOutputs}, 1).to_vector<double>();
    for (size_t i = 0; i < values.size(); ++i) values[i] *= i % kOutputs < 4 ? 1e3 : 1e-3;
    weights = Tensor::of({kInputs, kOutputs}, values, DType::f32);
  }
  std::string text(std::string_view rows = "?") const {
    return fmt::format("graph(%x: f32[{},64]) {{ %y = MatMul(%x, {}) return %y }}", rows, to_text(weights));
  }
  /// Summed backwards in f32, as no runtime does, after rounding the operands to `precision`.
  Tensor apply(const Tensor& x, DType precision = DType::f32) const {
    const std::vector<float> a = x.cast(precision).to_vector<float>(), w = weights.cast(precision).to_vector<float>();
    std::vector<float> y(x.size() / kInputs * kOutputs);
    for (size_t i = 0; i < y.size(); ++i) {
      for (int k = kInputs - 1; k >= 0; --k) y[i] += a[i / kOutputs * kInputs + k] * w[k * kOutputs + i % kOutputs];
    }
    Dims dims = x.dims();
    dims.back() = kOutputs;
    return Tensor::of(dims, y);
  }
  std::vector<Record> records(const Dims& rows, DType precision = DType::f32) const {
    std::vector<Record> all;
    for (const int64_t count : rows) {
      const Tensor x = random_tensor({count, kInputs}, all.size() + 10);
      all.push_back(record_of(x, apply(x, precision)));
    }
    return all;
  }

  Tensor weights;
};

TEST(Verdict, StructureAndSpecialValuesMustMatch) {
  const Tensor large = Tensor::i64s({(int64_t{1} << 60) + 1});
  const struct {
    Tensor got, want;
    Verdict verdict;
    const char* words;
  } kCases[] = {
      {floats({1, kNan, -kInfinity}), floats({1, kNan, -kInfinity}), Verdict::pass, "identical"},
      {floats({1, 2}), floats({1, std::nextafter(2.0F, 3.0F)}), Verdict::pass, "few ulps"},
      {floats({}), floats({}), Verdict::pass, ""},
      {large, large, Verdict::pass, ""},
      {Tensor::i64s({3}), Tensor::i64s({3}).cast(DType::u8), Verdict::pass, ""},
      {floats({1, kNan}), floats({1, 2}), Verdict::fail, "NaN"},
      {floats({1, 2}), floats({1, kNan}), Verdict::fail, "NaN"},
      {floats({kInfinity}), floats({-kInfinity}), Verdict::fail, "infinite"},
      {floats({3e38F}), floats({kInfinity}), Verdict::fail, "infinite"},
      {floats({1, 2}), floats({1, 2}).reshaped({2, 1}), Verdict::fail, "has shape [2], not [2,1]"},
      {floats({1}), Tensor::i64s({1}), Verdict::fail, "holds floats"},
      {large, Tensor::i64s({int64_t{1} << 60}), Verdict::fail, ""},
      {Tensor::i64s({-1}), Tensor::i64s({-1}).cast(DType::u64), Verdict::fail, ""},
      {floats({1e-20F}), floats({2e-20F}), Verdict::fail, "times the rounding noise"},
  };
  for (const auto& [got, want, verdict, words] : kCases) {
    EXPECT_TRUE(has_verdict(check_echo(got, want), verdict, words)) << to_text(got) << " against " << to_text(want);
    if (verdict == Verdict::pass) continue;
    EXPECT_TRUE(has_verdict(check_echo(got, want, {.tolerance = {{.rtol = 0.1}}}), verdict)) << to_text(got);
  }
}

TEST(Verdict, ListsMustBeCutAlike) {
  const auto check_halves = [](const std::vector<Tensor>& want) {
    const Record record = record_of(floats({1, 2, 3, 4}).reshaped({2, 2}), as_tensor(TensorList(want), DType::f32));
    return check_records("graph(%x: f32[2,2]) { %y = ListUnstack(%x) return %y }", {record});
  };
  EXPECT_TRUE(has_verdict(check_halves({floats({1, 2}), floats({3, 4})}), Verdict::pass));
  EXPECT_TRUE(has_verdict(check_halves({floats({1, 2}), floats({3, 5})}), Verdict::fail));
  EXPECT_TRUE(has_verdict(check_halves({floats({1, 2, 3}), floats({4})}), Verdict::fail, "has shape [2], not [3]"));
  EXPECT_TRUE(has_verdict(check_halves({floats({1, 2, 3, 4})}), Verdict::fail, "a list of 2 tensors, not of 1"));
}

TEST(Verdict, ReportsStatisticsAndTheWorstElement) {
  const Tensor got = floats({1, 2, 3, 4}).reshaped({2, 2}), want = floats({1, 2, 4.5, 4}).reshaped({2, 2});
  const TensorResult tensor = check_echo(got, want, {.tolerance = {{.atol = 1}}}).tensors.at(0);
  EXPECT_EQ(tensor.verdict, Verdict::fail);
  EXPECT_EQ(tensor.differing_elements, 1);
  EXPECT_EQ(tensor.max_abs_error, 1.5);
  EXPECT_EQ(tensor.mean_abs_error, 1.5 / 4);
  EXPECT_EQ(tensor.max_ulps, 1.5 * (1 << 21));
  EXPECT_EQ(tensor.top1_agreement, 0.5);
  EXPECT_DOUBLE_EQ(*tensor.cosine_similarity, 34.5 / std::sqrt(30 * 41.25));
  EXPECT_DOUBLE_EQ(*tensor.passing_tolerance, 0.28);  // 1.5 / (1 + 4.5), rounded up.
  EXPECT_EQ(tensor.worst->index, (Dims{1, 0}));
  EXPECT_EQ(tensor.worst->want, "4.5");
  EXPECT_EQ(tensor.heat_map.cells, (std::vector<double>{0, 0, 1.5, 0}));
  EXPECT_EQ(tensor.histogram.at(0).exponent, 0);
}

TEST(Verdict, FixedTolerances) {
  const Tensor got = floats({101}), want = floats({100});
  EXPECT_TRUE(has_verdict(check_echo(got, want, {.tolerance = {{0.005, 0.5}}}), Verdict::pass));
  EXPECT_TRUE(has_verdict(check_echo(got, want, {.tolerance = {{0.00495, 0.5}}}), Verdict::fail));
  EXPECT_TRUE(has_verdict(check_echo(got, want, {.tensor_tolerances = {{"y", {0, 1}}}}), Verdict::pass));
  EXPECT_TRUE(has_verdict(check_echo(got, want, {.tensor_tolerances = {{"z", {0, 1}}}}), Verdict::error, "'z'"));
  EXPECT_TRUE(has_verdict(check_echo(got, want, {.tolerance = {{kNan, 0}}}), Verdict::error, "finite"));
}

TEST(Verdict, NothingComparedIsAnError) {
  const Record inputs{{Role::input, "x", floats({1})}};
  EXPECT_TRUE(has_verdict(check_records("graph(%x: f32[1]) { %y = Neg(%x) return %y }", {inputs}), Verdict::error));
}

TEST(Verdict, NoiseIsPerElementAndInEverySample) {
  const Dense dense;
  const Dims rows{3, 3, 5, 1, 3};
  EXPECT_TRUE(has_verdict(check_records(dense.text(), dense.records(rows)), Verdict::pass, "within rounding noise"));
  for (size_t sample = 0; sample < rows.size(); ++sample) {
    std::vector<Record> records = dense.records(rows);
    Tensor& y = records[sample][1].tensor;
    y = with_element(y, 20, [](double value) { return value + 2e-6; });  // The large columns round by 1e-4.
    const ModelResult result = check_records(dense.text(), records);
    ASSERT_TRUE(has_verdict(result, Verdict::fail));
    EXPECT_EQ(result.tensors[0].worst->sample, std::to_string(sample));
    EXPECT_EQ(result.tensors[0].worst->index, (Dims{0, 20}));
    EXPECT_EQ(result.tensors[0].differing_samples, 1);
  }
}

TEST(Verdict, ASmallSampleDoesNotHideInTheNoiseOfALargeOne) {
  const Dense dense;
  const Tensor large = random_tensor({2, 64}, 1, DType::f32, -1e5, 1e5), small = random_tensor({2, 64}, 2);
  const Tensor wrong = with_element(dense.apply(small), 9, [](double value) { return value * 1.01; });
  EXPECT_TRUE(has_verdict(check_records(dense.text(), {record_of(large, dense.apply(large)), record_of(small, wrong)}),
                          Verdict::fail));
}

TEST(Verdict, StackedSamplesAreEachJudgedOnAnyNumberOfThreads) {
  const Dense dense;
  const Tensor x = random_tensor({3000, 1, 64}, 5), y = dense.apply(x);
  const Tensor wrong = with_element(y, 2345 * 32 + 7, [](double value) { return value + 1e-5; });
  std::vector<double> ratios;
  for (const int threads : {1, 3}) {
    set_thread_count(threads);
    const ModelResult sound = check_records(dense.text("1"), {record_of(x, y)}, {}, Layout::stacked);
    ASSERT_TRUE(has_verdict(sound, Verdict::pass));
    EXPECT_EQ(sound.tensors[0].elements, y.size());
    ratios.push_back(*sound.tensors[0].rms_noise_ratio);
    const ModelResult faulty = check_records(dense.text("1"), {record_of(x, wrong)}, {}, Layout::stacked);
    ASSERT_TRUE(has_verdict(faulty, Verdict::fail));
    EXPECT_EQ(faulty.tensors[0].worst->sample, "2345");
  }
  set_thread_count(0);
  EXPECT_EQ(ratios[0], ratios[1]);
}

TEST(Verdict, NarrowerRoundingFailsWithAHintUnlessDeclared) {
  const Dense dense;
  for (const DType precision : {DType::f16, DType::bf16}) {
    const std::vector<Record> records = dense.records({8, 8}, precision);
    EXPECT_TRUE(
        has_verdict(check_records(dense.text(), records), Verdict::fail, "--precision " + to_string(precision)));
    EXPECT_TRUE(has_verdict(check_records(dense.text(), records, {.precision = precision}), Verdict::pass));
  }
  EXPECT_TRUE(has_verdict(check_records(dense.text(), dense.records({8}, DType::bf16), {.precision = DType::f16}),
                          Verdict::fail));
}

TEST(Verdict, CompressedWeightsCountAsNoiseEvenWhereTheyRoundToFewDigits) {
  Model model = model_of("graph(%x: f32[2]) { %y = Mul(%x, Cast([0.375, 0.3]:f16; to=f32)) return %y }");
  const TensorFile reference = tensors_in_memory({record_of(floats({1, 1}), floats({0.3751F, 0.3F}))});
  EXPECT_TRUE(has_verdict(check(model, reference, {}, {}), Verdict::fail));
  for (Value* value : model.graph->values()) value->is_compressed = value->dtype() == DType::f16;
  EXPECT_TRUE(has_verdict(check(model, reference, {}, {}), Verdict::pass, "counts as noise"));
}

TEST(Verdict, AModelDoesNotWidenItsOwnTolerance) {
  const Tensor x = random_tensor({64}, 1);
  constexpr std::string_view kText = "graph(%x: f32[64]) { %y = Sub(Add(%x, 10000.0), 10000.0) return %y }";
  EXPECT_TRUE(has_verdict(check_records(kText, {record_of(x, x)}), Verdict::fail, "unstable"));
}

TEST(Verdict, AFaultDoesNotHideAModelsOwnNoise) {
  const Tensor x = random_tensor({64}, 1);
  constexpr std::string_view kText = "graph(%x: f32[64]) { %y = Sub(Add(%x, 10000.0), 10000.0) return %y }";
  const Tensor scaled = compute(op::kMul, {x, Tensor::scalar(1.002F)});
  const Tensor one_off = with_element(x, 5, [](double value) { return value + 0.005; });
  for (const Tensor& y : {scaled, one_off}) {
    EXPECT_TRUE(has_verdict(check_records(kText, {record_of(x, y)}), Verdict::fail, "unstable"));
  }
  std::vector<float> cancelled = x.to_vector<float>();
  for (float& value : cancelled) value = static_cast<float>(std::round(value * 1024 + 0.3) / 1024);
  EXPECT_TRUE(has_verdict(check_records(kText, {record_of(x, floats(cancelled))}), Verdict::pass));
}

TEST(Verdict, AnF16ResultIsAllowedOneRoundingAgainstF32) {
  const Tensor x = random_tensor({256}, 1);
  const auto exponentials = [&](double gain) {
    std::vector<double> values = x.to_vector<double>();
    for (double& value : values) value = std::exp(value) * gain;
    return Tensor::of({256}, values, DType::f32);
  };
  constexpr std::string_view kWide = "graph(%x: f32[256]) { %y = Exp(%x) return %y }";
  constexpr std::string_view kNarrow = "graph(%x: f32[256]) { %y = Cast(Exp(%x); to=f16) return %y }";
  for (const auto& [gain, verdict] : {std::pair(1.0, Verdict::pass), {1.0004, Verdict::fail}}) {
    EXPECT_TRUE(has_verdict(check_records(kNarrow, {record_of(x, exponentials(gain))}), verdict));
    EXPECT_TRUE(has_verdict(check_records(kWide, {record_of(x, exponentials(gain).cast(DType::f16))}), verdict));
    const TensorFile reference = tensors_in_memory({record_of(x, exponentials(gain))});
    EXPECT_TRUE(has_verdict(check(model_of(kNarrow), reference, model_of(kWide), {}), verdict));
  }
}

TEST(Verdict, AWrongScaleStandsOutFromAModelsOwnF16Rounding) {
  constexpr std::string_view kText = R"(graph(%x: f32[1024]) {
    %half = Cast(%x; to=f16)
    %y = Cast(Mul(Mul(%half, %half), %half); to=f32)
    return %y })";
  const Tensor x = random_tensor({1024}, 1, DType::f32, 0.5, 2);
  const auto in_f16 = [](double value) { return Tensor::scalar(value, DType::f16).item<float>(); };
  std::vector<float> values = x.to_vector<float>();
  for (float& value : values) value = in_f16(in_f16(value) * in_f16(in_f16(value) * in_f16(value)));
  const Tensor cubes = floats(values);
  EXPECT_TRUE(has_verdict(check_records(kText, {record_of(x, cubes)}), Verdict::pass));
  const Tensor larger = compute(op::kMul, {cubes, Tensor::scalar(1.003F)});
  EXPECT_TRUE(has_verdict(check_records(kText, {record_of(x, larger)}), Verdict::fail, "0.3% larger"));
}

TEST(Verdict, ASigmoidThatIsSpelledOutMayHaveBeenApproximated) {
  constexpr std::string_view kText = "graph(%x: f32[64]) { %y = Div(1.0, Add(Exp(Neg(%x)), 1.0)) return %y }";
  const Tensor x = random_tensor({64}, 1, DType::f32, -12, 4);
  for (const auto& [offset, verdict] : {std::pair(0.0F, Verdict::pass), {1e-5F, Verdict::fail}}) {
    std::vector<float> y = x.to_vector<float>();
    for (float& value : y) value = 0.5F * std::tanh(0.5F * value) + 0.5F + offset;
    EXPECT_TRUE(has_verdict(check_records(kText, {record_of(x, floats(y))}), verdict));
  }
}

TEST(Verdict, SaysWhenTheModelsOwnNarrowingCountsAsNoise) {
  const Tensor x = floats({1, 2, -3});
  const ModelResult result = check_records(
      "graph(%x: f32[3]) { %half = Cast(%x; to=f16) %y = Cast(%half; to=f32) return %y }", {record_of(x, x)});
  EXPECT_EQ(result.verdict, Verdict::pass);
  ASSERT_EQ(result.notes.size(), 1);
  EXPECT_NE(result.notes[0].find("rounds to f16 at Cast"), std::string::npos) << result.notes[0];
}

TEST(Verdict, NoiseThatSwallowsTheResultIsAnError) {
  constexpr std::string_view kText = "graph(%x: f32[64]) { %y = Sub(Add(%x, 12345679.0), 12345679.0) return %y }";
  EXPECT_TRUE(has_verdict(check_records(kText, {record_of(random_tensor({64}, 1), Tensor::zeros(DType::f32, {64}))}),
                          Verdict::error, "all zeros would pass"));
}

TEST(Verdict, ADecisionIsATieOnlyWithinNoise) {
  constexpr std::string_view kArgMax = "graph(%x: f32[3]) { %y = ArgMax(Exp(%x); axis=0) return %y }";
  const Tensor near = floats({0.3F, std::nextafter(0.3F, 0.0F), 0});
  const auto position = [](int64_t index) { return Tensor::scalar(index); };
  EXPECT_TRUE(has_verdict(check_records(kArgMax, {record_of(near, position(1))}), Verdict::pass, "tie"));
  EXPECT_TRUE(has_verdict(check_records(kArgMax, {record_of(near, position(2))}), Verdict::fail));
  EXPECT_TRUE(has_verdict(check_records(kArgMax, {record_of(floats({0.3F, 0.2999F, 0}), position(1))}), Verdict::fail));

  // 0.83333331 * 3 is within an ulp of 2.5; 1.25 * 2 is exactly that, and must go to the even side.
  constexpr std::string_view kRound = "graph(%x: f32[2]) { %y = Mul(Round(Mul(%x, [3.0, 2.0])), 10.0) return %y }";
  const Tensor x = floats({std::nextafter(2.5F / 3, 1.0F), 1.25F});
  EXPECT_TRUE(has_verdict(check_records(kRound, {record_of(x, floats({20, 20}))}), Verdict::pass));
  EXPECT_TRUE(has_verdict(check_records(kRound, {record_of(x, floats({30, 20}))}), Verdict::pass));
  EXPECT_TRUE(has_verdict(check_records(kRound, {record_of(x, floats({30, 30}))}), Verdict::fail));
}

TEST(Verdict, OutputsOfRandomOpsAreNotJudged) {
  constexpr std::string_view kText = R"(graph(%x: f32[2]) {
    %r = RandomUniform([2]; dtype=f32)
    %y = Add(%x, %r)
    return %y })";
  const std::vector<Record> records{record_of(floats({1, 2}), floats({1.5, 2.5}))};
  EXPECT_TRUE(has_verdict(check_records(kText, records, {.tolerance = {{0, 9}}}), Verdict::error, "random"));
  EXPECT_TRUE(has_verdict(check_records(kText, records, {.read = {.frozen = {{"r", "0.5"}}}}), Verdict::pass));
}

TEST(Verdict, NamesTheFirstNodeToMakeANan) {
  constexpr std::string_view kText = R"(graph(%x: f32[2]) {
    %hidden = Select(IsNan(Sqrt(%x)), %x, %x)
    %log = Log(%hidden)
    %y = Neg(%log)
    return %y })";
  const ModelResult result = check_records(kText, {record_of(floats({-1, 1}), floats({0, 0}))});
  ASSERT_TRUE(has_verdict(result, Verdict::fail, "first node to make a NaN"));
  EXPECT_EQ(result.culprits[0].node, "log");
}

TEST(Verdict, StoredIntermediatesLocateEachFault) {
  constexpr std::string_view kText = R"(graph(%x: f32[2]) {
    %a = Mul(%x, 2.0)
    %b = Add(%a, 1.5)
    %c = Mul(%b, %b)
    %y = Neg(%c)
    return %y })";
  Record record = record_of(floats({1, 2}), floats({9, 25}));
  record.push_back({Role::intermediate, "a", floats({2, 4})});
  record.push_back({Role::intermediate, "b", floats({3, 5})});
  const ModelResult result = check_records(kText, {record});
  ASSERT_EQ(result.culprits.size(), 2) << story_of(result);
  EXPECT_EQ(result.culprits[0].node, "b");
  EXPECT_EQ(result.culprits[1].suspects, (std::vector<std::string>{"y", "c"}));
}

TEST(Verdict, BisectionFindsAWrongRule) {
  const Rule wrong{"drop-abs", &op::kAbs, Numerics::bit_exact,
                   [](const Node& node, Patch& patch) { return patch.replace(node.output(), node.input(0)); }};
  constexpr std::string_view kText = R"(graph(%x: f32[2]) {
    %harmless = Abs(Mul(Identity(%x), %x))
    %needed = Abs(Identity(%x))
    %y = Identity(Add(%harmless, %needed))
    return %y })";
  const ModelResult result =
      check_records(kText, {record_of(floats({-2, 3}), floats({6, 12}))}, {.passes = {.extra_rules = {wrong}}});
  ASSERT_TRUE(has_verdict(result, Verdict::fail));
  ASSERT_TRUE(result.offending_rule);
  EXPECT_EQ(result.offending_rule->rule, "drop-abs");
  EXPECT_EQ(result.offending_rule->node, "needed");
}

TEST(Verdict, ComparesTwoTensorFiles) {
  const Tensor x = floats({1, 2}), y = floats({3, 4}), off = floats({3, 4.001F});
  const auto compare = [&](const TensorFile& got, const Options& options = {}) {
    return diff_tensor_files(tensors_in_memory({record_of(x, y), record_of(x, y)}), got, options);
  };
  const TensorFile near = tensors_in_memory({record_of(x, y), record_of(x, off)});
  EXPECT_TRUE(has_verdict(compare(tensors_in_memory({record_of(stack({{x, x}}), stack({{y, y}}))}, Layout::stacked)),
                          Verdict::pass));
  EXPECT_TRUE(has_verdict(compare(near), Verdict::fail, "few ulps"));
  EXPECT_TRUE(has_verdict(compare(near, {.tolerance = {{1e-3, 0}}}), Verdict::pass));
  EXPECT_TRUE(has_verdict(compare(tensors_in_memory({record_of(x, y)})), Verdict::error, "2 samples"));
  EXPECT_TRUE(
      has_verdict(compare(tensors_in_memory({record_of(x, y), {{Role::input, "x", x}}})), Verdict::error, "'y'"));
}

}  // namespace
}  // namespace assay
