#include "runtime/fuse_elementwise.h"

#include "core/builder.h"
#include "runtime/fused_elementwise.h"
#include "runtime/interpreter.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

/// Fuses the graph, checks that no bit of its results changes, and returns how many nodes are left.
int fuse_and_compare(Graph& graph) {
  std::vector<Tensor> inputs;
  for (const Value* input : graph.inputs()) {
    inputs.push_back(random_tensor(input->shape().static_dims(), inputs.size(), input->dtype(), -2, 2));
  }
  const std::vector<Tensor> want = Interpreter().run(graph, inputs);
  fuse_elementwise(graph);
  verify(graph);
  const std::vector<Tensor> got = Interpreter().run(graph, inputs);
  for (size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(is_identical(got[i], want[i]));
  return graph.node_count();
}

Value* add_input(Graph& graph, const Dims& dims, DType dtype = DType::f32) {
  return graph.add_input(Type{dtype, dims});
}

TEST(FuseElementwise, MakesOneNodeOfAnLstmCell) {
  for (const int64_t width : {1, 5, 64, 1500}) {
    Graph graph;
    Builder b(graph);
    const Values gates =
        b.add_node(op::kSplit, {add_input(graph, {7, 4 * width}), b.i64s(Dims(4, width))}, {{"axis", -1}})->outputs();
    const auto gated = [&](Value* gate, Value* x) { return b.add(op::kMul, {b.add(op::kSigmoid, {gate}), x}); };
    Value* c =
        b.add(op::kAdd, {gated(gates[0], add_input(graph, {7, width})), gated(gates[1], b.add(op::kTanh, {gates[2]}))});
    graph.set_outputs({gated(gates[3], b.add(op::kTanh, {c})), c});
    EXPECT_EQ(fuse_and_compare(graph), 1);
    EXPECT_TRUE(graph.nodes()[0]->is(op::kFusedElementwise));
  }
}

TEST(FuseElementwise, CutsLongChains) {
  Graph graph;
  Builder b(graph);
  Value* x = add_input(graph, {100});
  for (int i = 0; i < 320; ++i) x = b.add(op::kSin, {x});
  graph.set_outputs({x});
  EXPECT_EQ(fuse_and_compare(graph), 10);
}

TEST(FuseElementwise, LeavesNarrowTypesAndOpsThatCanFail) {
  Graph graph;
  Builder b(graph);
  Value *half = add_input(graph, {100}, DType::f16), *whole = add_input(graph, {100}, DType::i32);
  graph.set_outputs(
      {b.add(op::kExp, {b.add(op::kNeg, {half})}), b.add(op::kDiv, {b.add(op::kNeg, {whole}), b.scalar(3)})});
  EXPECT_EQ(fuse_and_compare(graph), 4);
}

Value* add_random_node(Builder& b, const Values& pool, std::mt19937_64& bits) {
  const auto pick = [&] { return pool[bits() % 2 == 0 ? pool.size() - 1 - bits() % 3 : bits() % pool.size()]; };
  Value *x = pick(), *y = pick();
  switch (bits() % 9) {
    case 0:
      return b.add(op::kGelu, {x}, {{"tanh", bits() % 2}});
    case 1:
      return b.add(op::kHardSigmoid, {x}, {{"alpha", 0.3}, {"beta", 0.4}});
    case 2:
      return b.add(op::kSelect, {b.add(op::kLess, {x, y}), y, pick()});
    case 3:
      return b.cast(b.cast(x, DType::f16), DType::f32);
    case 4:
      return b.add(op::kSoftmax, {x}, {{"axis", 0}});
    case 5:
      return b.slice(x, bits() % x->rank(), -1, 1000);
    default:
      return b.add(bits() % 2 == 0 ? op::kSub : op::kMax, {x, y});
  }
}

TEST(FuseElementwise, KeepsTheBitsOfRandomGraphs) {
  std::mt19937_64 bits(1);
  int before = 0, after = 0;
  for (int trial = 0; trial < 100; ++trial) {
    Graph graph;
    Builder b(graph);
    const int64_t rows = Dims{2, 9, 60}[bits() % 3], columns = Dims{3, 50, 300}[bits() % 3];
    Values pool = {add_input(graph, {rows, 1}), add_input(graph, {columns}), add_input(graph, {2, rows, columns})};
    for (int i = 0; i < 25; ++i) pool.push_back(add_random_node(b, pool, bits));
    graph.set_outputs({pool.back(), pool[bits() % pool.size()], pool[bits() % pool.size()]});
    graph.erase_dead_nodes();
    before += graph.node_count();
    after += fuse_and_compare(graph);
  }
  EXPECT_LT(after, before * 3 / 4);
}

}  // namespace
}  // namespace assay
