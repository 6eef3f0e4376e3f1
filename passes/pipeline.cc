#include "passes/pipeline.h"

#include <algorithm>

#include "core/stopwatch.h"
#include "passes/driver.h"
#include "passes/rules.h"
#include "passes/transposes.h"

namespace assay {
namespace {

std::vector<std::string_view> split_at_commas(std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
    end = std::min(text.find(',', begin), text.size());
    parts.push_back(text.substr(begin, end - begin));
  }
  return parts;
}

size_t position_of(std::string_view name) {
  const std::span<const Pass> passes = all_passes();
  const auto found = std::ranges::find(passes, name, &Pass::name);
  if (found != passes.end()) return found - passes.begin();
  std::string list;
  for (const Pass& pass : passes) list += fmt::format("\n  {:<24}{}", pass.name, pass.summary);
  fail("there is no pass named '{}'. The passes are:{}", name, list);
}

bool has_lists(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return std::ranges::any_of(node->outputs(), [](const Value* output) { return output->type().is_list; }) ||
           std::ranges::any_of(node->regions, [](const auto& region) { return has_lists(*region); });
  });
}

/// The passes that are bit-exact and cheap.
std::vector<Pass> exact_passes() {
  std::vector<Pass> passes;
  for (const std::span<const Rule> list :
       {rules::kDeadCode, rules::kFoldSmallConstants, rules::kNoOps, rules::kFoldShapes, rules::kMergeDuplicates,
        rules::kControlFlow, rules::kCountLoops, rules::kLists, rules::kScanOutputs}) {
    passes.push_back({.rules = list});
  }
  return passes;
}

}  // namespace

std::span<const Pass> all_passes() {
  static const Pass kPasses[] = {
      {"dead-code", "Removes what no output or check needs, also in loops", rules::kDeadCode},
      {"fold-constants", "Computes what depends on no input, unless the model would swell", rules::kFoldConstants},
      {"dequantize-weights", "Lets 8-bit weights be folded to floats; convert skips it", rules::kDequantizeWeights},
      {"no-ops", "Removes nodes that change nothing", rules::kNoOps},
      {"fold-shapes", "Makes Reshape targets constant, and merges views", rules::kFoldShapes},
      {"merge-duplicates", "Merges equal nodes and equal constants", rules::kMergeDuplicates},
      {"control-flow", "Inlines known branches, and takes invariants out of loops", rules::kControlFlow},
      {"count-loops", "Turns counters into trip counts and sliced inputs", rules::kCountLoops},
      {"lists", "Reads tensors in place of lists that are made of them", rules::kLists},
      {"scan-outputs", "Turns lists and buffers that a loop fills into scan outputs", rules::kScanOutputs},
      {"lower-sparse-to-dense", "Turns SparseToDense into a scatter, with its checks", rules::kSparseToDense},
      {"fuse-conv", "Moves zero pads, batch norms and per-channel arithmetic into Conv", rules::kFuseConv},
      {"fuse-matmul", "Moves biases and Transposes into MatMul", rules::kFuseMatMul},
      {"fuse-layer-norm", "Finds LayerNorm where it is spelled out", rules::kFuseLayerNorm},
      {"fuse-activations", "Likewise Gelu, Swish, HardSwish and Clip", rules::kFuseActivations},
      {"transposes", "Moves Transposes together, and cancels them", transpose_rules()},
      {"transposes-past-sums", "Moves them past reductions, Softmax and Resize too", reordering_transpose_rules()},
      {"lower-lists", "Turns other lists into tensors; not a default", rules::kLowerLists, false},
  };
  return kPasses;
}

std::vector<Pass> select_passes(const PassOptions& options) {
  const std::span<const Pass> passes = all_passes();
  std::vector<bool> is_selected(passes.size());
  for (const std::string_view name : split_at_commas(options.passes)) {
    if (name == "default") {
      for (size_t i = 0; i < passes.size(); ++i) is_selected[i] = is_selected[i] || passes[i].is_default;
    } else if (options.passes != "none") {
      is_selected[position_of(name)] = true;
    }
  }
  for (const std::string& names : options.skipped) {
    for (const std::string_view name : split_at_commas(names)) is_selected[position_of(name)] = false;
  }
  std::vector<Pass> selected;
  for (size_t i = 0; i < passes.size(); ++i) {
    if (is_selected[i]) selected.push_back(passes[i]);
  }
  if (!selected.empty() && !options.extra_rules.empty()) {
    selected.insert(selected.begin(), {"extra", "", options.extra_rules});
  }
  return selected;
}

PassReport run_passes(Graph& graph, const PassOptions& options) {
  const Stopwatch stopwatch;
  const std::vector<Pass> passes = select_passes(options);
  PassReport report;
  for (const Pass& pass : passes) report.passes.push_back({pass.name});
  report.nodes_before = graph.total_node_count();
  report.rewrites = apply_passes(graph, passes, options.max_rewrites, &report);
  report.nodes_after = graph.total_node_count();
  report.seconds = stopwatch.seconds();
  return report;
}

void simplify_exactly(Graph& graph) { apply_passes(graph, exact_passes()); }

void lower_lists(Graph& graph) {
  if (!has_lists(graph)) return;
  std::vector<Pass> passes = exact_passes();
  apply_passes(graph, passes);  // Scan outputs are the better form, so they come first.
  passes.push_back({.rules = rules::kLowerLists});
  apply_passes(graph, passes);
}

}  // namespace assay
