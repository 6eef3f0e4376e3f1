// Turns `while i < n` into a trip count, counters into functions of the iteration, and x[i] into a sliced input.
#include <algorithm>
#include <numeric>

#include "passes/counting.h"
#include "passes/loop_edit.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

/// A value of the body plus a constant.
struct Increment {
  Value* base;
  int64_t step;
};

std::optional<Increment> as_increment(const Value* value) {
  const Node* node = value->producer();
  if (node == nullptr || (!node->is(op::kAdd) && !node->is(op::kSub))) return std::nullopt;
  if (value->dtype() != DType::i32 && value->dtype() != DType::i64) return std::nullopt;
  const int fixed = node->is(op::kAdd) && node->input(0)->known() ? 0 : 1;
  const Dim step = node->is(op::kAdd) ? node->input(fixed)->fact.element() : 0 - node->input(fixed)->fact.element();
  Value* base = node->input(1 - fixed);
  if (!step.is_known() || !base->shape().element_count().is(1) || base->shape() != value->shape()) return std::nullopt;
  return Increment{base, step.value()};
}

/// By how much an input of the body grows in each iteration, if that is a constant.
std::optional<int64_t> counter_step(const Node& loop, const Value* argument) {
  if (!argument->is_input() || argument->position() >= LoopLayout(loop).slice_input(0)) return std::nullopt;
  if (argument->position() == 0) return 1;
  const std::optional<Increment> next = as_increment(loop.regions[0]->outputs()[argument->position()]);
  return next && next->base == argument ? std::optional(next->step) : std::nullopt;
}

/// The terms of a chain of Ands, apart from those that are known to hold.
Values conjuncts_of(Value* condition) {
  constexpr int kMaxAnds = 16;
  Values terms, pending = {condition};
  for (int ands = 0; !pending.empty();) {
    Value* term = bare_number(pending.back());
    pending.pop_back();
    if (const Node* both = term->producer_if(op::kAnd); both && ++ands <= kMaxAnds) {
      pending.insert(pending.end(), both->inputs().rbegin(), both->inputs().rend());
    } else if (!is_all(term, 1)) {
      terms.push_back(term);
    }
  }
  return terms;
}

Value* conjunction(Builder& builder, const Values& terms) {
  Value* all = nullptr;
  for (Value* term : terms) all = all ? builder.add(op::kAnd, {all, builder.as_scalar(term)}) : builder.as_scalar(term);
  return all ? all : builder.scalar(true);
}

/// `low < high`, or `low <= high`.
struct Comparison {
  Value *low, *high;
  bool inclusive;
};

std::optional<Comparison> as_comparison(const Value* value) {
  const Node* node = value->producer();
  if (node == nullptr) return std::nullopt;
  const bool inclusive = node->is(op::kLessEqual) || node->is(op::kGreaterEqual);
  if (node->is(op::kLess) || node->is(op::kLessEqual)) return Comparison{node->input(0), node->input(1), inclusive};
  if (node->is(op::kGreater) || inclusive) return Comparison{node->input(1), node->input(0), inclusive};
  return std::nullopt;
}

bool is_tame(const Value* number) {
  constexpr int64_t kFarFromWrapping = int64_t{1} << 30;
  const Dim element = number->fact.element();
  return element.is_symbolic() ||
         (element.is_known() && element.value() > -kFarFromWrapping && element.value() < kFarFromWrapping);
}

/// A term of the body's condition that compares a counter's next value with an invariant.
struct Bound {
  Comparison first;  ///< The same test before the first iteration, on values outside the loop.
  Value* start;      ///< Its counter's side.
};

std::optional<Bound> as_bound(const Node& loop, const Value* term, Patch& patch) {
  const std::optional<Comparison> test = as_comparison(term);
  if (!test) return std::nullopt;
  const bool rises = is_invariant(loop, *test->high);
  const Value* limit = rises ? test->high : test->low;
  const std::optional<Increment> next = as_increment(rises ? test->low : test->high);
  if (!is_invariant(loop, *limit) || !next || next->step != (rises ? 1 : -1)) return std::nullopt;
  if (counter_step(loop, next->base) != next->step) return std::nullopt;
  Value* start = next->base->position() == 0 ? patch.i64(0) : outer_value(loop, *next->base);
  Value* end = value_outside(loop, *limit, patch);
  return Bound{{rises ? start : end, rises ? end : start, test->inclusive}, start};
}

/// Whether `high - low` is the number of trips, with no overflow in it or in the counter.
bool is_countable(const Bound& bound) {
  const Comparison& test = bound.first;
  if (test.inclusive && !is_tame(test.low) && !is_tame(test.high)) return false;
  return test.low->dtype() == DType::i32 || (is_tame(test.low) && is_tame(test.high)) ||
         (test.low->fact.element().is(0) && !test.inclusive);
}

Value* as_i64(Builder& builder, Value* number) { return builder.cast(builder.as_scalar(number), DType::i64); }

/// How often the test holds in a row, starting before the first iteration; negative for never.
Value* count_of(Builder& builder, const Comparison& test) {
  Value* count = as_i64(builder, test.high);
  if (!test.low->fact.element().is(0)) count = builder.add(op::kSub, {count, as_i64(builder, test.low)});
  return test.inclusive ? builder.add(op::kAdd, {count, builder.i64(1)}) : count;
}

Value* lesser_count(Builder& builder, Value* trips, Value* count) {
  if (trips->fact.element().is(kUnlimitedTrips) || same_number(trips, count)) return count;
  return builder.add(op::kMin, {trips, count});
}

Outcome count_trips(const Node& loop, Patch& patch) {
  Values entry_terms = conjuncts_of(loop.input(1)), other_terms;
  Value* trips = loop.input(0);
  const Values terms = conjuncts_of(loop.regions[0]->outputs()[0]);
  for (Value* term : terms) {
    const std::optional<Bound> bound = as_bound(loop, term, patch);
    const auto is_same_test = [&](const Value* entry) {
      const std::optional<Comparison> test = as_comparison(entry);
      return test && test->inclusive == bound->first.inclusive && same_number(test->low, bound->first.low) &&
             same_number(test->high, bound->first.high);
    };
    const bool is_tested_first = bound && std::ranges::any_of(conjuncts_of(loop.input(1)), is_same_test);
    if (!bound || !is_countable(*bound) || (!is_tested_first && !is_tame(bound->start))) {
      other_terms.push_back(term);
      continue;
    }
    std::erase_if(entry_terms, is_same_test);
    Value* count = count_of(patch, bound->first);
    const bool may_run_untested = !is_tested_first && !(count->fact.element() - 1).is_non_negative();
    trips = lesser_count(patch, trips, may_run_untested ? patch.add(op::kMax, {count, patch.i64(1)}) : count);
  }
  const bool only_entry_decides =
      other_terms.empty() && !entry_terms.empty() && !(trips == loop.input(0) && may_not_end(loop));
  if (other_terms.size() == terms.size() && !only_entry_decides) return declined("no counter ends the loop");

  LoopEdit edit(loop, patch);
  edit.trip_count = trips;
  edit.condition = conjunction(patch, entry_terms);
  if (only_entry_decides) {
    edit.trip_count = patch.add(op::kSelect, {edit.condition, trips, patch.i64(0)});
    edit.condition = patch.scalar(true);
  }
  for (Value*& term : other_terms) term = edit.copy_of(term);
  edit.set_body_condition(conjunction(edit.body(), other_terms));
  return edit.finish();
}

/// `start + step * count`, which wraps just as the repeated sum does.
Value* advanced(Builder& builder, Value* start, int64_t step, Value* count) {
  Value* distance = builder.cast(count, start->dtype());
  if (step == -1) return builder.add(op::kSub, {start, distance});
  if (step != 1) distance = builder.add(op::kMul, {distance, builder.scalar(step, start->dtype())});
  return start->rank() == 0 && is_all(start, 0) ? distance : builder.add(op::kAdd, {start, distance});
}

Outcome derive_counters(const Node& loop, Patch& patch) {
  const Graph& body = *loop.regions[0];
  const LoopLayout layout(loop);
  const bool has_known_end = is_counted(loop) && !may_not_end(loop);
  std::optional<LoopEdit> edit;
  for (int i = 0; i < layout.carried; ++i) {
    const Value* argument = body.inputs()[layout.carried_input(i)];
    const std::optional<int64_t> step = counter_step(loop, argument);
    const bool only_counts =
        argument->uses().size() == 1 && body.outputs()[layout.carried_output(i)]->uses().size() == 1;
    if (!step || (only_counts && !has_known_end)) continue;

    if (!edit) edit.emplace(loop, patch);
    Builder& inner = edit->body();
    Value* start = outer_value(loop, *argument);
    edit->replace(argument, advanced(inner, edit->add_invariant(start), *step, edit->iteration()));
    if (has_known_end) {
      Value* trips = loop.input(0);
      if (!trips->fact.element().is_non_negative()) trips = patch.add(op::kMax, {trips, patch.i64(0)});
      edit->drop_carried(i, advanced(patch, start, *step, trips));
    } else {
      // Only the loop knows where it stopped, so a counter that nothing else reads stays.
      Value* own = inner.graph().add_input(argument->type());
      edit->set_carried(i, start, own, inner.add(op::kAdd, {own, inner.scalar(*step, own->dtype())}));
    }
  }
  return edit ? edit->finish() : declined("no counter is read");
}

/// The positions of `axis` that a Gather reads, in the order of the iterations; null if that is not a plain run.
/// Reading past their end is an error at the same iteration either way.
Value* positions_read(const Node& loop, const Node& gather, int axis, Value* data, Patch& patch) {
  const std::optional<IterationIndex> index = iteration_index(gather.input(1));
  if (!index) return nullptr;
  if (!index->descends) {
    if (!index->offset.is_known() || index->offset.value() < 0) return nullptr;
    return index->offset.is(0) ? data : patch.slice(data, axis, index->offset.value(), kUnlimitedTrips);
  }
  const Dim length = data->shape()[axis];
  const bool may_wrap = !gather.attrs.flag("strict") && !(length - loop.input(0)->fact.element()).is_non_negative();
  return provably_equal(index->offset + 1, length) && !may_wrap ? patch.reverse(data, {axis}) : nullptr;
}

Outcome slice_inputs(const Node& loop, Patch& patch) {
  std::optional<LoopEdit> edit;
  for (const Node* node : loop.regions[0]->nodes()) {
    if (!node->is(op::kGather) || !is_invariant(loop, *node->input(0)) || node->output()->uses().empty()) continue;
    const Shape &shape = node->input(0)->shape(), &index = node->input(1)->shape();
    const bool keeps_axis = index == Shape::of({1});
    if (!shape.has_rank() || (!index.has_rank(0) && !keeps_axis) || node->attrs.integer("batch_dims", 0) != 0) continue;
    const int axis = normalize_axis(node->attrs.integer("axis", 0), shape.rank());
    Value* rows = positions_read(loop, *node, axis, value_outside(loop, *node->input(0), patch), patch);
    if (rows == nullptr) continue;

    Dims order(shape.rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    if (!edit) edit.emplace(loop, patch);
    Value* slice = edit->add_sliced(patch.transpose(rows, order));
    edit->replace(node->output(), keeps_axis ? edit->body().unsqueeze(slice, {axis}) : slice);
  }
  return edit ? edit->finish() : declined("no invariant is read by the iteration");
}

constexpr Rule kRules[] = {
    rules::exact("count-trips", op::kLoop, count_trips),
    rules::exact("derive-counters", op::kLoop, derive_counters),
    rules::exact("slice-inputs", op::kLoop, slice_inputs),
};

}  // namespace

constinit rules::List rules::kCountLoops = kRules;

}  // namespace assay
