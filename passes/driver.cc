#include "passes/driver.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <unordered_map>

namespace assay {
namespace {

using Clock = std::chrono::steady_clock;

// Sound rules need a few rewrites per node; far more means that they undo one another.
constexpr int64_t kRewritesPerNode = 200;
constexpr size_t kMaxOriginSources = 32;

struct Candidate {
  const Rule* rule;
  int pass;
};

/// What one call shares between a graph and its regions.
class Run {
 public:
  Run(const Graph& graph, std::span<const Pass> passes, int64_t max_rewrites, PassReport* report)
      : passes_(passes),
        report_(report),
        max_rewrites_(max_rewrites),
        runaway_(kRewritesPerNode * (graph.total_node_count() + 10)) {}

  std::span<const Candidate> candidates(const OpDef& op) {
    const auto [entry, is_new] = candidates_.try_emplace(&op);
    for (int pass = 0; is_new && pass < std::ssize(passes_); ++pass) {
      for (const Rule& rule : passes_[pass].rules) {
        if (rule.root == nullptr || rule.root == &op) entry->second.push_back({&rule, pass});
      }
    }
    return entry->second;
  }

  /// Charges the time so far to the pass that was at work, and from now on to `pass`.
  void turn_to(int pass) {
    if (report_ == nullptr) return;
    const Clock::time_point now = Clock::now();
    statistics().seconds += std::chrono::duration<double>(now - since_).count();
    since_ = now;
    pass_ = pass;
  }
  PassStatistics& statistics() { return report_ ? report_->passes[pass_] : unreported_; }

  void count_rewrite(const Rule& rule, const Node& node) {
    if (++rewrites_ > runaway_) fail("the rules do not converge: '{}' keeps applying\n  {}", rule.name, place_of(node));
    ++statistics().rewrites;
    if (report_ == nullptr) return;
    Rewrite& last = report_->last_rewrite ? *report_->last_rewrite : report_->last_rewrite.emplace();
    last.pass = passes_[pass_].name;
    last.rule = rule.name;
    last.numerics = rule.numerics;
    last.op = node.op().name;
    last.origins = node.origins;
  }
  int64_t rewrites() const { return rewrites_; }
  bool may_rewrite() const { return rewrites_ < max_rewrites_; }

 private:
  std::span<const Pass> passes_;
  PassReport* report_;
  int64_t max_rewrites_, runaway_, rewrites_ = 0;
  std::unordered_map<const OpDef*, std::vector<Candidate>> candidates_;
  int pass_ = 0;
  Clock::time_point since_ = Clock::now();
  PassStatistics unreported_;
};

bool fits(const std::pair<Value*, Value*>& replacement) {
  const Type &from = replacement.first->type(), &to = replacement.second->type();
  return from.dtype == to.dtype && from.is_list == to.is_list &&
         (from.shape == to.shape || merge(from.shape, to.shape));
}

/// Both types describe one tensor, so the new one need not forget what the old one knew.
void keep_known_lengths(const Type& old_type, Type& type) {
  if (type.is_list) return;
  if (!type.shape.has_rank()) type.shape = old_type.shape;
  if (!old_type.shape.has_rank(static_cast<int>(type.shape.dims().size()))) return;
  for (size_t i = 0; i < type.shape.dims().size(); ++i) {
    if (type.shape.dims()[i].is_unknown()) type.shape.dims()[i] = old_type.shape.dims()[i];
  }
}

/// Infers a node again, keeping the lengths that only its old facts know. Returns whether an output changed.
bool refine_facts(Node& node) {
  std::vector<Fact> before;
  for (const Value* output : node.outputs()) before.push_back(output->fact);
  try {
    if (!Graph::reinfer(node)) return false;
    for (Value* output : node.outputs()) keep_known_lengths(before[output->position()].type, output->fact.type);
  } catch (const Error&) {
    // The node may never be reached. If it is, the run reports this error.
    for (Value* output : node.outputs()) output->fact = Type{output->dtype(), {}, output->type().is_list};
  }
  return !std::ranges::equal(before, node.outputs(), {}, {}, &Value::fact);
}

/// Gives a symbol to each length that inference leaves unknown, so that rules can follow it downstream. That is sound
/// outside regions, where each value is computed once. Returns whether there was any.
bool name_unknown_lengths(Value& value) {
  bool any = false;
  for (Dim& length : value.fact.type.shape.dims()) {
    if (!length.is_unknown() || value.type().is_list) continue;
    length = Dim::symbol("?");
    any = true;
  }
  return any;
}

/// A new node stands for the erased nodes of its own op, and for those whose op no new node has.
void inherit_origins(std::span<Node* const> added, std::span<Node* const> erased) {
  if (added.empty()) return;
  erased = erased.first(std::min(erased.size(), kMaxOriginSources));
  Origins unclaimed;
  for (const Node* old : erased) {
    if (std::ranges::none_of(added, [&](const Node* node) { return node->is(old->op()); })) {
      unclaimed.insert(unclaimed.end(), old->origins.begin(), old->origins.end());
    }
  }
  for (Node* node : added) {
    if (!node->origins.empty()) continue;  // A copy, from a region say, has brought its own.
    for (const Node* old : erased) {
      if (old->is(node->op())) node->add_origins(old->origins);
    }
    node->add_origins(unclaimed);
    if (node->origins.empty() && !erased.empty()) node->origins = erased[0]->origins;
  }
}

/// Rewrites one graph. A sweep visits the nodes in order of dependence, and after each rewrite first those that it
/// touched. Only a pattern that becomes free further back needs another sweep.
class Driver {
 public:
  Driver(Graph& graph, Run& run, bool makes_symbols = false)
      : graph_(graph), run_(run), patch_(graph), makes_symbols_(makes_symbols) {}

  /// Returns whether anything changed.
  bool rewrite() {
    const int64_t at_start = run_.rewrites();
    for (int64_t before = -1; before != run_.rewrites() && run_.may_rewrite();) {
      before = run_.rewrites();
      sweep();
    }
    if (has_made_symbols_) graph_.reinfer_all(/*tolerant=*/true);
    return run_.rewrites() != at_start;
  }

 private:
  struct Marks {
    bool is_waiting = false;
    bool is_stale = false;  ///< What is known of an input has changed.
  };

  void sweep() {
    marks_.assign(graph_.node_capacity(), {.is_waiting = true});
    for (Node* node : graph_.nodes()) {
      visit(*node);
      for (; !touched_.empty(); touched_.pop_front()) visit(*touched_.front());
    }
  }

  void revisit(Node& node, bool is_stale = false) {
    if (&node == &graph_.sink()) return;
    Marks& marks = marks_[node.id()];
    marks.is_stale |= is_stale;
    if (!std::exchange(marks.is_waiting, true)) touched_.push_back(&node);
  }

  void revisit_users(const Value& value, bool is_stale) {
    for (const Use use : value.uses()) revisit(*use.node, is_stale);
  }

  void visit(Node& node) {
    const Marks marks = std::exchange(marks_[node.id()], {});
    if (node.is_erased()) return;
    if (marks.is_stale) infer_again(node);
    bool regions_changed = false;
    for (const auto& region : node.regions) regions_changed |= Driver(*region, run_).rewrite();
    if (regions_changed) infer_again(node);
    if (!run_.may_rewrite()) return;
    for (Value* output : node.outputs()) {
      if (!makes_symbols_ || !name_unknown_lengths(*output)) continue;
      has_made_symbols_ = true;
      revisit_users(*output, true);
    }

    int pass = -1;
    for (const Candidate& candidate : run_.candidates(node.op())) {
      if (candidate.pass != pass) {
        run_.turn_to(pass = candidate.pass);
        ++run_.statistics().nodes_examined;
      }
      if (try_rule(*candidate.rule, node)) return;
    }
  }

  void infer_again(Node& node) {
    if (!refine_facts(node)) return;
    for (const Value* output : node.outputs()) revisit_users(*output, true);
  }

  bool try_rule(const Rule& rule, Node& node) {
    first_new_node_ = graph_.node_capacity();
    first_new_value_ = graph_.value_capacity();
    bool applies = false;
    try {
      applies = rule.apply(node, patch_).applied && std::ranges::all_of(patch_.replacements, fits);
    } catch (const Error&) {
      applies = false;
    }
    marks_.resize(graph_.node_capacity());
    if (applies) {
      run_.count_rewrite(rule, node);
      commit(node);
    } else {
      for (int id = graph_.node_capacity() - 1; id >= first_new_node_; --id) graph_.erase(graph_.node_at(id));
    }
    patch_.origins.clear();
    patch_.replacements.clear();
    patch_.replaced_node = nullptr;
    return applies;
  }

  void commit(Node& root) {
    for (int id = first_new_node_; id < graph_.node_capacity(); ++id) revisit(graph_.node_at(id));
    for (const auto& [from, to] : patch_.replacements) replace(*from, *to);

    erased_.clear();
    if (patch_.replaced_node) erase(graph_.node_at(patch_.replaced_node->id()));
    for (const auto& replacement : patch_.replacements) erase_if_dead(replacement.first->producer());
    added_.clear();
    for (int id = graph_.node_capacity() - 1; id >= first_new_node_; --id) {
      Node& node = graph_.node_at(id);
      erase_if_dead(&node);
      if (!node.is_erased()) added_.push_back(&node);
    }
    std::erase_if(erased_, [&](const Node* node) { return node->id() >= first_new_node_; });
    inherit_origins(added_, erased_);
    if (!root.is_erased()) revisit(root);
    record_changes();
  }

  void replace(Value& from, Value& to) {
    if (&from == &to) return;
    const Node* old = from.producer();
    if (Node* producer = to.producer(); producer && producer->id() >= first_new_node_) {
      keep_known_lengths(from.type(), to.fact.type);
    } else if (producer && old && producer->is(old->op())) {
      producer->add_origins(old->origins);
    }
    const bool both_known = from.known() && to.known();
    revisit_users(from, !both_known && !(from.fact == to.fact));
    graph_.replace(&from, &to);
    if (from.is_constant()) from.fact.known = {};
  }

  void erase_if_dead(Node* node) {
    if (node != nullptr && !node->is_erased() && is_dead(*node)) erase(*node);
  }

  /// Erases the node, and all that only it kept alive.
  void erase(Node& first) {
    freed_.clear();
    const auto erase_one = [&](Node& node) {
      freed_.insert(freed_.end(), node.inputs().begin(), node.inputs().end());
      if (node.id() < first_new_node_) run_.statistics().nodes_removed += size_with_regions(node);
      erased_.push_back(&node);
      graph_.erase(node);
    };
    erase_one(first);
    while (!freed_.empty()) {
      const Value* value = freed_.back();
      freed_.pop_back();
      Node* producer = value->producer();
      if (producer == nullptr || producer->is_erased()) continue;
      if (Node* user = value->only_user()) revisit(*user);
      if (value->uses().empty() && is_dead(*producer)) erase_one(*producer);
    }
  }

  void record_changes() {
    PassStatistics& statistics = run_.statistics();
    for (const Node* node : added_) statistics.nodes_added += size_with_regions(*node);
    for (int id = first_new_value_; id < graph_.value_capacity(); ++id) {
      Value& value = graph_.value_at(id);
      if (!value.is_constant() || !value.known()) continue;
      if (value.uses().empty()) value.fact.known = {};
      if (value.known()) statistics.constant_bytes += static_cast<int64_t>(value.known()->byte_size());
    }
  }

  static int64_t size_with_regions(const Node& node) {
    int64_t size = 1;
    for (const auto& region : node.regions) size += region->total_node_count();
    return size;
  }

  Graph& graph_;
  Run& run_;
  Patch patch_;
  bool makes_symbols_, has_made_symbols_ = false;
  std::vector<Marks> marks_;
  std::deque<Node*> touched_;
  // Of the rewrite at hand.
  int first_new_node_ = 0, first_new_value_ = 0;
  std::vector<Node*> added_, erased_;
  Values freed_;
};

}  // namespace

bool is_dead(const Node& node) {
  // The outputs of a wide Split tend to die in order, so the last one usually settles it.
  if (!node.outputs().empty() && !node.outputs().back()->uses().empty()) return false;
  return std::ranges::all_of(node.outputs(), [](const Value* output) { return output->uses().empty(); }) &&
         !node.contains(Trait::effect);
}

int64_t apply_passes(Graph& graph, std::span<const Pass> passes, int64_t max_rewrites, PassReport* report) {
  if (passes.empty()) return 0;
  Run run(graph, passes, max_rewrites, report);
  Driver(graph, run, /*makes_symbols=*/report != nullptr).rewrite();
  run.turn_to(0);
  return run.rewrites();
}

int64_t apply_rules(Graph& graph, std::span<const Rule> rules) {
  const Pass pass{.rules = rules};
  return apply_passes(graph, {&pass, 1});
}

}  // namespace assay
