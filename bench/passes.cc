// The passes alone, on graphs of small nodes. bench/compare_convert.py times whole conversions against other tools.
#include <benchmark/benchmark.h>

#include "core/text_ir.h"
#include "passes/pipeline.h"

namespace assay {
namespace {

// Six of its ten nodes go: by folding, as no-ops and as a duplicate.
constexpr const char* kRedundantBlock = R"(graph(%x: f32[n,8]) {
  %shift = Mul(Add(random(1):f32[8], 2.0), 0.5)
  %y = Identity(Add(%x, %shift))
  %z = Reshape(%y, ShapeOf(%y))
  return Relu(Add(Tanh(%z), Tanh(%z))) })";

// Nothing to do: the cost of looking.
constexpr const char* kPlainBlock = R"(graph(%x: f32[n,8]) {
  return Tanh(Add(Mul(MatMul(%x, random(1):f32[8,8]), %x), random(2):f32[8])) })";

// A map over a list, as TensorFlow writes it.
constexpr const char* kLoopBlock = R"(graph(%x: f32[n,8]) {
  %n = Gather(ShapeOf(%x; out_type=i32), 0)
  %rows = ListUnstack(%x)
  %count, %all = Loop(9223372036854775807, Less(0:i32, %n), 0:i32, ListReserve(%n, [8]; dtype=f32); carried=2, sliced=0)
      (%t: i64[], %i: i32[], %list: list<f32[8]>) {
    %next = Add(%i, 1:i32)
    return Less(%next, %n), %next, ListSet(%list, %i, Tanh(ListGet(%rows, %i)))
  }
  return ListStack(%all) })";

std::unique_ptr<Graph> chain_of(const char* block_text, int64_t nodes) {
  const Model block = parse_model(block_text);
  auto graph = std::make_unique<Graph>();
  Values last = {graph->add_input(block.graph->inputs()[0]->fact)};
  for (int64_t count = 0; count < nodes; count += block.graph->total_node_count()) {
    last = graph->inline_graph(*block.graph, last);
  }
  graph->set_outputs(last);
  graph->reinfer_all();
  return graph;
}

void time_passes(benchmark::State& state, const char* block, void (*passes)(Graph&)) {
  const std::unique_ptr<Graph> original = chain_of(block, state.range(0));
  std::unique_ptr<Graph> graph;
  while (state.KeepRunning()) {
    state.PauseTiming();
    graph = original->clone();
    state.ResumeTiming();
    passes(*graph);
  }
  state.SetItemsProcessed(state.iterations() * original->total_node_count());
  state.counters["nodes_left"] = static_cast<double>(graph->total_node_count());
}

void default_passes(Graph& graph) { run_passes(graph); }

void sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->Arg(20'000)->Arg(200'000)->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(time_passes, default_redundant, kRedundantBlock, default_passes)->Apply(sizes);
BENCHMARK_CAPTURE(time_passes, default_plain, kPlainBlock, default_passes)->Apply(sizes);
BENCHMARK_CAPTURE(time_passes, default_loops, kLoopBlock, default_passes)->Apply(sizes);
BENCHMARK_CAPTURE(time_passes, exact_plain, kPlainBlock, simplify_exactly)->Apply(sizes);

}  // namespace
}  // namespace assay
