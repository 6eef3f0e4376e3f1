#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "core/builder.h"
#include "core/ops/ops.h"
#include "core/parallel.h"
#include "core/recycling.h"
#include "core/tensor_list.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

TEST(Dim, PolynomialsHaveOneForm) {
  const Dim a = Dim::symbol("a"), b = Dim::symbol("b");
  EXPECT_TRUE(provably_equal((a + b) * (a - b), a * a - b * b));
  EXPECT_TRUE((a * 3 + 2 - a - a - a).is(2));
  EXPECT_TRUE(provably_equal(divide_exactly(a * b * 12, b * 4), a * 3));
  EXPECT_TRUE(provably_equal(divide_exactly((a + 1) * b * 6, (a + 1) * 2), b * 3));
  EXPECT_TRUE(divide_exactly(a * 3 + 1, 3).is_unknown());
  EXPECT_EQ(to_string(a * b * 2 - 1), "2*a*b-1");
}

TEST(Dim, ProvesNothingFalse) {
  EXPECT_FALSE(provably_equal(Dim::unknown(), Dim::unknown()));
  EXPECT_FALSE(provably_equal(Dim::symbol("n"), Dim::symbol("n")));
  EXPECT_FALSE(provably_different(Dim::symbol("n"), 3));
  EXPECT_FALSE((Dim::symbol("n") - 1).is_non_negative());
  EXPECT_TRUE((Dim(INT64_MAX) + 1).is_unknown());
  EXPECT_TRUE(divide_exactly(Dim(INT64_MIN), -1).is_unknown());
}

TEST(Shape, BroadcastsSymbolsThatMayBeOne) {
  const Shape a = Shape::of({Dim::symbol("a")}), b = Shape::of({Dim::symbol("b")});
  const Shape both = broadcast(a, b);
  EXPECT_FALSE(provably_equal(both, a));
  EXPECT_TRUE(provably_equal(broadcast(b, both), both));
  EXPECT_EQ(broadcast(a, Dims{2, 5}), Shape(Dims{2, 5}));
  EXPECT_THROW(broadcast(Dims{3}, Dims{2}), Error);
}

TEST(Tensor, RoundsOnceToHalf) {
  // Just above the midpoint of 1 and 1 + 2^-10; through f32 it would land on the midpoint, and round down.
  const double value = 1 + std::ldexp(1, -11) + std::ldexp(1, -40);
  EXPECT_EQ(Tensor::scalar(value, DType::f16).item<double>(), 1 + std::ldexp(1, -10));
  EXPECT_EQ(Tensor::scalar(1e30, DType::i32).item<int64_t>(), INT32_MAX);
  EXPECT_EQ(Tensor::scalar(NAN, DType::i64).item<int64_t>(), 0);
}

TEST(Tensor, AlignsMappedElementsOnDemand) {
  const auto memory = allocate_bytes(17);
  const float values[] = {1, 2, 3, 4};
  std::memcpy(memory.get() + 1, values, sizeof(values));
  const Tensor row = Tensor::view(DType::f32, {2, 2}, memory.get() + 1, memory).row(1);
  EXPECT_EQ(row.bytes(), memory.get() + 9);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(row.data<float>()) % alignof(float), 0);
  EXPECT_EQ(row.data<float>()[1], 4);
}

TEST(Tensor, RefusesSizesPastTheLimits) {
  EXPECT_THROW(Tensor(DType::f32, {1 << 20, 1 << 20}), Error);
  EXPECT_THROW(Tensor(DType::u8, {INT64_MAX, 2}), Error);
  EXPECT_THROW(Tensor(DType::u8, {-1}), Error);
  EXPECT_THROW(Tensor(DType::u8, Dims(33, 1)), Error);
}

TEST(Recycling, HandsOutAHugeBlockAgainOnlyOnceItIsFree) {
  const Recycling recycling;
  const Dims dims{int64_t{40} << 20};
  Tensor first(DType::u8, dims);
  first.mutable_data<uint8_t>()[1 << 20] = 77;
  const std::byte* place = first.bytes();
  const Tensor second(DType::u8, dims);
  EXPECT_NE(second.bytes(), place);
  first = {};
  const Tensor third(DType::u8, dims);
  ASSERT_EQ(third.bytes(), place);
  EXPECT_EQ(third.data<uint8_t>()[1 << 20], 77);  // Fresh pages would hold zeros.
}

TEST(TensorList, EveryVersionKeepsItsElements) {
  std::mt19937 random(1);
  std::vector<std::pair<TensorList, Dims>> versions(1);  // Each beside a plain vector, with -1 for an unset slot.
  for (int64_t step = 0; step < 400; ++step) {
    auto [list, expected] = versions[random() % versions.size()];
    const int64_t index = random() % (step % 3 == 0 ? 600 : 10);
    if (step % 5 == 0) {
      list = list.resized(index);
      expected.resize(index, -1);
    } else {
      list = list.with(index, Tensor::scalar(step));
      expected.resize(std::max<size_t>(expected.size(), index + 1), -1);
      expected[index] = step;
    }
    versions.emplace_back(list, expected);
  }
  for (const auto& [list, expected] : versions) {
    Dims found;
    for (int64_t i = 0; i < list.length(); ++i) found.push_back(list[i] ? list[i].item<int64_t>() : -1);
    ASSERT_EQ(found, expected);
  }
}

TEST(Graph, WalksAndClonesAVeryLongChain) {
  Graph graph;
  Builder builder(graph);
  Value* x = graph.add_input(Type{DType::f32, Dims{2}});
  for (int i = 0; i < 200'000; ++i) x = builder.add(op::kNeg, {x});
  graph.set_outputs({x});
  const std::unique_ptr<Graph> copy = graph.clone();
  EXPECT_EQ(copy->nodes().size(), 200'000);
  copy->set_outputs({});
  EXPECT_EQ(copy->erase_dead_nodes(), 200'000);
}

TEST(Graph, TheVerifierFindsCyclesAndWrongTypes) {
  Graph graph;
  Builder builder(graph);
  Value* input = graph.add_input(Type{DType::f32, Dims{2}});
  Value* first = builder.add(op::kNeg, {input});
  graph.set_outputs({builder.add(op::kAbs, {first})});
  verify(graph);
  graph.set_input(*first->producer(), 0, graph.outputs()[0]);
  EXPECT_THROW(verify(graph), Error);
  graph.set_input(*first->producer(), 0, input);
  first->fact.type.shape = Dims{3};
  EXPECT_THROW(verify(graph), Error);
}

TEST(Builder, WidensACarriedShapeThatGrows) {
  Graph graph;
  Builder builder(graph);
  Value* row = graph.add_input(Type{DType::f32, Dims{1, 3}});
  graph.set_outputs(builder.loop({builder.i64(4), nullptr, {row}}, [&](Builder& body, const LoopArguments& arguments) {
    return LoopResults{nullptr, {body.concat({arguments.carried[0], row}, 0)}, {row}};
  }));
  verify(graph);
  EXPECT_EQ(to_string(graph.outputs()[0]->type()), "f32[?,3]");
  EXPECT_EQ(to_string(graph.outputs()[1]->type()), "f32[4,1,3]");
}

TEST(Parallel, ReportsTheFirstFailure) {
  set_thread_count(4);
  const auto work = [](int64_t i) {
    if (i % 7 == 5) fail("task {}", i);
  };
  for (int round = 0; round < 20; ++round) EXPECT_EQ(error_of([&] { parallel_tasks(100, work); }), "task 5");
  set_thread_count(0);
}

}  // namespace
}  // namespace assay
