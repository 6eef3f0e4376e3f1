#include "passes/loop_edit.h"

#include "core/limits.h"
#include "core/ops/ops.h"

namespace assay {

Value* outer_value(const Node& node, const Value& argument) { return node.input(argument.position() + 1); }

bool is_invariant(const Node& loop, const Value& inner) {
  return inner.is_constant() || (inner.is_input() && inner.position() >= LoopLayout(loop).invariant_input(0));
}

bool surely_runs(const Node& loop) {
  return loop.input(1)->fact.element().is(1) && (loop.input(0)->fact.element() - 1).is_non_negative();
}

bool may_not_end(const Node& loop) {
  const Dim trips = loop.input(0)->fact.element();
  return trips.is_known() && trips.value() > limits::kLoopTrips;
}

Value* value_outside(const Node& loop, const Value& invariant, Builder& builder) {
  return invariant.is_constant() ? builder.graph().add_copy(invariant) : outer_value(loop, invariant);
}

LoopEdit::LoopEdit(const Node& loop, Patch& patch)
    : trip_count(loop.input(0)), condition(loop.input(1)), loop_(loop), patch_(patch) {
  const Graph& original = *loop.regions[0];
  builder_.origins = loop.origins;
  copies_.resize(original.value_capacity());
  for (const Value* input : original.inputs()) {
    copies_[input->id()] = body_->add_input(input->fact);
    copies_[input->id()]->names = input->names;
  }
  std::vector<Node*> added;
  outputs_ = body_->inline_graph(original, body_->inputs(), &added);
  const std::vector<Node*> nodes = original.nodes();
  for (size_t n = 0; n < nodes.size(); ++n) {
    for (const Value* output : nodes[n]->outputs()) copies_[output->id()] = added[n]->output(output->position());
    for (size_t i = 0; i < nodes[n]->inputs().size(); ++i) copies_[nodes[n]->input(i)->id()] = added[n]->input(i);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) copies_[original.outputs()[i]->id()] = outputs_[i];
  results_.resize(outputs_.size());

  const LoopLayout layout(loop);
  const auto operand = [&](int position) { return Operand{loop.input(position + 1), body_->inputs()[position]}; };
  for (int i = 0; i < layout.carried; ++i) {
    const Operand first = operand(layout.carried_input(i));
    carried_.push_back({first.outer, first.argument, layout.carried_output(i)});
  }
  for (int i = 0; i < layout.sliced; ++i) sliced_.push_back(operand(layout.slice_input(i)));
  for (int i = 0; i < layout.invariant; ++i) invariant_.push_back(operand(layout.invariant_input(i)));
  for (int i = 0; i < layout.scans; ++i) scans_.push_back({layout.scan_output(i)});
}

void LoopEdit::replace(const Value* original, Value* inner) { replacements_.emplace_back(copy_of(original), inner); }

Value* LoopEdit::add_invariant(Value* outer) {
  if (outer->is_constant()) return body_->add_constant(*outer->known());
  return invariant_.emplace_back(Operand{outer, body_->add_input(outer->fact)}).argument;
}

Value* LoopEdit::add_sliced(Value* outer) {
  return sliced_.emplace_back(Operand{outer, body_->add_input(slice_type(outer->type()))}).argument;
}

void LoopEdit::drop_carried(int index, Value* result) {
  carried_[index].argument = nullptr;
  results_[carried_[index].output] = result;
}

void LoopEdit::set_carried(int index, Value* initial, Value* argument, Value* next) {
  carried_[index] = {initial, argument, carried_[index].output};
  outputs_[carried_[index].output] = next;
}

void LoopEdit::set_body_condition(Value* inner) { outputs_[0] = inner; }

int LoopEdit::add_output(Value* inner) {
  outputs_.push_back(inner);
  return static_cast<int>(outputs_.size()) - 1;
}

int LoopEdit::add_carried(Value* initial, Value* argument, Value* next) {
  return carried_.emplace_back(CarriedSlot{initial, argument, add_output(next)}).output;
}

int LoopEdit::add_scan(Value* step) { return scans_.emplace_back(ScanSlot{add_output(step)}).output; }

Outcome LoopEdit::finish() {
  std::erase_if(carried_, [](const CarriedSlot& slot) { return slot.argument == nullptr; });
  std::erase_if(scans_, [](const ScanSlot& slot) { return slot.is_dropped; });
  std::vector<int> kept = {0};
  for (const CarriedSlot& slot : carried_) kept.push_back(slot.output);
  for (const ScanSlot& slot : scans_) kept.push_back(slot.output);
  Values outputs;
  for (const int position : kept) outputs.push_back(outputs_[position]);
  body_->set_outputs(std::move(outputs));
  for (const auto& [from, to] : replacements_) body_->replace(from, to);
  body_->erase_dead_nodes();

  // The inputs must stand in the order of the layout, so the body is copied once more.
  Regions regions;
  Graph& body = *regions.emplace_back(std::make_unique<Graph>());
  Values operands = {trip_count}, arguments(body_->inputs().size());
  const auto add_operand = [&](Value* outer, const Value* argument) {
    operands.push_back(outer);
    (arguments[argument->position()] = body.add_input(argument->fact))->names = argument->names;
  };
  const auto is_unused = [](const Operand& operand) { return operand.argument->uses().empty(); };
  std::erase_if(sliced_, is_unused);
  std::erase_if(invariant_, is_unused);
  add_operand(condition, iteration());
  for (const CarriedSlot& slot : carried_) add_operand(slot.initial, slot.argument);
  for (const Operand& operand : sliced_) add_operand(operand.outer, operand.argument);
  for (const Operand& operand : invariant_) add_operand(operand.outer, operand.argument);
  body.set_outputs(body.inline_graph(*body_, arguments));
  body.reinfer_all(/*tolerant=*/true);

  const Attributes attrs = {{"carried", carried_.size()}, {"sliced", sliced_.size()}};
  const Node* loop = patch_.add_node(op::kLoop, std::move(operands), attrs, std::move(regions));
  results_.resize(outputs_.size());
  for (size_t i = 1; i < kept.size(); ++i) results_[kept[i]] = loop->output(i - 1);
  return patch_.replace(loop_, Values(results_.begin() + 1, results_.begin() + 1 + std::ssize(loop_.outputs())));
}

}  // namespace assay
