#include "passes/pipeline.h"

#include <algorithm>

#include "core/text_ir.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

std::string names_of(const PassOptions& options) {
  std::string names;
  for (const Pass& pass : select_passes(options)) names += std::string(pass.name) + " ";
  return names;
}

TEST(Pipeline, SelectsPassesByName) {
  EXPECT_EQ(names_of({.passes = "none"}), "");
  EXPECT_EQ(names_of({.passes = "no-ops,dead-code,lists", .skipped = {"lists"}}), "dead-code no-ops ");
  EXPECT_EQ(names_of({}).find("lower-lists"), std::string::npos);
  EXPECT_EQ(names_of({.passes = "default,lower-lists"}), names_of({}) + "lower-lists ");
  for (const PassOptions& wrong : {PassOptions{.passes = "fold"}, {.passes = ""}, {.skipped = {"fold"}}}) {
    EXPECT_NE(error_of([&] { select_passes(wrong); }).find("\n  fold-constants"), std::string::npos);
  }
}

Model conv_and_norm() {
  return parse_model(R"(graph(%x: f32[1,2,3]) {
    %copy = Identity(%x)
    %conv = Conv(%copy, random(1):f32[2,2,1])
    %norm = BatchNorm(%conv, 2:f32[2], 1:f32[2], 1:f32[2], 1:f32[2]; epsilon=0.1)
    return %norm })",
                     Labels::names);
}

TEST(Pipeline, AFusedNodeKeepsItsOriginsAndTheLastName) {
  const Model model = conv_and_norm();
  const PassReport report = run_passes(*model.graph);
  const Node& fused = *model.graph->nodes()[0];
  ASSERT_EQ(fused.origins.size(), 2);
  EXPECT_EQ(fused.name(), "conv");
  EXPECT_EQ(fused.origins[1]->name, "norm");
  EXPECT_EQ(fused.output()->names, std::vector<std::string>{"norm"});

  EXPECT_EQ(report.nodes_before, 3);
  EXPECT_EQ(report.nodes_after, 1);
  const PassStatistics& fusion = *std::ranges::find(report.passes, "fuse-conv", &PassStatistics::name);
  EXPECT_EQ(std::tuple(fusion.rewrites, fusion.nodes_removed, fusion.nodes_added, fusion.constant_bytes),
            std::tuple(1, 2, 1, 24));
}

TEST(Pipeline, StopsAfterAGivenRewrite) {
  const PassReport first = run_passes(*conv_and_norm().graph, {.max_rewrites = 1});
  EXPECT_EQ(first.nodes_after, 2);
  EXPECT_EQ(first.last_rewrite.value_or(Rewrite()).rule, "remove-identity");
  const Rewrite second = run_passes(*conv_and_norm().graph, {.max_rewrites = 2}).last_rewrite.value_or(Rewrite());
  EXPECT_EQ(second.rule, "fuse-conv-batch-norm");
  EXPECT_EQ(second.origins.at(0)->name, "norm");
}

TEST(Pipeline, NamesARuleThatNeverEnds) {
  const auto again = [](const Node& node, Patch& patch) {
    return patch.replace(node.output(), patch.add(node.op(), node.inputs(), node.attrs));
  };
  const PassOptions options{.extra_rules = {{.name = "again", .root = &op::kConv, .apply = again}}};
  EXPECT_NE(error_of([&] { run_passes(*conv_and_norm().graph, options); }).find("'again' keeps applying"),
            std::string::npos);
}

TEST(Pipeline, ARuleThatDeclinesOrGivesAWrongTypeLeavesNoTrace) {
  const auto timid = [](const Node& node, Patch& patch) {
    patch.add(op::kNeg, {node.input(0)});
    return declined("on second thoughts");
  };
  const auto wrong = [](const Node& node, Patch& patch) {
    return patch.replace(node.output(), patch.cast(node.input(0), DType::f64));
  };
  const Model model = conv_and_norm();
  const Rule rules[] = {{.name = "timid", .apply = timid}, {.name = "wrong", .apply = wrong}};
  EXPECT_EQ(apply_rules(*model.graph, rules), 0);
  EXPECT_EQ(to_text(model), to_text(conv_and_norm()));
}

TEST(Pipeline, FoldingAddsLittleInAll) {
  Graph graph;
  Builder builder(graph);
  Values outputs;
  Value* doubled = builder.constant(random_tensor({1000}, 1));
  for (int i = 0; i < 20; ++i) {
    outputs.push_back(builder.add(op::kBroadcast, {builder.scalar(i), builder.i64s({60000})}));
    doubled = builder.concat({doubled, builder.add(op::kNeg, {doubled})}, 0);
  }
  outputs.push_back(doubled);
  graph.set_outputs(outputs);
  run_passes(graph);
  size_t bytes = 0;
  for (const Value* value : graph.values()) bytes += value->is_constant() ? value->known()->byte_size() : 0;
  EXPECT_GT(bytes, 240000);
  EXPECT_LT(bytes, 1000000);
}

TEST(Pipeline, ThePlansPassesCopyNoLargeWeight) {
  const Model model = parse_model("graph() { return Transpose(Reshape(1:f32[90000], [300, 300]); perm=[1,0]) }");
  const std::byte* stored = model.graph->nodes()[0]->input(0)->known()->bytes();
  simplify_exactly(*model.graph);
  ASSERT_EQ(model.graph->node_count(), 1);
  EXPECT_EQ(model.graph->nodes()[0]->input(0)->known()->bytes(), stored);
}

TEST(Pipeline, LargeConstantsThatDifferInOneInnerElementStayApart) {
  constexpr int kLength = 1000;
  Graph graph;
  Builder builder(graph);
  Value* x = graph.add_input(Type{DType::f32, Shape::of({kLength})});
  Values sums;
  for (const float middle : {1.0F, 2.0F, 3.0F, 2.0F}) {
    std::vector<float> elements(kLength, 1);
    elements[kLength / 2] = middle;
    sums.push_back(builder.add(op::kAdd, {x, builder.constant(Tensor::of({kLength}, elements))}));
  }
  graph.set_outputs(sums);
  EXPECT_EQ(run_passes(graph).nodes_after, 3);
  EXPECT_EQ(graph.outputs()[1], graph.outputs()[3]);
}

TEST(Pipeline, TwoLongChainsMergeWithOneRewritePerNode) {
  constexpr int kLength = 50000;
  Graph graph;
  Builder builder(graph);
  Values ends(2, graph.add_input(Type{DType::f32, Shape::of({4})}));
  for (Value*& end : ends) {
    for (int i = 0; i < kLength; ++i) end = builder.add(op::kSin, {end});
  }
  graph.set_outputs(ends);
  const PassReport report = run_passes(graph);
  EXPECT_EQ(report.nodes_after, kLength);
  EXPECT_EQ(report.rewrites, kLength);
}

}  // namespace
}  // namespace assay
