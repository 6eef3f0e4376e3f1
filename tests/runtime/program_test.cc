#include "runtime/program.h"

#include <gmock/gmock.h>

#include <latch>

#include "core/control_flow.h"
#include "core/ops/ops.h"
#include "core/parallel.h"
#include "core/text_ir.h"
#include "runtime/batching.h"
#include "runtime/interpreter.h"
#include "runtime/loops.h"
#include "runtime/recurrences.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

using testing::HasSubstr;

constexpr char kRecurrentLoop[] = R"(graph(%x: f32[9,2,8]) {
  %last, %ys, %hs = Loop(9, true, 0:f32[2,16], %x; carried=1, sliced=1) (%i: i64[], %h: f32[2,16], %row: f32[2,8]) {
    %next = Tanh(Add(MatMul(%row, random(1):f32[8,16]), MatMul(%h, random(2):f32[16,16])))
    return true, %next, Add(MatMul(%next, random(3):f32[16,8]), %row), %next
  }
  return %last, %ys, %hs
})";

// The last loop reads both of the others, and 37 steps do not divide evenly.
constexpr char kStackedLoops[] = R"(graph(%x: f32[37,64]) {
  %a, %as = Loop(37, true, 0:f32[64], %x; carried=1, sliced=1) (%i: i64[], %h: f32[64], %row: f32[64]) {
    %next = Tanh(Add(MatMul(%row, random(1):f32[64,64]), MatMul(%h, random(2):f32[64,64])))
    return true, %next, %next
  }
  %b, %bs = Loop(37, true, 1:f32[64], %as; carried=1, sliced=1) (%i: i64[], %h: f32[64], %row: f32[64]) {
    %next = Tanh(Add(MatMul(%row, random(3):f32[64,64]), MatMul(%h, random(4):f32[64,64])))
    return true, %next, %next
  }
  %c = Loop(37, true, %a, %bs, %as; carried=1, sliced=2) (%i: i64[], %h: f32[64], %p: f32[64], %q: f32[64]) {
    return true, Sub(Mul(%h, %p), %q)
  }
  return %a, %bs, %c
})";

// Each takes floats of static shape. Between them they reach every rule for merging runs, and every kind of step.
constexpr const char* kGraphs[] = {
    "graph(%x: f32[3,4]) { return Softmax(%x; axis=0), ReduceMean(%x, [0]), ArgMax(%x; axis=-2), %x, [1.5] }",
    R"(graph(%x: f32[5], %s: f32[]) {
      return Mul(Add(%x, random(1):f32[2,1]), %s), CumSum(%x, 0), Broadcast(%s, [2, 2])
    })",
    "graph(%x: f32[5]) { return MatMul(%x, random(1):f32[5,3]), MatMul(random(2):f32[4,5], %x), MatMul(%x, %x) }",
    "graph(%a: f32[3,4], %b: f32[2,4,5]) { return MatMul(%a, %b), MatMul(random(1):f32[6,3], %a) }",
    R"(graph(%x: f32[4,6]) {
      %a, %b = Split(Transpose(%x; perm=[1, 0]), [1, 3]; axis=-1)
      %joined = Concat(%b, random(1):f32[6,2], %a; axis=1)
      return Pad(Slice(%joined, [4], [0], [0], [-2]), [1, 0, 0, 2], 7.0), Tile(%a, [2, 2]), Reshape(%b, [-1])
    })",
    R"(graph(%x: f32[4,6]) {
      %best = ArgMax(%x; axis=0)
      %values, %places = TopK(%x, 2)
      return Gather(random(1):f32[4,3], %best), Gather(%x, %best; axis=1), Gather(%x, [3, 0]), %values,
             Gather(random(2):f32[2,4], %best; axis=1), GatherElements(%x, %places; axis=1)
    })",
    R"(graph(%x: f32[2,3,9,9]) {
      %y = Relu(Conv(%x, random(1):f32[8,3,3,3], random(2):f32[8]; pads=[1, 1, 1, 1], strides=[2, 2]))
      return MaxPool(%y; kernel=[2, 2]), LayerNorm(%y; axis=2, epsilon=0.001)
    })",
    R"(graph(%x: f32[6]) {
      %found = Reshape(NonZero(Greater(%x, 0.0)), [-1])
      return ReduceSum(Exp(Gather(%x, %found)), [0])
    })",
    R"(graph(%x: f32[3]) {
      %y = If(Less(ReduceSum(%x, [0]), 0.0)) () { return Neg(%x) } () { return Exp(%x) }
      return %y
    })",
    R"(graph(%x: f32[70,8], %w: f32[8,8]) {
      %ys = Loop(70, true, %x; carried=0, sliced=1) (%i: i64[], %row: f32[8]) {
        return true, Add(Tanh(MatMul(%row, %w)), Cast(%i; to=f32))
      }
      return %ys
    })",
    R"(graph(%x: f32[3,4,5]) {
      %ys = Loop(3, true, %x; carried=0, sliced=1) (%i: i64[], %rows: f32[4,5]) {
        %squares = Loop(4, true, %rows; carried=0, sliced=1) (%j: i64[], %row: f32[5]) {
          return true, MatMul(%row, %row)
        }
        return true, %squares
      }
      return %ys
    })",
    R"(graph(%x: f32[2]) {
      %a, %b = Loop(50, true, %x, [1.0, 2.0]; carried=2, sliced=0) (%i: i64[], %p: f32[2], %q: f32[2]) {
        return Less(ReduceSum(Abs(%p), [0]), 40.0), %q, Add(%p, %q)
      }
      return %a, %b
    })",
    R"(graph(%x: f32[64,128]) {
      %w = random(1):f32[128,128]
      %a = Tanh(MatMul(Tanh(MatMul(%x, %w)), random(2):f32[128,128]))
      %b = Tanh(MatMul(Tanh(MatMul(%x, random(3):f32[128,128])), %w))
      %c = Softmax(MatMul(Sigmoid(MatMul(%x, random(4):f32[128,128])), %w); axis=1)
      return Concat(%a, %b, %c, Sub(%a, %c); axis=1)
    })",
    R"(graph(%q: f32[2,130,3,8], %k: f32[2,200,3,8], %mask: f32[2,1,1,200]) {
      %scores = MatMul(Transpose(%q; perm=[0, 2, 1, 3]), Transpose(%k; perm=[0, 2, 3, 1]))
      %p = Softmax(Select(Greater(random(1):f32[130,200], 0.5), -9.0, Add(%mask, Div(%scores, 3.0))); axis=-1)
      return Transpose(MatMul(%p, Transpose(Neg(%k); perm=[0, 2, 1, 3])); perm=[0, 2, 1, 3])
    })",
    R"(graph(%q: f32[4,5,8], %k: f32[1,7,8], %row: f32[5,1]) {
      %p = Softmax(Add(MatMul(%q, %k; transpose_b=1), Log(Relu(%row))); axis=2)
      return MatMul(Select(IsNan(%p), 0.0, %p), %k)
    })",
    kRecurrentLoop,
    kStackedLoops,
};

std::vector<Tensors> random_samples(const Graph& graph, int count) {
  std::vector<Tensors> samples(count);
  int seed = 0;
  for (Tensors& sample : samples) {
    for (const Value* input : graph.inputs()) sample.push_back(random_tensor(input->shape().static_dims(), ++seed));
  }
  return samples;
}

void expect_identical(const Tensors& got, const Tensors& want) {
  ASSERT_EQ(got.size(), want.size());
  for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(is_identical(got[i], want[i])) << "output " << i;
}

TEST(Program, BitsDependNeitherOnThreadsNorOnBatchMates) {
  for (const char* text : kGraphs) {
    SCOPED_TRACE(text);
    const Model model = parse_model(text);
    const std::vector<Tensors> samples = random_samples(*model.graph, 11);
    for (const int threads : {1, 2, 8}) {
      set_thread_count(threads);
      const Program program(*model.graph);
      const std::vector<Tensors> together = program.run_many(samples);
      for (size_t i = 0; i < samples.size(); ++i) {
        const Tensors plain = Interpreter().run(*model.graph, samples[i]);
        expect_identical(program.run(samples[i]), plain);
        expect_identical(together[i], plain);
      }
    }
  }
  set_thread_count(0);
}

TEST(Batching, EachRowIsItsOwnRun) {
  for (const char* text : kGraphs) {
    SCOPED_TRACE(text);
    const Model model = parse_model(text);
    const std::vector<bool> varies(model.inputs.size(), true);
    if (!can_batch(*model.graph, varies)) continue;
    const std::vector<Tensors> samples = random_samples(*model.graph, 3);
    Tensors stacked;
    for (size_t i = 0; i < varies.size(); ++i)
      stacked.push_back(stack(Tensors{samples[0][i], samples[1][i], samples[2][i]}));
    const Tensors merged = Interpreter().run(*batch_graph(*model.graph, varies, 3), stacked);
    for (int row = 0; row < 3; ++row) {
      Tensors rows;
      for (const Tensor& output : merged) rows.push_back(output.row(row));
      expect_identical(rows, Interpreter().run(*model.graph, samples[row]));
    }
  }
}

TEST(Loops, OnlyTheRecurrenceStaysInSequence) {
  const Model model = parse_model(kRecurrentLoop);
  split_loops(*model.graph);
  verify(*model.graph);
  std::vector<bool> independent;
  for (const Node* node : model.graph->nodes()) {
    if (!node->is(op::kLoop)) continue;
    independent.push_back(has_independent_iterations(*node));
    const std::vector<Node*> body = node->regions[0]->nodes();
    EXPECT_EQ(std::count_if(body.begin(), body.end(), [](const Node* inner) { return inner->is(op::kMatMul); }), 1);
  }
  EXPECT_THAT(independent, testing::ElementsAre(true, false, true));
}

TEST(Loops, AStackedLoopStartsBeforeTheOneBelowEnds) {
  const std::unique_ptr<Graph> graph = with_staggered_loops(*parse_model(kStackedLoops).graph, 37);
  ASSERT_TRUE(graph);
  verify(*graph);
  const Node& above = *graph->outputs()[1]->producer_if(op::kConcat)->input(0)->producer();
  const Node& below = *above.input(3)->producer();
  EXPECT_TRUE(below.is(op::kLoop));
  EXPECT_EQ(below.input(0)->known()->item<int64_t>(), 18);
  EXPECT_FALSE(with_staggered_loops(*parse_model(kStackedLoops).graph, 36));
  EXPECT_FALSE(with_staggered_loops(*parse_model(kRecurrentLoop).graph, 37));
}

TEST(Loops, TheInputsShareOfAJoinedProductIsHoisted) {
  for (const char* product : {"MatMul(Concat(%row, %h; axis=1), random(1):f32[8,5], random(2):f32[5])",
                              "MatMul(Concat(%h, %row; axis=-1), random(1):f32[5,8]; transpose_b=1)"}) {
    const Model model = parse_model(fmt::format(R"(graph(%x: f32[9,2,3]) {{
      %y = Loop(9, true, 0:f32[2,5], %x; carried=1, sliced=1) (%i: i64[], %h: f32[2,5], %row: f32[2,3]) {{
        return true, Tanh({})
      }}
      return %y
    }})",
                                                product));
    const std::vector<Tensors> samples = random_samples(*model.graph, 9);
    const Program program(*model.graph);
    EXPECT_TRUE(is_close(program.run(samples[0])[0], Interpreter().run(*model.graph, samples[0])[0], 0, 1e-5));
    expect_identical(program.run_many(samples)[0], program.run(samples[0]));
    separate_joined_products(*model.graph);
    split_loops(*model.graph);
    EXPECT_TRUE(has_independent_iterations(*model.graph->nodes().front()));
  }
}

TEST(Loops, CarriedValuesSwapAndScansStack) {
  const Model model = parse_model(R"(graph(%n: i64[]) {
    %a, %b, %all = Loop(%n, true, 0, 1; carried=2, sliced=0) (%i: i64[], %p: i64[], %q: i64[]) {
      return true, %q, Add(%p, %q), %p
    }
    return %a, %all
  })");
  const Program program(*model.graph);
  expect_identical(program.run(Tensors{Tensor::scalar(7L)}),
                   {Tensor::scalar(13L), Tensor::i64s({0, 1, 1, 2, 3, 5, 8})});
  expect_identical(program.run(Tensors{Tensor::scalar(-1L)}), {Tensor::scalar(0L), Tensor::i64s({})});
  const Program limited(*model.graph, {.max_trips = 5});
  EXPECT_THAT(error_of([&] { limited.run(Tensors{Tensor::scalar(6L)}); }), HasSubstr("limit of 5 iterations"));
}

std::string lookup_loop(std::string_view condition) {
  return fmt::format(R"(graph(%ids: i64[4]) {{
    %found = Loop(4, true, %ids; carried=0, sliced=1) (%i: i64[], %id: i64[]) {{ return {}, Gather([10, 20, 30], %id) }}
    return %found
  }})",
                     condition);
}

TEST(Loops, AnEarlyExitHidesLaterErrors) {
  const Program program(*parse_model(lookup_loop("Greater(%id, 0)")).graph);
  expect_identical(program.run(Tensors{Tensor::i64s({2, 0, 99, 99})}), {Tensor::i64s({30, 10})});
}

TEST(Loops, AParallelLoopReportsItsFirstFailingIteration) {
  const Program program(*parse_model(lookup_loop("true")).graph);
  EXPECT_THAT(error_of([&] {
                program.run(Tensors{Tensor::i64s({2, 0, 77, 99})});
              }),
              testing::AllOf(HasSubstr("77"), HasSubstr("in iteration 2")));
}

TEST(Program, RefusesInputsThatDoNotFit) {
  const Program program(*parse_model("graph(%a: f32[n], %b: f32[n]) { return Add(%a, %b) }").graph);
  const Tensor two = random_tensor({2}, 1);
  EXPECT_THAT(error_of([&] { program.run(Tensors{two, two.cast(DType::f64)}); }), HasSubstr("must be f32[n]"));
  EXPECT_THAT(error_of([&] { program.run(Tensors{two, random_tensor({3}, 1)}); }), HasSubstr("do not broadcast"));
  EXPECT_THAT(error_of([&] { program.run(Tensors{two}); }), HasSubstr("has 2 inputs"));
}

TEST(Stream, FinishesInTheOrderOfReading) {
  set_thread_count(4);
  std::vector<int> finished;
  int next = 0;
  const auto read = [&]() -> StreamTask {
    return [&, item = next++]() -> StreamFinish {
      if (item >= 50) fail("item {}", item);
      return [&, item] { finished.push_back(item); };
    };
  };
  EXPECT_EQ(error_of([&] { run_stream(read); }), "item 50");
  EXPECT_EQ(finished.size(), 50);
  EXPECT_TRUE(std::is_sorted(finished.begin(), finished.end()));
  set_thread_count(0);
}

TEST(Stream, ReportsTheFirstFailureAndFreesTheItemsAfterIt) {
  set_thread_count(4);
  const auto held = std::make_shared<int>();
  std::latch later_items(5);
  int next = 0;
  const auto read = [&]() -> StreamTask {
    if (next == 6) fail("unreadable");
    return [&, held, item = next++]() -> StreamFinish {
      if (item > 0) {
        later_items.count_down();
        return [held] { ADD_FAILURE(); };
      }
      later_items.wait();
      fail("first");
    };
  };
  EXPECT_EQ(error_of([&] { run_stream(read); }), "first");
  EXPECT_EQ(held.use_count(), 1);
  set_thread_count(0);
}

}  // namespace
}  // namespace assay
