#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/builder.h"

namespace assay {

enum class Numerics : uint8_t {
  bit_exact,
  /// May change rounding, and with it a zero's sign or an overflow point. Never drops an operand or cancels terms.
  rounds_differently,
};

/// Whether a rule rewrote its node; if not, why not.
struct [[nodiscard]] Outcome {
  bool applied = false;
  std::string_view reason;
};
inline Outcome declined(std::string_view reason) { return {false, reason}; }

/// A rewrite in the making. A rule reads the graph, adds nodes here and names the replacements; it changes nothing
/// else. On success the driver checks types and shapes, moves names, gives the new nodes the origins of those that
/// they replace, erases what is dead and revisits the neighbours. If the rule declines, the added nodes are erased.
class Patch : public Builder {
 public:
  using Builder::Builder;

  /// May be called for several values, which need not belong to the rule's node.
  Outcome replace(Value* from, Value* to) {
    replacements.emplace_back(from, to);
    return {true};
  }
  /// Replaces every output; null will do for an unused one. The node is erased even if it has an effect.
  Outcome replace(const Node& node, const Values& to) {
    for (size_t i = 0; i < to.size(); ++i) {
      if (to[i] != nullptr) replacements.emplace_back(node.output(i), to[i]);
    }
    replaced_node = &node;
    return {true};
  }

  /// A `T` that lasts while the driver works on this graph, for a rule that needs a table.
  template <class T>
  T& state() {
    static constexpr char kKey = 0;
    for (const auto& [key, object] : states_) {
      if (key == &kKey) return *static_cast<T*>(object.get());
    }
    return *static_cast<T*>(states_.emplace_back(&kKey, std::make_shared<T>()).second.get());
  }

  std::vector<std::pair<Value*, Value*>> replacements;
  const Node* replaced_node = nullptr;

 private:
  std::vector<std::pair<const char*, std::shared_ptr<void>>> states_;
};

struct Rule {
  std::string_view name;
  const OpDef* root = nullptr;  ///< The op that the rule looks at; null for all.
  Numerics numerics = Numerics::bit_exact;
  Outcome (*apply)(const Node&, Patch&) = nullptr;
};

/// Applies the rules, earlier ones first, until none applies, in regions too. Returns the number of rewrites.
/// A rule that throws Error has declined: the node is at fault, and fails if a run reaches it.
/// Cost is linear in the graph. Fails, naming the rule, if they do not converge.
int64_t apply_rules(Graph& graph, std::span<const Rule> rules);

}  // namespace assay
