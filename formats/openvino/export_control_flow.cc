#include "core/control_flow.h"
#include "formats/openvino/net_writer.h"

namespace assay::openvino {
namespace {

constexpr int kNotConnected = -1;

pugi::xml_node map_port(pugi::xml_node map, const char* side, int external_port, int internal_layer) {
  pugi::xml_node entry = map.append_child(side);
  entry.append_attribute("external_port_id") = external_port;
  entry.append_attribute("internal_layer_id") = internal_layer;
  return entry;
}

// To IR a negative count means no limit; to the core, no trips.
Value* trip_count_of(Expr count) {
  if (count->fact.element().is(kUnlimitedTrips)) return count.like(-1);
  return count->fact.element().is_non_negative() ? count : count.apply(op::kMax, {0});
}

// OpenVINO's CPU plugin gets two kinds of carried value wrong, and a Select that always picks the next value mends
// both. It applies back edges one by one, so a value that is another's input must be a copy; and it forgets the initial
// value, which is the result of no trips, if the body does not read it.
Value* next_carried(Expr iteration, Value* previous, Value* next, int carried_count) {
  const Value* storage = next;
  while (storage->producer() && storage->producer()->op().has(Trait::view)) storage = storage->producer()->input(0);
  const bool needs_copy = storage->is_input() && storage != previous && storage->position() <= carried_count;
  const bool needs_read = previous->uses().empty() && provably_equal(previous->shape(), next->shape());
  if (!needs_copy && !needs_read) return next;
  return iteration.like(next).where(iteration >= 0, needs_read ? previous : next);
}

Values export_loop(NodeWriter& out) {
  const LoopLayout layout(out.node);
  Values operands = out.node.inputs();
  operands[0] = trip_count_of(out.input(0));
  Values results = out.as_layer({"Loop", 5}, operands);
  pugi::xml_node layer = out.net.last_layer();
  pugi::xml_node map = layer.append_child("port_map"), back_edges = layer.append_child("back_edges");

  Graph& graph = *out.node.regions[0];
  const std::vector<Node*> nodes = graph.nodes();
  const Values inputs = graph.inputs();
  NetWriter body(graph, layer.append_child("body"), out.net.weights);
  map_port(map, "input", kNotConnected, body.add_parameter(inputs[0], "iteration")).append_attribute("purpose") =
      "current_iteration";
  std::vector<int> parameters(inputs.size());
  for (int i = 1; i < std::ssize(inputs); ++i) {
    // OpenVINO fixes a sliced port's pieces apart from the trip count, so the body picks its own.
    const bool is_slice = i >= layout.slice_input(0) && i < layout.invariant_input(0);
    Value* given = is_slice ? graph.add_input(operands[i + 1]->type()) : inputs[i];
    parameters[i] = body.add_parameter(given, {});
    map_port(map, "input", i + 1, parameters[i]);
    if (is_slice) body.alias(inputs[i], body.b.add(op::kGather, {given, inputs[0]}));
  }
  Values next_values;
  for (int i = 0; i < layout.carried; ++i) {
    next_values.push_back(next_carried({body.b, inputs[0]}, inputs[layout.carried_input(i)],
                                       graph.outputs()[layout.carried_output(i)], layout.carried));
  }
  body.write_nodes(nodes);

  const int first_port = static_cast<int>(operands.size());
  for (int i = 0; i < layout.carried; ++i) {
    const int result = body.add_result(next_values[i], {});
    map_port(map, "output", first_port + i, result);
    pugi::xml_node edge = back_edges.append_child("edge");
    edge.append_attribute("from-layer") = result;
    edge.append_attribute("to-layer") = parameters[layout.carried_input(i)];
  }
  for (int i = 0; i < layout.scans; ++i) {
    const int result = body.add_result(body.b.unsqueeze(graph.outputs()[layout.scan_output(i)], {0}), {});
    pugi::xml_node entry = map_port(map, "output", first_port + layout.carried + i, result);
    for (const auto& [name, value] :
         {std::pair("axis", 0), {"start", 0}, {"end", -1}, {"stride", 1}, {"part_size", 1}}) {
      entry.append_attribute(name) = value;
    }
  }
  map_port(map, "output", kNotConnected, body.add_result(graph.outputs()[0], "condition")).append_attribute("purpose") =
      "execution_condition";
  return results;
}

void write_branch(NodeWriter& out, Graph& graph, pugi::xml_node map, pugi::xml_node xml) {
  const std::vector<Node*> nodes = graph.nodes();
  NetWriter body(graph, xml, out.net.weights);
  for (Value* input : Values(graph.inputs())) {
    if (!input->uses().empty()) map_port(map, "input", 1 + input->position(), body.add_parameter(input, {}));
  }
  body.write_nodes(nodes);
  int port = static_cast<int>(out.node.inputs().size());
  for (Value* output : graph.outputs()) map_port(map, "output", port++, body.add_result(output, {}));
}

Values export_if(NodeWriter& out) {
  Values results = out.as_layer({"If", 8});
  pugi::xml_node layer = out.net.last_layer();
  const pugi::xml_node then_map = layer.append_child("then_port_map"), else_map = layer.append_child("else_port_map");
  write_branch(out, *out.node.regions[0], then_map, layer.append_child("then_body"));
  write_branch(out, *out.node.regions[1], else_map, layer.append_child("else_body"));
  return results;
}

}  // namespace

Exporters control_flow_exporters() { return {{&op::kLoop, export_loop}, {&op::kIf, export_if}}; }

}  // namespace assay::openvino
