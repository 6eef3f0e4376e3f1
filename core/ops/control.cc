// Loop, If and Check. The first two have no kernel: the runtime runs their regions.
#include <algorithm>

#include "core/control_flow.h"
#include "core/ops/ops.h"
#include "core/scoped_value.h"
#include "core/signature.h"

namespace assay {
namespace {

void require_scalar(const Inference& node, int i, DType dtype) {
  if (node.input(i).type.is_list) fail("{} must be a tensor", node.describe(i));
  node.require_dtype(i, dtype);
  node.require_rank(i, 0);
}

// Tells a region what is known of its inputs.
void infer_region(Graph& region, const std::vector<Fact>& facts) {
  if (region.inputs().size() != facts.size()) {
    fail("a region has {} inputs, but is given {}", region.inputs().size(), facts.size());
  }
  bool changed = false;
  for (size_t i = 0; i < facts.size(); ++i) {
    Fact& fact = region.inputs()[i]->fact;
    if (fact.dtype() != facts[i].dtype() || fact.type.is_list != facts[i].type.is_list) {
      fail("input {} of a region has the type {}, but is given {}", i, fact.type, facts[i].type);
    }
    if (fact == facts[i]) continue;
    fact = facts[i];
    changed = true;
  }
  if (changed) region.reinfer_all(/*tolerant=*/true);
}

// True while a body is inferred again because its carried shapes have widened. The loops inside it then go on from the
// shapes that they had reached: starting afresh would double the work with each level of nesting.
thread_local bool is_widening = false;

// Widens the carried inputs among `facts` until they cover what the body makes of them.
void settle_carried(Graph& body, const LoopLayout& layout, std::vector<Fact>& facts) {
  const ScopedValue restored(is_widening, is_widening);
  for (int i = 0; is_widening && i < layout.carried; ++i) {
    widen_carried(facts[layout.carried_input(i)].type, body.inputs()[layout.carried_input(i)]->type());
  }
  for (bool widened = true; widened; is_widening = true) {
    infer_region(body, facts);
    widened = false;
    for (int i = 0; i < layout.carried; ++i) {
      widened |= widen_carried(facts[layout.carried_input(i)].type, body.outputs()[layout.carried_output(i)]->type());
    }
  }
}

// The number of iterations, as far as it is known.
Dim count_trips(const Inference& node, const Graph& body) {
  const Dim trips = node.input(0).element(), first = node.input(1).element();
  if (first.is(0) || (trips.is_known() && trips.value() <= 0)) return 0;
  const bool counted = first.is(1) && body.outputs()[0]->fact.element().is(1);
  return counted && trips.is_non_negative() && !trips.is(INT64_MAX) ? trips : Dim::unknown();
}

Type scan_type(const Type& step, Dim trips) {
  if (step.is_list) fail("a loop cannot stack the list {}", step);
  Type stacked = step;
  if (!step.shape.has_rank()) return stacked;
  stacked.shape.dims().insert(stacked.shape.dims().begin(), trips);
  return stacked;
}

void infer_loop(Inference& node) {
  if (node.regions.size() != 1) fail("a Loop has one region");
  Graph& body = *node.regions[0];
  const LoopLayout layout(node.attrs, body);
  require_scalar(node, 0, DType::i64);
  require_scalar(node, 1, DType::boolean);
  if (node.input_count() != std::ssize(body.inputs()) + 1) {
    fail("the body has {} inputs, but the loop gives it {}", body.inputs().size(), node.input_count() - 1);
  }

  std::vector<Fact> facts = {Type{DType::i64, Shape::scalar()}};
  for (int i = 2; i < node.input_count(); ++i) facts.push_back(node.input(i));
  for (int i = 0; i < layout.carried; ++i) facts[layout.carried_input(i)] = Type(facts[layout.carried_input(i)].type);
  for (int i = 0; i < layout.sliced; ++i) facts[layout.slice_input(i)] = slice_type(facts[layout.slice_input(i)].type);
  settle_carried(body, layout, facts);
  const Type& condition = body.outputs()[0]->type();
  if (condition.dtype != DType::boolean || condition.is_list || !condition.shape.accepts({})) {
    fail("the body's condition must be a boolean scalar, not {}", condition);
  }

  const Dim trips = count_trips(node, body);
  for (int i = 0; i < layout.carried; ++i) node.add_output(facts[layout.carried_input(i)].type);
  for (int i = 0; i < layout.scans; ++i)
    node.add_output(scan_type(body.outputs()[layout.scan_output(i)]->type(), trips));
}

void infer_if(Inference& node) {
  if (node.regions.size() != 2) fail("an If has two regions");
  require_scalar(node, 0, DType::boolean);
  std::vector<Fact> facts;
  for (int i = 1; i < node.input_count(); ++i) facts.push_back(node.input(i));
  for (const auto& region : node.regions) infer_region(*region, facts);

  const Values &on_true = node.regions[0]->outputs(), &on_false = node.regions[1]->outputs();
  if (on_true.size() != on_false.size()) fail("the branches have {} and {} outputs", on_true.size(), on_false.size());
  const Dim taken = node.input(0).element();
  for (size_t i = 0; i < on_true.size(); ++i) {
    const Type &a = on_true[i]->type(), &b = on_false[i]->type();
    if (a.dtype != b.dtype || a.is_list != b.is_list) fail("the branches give {} and {} for output {}", a, b, i);
    if (taken.is_known()) {
      node.add_output(taken.is(0) ? b : a);
    } else {
      node.add_output({a.dtype, generalize(a.shape, b.shape), a.is_list});
    }
  }
}

Kernel prepare_check(const Signature& signature) {
  return [message = std::string(signature.attrs.text("message", "a check failed"))](Inputs inputs, Outputs) {
    const auto* holds = inputs[0]->data<uint8_t>();
    if (std::count(holds, holds + inputs[0]->size(), 0) > 0) fail("{}", message);
  };
}

}  // namespace

constinit const OpDef op::kLoop{
    .name = "Loop", .inputs = "trip_count condition values...", .attributes = "carried sliced", .infer = infer_loop};

constinit const OpDef op::kIf{.name = "If", .inputs = "condition values...", .infer = infer_if};

constinit const OpDef op::kCheck{
    .name = "Check",
    .inputs = "cond",
    .attributes = "message",
    .traits = Trait::effect,
    .infer = [](Inference& node) { node.require_dtype(0, DType::boolean); },
    .prepare = prepare_check,
};

}  // namespace assay
