#include "runtime/lowering.h"

#include "core/parallel.h"
#include "core/text_ir.h"
#include "runtime/interpreter.h"
#include "tests/core/every_target.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

/// A graph as written, and as a plan would run it.
struct Lowered {
  explicit Lowered(const std::string& text) : model(parse_model(text)), graph(model.graph->clone()) {
    lower_for_runtime(*graph);
    fuse_for_runtime(*graph);
    verify(*graph);
    for (const Value* input : graph->inputs()) {
      inputs.push_back(random_tensor(input->shape().static_dims(), 100 + inputs.size(), input->dtype()));
    }
  }

  std::string ops() const {
    std::string names;
    for (const Node* node : graph->nodes()) names += (names.empty() ? "" : " ") + std::string(node->op().name);
    return names;
  }
  Tensor plain() const { return Interpreter().run(*model.graph, inputs)[0]; }
  Tensor fused() const {
    WeightCache weights;
    return Interpreter(&weights).run(*graph, inputs)[0];
  }

  Model model;
  std::unique_ptr<Graph> graph;
  std::vector<Tensor> inputs;
};

void expect_same_bits(const std::string& text, const std::string& ops) {
  SCOPED_TRACE(text);
  const Lowered lowered(text);
  EXPECT_EQ(lowered.ops(), ops);
  for_every_target([&] {
    const Tensor want = lowered.plain();
    for (const int threads : {1, 3}) {
      set_thread_count(threads);
      EXPECT_TRUE(is_identical(lowered.fused(), want));
    }
  });
  set_thread_count(0);
}

TEST(Lowering, OneLayoutHoldsThroughANetwork) {
  expect_same_bits(R"(graph(%x: f32[2,3,20,22]) {
    %stem = MaxPool(Relu(Conv(%x, random(1):f32[8,3,3,3], random(2):f32[8]; strides=[2,2], pads=[1,1,1,1])); kernel=[2,2])
    return Relu(Add(%stem, Conv(%stem, random(3):f32[8,8,3,3]; pads=[1,1,1,1])))
  })",
                   "FusedConv MaxPool FusedConv Transpose");
}

TEST(Lowering, ChannelsLastModelsEndWithNoTranspose) {
  expect_same_bits(R"(graph(%x: f64[1,6,7,5]) {
    %a = Transpose(Conv(Transpose(%x; perm=[0,3,1,2]), random(1):f64[4,5,2,2]); perm=[0,2,3,1])
    %b = Tanh(Add(%a, random(2):f64[4]))
    return Transpose(AveragePool(Transpose(%b; perm=[0,3,1,2]); kernel=[2,2]); perm=[0,2,3,1])
  })",
                   "FusedConv AveragePool");
}

TEST(Lowering, EveryActivationKeepsItsBits) {
  for (const char* call : {"Relu(%y)", "Clip(%y, -0.1, 0.3)", "Sigmoid(%y)", "Tanh(%y)", "Swish(%y)", "HardSwish(%y)",
                           "Softplus(%y)", "Gelu(%y)", "Gelu(%y; tanh=1)", "HardSigmoid(%y; alpha=0.2, beta=0.5)",
                           "Elu(%y; alpha=0.7)", "LeakyRelu(%y; alpha=0.01)"}) {
    expect_same_bits(fmt::format(R"(graph(%x: f32[2,5,9], %r: f32[2,5,21]) {{
      %y = Add(%r, Add(MatMul(%x, random(1):f32[9,21]), random(2):f32[21]))
      return {}
    }})",
                                 call),
                     "FusedMatMul");
  }
}

TEST(Lowering, LeavesWhatAnEpilogueCannotDo) {
  const std::pair<const char*, const char*> cases[] = {
      {"Add(Relu(%y), %y)", "MatMul Relu Add"},
      {"Add(Relu(%y), random(2):f32[4])", "FusedMatMul Add"},
      {"Add(%y, random(2):f32[4,1])", "MatMul Add"},
      {"Add(%y, random(2):f32[3,4,4])", "MatMul Add"},
      {"Add(%y, %y)", "MatMul Add"},
      {"Clip(%x, %y, 1.0)", "MatMul Clip"},
      {"Clip(%y, random(2):f32[4], 1.0)", "MatMul Clip"},
  };
  for (const auto& [call, ops] : cases) {
    expect_same_bits(fmt::format("graph(%x: f32[4,4]) {{ %y = MatMul(%x, random(1):f32[4,4])\n return {} }}", call),
                     ops);
  }
  expect_same_bits("graph(%x: f16[4,4]) { return Tanh(MatMul(%x, %x)) }", "MatMul Tanh");
}

TEST(Lowering, FusesAcrossTheViewsOfMergedSamples) {
  expect_same_bits(R"(graph(%x: f32[3,2,3,6,5], %r: f32[3,2,6,5,4]) {
    %rows = Reshape(Transpose(%x; perm=[0,1,3,4,2]), [6,6,5,3])
    %y = Reshape(Conv(%rows, random(1):f32[4,3,1,1]; channels_last=1), [3,2,6,5,4])
    return Relu(Add(Add(%y, random(2):f32[1,1,1,4]), %r))
  })",
                   "Reshape Reshape FusedConv Reshape");
  expect_same_bits(R"(graph(%x: f32[6,4]) {
    return Add(Reshape(MatMul(%x, random(1):f32[4,4]), [3,2,4]), random(2):f32[2,4])
  })",
                   "MatMul Reshape Add");
}

TEST(Lowering, ViewsOfOneElementSinkOnce) {
  expect_same_bits("graph(%x: f32[1,1,1], %y: f32[1,1]) { return Mul(Squeeze(Abs(%x), [0]), %y) }",
                   "Abs Reshape Mul Reshape");
}

TEST(Lowering, ScalesChannelsInsideAPointwiseConv) {
  expect_same_bits(R"(graph(%x: f32[3,7,7,20], %s: f32[3,1,1,20]) {
    return Conv(Mul(%s, %x), random(1):f32[9,20,1,1]; channels_last=1)
  })",
                   "FusedConv");
}

TEST(Lowering, SeparableBlocksKeepTheirBits) {
  for (const char* window : {"3,3]; pads=[1,1,1,1]", "3,3]; strides=[2,2], pads=[0,0,1,1]", "5,5]; pads=[2,2,2,2]",
                             "3,3]; dilations=[3,1], pads=[9,0,0,0]", "1,1]; strides=[3,1]"}) {
    const auto depthwise = [&](const char* x) {
      return fmt::format("Swish(Conv({}, random(3):f32[72,1,{}, groups=72, channels_last=1))", x, window);
    };
    const char* expand = "Relu(Conv(%x, random(1):f32[72,5,1,1], random(2):f32[72]; channels_last=1))";
    const auto project = [](const std::string& x) {
      return "Conv(" + x + ", random(4):f32[5,72,1,1]; channels_last=1)";
    };
    expect_same_bits("graph(%x: f32[2,21,60,5]) { return " + project(depthwise(expand)) + " }", "SeparableBlock");
    expect_same_bits("graph(%x: f32[1,21,60,5]) { return " + depthwise(expand) + " }", "SeparableBlock");
    expect_same_bits("graph(%x: f32[1,21,60,72]) { return " + project(depthwise("%x")) + " }", "SeparableBlock");
  }
  expect_same_bits(R"(graph(%x: f32[2,30,40,64]) {
    %y = Conv(%x, random(1):f32[64,1,3,3]; groups=64, pads=[1,1,1,1], channels_last=1)
    return Add(%x, Conv(%y, random(2):f32[64,64,1,1]; channels_last=1))
  })",
                   "SeparableBlock");
}

Lowered winograd_case(const Dims& x, const std::string& weights, const std::string& pads = "1,1,1,1") {
  Lowered lowered(fmt::format("graph(%x: f32{}) {{ return Conv(%x, {}; pads=[{}], channels_last=1) }}", to_string(x),
                              weights, pads));
  EXPECT_EQ(lowered.ops(), "WinogradConv");
  return lowered;
}

TEST(Winograd, ErrorIsAFewRoundingsOfTheTermsMagnitudes) {
  // The last two get the smaller tile.
  const std::pair<Dims, const char*> cases[] = {{{3, 19, 18, 36}, "1,1,1,1"},
                                                {{1, 21, 18, 36}, "0,0,0,0"},
                                                {{1, 17, 20, 36}, "0,1,1,0"},
                                                {{2, 7, 7, 36}, "1,1,1,1"},
                                                {{2, 9, 8, 36}, "0,1,0,1"}};
  for (const auto& [dims, pads] : cases) {
    const std::string weights = "random(1):f32[70,36,3,3]";
    const Lowered lowered = winograd_case(dims, weights, pads);
    const Attributes& attrs = lowered.model.graph->nodes()[0]->attrs;
    const Tensor x = lowered.inputs[0].cast(DType::f64), w = parse_tensor(weights).cast(DType::f64);
    const std::vector<double> want = compute(op::kConv, {x, w}, attrs).to_vector<double>();
    const Tensor magnitudes = compute(op::kConv, {compute(op::kAbs, {x}), compute(op::kAbs, {w})}, attrs);
    for_every_target([&] {
      const Tensor got = lowered.fused();
      EXPECT_FALSE(identical(got, lowered.plain()));
      double largest = 0, squares = 0;
      for (int64_t i = 0; i < got.size(); ++i) {
        const double z = std::abs(got.data<float>()[i] - want[i]) / (0x1p-24 * magnitudes.data<double>()[i]);
        largest = std::max(largest, z);
        squares += z * z;
      }
      EXPECT_LT(largest, 20);
      EXPECT_LT(std::sqrt(squares / got.size()), 1.5);
    });
  }
}

TEST(Winograd, TakesAnEpilogue) {
  for (const char* activation : {"Relu", "Swish"}) {
    const Lowered lowered(fmt::format(R"(graph(%x: f32[2,11,15,40]) {{
      return {}(Add(%x, Conv(%x, random(1):f32[40,40,3,3], random(2):f32[40]; pads=[1,1,1,1], channels_last=1)))
    }})",
                                      activation));
    EXPECT_EQ(lowered.ops(), "WinogradConv");
    for_every_target([&] { EXPECT_TRUE(is_close(lowered.fused(), lowered.plain(), 0, 1e-4)); });
  }
}

TEST(Winograd, ASampleKeepsItsBitsBesideOthersAndOnMoreThreads) {
  const Lowered many = winograd_case({5, 16, 16, 32}, "random(1):f32[32,32,3,3]");
  Lowered one = winograd_case({1, 16, 16, 32}, "random(1):f32[32,32,3,3]");
  one.inputs = {many.inputs[0].rows(3, 4)};
  set_thread_count(1);
  const Tensor alone = one.fused();
  set_thread_count(3);
  EXPECT_TRUE(is_identical(many.fused().rows(3, 4), alone));
  set_thread_count(0);
}

TEST(Winograd, ComputesDirectlyWhereItsErrorWouldSpread) {
  for (const float outlier : {NAN, INFINITY, 3e38F, 1e4F}) {
    Lowered lowered = winograd_case({2, 16, 16, 32}, "random(1):f32[32,32,3,3]");
    const Tensor ordinary = lowered.fused();
    lowered.inputs[0].mutable_data<float>()[(16 * 16 + 5 * 16 + 9) * 32] = outlier;
    EXPECT_TRUE(is_identical(lowered.fused().row(0), ordinary.row(0)));
    EXPECT_TRUE(is_identical(lowered.fused().row(1), lowered.plain().row(1)));
  }
  Tensor sparse = Tensor::zeros(DType::f32, {32, 32, 3, 3}), infinite = random_tensor(sparse.dims(), 1);
  for (int i = 0; i < 32; ++i) sparse.mutable_data<float>()[i * 33 * 9 + 4] = 1;
  infinite.mutable_data<float>()[7] = INFINITY;
  for (const Tensor& weights : {sparse, infinite}) {
    const Lowered lowered = winograd_case({1, 16, 16, 32}, to_text(weights));
    EXPECT_TRUE(is_identical(lowered.fused(), lowered.plain()));
  }
}

}  // namespace
}  // namespace assay
