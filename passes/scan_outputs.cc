// A list or buffer that a loop only fills, one element per iteration, becomes a scan output.
#include "passes/counting.h"
#include "passes/list_facts.h"
#include "passes/loop_edit.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

/// The rows that were written, followed by zeros for the slots that were not.
Value* with_unset_rows(Builder& builder, Value* rows, Value* length, bool may_grow) {
  length = builder.cast(builder.reshape(length, {1}), DType::i64);
  Value* unset = builder.add(op::kSub, {length, builder.dims_of(rows, {0})});
  if (may_grow) {
    unset = builder.add(op::kMax, {unset, builder.i64(0)});
  } else {
    builder.add_node(op::kCheck, {builder.add(op::kGreaterEqual, {unset, builder.i64(0)})},
                     {{"message", "the loop writes outside its list"}});
  }
  return append_zero_rows(builder, rows, unset);
}

Outcome scan_list(const Node& loop, int carried, Patch& patch) {
  const Node* write = only_write(loop, carried);
  const Node* reserve = loop.input(2 + carried)->producer_if(op::kListReserve);
  const std::optional<Filling> filling = write && reserve ? filling_of(loop, *write, *reserve) : std::nullopt;
  if (!filling) return declined("the loop does not fill a new list in order");
  const Value* element = written_element(*write);
  // With no trips, only a static shape tells what the unset slots hold.
  if (*filling == Filling::part ? !element->type().is_static() : !is_uniform(element->shape())) {
    return declined("the elements may differ in shape");
  }

  LoopEdit edit(loop, patch);
  edit.drop_carried(carried);
  const int scan = edit.add_scan(edit.copy_of(element));
  (void)edit.finish();
  Value* rows = edit.result(scan);
  if (*filling == Filling::backwards) rows = patch.reverse(rows, {0});
  if (*filling == Filling::part) rows = with_unset_rows(patch, rows, reserve->input(0), write->attrs.flag("grow"));
  return patch.replace(loop.output(carried), patch.add(op::kListUnstack, {rows}));
}

/// Keras keeps the last step of a recurrent layer by writing each to slot 0.
Outcome carry_only_slot(const Node& loop, int carried, Patch& patch) {
  const Node* write = only_write(loop, carried);
  const Node* reserve = loop.input(2 + carried)->producer_if(op::kListReserve);
  if (!write || !reserve || !write->is(op::kListSet) || !is_all(write->input(1), 0) || !is_all(reserve->input(0), 1)) {
    return declined("the loop does not overwrite a list of one");
  }
  const Type& type = write->input(2)->type();
  if (!type.is_static()) return declined("the shape of the unset slot is not known");

  LoopEdit edit(loop, patch);
  Value* zeros = patch.add(op::kBroadcast, {patch.scalar(0, type.dtype), patch.i64s(type.shape.static_dims())});
  edit.drop_carried(carried);
  const int last = edit.add_carried(zeros, edit.body().graph().add_input(type), edit.copy_of(write->input(2)));
  (void)edit.finish();
  return patch.replace(loop.output(carried), patch.add(op::kListUnstack, {patch.unsqueeze(edit.result(last), {0})}));
}

/// Formats with no lists write each step into a carried tensor, which copies all of it every time.
Outcome scatter_after_loop(const Node& loop, int carried, Patch& patch) {
  const Node* write = only_write(loop, carried);
  if (!write || !write->is(op::kScatterNDUpdate) || !write->input(1)->shape().element_count().is(1) ||
      !iteration_index(write->input(1)) || !write->input(2)->type().is_static()) {
    return declined("the loop does not write one row of static shape per iteration");
  }
  LoopEdit edit(loop, patch);
  edit.drop_carried(carried);
  const int indices = edit.add_scan(edit.copy_of(write->input(1))), rows = edit.add_scan(edit.copy_of(write->input(2)));
  (void)edit.finish();
  patch.origins = write->origins;
  const Values inputs = {loop.input(2 + carried), edit.result(indices), edit.result(rows)};
  return patch.replace(loop.output(carried), patch.add(op::kScatterNDUpdate, inputs, write->attrs));
}

/// OpenVINO gives such a tensor its shape by broadcasting it in every iteration; only the first does anything.
Outcome broadcast_before_loop(const Node& loop, int carried, Patch& patch) {
  const Value* argument = loop.regions[0]->inputs()[1 + carried];
  const Node* broadcast = argument->only_user();
  if (!broadcast || !broadcast->is(op::kBroadcast) || !broadcast->input(1)->known() || !surely_runs(loop)) {
    return declined("the value may not be broadcast to a fixed shape");
  }
  const Value *widened = broadcast->output(), *next = loop.regions[0]->outputs()[1 + carried];
  if (!widened->type().is_static() || next->type() != widened->type()) return declined("its shape may change again");

  LoopEdit edit(loop, patch);
  Value* initial = patch.add(op::kBroadcast, {loop.input(2 + carried), patch.i64s(widened->shape().static_dims())});
  Value* own = edit.body().graph().add_input(widened->type());
  edit.replace(widened, own);
  edit.set_carried(carried, initial, own, edit.copy_of(next));
  return edit.finish();
}

constexpr Rule kRules[] = {
    rules::exact("scan-list", op::kLoop, for_any_carried<scan_list>),
    rules::exact("carry-only-slot", op::kLoop, for_any_carried<carry_only_slot>),
    rules::exact("scatter-after-loop", op::kLoop, for_any_carried<scatter_after_loop>),
    rules::exact("broadcast-before-loop", op::kLoop, for_any_carried<broadcast_before_loop>),
};

}  // namespace

constinit rules::List rules::kScanOutputs = kRules;

}  // namespace assay
