#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "passes/rewrite.h"

namespace assay {

/// Rules that users select by one name.
struct Pass {
  std::string_view name;
  std::string_view summary;
  std::span<const Rule> rules;
  bool is_default = true;
};
std::span<const Pass> all_passes();

struct PassOptions {
  /// "none", or names separated by commas, among which "default" stands for the default passes.
  std::string passes = "default";
  std::vector<std::string> skipped;
  /// Stops after this many rewrites. Their order is fixed, so a bisection over this finds the one that broke a model.
  int64_t max_rewrites = std::numeric_limits<int64_t>::max();
  /// Tried before all others, as a pass named "extra", unless no pass is selected.
  std::vector<Rule> extra_rules;
};

/// The passes that the options select. Fails on an unknown name, listing the passes.
std::vector<Pass> select_passes(const PassOptions& options);

/// All passes share one worklist, since each makes work for the others; these are the sums over one pass's rules.
struct PassStatistics {
  std::string_view name;
  double seconds = 0;
  int64_t nodes_examined = 0;
  int64_t rewrites = 0;
  int64_t nodes_added = 0;
  int64_t nodes_removed = 0;
  int64_t constant_bytes = 0;  ///< Of the constants that it made.
};

struct Rewrite {
  std::string_view pass, rule;
  Numerics numerics = Numerics::bit_exact;
  std::string_view op;  ///< Of the node that the rule looked at.
  Origins origins;      ///< Likewise.
};

struct PassReport {
  std::vector<PassStatistics> passes;
  double seconds = 0;
  int64_t nodes_before = 0, nodes_after = 0;  ///< With those in regions.
  int64_t rewrites = 0;
  std::optional<Rewrite> last_rewrite;
};

/// The graph's inputs and outputs keep their number, order and types.
PassReport run_passes(Graph& graph, const PassOptions& options = {});

/// The cheap, bit-exact part of the default passes: folding, no-ops, views, known branches, common subexpressions, dead
/// code, counted loops and lists that a loop reads or fills in order. It never copies a large constant.
/// After changing the inputs' facts, call `Graph::reinfer_all` first.
void simplify_exactly(Graph& graph);

/// Turns lists into plain tensors wherever that is possible, for formats that have none. Bit-exact.
void lower_lists(Graph& graph);

}  // namespace assay
