#include "passes/counting.h"

#include "core/ops/ops.h"

namespace assay {
namespace {

constexpr int kMaxSteps = 12;

bool is_index_type(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

/// A length, or a number so small that a few of them and an iteration do not overflow an i32.
bool is_modest(Dim number) {
  constexpr int64_t kModest = int64_t{1} << 26;
  return number.is_symbolic() || (number.is_known() && number.value() > -kModest && number.value() < kModest);
}

}  // namespace

Value* bare_number(Value* value) {
  for (const Node* node = value->producer(); node != nullptr; node = value->producer()) {
    const bool keeps_numbers = node->is(op::kCast) && is_index_type(node->input(0)->dtype()) &&
                               (value->dtype() == DType::i64 ||
                                (value->dtype() == DType::i32 && node->input(0)->producer_if(op::kListLength)));
    if (!keeps_numbers && !node->op().has(Trait::view)) break;
    value = node->input(0);
  }
  return value;
}

bool same_number(Value* a, Value* b) {
  return provably_equal(a->fact.element(), b->fact.element()) || bare_number(a) == bare_number(b);
}

std::optional<IterationIndex> iteration_index(const Value* value) {
  IterationIndex index;  // Of the first value, in terms of the one that the walk has reached.
  for (int step = 0; step < kMaxSteps && is_index_type(value->dtype()); ++step) {
    if (value == value->graph().inputs()[0]) return index;
    const Node* node = value->producer();
    if (node == nullptr) break;
    if (node->is(op::kCast) || node->op().has(Trait::view)) {
      value = node->input(0);
      continue;
    }
    if (!node->is(op::kAdd) && !node->is(op::kSub)) break;
    const int fixed = is_modest(node->input(1)->fact.element()) ? 1 : 0;
    const Dim term = node->input(fixed)->fact.element();
    if (!is_modest(term)) break;
    const bool subtracts_term = node->is(op::kSub) && fixed == 1;
    index.offset = index.descends != subtracts_term ? index.offset - term : index.offset + term;
    index.descends ^= node->is(op::kSub) && fixed == 0;
    value = node->input(1 - fixed);
  }
  return std::nullopt;
}

}  // namespace assay
