// RNN, GRU and LSTM, as single cells and over sequences.

#include <algorithm>

#include "formats/openvino/layer_reader.h"

namespace assay::openvino {
namespace {

struct Cell {
  const char* name;
  int states;
  const char* activations;  // The default.
};
constexpr Cell kRnn{"rnn", 1, "tanh"}, kGru{"gru", 1, "sigmoid,tanh"}, kLstm{"lstm", 2, "sigmoid,tanh,tanh"};

std::string activations_of(LayerReader& in, const Cell& cell) {
  in.ignore({"activations_alpha", "activations_beta"});  // None of the three functions has a parameter.
  const std::string given = in.text("activations", "");
  std::string list;
  for (const std::string_view name : split_list(given.empty() ? cell.activations : given.c_str())) {
    const char* op = name == "sigmoid" ? "Sigmoid" : name == "tanh" ? "Tanh" : name == "relu" ? "Relu" : nullptr;
    if (op == nullptr) fail("the activation '{}' is not supported", name);
    list += fmt::format("{}{}", list.empty() ? "" : ",", op);
  }
  return list;
}

Attributes attributes_of(LayerReader& in, const Cell& cell) {
  in.ignore({"hidden_size"});  // The weights show it.
  Attributes attrs = {{"cell", cell.name}, {"activations", activations_of(in, cell)}};
  if (const double clip = in.real("clip", 0); clip > 0) attrs.set({"clip", clip});
  if (&cell == &kGru) attrs.set({"linear_before_reset", in.flag("linear_before_reset")});
  if (&cell == &kLstm && in.flag("input_forget")) fail("input_forget is not supported");
  return attrs;
}

// An LSTM's gates lie in the order that `weights_format` spells; the core's is "iofc".
Expr in_core_order(LayerReader& in, const Cell& cell, Expr gates) {
  if (&cell != &kLstm) return gates;
  const std::string format = in.choice("weights_format", {"fico", "icof", "ifco", "ifoc", "iofc"});
  Dims order;
  for (const char gate : std::string_view("iofc")) order.push_back(format.find(gate));
  return gates.reshape({4, -1}).apply(op::kGather, {in.b.i64s(order)}).reshape_to(gates.shape());
}

// IR holds the sum of the two biases, but for the one that a GRU with linear_before_reset keeps apart, at the end.
Value* both_biases(Expr bias, Expr width, bool keeps_last_apart) {
  Builder& b = bias.builder();
  if (!keeps_last_apart) return bias.apply(op::kPad, {composite::join_dims(b, {0, bias.dim(0)}), 0});
  const Expr gates = bias.reshape({4, -1}),
             zeros = bias.like(0).apply(op::kBroadcast, {composite::join_dims(b, {2, width})});
  return b.reshape(b.concat({gates.slice(0, 0, 3), zeros, gates.slice(0, 3, 4)}, 0), {-1});
}

// `parameters` holds the initial states, then W, R and B.
Values add_direction(LayerReader& in, const Cell& cell, Value* steps, Value* lengths,
                     const std::vector<Expr>& parameters, bool is_reversed) {
  Attributes attrs = attributes_of(in, cell);
  const auto ordered = [&](int i) { return in_core_order(in, cell, parameters[cell.states + i]); };
  Values inputs = {steps, ordered(0), ordered(1),
                   both_biases(ordered(2), parameters[cell.states + 1].dim(1), attrs.flag("linear_before_reset")),
                   lengths};
  inputs.insert(inputs.end(), parameters.begin(), parameters.begin() + cell.states);
  return in.b.add_node(op::kRecurrent, inputs, attrs.set({"reverse", is_reversed}))->outputs();
}

Values import_cell(LayerReader& in, const Cell& cell) {
  const Expr x = in.input(0);
  const int bias = cell.states + 3;
  std::vector<Expr> parameters;
  for (int i = 1; i <= bias; ++i) parameters.push_back(in.input(i));
  if (&cell == &kLstm && in.has_input(bias + 1)) {
    const std::vector<double> peepholes = in.constant(bias + 1).to_vector<double>();
    if (std::ranges::count(peepholes, 0.0) != std::ssize(peepholes)) fail("peepholes are not supported");
  }
  Value* lengths = in.b.add(op::kBroadcast, {in.b.i64(1), in.b.dims_of(x, {0})});
  const Values results = add_direction(in, cell, x.unsqueeze({0}), lengths, parameters, /*is_reversed=*/false);
  return {results.begin() + 1, results.end()};
}

Values import_sequence(LayerReader& in, const Cell& cell) {
  const std::string direction = in.choice("direction", {"forward", "reverse", "bidirectional"});
  const int count = direction == "bidirectional" ? 2 : 1, lengths = cell.states + 1;
  const Expr steps = in.input(0).transpose({1, 0, 2});
  std::vector<Values> outputs(1 + cell.states);
  for (int d = 0; d < count; ++d) {
    std::vector<Expr> parameters;
    for (int i = 1; i <= lengths + 3; ++i) {
      const int axis = i < lengths ? 1 : 0;
      if (i != lengths)
        parameters.push_back((count == 1 ? in.input(i) : in.input(i).slice(axis, d, d + 1)).squeeze({axis}));
    }
    Values results =
        add_direction(in, cell, steps, in.vector_input(lengths), parameters, d == 1 || direction == "reverse");
    results[0] = in.b.transpose(results[0], {1, 0, 2});
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(in.b.unsqueeze(results[i], {1}));
  }
  Values joined;
  for (const Values& directions : outputs) joined.push_back(in.b.concat(directions, 1));
  return joined;
}

}  // namespace

Mappings recurrent_layers() {
  return {
      {"GRUCell", [](LayerReader& in) { return import_cell(in, kGru); }},
      {"GRUSequence", [](LayerReader& in) { return import_sequence(in, kGru); }},
      {"LSTMCell", [](LayerReader& in) { return import_cell(in, kLstm); }},
      {"LSTMSequence", [](LayerReader& in) { return import_sequence(in, kLstm); }},
      {"RNNCell", [](LayerReader& in) { return import_cell(in, kRnn); }},
      {"RNNSequence", [](LayerReader& in) { return import_sequence(in, kRnn); }},
  };
}

}  // namespace assay::openvino
