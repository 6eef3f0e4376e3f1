// ASSAY_RANDOM_GRAPHS=20000 runs more graphs, and ASSAY_RANDOM_FOLDER=DIR also writes each there as text IR.
#include "tests/passes/random_graph.h"

#include <cstdlib>
#include <fstream>

#include "core/parallel.h"
#include "core/text_ir.h"
#include "passes/pipeline.h"
#include "runtime/interpreter.h"
#include "runtime/program.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

struct Trial {
  Model model;
  Tensors inputs, outputs;
};

/// Calls `check` on each graph that runs as it stands, until one fails.
void for_random_graphs(FunctionRef<void(const Trial&)> check) {
  const char* wanted = std::getenv("ASSAY_RANDOM_GRAPHS");
  const int count = wanted ? std::atoi(wanted) : 300;
  for (int seed = 0, valid = 0; valid < count; ++seed) {
    ASSERT_LT(seed - valid, count / 10 + 10) << "too many graphs do not run";
    Trial trial{random_model(seed)};
    for (const Port& port : trial.model.inputs) trial.inputs.push_back(port.fallback);
    if (!error_of([&] { trial.outputs = Interpreter().run(*trial.model.graph, trial.inputs); }).empty()) continue;
    ++valid;
    EXPECT_EQ(error_of([&] { check(trial); }), "");
    ASSERT_FALSE(testing::Test::HasFailure()) << "seed " << seed << "\n" << to_text(trial.model);
  }
}

void expect_identical(const Tensors& got, const Tensors& want) {
  for (size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(is_identical(got[i], want[i])) << "output " << i;
}

void expect_close(const Tensors& got, const Tensors& want) {
  for (size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(is_close(got[i], want[i], 1e-4, 1e-4)) << "output " << i;
}

Tensors run_after(const Trial& trial, FunctionRef<void(Graph&)> change) {
  const std::unique_ptr<Graph> graph = trial.model.graph->clone();
  change(*graph);
  verify(*graph);
  return Interpreter().run(*graph, trial.inputs);
}

TEST(RandomGraphs, ExactPassesKeepEveryBit) {
  PassOptions exact{.passes = "default,lower-lists"};
  for (const Pass& pass : all_passes()) {
    if (pass.rules[0].numerics != Numerics::bit_exact) exact.skipped.emplace_back(pass.name);
  }
  for_random_graphs([&](const Trial& trial) {
    expect_identical(run_after(trial, &simplify_exactly), trial.outputs);
    expect_identical(run_after(trial, [&](Graph& graph) { run_passes(graph, exact); }), trial.outputs);
  });
}

TEST(RandomGraphs, DefaultPassesAgreeWhereverTheyStop) {
  for_random_graphs([](const Trial& trial) {
    int64_t rewrites = 0;
    expect_close(run_after(trial, [&](Graph& graph) { rewrites = run_passes(graph).rewrites; }), trial.outputs);
    expect_close(run_after(trial, [&](Graph& graph) { run_passes(graph, {.max_rewrites = rewrites / 2}); }),
                 trial.outputs);
  });
}

TEST(RandomGraphs, LoweringLeavesNoList) {
  for_random_graphs([](const Trial& trial) {
    const auto lower = [](Graph& graph) {
      lower_lists(graph);
      EXPECT_EQ(to_text(graph).find("list<"), std::string::npos) << to_text(graph);
    };
    expect_identical(run_after(trial, lower), trial.outputs);
  });
}

TEST(RandomGraphs, TextRoundTrips) {
  const char* folder = std::getenv("ASSAY_RANDOM_FOLDER");
  int written = 0;
  for_random_graphs([&](const Trial& trial) {
    const std::string text = to_text(trial.model);
    if (folder != nullptr) std::ofstream(fmt::format("{}/{}.ir", folder, written++)) << text;
    const Model parsed = parse_model(text);
    EXPECT_EQ(to_text(parsed), text);
    expect_identical(Interpreter().run(*parsed.graph, trial.inputs), trial.outputs);
  });
}

TEST(RandomGraphs, ProgramsAgreeWithTheInterpreterAndAcrossThreadCounts) {
  for_random_graphs([](const Trial& trial) {
    set_thread_count(1);
    const Tensors serial = Program(*trial.model.graph).run(trial.inputs);
    expect_close(serial, trial.outputs);
    set_thread_count(3);
    const Program program(*trial.model.graph);
    expect_identical(program.run(trial.inputs), serial);
    for (const Tensors& sample : program.run_many(std::vector<Tensors>(3, trial.inputs)))
      expect_identical(sample, serial);
  });
  set_thread_count(0);
}

}  // namespace
}  // namespace assay
