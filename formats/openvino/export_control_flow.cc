#include "core/control_flow.h"
#include "core/ops/shape_rules.h"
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

// After no trips, the CPU plugin leaves old rows in a scan.
Value* without_stale_rows(NodeWriter& out, Value* scan) {
  const Expr trips = out.input(0), goes = out.input(1);
  if (is_positive(trips->fact.element()) && goes->fact.element().is(1)) return scan;
  const Expr end = trips.apply(op::kMax, {0}).where(goes, 0).reshape({1});
  return out.b.add(op::kSlice, {scan, out.b.i64s({0}), end, out.b.i64s({0}), out.b.i64s({1})});
}

class LoopBodyWriter {
 public:
  LoopBodyWriter(NodeWriter& out, pugi::xml_node layer)
      : loop_(out.node),
        layout_(loop_),
        graph_(*loop_.regions[0]),
        nodes_(graph_.nodes()),
        inputs_(graph_.inputs()),
        map_(layer.append_child("port_map")),
        back_edges_(layer.append_child("back_edges")),
        body_(graph_, layer.append_child("body"), out.net.weights) {}

  void write() {
    add_parameters();
    Values next_values;
    for (int i = 0; i < layout_.carried; ++i) {
      next_values.push_back(next_carried({body_.b, inputs_[0]}, inputs_[layout_.carried_input(i)],
                                         graph_.outputs()[layout_.carried_output(i)], layout_.carried));
    }
    body_.write_nodes(nodes_);
    add_results(next_values);
  }

 private:
  void add_parameters() {
    parameters_ = {body_.add_parameter(inputs_[0], "iteration")};
    map_port(map_, "input", kNotConnected, parameters_[0]).append_attribute("purpose") = "current_iteration";
    for (int i = 1; i < std::ssize(inputs_); ++i) {
      // OpenVINO fixes the number of a sliced port's pieces apart from the trip count, so the body picks its own.
      const bool is_slice = i >= layout_.slice_input(0) && i < layout_.invariant_input(0);
      Value* given = is_slice ? graph_.add_input(loop_.input(i + 1)->type()) : inputs_[i];
      parameters_.push_back(body_.add_parameter(given, {}));
      map_port(map_, "input", i + 1, parameters_[i]);
      if (is_slice) body_.alias(inputs_[i], body_.b.add(op::kGather, {given, inputs_[0]}));
    }
  }

  void add_results(const Values& next_values) {
    int port = static_cast<int>(loop_.inputs().size());
    for (int i = 0; i < layout_.carried; ++i) {
      const int result = body_.add_result(next_values[i], {});
      map_port(map_, "output", port++, result);
      pugi::xml_node edge = back_edges_.append_child("edge");
      edge.append_attribute("from-layer") = result;
      edge.append_attribute("to-layer") = parameters_[layout_.carried_input(i)];
    }
    for (int i = 0; i < layout_.scans; ++i) {
      Value* row = body_.b.unsqueeze(graph_.outputs()[layout_.scan_output(i)], {0});
      pugi::xml_node entry = map_port(map_, "output", port++, body_.add_result(row, {}));
      for (const auto& [name, value] :
           {std::pair("axis", 0), {"start", 0}, {"end", -1}, {"stride", 1}, {"part_size", 1}}) {
        entry.append_attribute(name) = value;
      }
    }
    const int condition = body_.add_result(graph_.outputs()[0], "condition");
    map_port(map_, "output", kNotConnected, condition).append_attribute("purpose") = "execution_condition";
  }

  const Node& loop_;
  const LoopLayout layout_;
  Graph& graph_;
  const std::vector<Node*> nodes_;
  const Values inputs_;
  pugi::xml_node map_, back_edges_;
  NetWriter body_;
  std::vector<int> parameters_;
};

Values export_loop(NodeWriter& out) {
  const int carried = LoopLayout(out.node).carried;
  Values operands = out.node.inputs();
  if (operands[1]->fact.element().is(0)) {
    // OpenVINO cannot load a loop whose condition it finds to be false from the start.
    Values initial = {operands.begin() + 2, operands.begin() + 2 + carried};
    for (size_t i = carried; i < out.node.outputs().size(); ++i) {
      initial.push_back(out.b.constant(empty_scan(slice_type(out.type(i)))));
    }
    return initial;
  }
  operands[0] = trip_count_of(out.input(0));
  Values results = out.as_layer({"Loop", 5}, operands);
  LoopBodyWriter(out, out.net.last_layer()).write();
  for (size_t i = carried; i < results.size(); ++i) results[i] = without_stale_rows(out, results[i]);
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
