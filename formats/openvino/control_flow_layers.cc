// Loop and TensorIterator become Loop, and If becomes If.

#include <algorithm>
#include <map>
#include <utility>

#include "formats/openvino/importer.h"

namespace assay::openvino {
namespace {

// How a port map cuts an input into pieces, or joins an output from them.
struct Slicing {
  explicit Slicing(pugi::xml_node xml)
      : axis(integer_attribute(xml, "axis")),
        start(integer_attribute(xml, "start", 0)),
        end(integer_attribute(xml, "end", -1)),
        stride(integer_attribute(xml, "stride", 1)),
        part_size(integer_attribute(xml, "part_size", 1)) {}

  int64_t axis, start, end, stride, part_size;
};

struct MapEntry {
  int64_t external;
  int layer;  // A Parameter or a Result of the body.
  std::optional<Slicing> slicing;
};

struct PortMap {
  PortMap(pugi::xml_node xml, const Net& body) {
    std::map<int64_t, MapEntry> by_port;  // This order gives the outputs under both ways of numbering them.
    for (const pugi::xml_node node : xml.children()) {
      const bool is_input = std::string_view(node.name()) == "input";
      MapEntry entry{integer_attribute(node, "external_port_id"),
                     body.find(integer_attribute(node, "internal_layer_id"), is_input ? "parameter" : "result")};
      if (node.attribute("axis")) entry.slicing.emplace(node);
      const std::string_view purpose = node.attribute("purpose").value();
      if (purpose == (is_input ? "current_iteration" : "execution_condition")) {
        (is_input ? iteration : condition) = entry.layer;
      } else if (!purpose.empty()) {
        fail("the port map has the unknown purpose '{}'", purpose);
      }
      if (entry.external < 0) continue;
      if (is_input) {
        inputs.push_back(entry);
      } else {
        by_port.emplace(entry.external, entry);
      }
    }
    for (const auto& [port, entry] : by_port) outputs.push_back(entry);
  }

  std::vector<MapEntry> inputs, outputs;
  int iteration = -1, condition = -1;
};

Expr outer_value(LayerReader& in, const MapEntry& entry) {
  return in.input(static_cast<int>(std::min<int64_t>(entry.external, INT32_MAX)));
}

int64_t resolved_axis(Value* x, int64_t axis) { return axis == 0 ? 0 : normalize_axis(axis, x->rank()); }

Expr move_axis(Expr x, int64_t from, int64_t to) {
  return from == to ? x : x.like(composite::move_axis(x.builder(), x, from, to));
}

// The shape of `x`, with `count` axes from `axis` on replaced by `lengths`.
Value* spliced_shape(Expr x, int64_t axis, int64_t count, Value* lengths) {
  const Expr shape = x.shape();
  return x.builder().concat({shape.slice(0, 0, axis), lengths, shape.slice(0, axis + count, INT64_MAX)}, 0);
}

// The pieces in the order of the iterations, along a new first axis. Pieces of one element lack the sliced axis.
Expr cut_pieces(Expr x, const Slicing& slicing) {
  Builder& b = x.builder();
  const int64_t size = slicing.part_size, axis = resolved_axis(x, slicing.axis);
  if (size < 1 || (slicing.stride != size && slicing.stride != -size)) {
    fail("slices with stride {} and part_size {} are not supported", slicing.stride, size);
  }
  // Start and end are boundaries between elements, and -1 is the last one.
  const auto bound = [](int64_t boundary) { return boundary == -1 ? INT64_MAX : boundary + (boundary < 0); };
  int64_t low = bound(slicing.start), high = bound(slicing.end);
  if (slicing.stride < 0) std::swap(low, high);
  if (low == INT64_MAX && high == 0) std::swap(low, high);  // The whole axis, with the bounds of the other direction.
  if (low != 0 || high != INT64_MAX) x = x.slice(axis, low, high);
  if (size > 1) x = x.reshape_to(spliced_shape(x, axis, 1, composite::join_dims(b, {x.dim(axis) / size, size})));
  x = move_axis(x, axis, 0);
  return slicing.stride < 0 ? x.like(b.reverse(x, {0})) : x;
}

// The inverse, for the scan of pieces that have lost their axis of length 1 if `is_squeezed`.
Expr join_pieces(Expr scan, int64_t axis, bool is_squeezed, bool is_reversed) {
  Builder& b = scan.builder();
  const Expr x = move_axis(is_reversed ? scan.like(b.reverse(scan, {0})) : scan, 0, axis);
  if (is_squeezed) return x;
  return x.reshape_to(spliced_shape(x, axis, 2, composite::join_dims(b, {x.dim(axis) * x.dim(axis + 1)})));
}

// Zeros of this type, as few as it allows.
Value* placeholder_for(Builder& b, const Type& type) {
  Dims dims;
  for (const Dim dim : type.shape.dims()) dims.push_back(dim.is_known() ? dim.value() : 0);
  return b.add(op::kBroadcast, {b.scalar(0, type.dtype), b.i64s(dims)});
}

class LoopImport {
 public:
  explicit LoopImport(LayerReader& in)
      : in_(in), body_(in.layer.xml.child("body")), map_(in.layer.xml.child("port_map"), body_) {
    std::map<int, int> result_for_parameter;
    for (const pugi::xml_node edge : in.layer.xml.child("back_edges").children("edge")) {
      result_for_parameter.emplace(body_.find(integer_attribute(edge, "to-layer"), "parameter"),
                                   body_.find(integer_attribute(edge, "from-layer"), "result"));
    }
    for (const MapEntry& entry : map_.inputs) {
      const Expr outer = outer_value(in, entry);
      if (entry.slicing) {
        sliced_.emplace_back(entry.layer, *entry.slicing);
        inputs_.sliced.push_back(cut_pieces(outer, *entry.slicing));
      } else if (const auto back_edge = result_for_parameter.extract(entry.layer)) {
        carry(entry.layer, back_edge.mapped(), outer);
      } else {
        fixed_values_[entry.layer] = {outer};
      }
    }
    if (const auto back_edge = result_for_parameter.extract(map_.iteration)) {
      carry(map_.iteration, back_edge.mapped(), as_iteration(in.b, in.b.i64(0)));
    }
    in.all_inputs();
  }

  /// For a TensorIterator, whose slices decide it.
  Value* implied_trip_count() const {
    if (!inputs_.sliced.empty()) {
      for (const Value* pieces : inputs_.sliced) {
        if (provably_different(pieces->shape()[0], inputs_.sliced[0]->shape()[0])) {
          fail("the sliced inputs have different numbers of pieces");
        }
      }
      return in_.b.dim_of(inputs_.sliced[0], 0);
    }
    for (const MapEntry& entry : map_.outputs) {
      if (!entry.slicing) continue;
      const auto [axis, start, end, stride, part_size] = *entry.slicing;
      if (start < 0 || end < 0 || part_size < 1) fail("nothing gives the number of iterations");
      return in_.b.i64(std::abs(end - start) / part_size);
    }
    return in_.b.i64(1);
  }

  Values run(Value* trip_count, Value* condition) {
    inputs_.trip_count = trip_count;
    inputs_.condition = condition;
    Values results = add_loop();
    if (!uncarried_.empty()) {
      // The last value of a Result with no back edge is carried too, now that its type is known.
      Node& draft = *results[0]->producer();
      for (const auto& [result, type] : std::exchange(uncarried_, {})) carry(-1, result, placeholder_for(in_.b, type));
      results = add_loop();
      in_.b.graph().erase(draft);  // Any earlier, and the constants that only it used would go with it.
    }
    Values outputs;
    size_t scan = 0;
    for (const MapEntry& entry : map_.outputs) {
      if (!entry.slicing) {
        outputs.push_back(results[slot_for_result_.at(entry.layer)]);
        continue;
      }
      const auto [axis, is_squeezed] = scans_[scan];
      outputs.push_back(
          join_pieces(in_.expr(results[carried_.size() + scan++]), axis, is_squeezed, entry.slicing->stride < 0));
    }
    return outputs;
  }

 private:
  struct Carried {
    int parameter, result;
  };
  struct Scan {
    int64_t axis;
    bool is_squeezed;
  };

  void carry(int parameter, int result, Value* initial) {
    slot_for_result_.emplace(result, carried_.size());
    carried_.push_back({parameter, result});
    inputs_.carried.push_back(initial);
  }

  Value* as_iteration(Builder& b, Value* count) const {
    LayerReader parameter(in_.importer, b, body_.layers[map_.iteration], {});
    const Type type = declared_type(parameter);
    return b.reshape(b.cast(count, type.dtype), Dims(type.shape.dims().size(), 1));
  }

  LayerValues bind(Builder& b, const LoopArguments& arguments) const {
    LayerValues values = fixed_values_;
    if (map_.iteration >= 0) values[map_.iteration] = {as_iteration(b, arguments.iteration)};
    for (size_t i = 0; i < carried_.size(); ++i) {
      if (carried_[i].parameter >= 0) values[carried_[i].parameter] = {arguments.carried[i]};
    }
    for (size_t i = 0; i < sliced_.size(); ++i) {
      const auto& [parameter, slicing] = sliced_[i];
      Value* piece = arguments.slices[i];
      values[parameter] = {slicing.part_size == 1 ? b.unsqueeze(piece, {slicing.axis}) : piece};
    }
    return values;
  }

  LoopResults collect(Builder& b, const LayerValues& values) {
    LoopResults results;
    if (map_.condition >= 0) results.condition = values[map_.condition][0];
    for (const Carried& carried : carried_) results.carried.push_back(values[carried.result][0]);
    scans_.clear();
    for (const MapEntry& entry : map_.outputs) {
      Value* value = values[entry.layer][0];
      if (entry.slicing) {
        const int64_t axis = resolved_axis(value, entry.slicing->axis);
        scans_.push_back({axis, value->shape()[axis].is(1)});
        results.scans.push_back(scans_.back().is_squeezed ? b.squeeze(value, {axis}) : value);
      } else if (!slot_for_result_.contains(entry.layer)) {
        uncarried_[entry.layer] = value->type();
        results.scans.push_back(value);  // So that the node has an output to be found by.
      }
    }
    return results;
  }

  Values add_loop() {
    return in_.b.loop(inputs_, [&](Builder& b, const LoopArguments& arguments) {
      LayerValues values = bind(b, arguments);
      in_.importer.build_body(b, body_, values);
      return collect(b, values);
    });
  }

  LayerReader& in_;
  const Net body_;
  const PortMap map_;
  LoopInputs inputs_;
  LayerValues fixed_values_{body_.layers.size()};
  std::vector<Carried> carried_;
  std::map<int, size_t> slot_for_result_;
  std::vector<std::pair<int, Slicing>> sliced_;
  std::vector<Scan> scans_;
  std::map<int, Type> uncarried_;
};

Values import_loop(LayerReader& in) {
  const Expr given = in.input(0).cast(DType::i64);
  Value* trip_count = given;
  if (given->known()) {
    if (given->known()->item<int64_t>() < 0) trip_count = nullptr;
  } else if (!given->fact.element().is_non_negative()) {
    trip_count = given.where(given >= 0, in.b.i64(kUnlimitedTrips));
  }
  return LoopImport(in).run(trip_count, in.input(1));
}

Values import_tensor_iterator(LayerReader& in) {
  LoopImport loop(in);
  return loop.run(loop.implied_trip_count(), nullptr);
}

Values import_branch(LayerReader& in, Builder& b, const char* body_section, const char* map_section) {
  const Net body(in.layer.xml.child(body_section));
  const PortMap map(in.layer.xml.child(map_section), body);
  LayerValues values(body.layers.size());
  for (const MapEntry& entry : map.inputs) values[entry.layer] = {outer_value(in, entry)};
  in.importer.build_body(b, body, values);
  Values outputs;
  for (const MapEntry& entry : map.outputs) outputs.push_back(values[entry.layer][0]);
  return outputs;
}

Values import_if(LayerReader& in) {
  in.all_inputs();
  return in.b.branch(
      in.input(0), [&](Builder& b) { return import_branch(in, b, "then_body", "then_port_map"); },
      [&](Builder& b) { return import_branch(in, b, "else_body", "else_port_map"); });
}

}  // namespace

Mappings control_flow_layers() {
  return {{"If", import_if}, {"Loop", import_loop}, {"TensorIterator", import_tensor_iterator}};
}

}  // namespace assay::openvino
