#include "formats/onnx/activations.h"
#include "formats/onnx/lowering.h"

namespace assay::onnx {
namespace {

struct Cell {
  const char* name;
  size_t activations;  ///< For one direction.
  int states;
};
constexpr Cell kRnn{"rnn", 1, 1}, kGru{"gru", 2, 1}, kLstm{"lstm", 3, 2};
constexpr int kFirstStateInput = 5, kPeepholeInput = 7;

/// For each direction, in the core's notation. Empty if the node leaves them at their defaults.
std::vector<std::string> activations_of(Call& call, const Cell& cell, size_t directions) {
  const Texts names = call.texts("activations");
  const std::vector<float> parameters[] = {call.reals("activation_alpha"), call.reals("activation_beta")};
  if (names.empty()) return {};
  if (names.size() < cell.activations * directions) fail("there are too few activations");

  std::vector<std::string> lists(directions);
  size_t taken[2] = {};  // An activation takes an alpha or a beta from the list only if it has one.
  for (size_t i = 0; i < cell.activations * directions; ++i) {
    const Activation& activation = activation_named(names[i]);
    std::string& list = lists[i / cell.activations];
    list.append(list.empty() ? "" : ",").append(activation.name);
    for (int k = 0; k < activation.parameter_count; ++k) {
      const float value = taken[k] < parameters[k].size() ? parameters[k][taken[k]++] : activation.defaults[k];
      list += fmt::format(":{}", double{value});
    }
  }
  return lists;
}

Attributes cell_attributes(Call& call, const Cell& cell) {
  Attributes attrs = {{"cell", cell.name}};
  if (call.has("clip")) attrs.set({"clip", call.real("clip")});
  if (&cell == &kGru && call.flag("linear_before_reset")) attrs.set({"linear_before_reset", true});
  if (&cell == &kLstm && call.flag("input_forget")) attrs.set({"couple_input_forget", true});
  return attrs;
}

/// The inputs of the core op for one direction, given x[T, B, I].
Values direction_inputs(Call& call, const Cell& cell, Expr x, int64_t direction, int64_t state_axis) {
  Builder& b = call.b;
  const auto own = [&](int position, int64_t axis = 0) { return gather(call.input(position), b.i64(direction), axis); };
  const Expr r = own(2);
  if (call.has("hidden_size") && provably_different(r->shape()[1], call.integer("hidden_size"))) {
    fail("hidden_size does not fit the recurrent weights, {}", r->type());
  }
  Values inputs = {x, own(1), r};
  inputs.push_back(call.has_input(3) ? own(3) : filled(b, join_dims(b, {r.dim(0) * 2}), 0, x->dtype()));
  inputs.push_back(call.has_input(4) ? call.input(4) : x.dim(0).apply(op::kBroadcast, {b.dims_of(x, {1})}));
  for (int position = kFirstStateInput; position < kFirstStateInput + cell.states; ++position) {
    inputs.push_back(call.has_input(position) ? own(position, state_axis)
                                              : filled(b, join_dims(b, {x.dim(1), r.dim(1)}), 0, x->dtype()));
  }
  if (&cell == &kLstm && call.has_input(kPeepholeInput)) inputs.push_back(own(kPeepholeInput));
  return inputs;
}

template <const Cell& kCell>
Values import_recurrent(Call& call) {
  Builder& b = call.b;
  const std::string_view direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  if (provably_different(call.input(1)->shape()[0], directions)) fail("the weights do not fit a {} layer", direction);
  const bool batch_first = call.flag("layout");
  const int64_t state_axis = batch_first ? 1 : 0;
  const Expr x = batch_first ? call.input(0).transpose({1, 0, 2}) : call.input(0);
  const std::vector<std::string> activations = activations_of(call, kCell, directions);

  std::vector<Values> parts(1 + kCell.states);
  for (int d = 0; d < directions; ++d) {
    Attributes attrs = cell_attributes(call, kCell);
    if (d == 1 || direction == "reverse") attrs.set({"reverse", true});
    if (!activations.empty()) attrs.set({"activations", activations[d]});
    const Node* layer = b.add_node(op::kRecurrent, direction_inputs(call, kCell, x, d, state_axis), attrs);
    for (size_t i = 0; i < parts.size(); ++i)
      parts[i].push_back(b.unsqueeze(layer->output(i), {i == 0 ? 1 : state_axis}));
  }
  Values results;
  for (const Values& part : parts) results.push_back(b.concat(part, results.empty() ? 1 : state_axis));
  if (batch_first) results[0] = b.transpose(results[0], {2, 0, 1, 3});
  return results;
}

constexpr Import kImports[] = {
    custom("GRU", import_recurrent<kGru>),
    custom("LSTM", import_recurrent<kLstm>),
    custom("RNN", import_recurrent<kRnn>),
};

}  // namespace

constinit const ImportTable kRecurrentImports = kImports;

}  // namespace assay::onnx
