#include "core/builder.h"

#include <algorithm>

#include "core/control_flow.h"
#include "core/limits.h"
#include "core/ops/ops.h"
#include "core/scoped_value.h"

namespace assay {
namespace {

// A loop's body is built again whenever a carried shape widens. The loops inside it then go on from the shapes that
// they had reached: starting afresh would double the work with each level of nesting.
struct LoopMemory {
  void enter(const Values& initial) {
    std::vector<Type> types;
    for (const Value* value : initial) types.push_back(value->type());
    if (types.size() == carried.size()) {
      for (size_t i = 0; i < types.size(); ++i) types[i].shape = generalize(types[i].shape, carried[i].shape);
    }
    carried = std::move(types);
  }

  LoopMemory& next_inner() {
    if (visited == inner.size()) inner.push_back(std::make_unique<LoopMemory>());
    return *inner[visited++];
  }

  std::vector<Type> carried;
  std::vector<std::unique_ptr<LoopMemory>> inner;  // In the order in which the body builds them.
  size_t visited = 0;
};
thread_local LoopMemory* enclosing_loop = nullptr;

}  // namespace

Builder::Builder(Graph& region, Builder& parent)
    : origins(parent.origins), graph_(region), parent_(&parent), depth_(parent.depth_ + 1) {
  if (depth_ > limits::kNesting) fail("control flow is nested more than {} deep", limits::kNesting);
}

Value* Builder::capture(Value* value) {
  if (&value->graph() == &graph_) return value;
  if (parent_ == nullptr) fail("a value is used outside the region that defines it");
  Value* outer = parent_->capture(value);
  Value*& local = local_[outer];
  if (local != nullptr) return local;
  if (outer->is_constant()) {
    local = graph_.add_constant(*outer->known());
    local->is_compressed = outer->is_compressed;
  } else {
    local = graph_.add_input(outer->fact);
    captured_.push_back(outer);
  }
  return local;
}

Node* Builder::add_node(const OpDef& op, Values inputs, Attributes attrs, Regions regions) {
  for (Value*& input : inputs) input = capture(input);
  Node* node = within([&] { return place_of(op, origins); },
                      [&] { return graph_.add_node(op, std::move(inputs), std::move(attrs), std::move(regions)); });
  node->origins = origins;
  return node;
}

Value* Builder::cast(Value* x, DType dtype) { return x->dtype() == dtype ? x : add(op::kCast, {x}, {{"to", dtype}}); }

Value* Builder::reshape(Value* x, const Dims& dims) {
  return x->shape() == Shape(dims) ? x : add(op::kReshape, {x, i64s(dims)});
}

Value* Builder::transpose(Value* x, const Dims& permutation) {
  bool moves_nothing = x->shape().has_rank(static_cast<int>(permutation.size()));
  for (int64_t i = 0; i < std::ssize(permutation); ++i) moves_nothing &= permutation[i] == i;
  return moves_nothing ? x : add(op::kTranspose, {x}, {{"perm", permutation}});
}

Value* Builder::squeeze(Value* x, const Dims& axes) { return axes.empty() ? x : add(op::kSqueeze, {x, i64s(axes)}); }

Value* Builder::unsqueeze(Value* x, const Dims& axes) {
  return axes.empty() ? x : add(op::kUnsqueeze, {x, i64s(axes)});
}

Value* Builder::concat(const Values& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : add(op::kConcat, parts, {{"axis", axis}});
}

Value* Builder::slice(Value* x, int64_t axis, int64_t begin, int64_t end, int64_t step) {
  return add(op::kSlice, {x, i64s({begin}), i64s({end}), i64s({axis}), i64s({step})});
}

Value* Builder::reverse(Value* x, const Dims& axes) {
  if (axes.empty()) return x;
  const auto repeated = [&](int64_t value) { return i64s(Dims(axes.size(), value)); };
  return add(op::kSlice, {x, repeated(-1), repeated(INT64_MIN), i64s(axes), repeated(-1)});
}

Value* Builder::as_scalar(Value* x) { return reshape(x, {}); }

Value* Builder::shape_of(Value* x) {
  return x->type().is_static() ? i64s(x->shape().static_dims()) : add(op::kShapeOf, {x});
}

Value* Builder::dims_of(Value* x, const Dims& axes) {
  Dims lengths;
  for (const int64_t axis : axes) {
    if (const Dim dim = x->shape()[axis]; dim.is_known()) lengths.push_back(dim.value());
  }
  return lengths.size() == axes.size() ? i64s(lengths) : add(op::kGather, {shape_of(x), i64s(axes)});
}

Value* Builder::dim_of(Value* x, int64_t axis) {
  const Dim dim = x->shape()[axis];
  return dim.is_known() ? i64(dim.value()) : add(op::kGather, {shape_of(x), i64(axis)});
}

Values Builder::loop(const LoopInputs& inputs, FunctionRef<LoopResults(Builder&, const LoopArguments&)> body) {
  Values operands = {inputs.trip_count ? cast(as_scalar(inputs.trip_count), DType::i64) : i64(kUnlimitedTrips),
                     inputs.condition ? as_scalar(inputs.condition) : scalar(true)};
  operands.insert(operands.end(), inputs.carried.begin(), inputs.carried.end());
  operands.insert(operands.end(), inputs.sliced.begin(), inputs.sliced.end());
  LoopMemory outermost;
  LoopMemory& memory = enclosing_loop ? enclosing_loop->next_inner() : outermost;
  const ScopedValue inside(enclosing_loop, &memory);
  memory.enter(inputs.carried);
  std::vector<Type>& carried_types = memory.carried;

  while (true) {
    memory.visited = 0;
    Regions regions;
    Graph& region = *regions.emplace_back(std::make_unique<Graph>());
    Builder inner(region, *this);
    LoopArguments arguments{region.add_input(Type{DType::i64, Shape::scalar()})};
    for (const Type& type : carried_types) arguments.carried.push_back(region.add_input(type));
    for (const Value* whole : inputs.sliced) arguments.slices.push_back(region.add_input(slice_type(whole->type())));

    const LoopResults results = body(inner, arguments);
    if (results.carried.size() != carried_types.size()) {
      fail("the loop carries {} values, but its body gives {}", carried_types.size(), results.carried.size());
    }
    bool settled = true;
    for (size_t i = 0; i < carried_types.size(); ++i)
      settled &= !widen_carried(carried_types[i], results.carried[i]->type());
    if (!settled) continue;

    inner.origins = origins;
    Values outputs = {results.condition ? inner.as_scalar(results.condition) : inner.scalar(true)};
    outputs.insert(outputs.end(), results.carried.begin(), results.carried.end());
    outputs.insert(outputs.end(), results.scans.begin(), results.scans.end());
    for (Value*& output : outputs) output = inner.capture(output);
    region.set_outputs(std::move(outputs));
    operands.insert(operands.end(), inner.captured_.begin(), inner.captured_.end());
    const Attributes attrs = {{"carried", inputs.carried.size()}, {"sliced", inputs.sliced.size()}};
    return add_node(op::kLoop, std::move(operands), attrs, std::move(regions))->outputs();
  }
}

Values Builder::branch(Value* condition, FunctionRef<Values(Builder&)> on_true,
                       FunctionRef<Values(Builder&)> on_false) {
  if (const Dim taken = condition->fact.element(); taken.is_known() && condition->dtype() == DType::boolean) {
    const Origins own = origins;
    Values results = taken.is(0) ? on_false(*this) : on_true(*this);
    origins = own;
    return results;
  }
  Regions regions;
  Builder first(*regions.emplace_back(std::make_unique<Graph>()), *this);
  Builder second(*regions.emplace_back(std::make_unique<Graph>()), *this);
  const auto build = [](Builder& builder, FunctionRef<Values(Builder&)> body, Builder& other) {
    Values outputs = body(builder);
    for (Value*& output : outputs) output = builder.capture(output);
    builder.graph_.set_outputs(std::move(outputs));
    for (Value* outer : builder.captured_) other.capture(outer);  // Both regions take the same inputs.
  };
  build(first, on_true, second);
  build(second, on_false, first);

  Values operands = {as_scalar(condition)};
  operands.insert(operands.end(), first.captured_.begin(), first.captured_.end());
  return add_node(op::kIf, std::move(operands), {}, std::move(regions))->outputs();
}

}  // namespace assay
