#pragma once

#include <memory>
#include <vector>

#include "core/control_flow.h"
#include "passes/rewrite.h"

namespace assay {

/// The value outside a Loop or an If that an input of its region stands for: the initial one if it is carried.
Value* outer_value(const Node& node, const Value& argument);

/// Whether a value of a Loop's body is a constant or an invariant input.
bool is_invariant(const Node& loop, const Value& inner);

/// Such a value as it is outside the Loop, where `builder` adds any constant.
Value* value_outside(const Node& loop, const Value& invariant, Builder& builder);

/// A rule that rewrites the first carried value of a Loop to which `kApply` applies.
template <Outcome (*kApply)(const Node& loop, int carried, Patch&)>
Outcome for_any_carried(const Node& loop, Patch& patch) {
  for (int carried = 0, count = LoopLayout(loop).carried; carried < count; ++carried) {
    if (kApply(loop, carried, patch).applied) return {true};
  }
  return declined("it applies to no carried value");
}

/// Whether a Loop provably has a first iteration.
bool surely_runs(const Node& loop);

/// Whether only its condition can end a Loop within the limit on trips. No rule may take the last result from such a
/// loop: it would be erased, and with it the error of a model that never ends.
bool may_not_end(const Node& loop);

/// A Loop taken apart, with a copy of its body, so that a rule can change the parts without numbering any slot.
class LoopEdit {
 public:
  LoopEdit(const Node& loop, Patch& patch);

  /// Adds nodes to the copy of the body.
  Builder& body() { return builder_; }
  /// The copy of a value of the original body.
  Value* copy_of(const Value* original) const { return copies_[original->id()]; }
  Value* iteration() const { return body_->inputs()[0]; }
  /// Gives the uses and names of a value of the original body to a value of the copy.
  void replace(const Value* original, Value* inner);

  /// A value from outside, as the body sees it: whole, or one position of its first axis per iteration.
  Value* add_invariant(Value* outer);
  Value* add_sliced(Value* outer);

  /// `index` counts the original loop's carried values. The body must no longer use the argument. A result that is
  /// used needs a replacement: `result`, or one that the rule names after `finish`.
  void drop_carried(int index, Value* result = nullptr);
  void drop_scan(int index) { scans_[index].is_dropped = true; }
  void set_carried(int index, Value* initial, Value* argument, Value* next);
  void set_body_condition(Value* condition);

  /// These return a handle for `result`.
  int add_carried(Value* initial, Value* argument, Value* next);
  int add_scan(Value* step);

  /// Adds the new Loop, without the inputs that it no longer uses, and lets the results that stay replace the old ones.
  Outcome finish();
  /// After `finish`, an output that the rule has added.
  Value* result(int handle) const { return results_[handle]; }

  Value* trip_count;
  Value* condition;

 private:
  struct CarriedSlot {
    Value *initial, *argument;
    int output;
  };
  struct ScanSlot {
    int output;
    bool is_dropped = false;
  };
  struct Operand {
    Value *outer, *argument;
  };

  int add_output(Value* inner);

  const Node& loop_;
  Patch& patch_;
  std::unique_ptr<Graph> body_ = std::make_unique<Graph>();
  Builder builder_{*body_};
  Values copies_;
  std::vector<CarriedSlot> carried_;
  std::vector<ScanSlot> scans_;
  std::vector<Operand> sliced_, invariant_;
  Values outputs_;  // Of the body. They are linked only in `finish`.
  std::vector<std::pair<Value*, Value*>> replacements_;
  Values results_;  // Outside, in the order of `outputs_`.
};

}  // namespace assay
