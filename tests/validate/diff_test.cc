#include <unistd.h>

#include <filesystem>

#include "tests/validate/verdict_test.h"
#include "validate/convert.h"
#include "validate/reduce.h"
#include "validate/samples/inputs.h"

namespace assay {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using Names = std::vector<std::string>;

constexpr const char* kSource = R"(graph(%x: f32[1,4,6,6]) {
  %conv = Conv(%x, random(1):f32[4,4,3,3], random(2):f32[4]; pads=[1,1,1,1])
  %act = LeakyRelu(%conv; alpha=0.1)
  %rows = Reshape(Transpose(%act; perm=[0,2,3,1]), [36,4])
  %wide = MatMul(%rows, random(3):f32[4,16], random(4):f32[16])
  %norm = LayerNorm(%wide; axis=-1, epsilon=1e-12)
  %gelu = Gelu(%norm)
  %soft = Softmax(%gelu; axis=-1)
  %y = MatMul(%soft, random(5):f32[16,8])
  return %y })";

// The same function with other names, another layout, and ops split differently.
constexpr const char* kConverted = R"(graph(%x: f32[1,4,6,6]) {
  %n0 = Conv(%x, random(1):f32[4,4,3,3]; pads=[1,1,1,1])
  %n1 = Transpose(%n0; perm=[0,2,3,1])
  %n2 = Add(%n1, random(2):f32[4])
  %n3 = Mul(%n2, 0.1)
  %n4 = Max(%n2, %n3)
  %n5 = MatMul(%n4, random(3):f32[4,16])
  %n6 = Add(%n5, random(4):f32[16])
  %n7 = LayerNorm(%n6; axis=-1, epsilon=1e-12)
  %n8 = Gelu(%n7)
  %n9 = Softmax(%n8; axis=-1)
  %y = Reshape(MatMul(%n9, random(5):f32[16,8]), [36,8])
  return %y })";

constexpr const char* kLoop = R"(graph(%x: f32[6,8]) {
  %last, %y = Loop(6, true, 0:f32[8], %x; carried=1, sliced=1) (%i: i64[], %h: f32[8], %row: f32[8]) {
    %sum = Add(MatMul(%h, random(1):f32[8,8]), %row)
    %kept = Mul(%sum, Select(Less(%i, 6), 1.0, 0.5))
    %next = Tanh(%kept)
    return true, %next, %next
  }
  return %y })";

ModelResult diff_texts(std::string_view source, std::string_view converted, const Options& options = {}) {
  return diff(model_of(source), model_of(converted), {}, options);
}

Names culprits_of(const ModelResult& result) {
  Names names;
  for (const Culprit& culprit : result.culprits) names.push_back(culprit.node);
  return names;
}

TEST(Diff, ASoundConversionPassesWithNoCulprit) {
  const ModelResult result = diff_texts(kSource, kConverted);
  EXPECT_TRUE(has_verdict(result, Verdict::pass));
  EXPECT_EQ(culprits_of(result), Names{});
}

TEST(Diff, NamesTheNodeThatMakesTheError) {
  const struct {
    const char *from, *to, *node, *source_node;
  } kFaults[] = {
      {"pads=[1,1,1,1]", "pads=[2,2,0,0]", "n0", "conv"},
      {"random(2)", "random(9)", "n2", "conv"},
      {"%n2, 0.1", "%n2, 0.1001", "n3", "act"},
      {"random(4)", "random(9)", "n6", "wide"},
      {"1e-12", "1e-3", "n7", "norm"},
      {"Gelu(%n7)", "Gelu(%n7; tanh=1)", "n8", "gelu"},
      {"Gelu(%n7)", "Relu(%n7)", "n8", "gelu"},
      {"%n8; axis=-1", "%n8; axis=1", "n9", "soft"},
  };
  for (const auto& [from, to, node, source_node] : kFaults) {
    const ModelResult result = diff_texts(kSource, replaced(kConverted, from, to));
    ASSERT_TRUE(has_verdict(result, Verdict::fail)) << to;
    ASSERT_EQ(culprits_of(result), Names{node}) << to << story_of(result);
    EXPECT_EQ(result.culprits[0].source_node, source_node) << to;
    EXPECT_GT(result.culprits[0].neighbourhood.size(), 2);
    EXPECT_THAT(result.profile, Contains(testing::Field(&ProfilePoint::is_culprit, true))) << to;
  }
}

TEST(Diff, BlamesAWrongTransposeAndNotTheNodeAfterIt) {
  constexpr const char* kText = R"(graph(%x: f32[4,4,4]) {
    %turn = Transpose(Tanh(%x); perm=[0,2,1])
    %y = Tanh(MatMul(%turn, random(1):f32[4,4]))
    return %y })";
  EXPECT_EQ(culprits_of(diff_texts(kText, replaced(kText, "[0,2,1]", "[1,0,2]"))), Names{"turn"});
}

TEST(Diff, FindsASecondFault) {
  const std::string twice = replaced(replaced(kConverted, "[1,1,1,1]", "[0,0,2,2]"), "Gelu(%n7)", "Gelu(%n7; tanh=1)");
  EXPECT_THAT(culprits_of(diff_texts(kSource, twice)), ElementsAre("n0", "n8"));
}

TEST(Diff, ListsADifferenceThatALaterNodeHides) {
  constexpr const char* kText = R"(graph(%x: f32[4,32]) {
    %scaled = Mul(%x, 3.0)
    %y = LayerNorm(%scaled; axis=-1, epsilon=1e-30)
    return %y })";
  const ModelResult result = diff_texts(kText, replaced(kText, "3.0", "3.003"));
  EXPECT_TRUE(has_verdict(result, Verdict::pass));
  EXPECT_EQ(culprits_of(result), Names{"scaled"});
}

TEST(Diff, NamesTheIterationOfALoop) {
  const ModelResult result = diff_texts(kLoop, replaced(kLoop, "Less(%i, 6)", "Less(%i, 4)"));
  ASSERT_EQ(culprits_of(result), Names{"kept"}) << story_of(result);
  EXPECT_EQ(result.culprits[0].iteration, 4);
}

TEST(Diff, BlamesTheOrderOfSlicesAndNotTheBody) {
  std::string backwards = kLoop;
  backwards.replace(backwards.find("%x; carried"), 2, "%turned");
  backwards.insert(backwards.find("%last"), "%turned = Slice(%x, [-1], [-7], [0], [-1])\n");
  EXPECT_THAT(culprits_of(diff_texts(kLoop, backwards)), ElementsAre("turned"));
}

TEST(Diff, MatchingPositionsDoNotClearTheScores) {
  const auto ranked = [](std::string_view op) {
    return fmt::format("graph(%x: f32[4,9]) {{\n %score = {}(%x)\n %best, %at = TopK(%score, 3)\n return %best }}", op);
  };
  EXPECT_THAT(culprits_of(diff_texts(ranked("Sigmoid"), ranked("Atan"))), ElementsAre("score"));
}

TEST(Diff, FindsAFaultInArithmeticOnShapes) {
  constexpr const char* kText = "graph(%x: f32[?,3]) { %y = Mul(ShapeOf(%x), 2) return %y }";
  EXPECT_EQ(culprits_of(diff_texts(kText, replaced(kText, "2)", "3)"))), Names{"y"});
}

TEST(Diff, PortsMustPair) {
  constexpr const char* kText = "graph(%a: f32[2], %b: f32[2]) { %y = Sub(%a, %b) return %y }";
  constexpr const char* kRenamed = "graph(%q: f32[2], %a: f32[2]) { %z = Sub(%a, %q) return %z }";
  EXPECT_TRUE(has_verdict(diff_texts(kText, kRenamed), Verdict::error, "--map"));
  EXPECT_TRUE(has_verdict(diff_texts(kText, kRenamed, {.renamed = {{"b", "q"}}}), Verdict::pass));
}

TEST(Diff, OneOutputCannotStandForTwo) {
  constexpr const char* kBoth = "graph(%x: f32[2]) { %a = Relu(%x) %b = Abs(%x) return %a, %b }";
  constexpr const char* kOne = "graph(%x: f32[2]) { %a = Relu(%x) return %a }";
  EXPECT_TRUE(has_verdict(diff_texts(kBoth, kOne, {.renamed = {{"b", "a"}}}), Verdict::error, "no counterpart"));
}

TEST(Diff, AChangedDefaultShows) {
  constexpr const char* kText = "graph(%x: f32[2], %k: f32[] = 2.0) { %y = Mul(%x, %k) return %y }";
  EXPECT_TRUE(has_verdict(diff_texts(kText, replaced(kText, "2.0", "2.5")), Verdict::fail));
}

TEST(Diff, CompressedConstantsMustBeTheSourcesRounded) {
  const auto compressed = [](double factor) {
    Model model = model_of(kConverted);
    for (Value* value : model.graph->values()) {
      if (!value->is_constant() || value->dtype() != DType::f32) continue;
      std::vector<double> values = value->known()->to_vector<double>();
      if (values.size() == 16 * 8) values[5] *= factor;
      value->fact = Tensor::of(value->known()->dims(), values, DType::f16).cast(DType::f32);
      value->is_compressed = true;
    }
    return model;
  };
  EXPECT_TRUE(has_verdict(diff(model_of(kSource), compressed(1), {}, {}), Verdict::pass, "replaced by the source's"));
  EXPECT_TRUE(has_verdict(diff(model_of(kSource), compressed(1.003), {}, {}), Verdict::fail));
}

std::vector<std::vector<Tensor>> generated(std::string_view text, const Options& options = {}, Names* notes = nullptr) {
  const GeneratedInputs inputs = generate_inputs(model_of(text), options);
  if (notes) *notes = inputs.notes;
  std::vector<std::vector<Tensor>> samples(inputs.file.ids.size());
  for (size_t i = 0; i < samples.size(); ++i) {
    for (const StoredTensor& stored : inputs.file.record(i)) samples[i].push_back(stored.read(stored.type));
  }
  return samples;
}

TEST(GeneratedInputs, ExposeFaultsThatPositiveValuesAndDistinctIndicesHide) {
  const struct {
    const char *text, *from, *to;
  } kFaults[] = {
      {"graph(%x: f32[1,1,4]) { %y = MaxPool(Pad(%x, [0,0,0,0,0,1], 0.0); kernel=[2]) return %y }", "0.0)", "-1e30)"},
      {"graph(%x: f32[20]) { %y = Less(%x, 0.0) return %y }", "Less", "LessEqual"},
      {"graph(%x: f32[20]) { %y = ArgMax(%x; axis=0) return %y }", "axis=0", "axis=0, last=1"},
      {"graph(%x: f32[?,3]) { %y = Sub(%x, ReduceMean(%x, [0])) return %y }", "ReduceMean", "ReduceMax"},
      {R"(graph(%i: i32[3,1], %v: f32[3]) { %y = ScatterNDUpdate(0:f32[500], %i, %v; reduction="add") return %y })",
       "add", "none"},
  };
  for (const auto& [text, from, to] : kFaults) {
    for (const uint64_t seed : {0, 1, 2}) {
      EXPECT_TRUE(has_verdict(diff_texts(text, replaced(text, from, to), {.seed = seed}), Verdict::fail)) << text;
    }
  }
}

TEST(GeneratedInputs, AreValidAndSeeded) {
  constexpr const char* kText = R"(graph(%ids: i64[batch,7], %at: i64[4,2], %v: f32[4], %t: f32[n,2], %k: i32[3]) {
    return Gather(random(1):f32[50,2], %ids), SparseToDense(%at, [3,5], %v, 0.0; sorted=1), Gather(%t, %k; strict=1) })";
  Names notes;
  const auto first = generated(kText, {.samples = 20}, &notes), again = generated(kText),
             other = generated(kText, {.seed = 1});
  EXPECT_EQ(first.size(), 20);
  EXPECT_EQ(notes, Names{});
  EXPECT_TRUE(is_identical(first[0][0], again[0][0]));
  EXPECT_FALSE(identical(first[0][0], other[0][0]));
  EXPECT_THAT(first[0][0].to_vector<int64_t>(), Contains(testing::Gt(20)));
}

TEST(GeneratedInputs, CoverTripCountsAndReportUntakenBranches) {
  constexpr const char* kText = R"(graph(%n: i64[], %x: f32[]) {
    %sum = Loop(%n, true, %x; carried=1, sliced=0) (%i: i64[], %s: f32[]) { return true, Add(%s, %x) }
    %rare = If(Greater(%sum, 1e9)) () { return Neg(%sum) } () { return %sum }
    return %rare })";
  Names notes;
  Dims trips;
  for (const std::vector<Tensor>& sample : generated(kText, {}, &notes)) trips.push_back(sample[0].item<int64_t>());
  EXPECT_THAT(trips, testing::AllOf(Contains(0), Contains(1), Contains(testing::Gt(5))));
  EXPECT_THAT(notes, ElementsAre("no sample took the true branch of If 'rare'"));
}

constexpr const char* kRejecting = R"(graph(%x: f32[2]) {
  Check(Greater(%x, 1e6); message="too small")
  %y = Neg(%x)
  return %y })";

TEST(GeneratedInputs, NoneLeftIsAnError) {
  EXPECT_TRUE(has_verdict(diff_texts(kRejecting, kRejecting), Verdict::error, "too small"));
}

class Files : public testing::Test {
 protected:
  Files() { fs::create_directories(folder); }
  ~Files() override { fs::remove_all(folder); }
  const fs::path folder = fs::temp_directory_path() / fmt::format("assay-diff-test-{}", getpid());
};

TEST_F(Files, ConvertWritesOnlyWhatItHasChecked) {
  for (const char* name : {"model.onnx", "model.xml", "model.ir"}) {
    const Conversion conversion = convert(model_of(kLoop), folder / name, {}, {});
    ASSERT_TRUE(conversion.check) << name;
    EXPECT_TRUE(has_verdict(*conversion.check, Verdict::pass));
    EXPECT_TRUE(fs::exists(folder / name));
  }
  const Rule wrong{"drop-gelu", &op::kGelu, Numerics::bit_exact,
                   [](const Node& node, Patch& patch) { return patch.replace(node.output(), node.input(0)); }};
  const Options breaking{.passes = {.extra_rules = {wrong}}};
  EXPECT_FALSE(convert(model_of(kSource), folder / "broken.onnx", {}, breaking).is_written);
  EXPECT_FALSE(fs::exists(folder / "broken.onnx"));
  EXPECT_TRUE(convert(model_of(kSource), folder / "broken.onnx", {}, breaking, /*checked=*/false).is_written);
}

TEST_F(Files, ConvertSaysWhenItCannotCheck) {
  const Conversion conversion = convert(model_of(kRejecting), folder / "model.ir", {}, {});
  EXPECT_TRUE(conversion.is_written);
  EXPECT_FALSE(conversion.check);
  EXPECT_THAT(conversion.notes, Contains(HasSubstr("unchecked")));
}

TEST_F(Files, ReduceLeavesASmallCaseThatStillFails) {
  const struct {
    const char *source, *converted, *from, *to, *culprit;
    int64_t nodes;
  } kCases[] = {
      {kSource, kConverted, "%n2, 0.1", "%n2, 0.2", "n3", 2},
      {kSource, kConverted, "Gelu(%n7)", "Gelu(%n7; tanh=1)", "n8", 1},
      {kLoop, kLoop, "Less(%i, 6)", "Less(%i, 4)", "kept", 1},
  };
  for (const auto& [source, converted, from, to, culprit, nodes] : kCases) {
    const auto reduction = reduce(model_of(source), model_of(replaced(converted, from, to)), folder, {}, {});
    ASSERT_TRUE(reduction.reduced) << to;
    EXPECT_EQ(reduction.nodes_after, nodes) << story_of(*reduction.reduced);
    const ModelResult result = check(folder / "model.ir", folder / "reference.h5", folder / "source.ir", {});
    EXPECT_TRUE(has_verdict(result, Verdict::fail));
    EXPECT_EQ(culprits_of(result), Names{culprit});
  }
  EXPECT_FALSE(reduce(model_of(kSource), model_of(kConverted), folder / "none", {}, {}).reduced);
  EXPECT_FALSE(fs::exists(folder / "none"));
}

}  // namespace
}  // namespace assay
