// Constants, variables, calls, control flow and checks.
#include "formats/tensorflow/importer.h"
#include "formats/tensorflow/regions.h"

namespace assay::tf {
namespace {

Data constant(const Call& c) {
  if (c.attrs.strings("value")) return {Datum(c.node)};
  const StoredTensor stored = parse_stored_tensor(c.attrs.tensor("value"), c.importer.graph().owner);
  const Tensor& elements = stored.elements;
  if (const DType declared = c.attrs.dtype("dtype", elements.dtype()); declared != elements.dtype()) {
    fail("the attribute dtype is {}, but the value has the type {}", declared, elements.dtype());
  }
  if (const Tensor whole = stored.expanded()) return {c.b.constant(whole)};
  Value* last = c.b.constant(elements.row(elements.size() - 1));
  if (elements.size() == 1) return {c.add(op::kBroadcast, {last, c.b.i64s(stored.dims)})};
  Value* rest = c.add(op::kBroadcast, {last, c.b.i64s({element_count(stored.dims) - elements.size()})});
  return {c.b.reshape(c.b.concat({c.b.constant(elements), rest}, 0), stored.dims)};
}

// Those that are inputs of the model never get here.
Data placeholder(const Call& c) {
  fail("the placeholder, of type {}, is not among the signature's inputs; --input can add it", c.attrs.dtype("dtype"));
}

Data handle(const Call& c) { return {Datum(c.node)}; }
Data nothing(const Call&) { return {}; }
Data pass_all_on(const Call& c) { return c.inputs; }
Data reference_variable(const Call& c) { return {c.b.constant(c.importer.variable(c.node))}; }

Data call_function(const Call& c) { return c.invoke(c.b, c.attrs.callee("f"), c.inputs); }

// A scalar is true if it is not zero, and any other tensor if it has elements.
Value* truth_of(Builder& b, Value* condition) {
  const Expr x(b, condition);
  if (x->shape().has_rank(0)) return x.cast(DType::boolean);
  const Expr has_elements = x.shape().reduce(op::kReduceProd, {0}, false) > 0;
  if (x->shape().has_rank()) return has_elements;
  const Expr any = x.cast(DType::boolean).reshape({-1}).reduce(op::kReduceMax, {0}, false);
  return any.where(x.shape().dim(0).equals(0), has_elements);
}

Data choose_function(const Call& c, Value* selector, const std::vector<Callee>& branches) {
  const Data arguments(c.inputs.begin() + 1, c.inputs.end());
  return build_choice(c.b, selector, static_cast<int>(branches.size()),
                      [&](Builder& inner, int side) { return c.invoke(inner, branches[side], arguments); });
}

Data if_function(const Call& c) {
  return choose_function(c, truth_of(c.b, c[0]), {c.attrs.callee("else_branch"), c.attrs.callee("then_branch")});
}

Data case_function(const Call& c) { return choose_function(c, c[0], c.attrs.callees("branches")); }

Data while_function(const Call& c) {
  const Callee condition = c.attrs.callee("cond"), body = c.attrs.callee("body");
  const std::vector<bool> is_invariant = c.importer.passed_through(body);
  if (is_invariant.size() != c.size())
    fail("the body takes {} values, but the loop has {}", is_invariant.size(), c.size());
  const auto test = [&](Builder& b, const Data& state) {
    const Data results = c.importer.invoke(b, condition, state, std::nullopt);
    if (results.size() != 1) fail("the loop's condition gives {} values, not one", results.size());
    return truth_of(b, results[0].require_value("the loop's condition"));
  };
  return build_while(c.b, c.inputs, is_invariant, test,
                     [&](Builder& b, const Data& state) { return c.invoke(b, body, state); });
}

// In TF1's control flow, the structure decides where a value is live; these ops only hand it on.
Data switch_two_ways(const Call& c) { return Data(2, c.datum(0)); }
Data switch_many_ways(const Call& c) { return Data(c.output_count("num_outs"), c.datum(0)); }
Data lone_merge(const Call& c) { return {c.datum(0), c.b.scalar<int32_t>(0)}; }

Data assertion(const Call& c) {
  std::string message = "assertion failed";
  const char* separator = ": ";
  for (const Datum& input : c.inputs) {
    if (!input.is_from("Const")) continue;
    for (const std::string_view text :
         input.definition->attrs.strings("value").value_or(std::vector<std::string_view>())) {
      if (!text.empty()) message += fmt::format("{}{}", std::exchange(separator, " "), text);
    }
  }
  add_check(c, c[0], message);
  return {};
}

Data check_numerics(const Call& c) {
  add_check(c, composite::is_finite(c.b, c[0]),
            fmt::format("{}: the tensor holds NaN or Inf", c.attrs.text("message", "")));
  return {c[0]};
}

Data ensure_shape(const Call& c) {
  const Shape wanted = c.attrs.shape("shape");
  const std::string message = fmt::format("the tensor ({}) must have the shape {}", c[0]->type(), wanted);
  if (!merge(c[0]->shape(), wanted)) fail("{}", message);
  if (wanted.has_rank() && !c[0]->shape().has_rank()) add_check(c, c[0].shape().dim(0).equals(wanted.rank()), message);
  for (int64_t axis = 0; axis < std::ssize(wanted.dims()); ++axis) {
    if (wanted[axis].is_known() && !c[0]->shape()[axis].is_known()) {
      add_check(c, c[0].dim(axis).equals(c.b.i64(wanted[axis].value())), message);
    }
  }
  return {c[0]};
}

constexpr std::string_view kVariable = "dtype shape container shared_name allowed_devices debug_name";
constexpr std::string_view kCall = "f config config_proto executor_type";
constexpr std::string_view kIf = "then_branch else_branch output_shapes";
constexpr std::string_view kWhile = "cond body output_shapes parallel_iterations";
constexpr std::string_view kEnter = "frame_name is_constant parallel_iterations";

constexpr Mapping kOps[] = {
    {"Const", 0, constant, "dtype value"},
    {"Placeholder", 0, placeholder, "dtype shape"},
    {"PlaceholderV2", 0, placeholder, "dtype shape"},
    {"PlaceholderWithDefault", 1, pass_on, "dtype shape"},
    {"Variable", 0, reference_variable, kVariable},
    {"VariableV2", 0, reference_variable, kVariable},
    {"VarHandleOp", 0, handle, kVariable},
    {"ReadVariableOp", 1, [](const Call& c) -> Data { return {c.variable(0)}; }, "dtype"},
    {"DisableCopyOnRead", 1, nothing},

    {"Identity", 1, pass_on},
    {"RefIdentity", 1, pass_on},
    {"IdentityN", kAnyCount, pass_all_on},
    {"Snapshot", 1, pass_on},
    {"DeepCopy", 1, pass_on},
    {"StopGradient", 1, pass_on},
    {"PreventGradient", 1, pass_on, "message"},
    {"GuaranteeConst", 1, pass_on},
    {"NoOp", 0, nothing},
    {"Print", kAnyCount, pass_on, "U message first_n summarize"},
    {"PrintV2", kAnyCount, nothing, "output_stream end"},
    {"Assert", kAnyCount, assertion, "summarize"},
    {"CheckNumerics", 1, check_numerics, "message"},
    {"CheckNumericsV2", 1, check_numerics, "message"},
    {"EnsureShape", 1, ensure_shape, "shape"},

    {"PartitionedCall", kAnyCount, call_function, kCall},
    {"StatefulPartitionedCall", kAnyCount, call_function, kCall},
    {"If", kAnyCount, if_function, kIf},
    {"StatelessIf", kAnyCount, if_function, kIf},
    {"Case", kAnyCount, case_function, "branches output_shapes"},
    {"StatelessCase", kAnyCount, case_function, "branches output_shapes"},
    {"While", kAnyCount, while_function, kWhile},
    {"StatelessWhile", kAnyCount, while_function, kWhile},

    {"Enter", 1, pass_on, kEnter},
    {"RefEnter", 1, pass_on, kEnter},
    {"Exit", 1, pass_on},
    {"RefExit", 1, pass_on},
    {"NextIteration", 1, pass_on},
    {"RefNextIteration", 1, pass_on},
    {"LoopCond", 1, pass_on},
    {"Switch", 2, switch_two_ways, "", "output_false output_true"},
    {"RefSwitch", 2, switch_two_ways, "", "output_false output_true"},
    {"_SwitchN", 2, switch_many_ways, "num_outs"},
    {"Merge", 1, lone_merge, "", "output value_index"},
    {"RefMerge", 1, lone_merge, "", "output value_index"},
};

}  // namespace

Expr Call::variable(size_t i) const {
  if (!datum(i).is_from("VarHandleOp")) fail("input {} must be the handle of a variable", i);
  return expr(b.constant(importer.variable(*datum(i).definition)));
}

std::span<const Mapping> control_ops() { return kOps; }

}  // namespace assay::tf
