// What the ONNX conformance cases do not reach. The expected values are those of NumPy and TensorFlow.
#include "formats/common/composites.h"

#include "core/text_ir.h"
#include "runtime/interpreter.h"
#include "tests/core/op_test.h"

namespace assay::composite {
namespace {

using Lowering = FunctionRef<Value*(Builder&, const Values&)>;

/// Runs the lowering on inputs of fixed and of open lengths.
void expect_gives(std::initializer_list<const char*> literals, const char* expected, Lowering lowering) {
  for (const bool is_fixed : {true, false}) {
    Graph graph;
    Builder builder(graph);
    std::vector<Tensor> inputs;
    for (const char* literal : literals) {
      const Tensor& input = inputs.emplace_back(parse_tensor(literal));
      graph.add_input(Type{input.dtype(), is_fixed ? Shape(input.dims()) : Shape::of_rank(input.rank())});
    }
    graph.set_outputs({lowering(builder, graph.inputs())});
    EXPECT_TRUE(is_close(Interpreter().run(graph, inputs)[0], parse_tensor(expected))) << expected;
  }
}

void expect_einsum(const char* equation, std::initializer_list<const char*> operands, const char* expected) {
  expect_gives(operands, expected, [&](Builder& b, const Values& in) { return einsum(b, equation, in); });
}

TEST(Composites, Einsum) {
  const char *square = "[[1, 2], [3, 4]]", *cube = "[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]";
  expect_einsum("ji", {square}, "[[1, 3], [2, 4]]");
  expect_einsum("ii", {square}, "5");
  expect_einsum("iji->ji", {cube}, "[[1, 6], [3, 8]]");
  expect_einsum("iii->i", {cube}, "[1, 8]");
  expect_einsum("i,j->ji", {"[1, 2]", "[3, 4, 5]"}, "[[3, 6], [4, 8], [5, 10]]");
  expect_einsum("ij, jk, k -> i", {square, square, "[1, -1]"}, "[-3, -7]");
  expect_einsum("...j,...j", {cube, square}, "[[5, 25], [17, 53]]");
  expect_einsum("abc,cb->a", {cube, square}, "[29, 69]");
}

TEST(Composites, EinsumRefusesBadEquations) {
  for (const char* equation : {"ij,jk", "i", "ijk", "ij->k", "ij->ii", "i.j", "...ijk", "ij->>i"}) {
    Graph graph;
    Builder builder(graph);
    const Values operands = {graph.add_input(Type{DType::f32, Dims{2, 2}})};
    EXPECT_NE(error_of([&] { einsum(builder, equation, operands); }), "") << equation;
  }
}

TEST(Composites, BlocksMoveBetweenSpaceAndDepthWithChannelsLast) {
  const char *space = "[[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]]", *depth = "[[[[1, 5, 3, 7, 2, 6, 4, 8]]]]";
  expect_gives({space}, "[[[[1, 2, 3, 4, 5, 6, 7, 8]]]]", [](Builder& b, const Values& in) {
    return space_to_depth(b, in[0], 2, BlockOrder::blocks_first, true);
  });
  expect_gives({depth}, "[[[[1, 2], [5, 6]], [[3, 4], [7, 8]]]]",
               [](Builder& b, const Values& in) { return depth_to_space(b, in[0], 2, BlockOrder::depth_first, true); });
}

TEST(Composites, BlocksMoveBetweenSpaceAndBatch) {
  const char *space = "[[1, 2, 3], [4, 5, 6]]", *batch = "[[0, 2], [0, 5], [1, 3], [4, 6]]";
  expect_gives({space}, batch,
               [](Builder& b, const Values& in) { return space_to_batch(b, in[0], {2}, b.i64s({1}), b.i64s({0})); });
  expect_gives({batch}, space,
               [](Builder& b, const Values& in) { return batch_to_space(b, in[0], {2}, b.i64s({1}), b.i64s({0})); });
}

TEST(Composites, KeepsABandOfDiagonals) {
  expect_gives({"[[1, 2, 3], [4, 5, 6], [7, 8, 9]]"}, "[[1, 0, 0], [4, 5, 0], [0, 8, 9]]",
               [](Builder& b, const Values& in) { return keep_diagonals(b, in[0], b.i64(-1), b.i64(0)); });
}

TEST(Composites, LocalResponseNormAlongTheLastAxis) {
  expect_gives({"[[1, 2, 3]]:f32"}, "[[0.16666667, 0.13333333, 0.21428571]]",
               [](Builder& b, const Values& in) { return local_response_norm(b, in[0], -1, 1, 1, 1, 1, 1); });
}

TEST(Composites, CausalAttentionAveragesEarlierValues) {
  expect_gives({"[[0], [0], [0]]:f32", "[[3], [6], [12]]:f32"}, "[[3], [4.5], [7]]:f32",
               [](Builder& b, const Values& in) { return attention(b, in[0], in[0], in[1], {.causal = true}); });
}

}  // namespace
}  // namespace assay::composite
