#include "validate/verdict/unrounded.h"

#include <algorithm>
#include <numbers>
#include <unordered_map>

#include "core/builder.h"
#include "core/ops/ops.h"

namespace assay {
namespace {

/// The wave's slope lies within this of 1. Much more would amplify noise from one layer to the next.
constexpr double kWaveSlope = 0.25;

bool is_any_of(const Node& node, std::initializer_list<const OpDef*> ops) {
  return std::find(ops.begin(), ops.end(), &node.op()) != ops.end();
}

/// For each value that depends on an input's elements, the most roundings on a path to it.
std::unordered_map<const Value*, int> rounding_depths(const Graph& graph) {
  std::unordered_map<const Value*, int> depths;
  for (const Value* input : graph.inputs()) depths[input] = 0;
  for (const Node* node : graph.nodes()) {
    int depth = -1;
    for (const Value* input : node->inputs()) depth = depths.contains(input) ? std::max(depth, depths[input]) : depth;
    if (depth < 0 || node->is(op::kShapeOf)) continue;
    for (const Value* output : node->outputs()) depths[output] = depth + node->is(op::kRound);
  }
  return depths;
}

bool is_product(const Node& node) { return is_any_of(node, {&op::kMatMul, &op::kConv, &op::kConvTranspose}); }

/// Whether the op only moves the elements of its first input, or picks among them.
bool moves_elements(const Node& node) {
  return node.op().has(Trait::view) ||
         is_any_of(node, {&op::kIdentity, &op::kTranspose, &op::kBroadcast, &op::kConcat, &op::kSplit, &op::kSlice,
                          &op::kPad, &op::kTile, &op::kGather, &op::kMaxPool, &op::kReduceMax, &op::kReduceMin});
}

/// Whether the op means the same for integers as for floats.
bool takes_any_number(const Node& node) {
  return moves_elements(node) || is_product(node) ||
         is_any_of(node, {&op::kAdd, &op::kSub, &op::kMul, &op::kNeg, &op::kAbs, &op::kMin, &op::kMax, &op::kClip,
                          &op::kRelu, &op::kSelect, &op::kReduceSum, &op::kShapeOf});
}

class Smoother {
 public:
  Smoother(Graph& graph, Smoothing smoothing) : graph_(graph), b_(graph), smoothing_(smoothing) {}

  void run() {
    const std::unordered_map<const Value*, int> depths = rounding_depths(graph_);
    for (Node* node : graph_.nodes()) {
      b_.origins = node->origins;
      const bool follows_rounding =
          !node->outputs().empty() && depths.contains(node->output()) && depths.at(node->output()) > 0;
      if (follows_rounding && node->is(op::kRound)) {
        if (holds_wide_floats(node->output())) graph_.replace(node->output(), smoothed(node->input(0)));
      } else if (follows_rounding && node->is(op::kCast)) {
        visit_cast(*node);
      } else if (takes_any_number(*node)) {
        visit_arithmetic(*node);
      }
    }
    graph_.erase_dead_nodes();
  }

 private:
  static bool holds_wide_floats(const Value* value) { return is_float(value->dtype()) && size_of(value->dtype()) > 2; }

  Value* smoothed(Value* x) {
    if (smoothing_ == Smoothing::identity) return b_.add(op::kIdentity, {x});
    constexpr double kTurn = 2 * std::numbers::pi;
    Value* wave = b_.add(op::kSin, {b_.add(op::kMul, {x, b_.scalar(kTurn, x->dtype())})});
    return b_.add(op::kSub, {x, b_.add(op::kMul, {wave, b_.scalar(kWaveSlope / kTurn, x->dtype())})});
  }

  void visit_cast(Node& cast) {
    Value *from = cast.input(0), *to = cast.output();
    if (holds_wide_floats(from) && is_integer(to->dtype())) {
      reals_[to] = b_.cast(from, DType::f32);
      graph_.set_input(cast, 0, b_.add(op::kRound, {from}));
    } else if (reals_.contains(from) && is_integer(to->dtype())) {
      reals_[to] = reals_.at(from);
    } else if (reals_.contains(from) && is_float(to->dtype())) {
      graph_.replace(to, b_.cast(reals_.at(from), to->dtype()));
    }
  }

  void visit_arithmetic(Node& node) {
    Values operands = node.inputs();
    std::vector<size_t> numbers;
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool is_position = contains(node.op().needs_values, i) || (node.is(op::kGather) && i > 0);
      if (!is_position && is_integer(operands[i]->dtype())) numbers.push_back(i);
    }
    if (std::none_of(numbers.begin(), numbers.end(), [&](size_t i) { return reals_.contains(operands[i]); })) return;
    for (const size_t i : numbers) {
      operands[i] = reals_.contains(operands[i]) ? reals_.at(operands[i]) : b_.cast(operands[i], DType::f32);
    }
    const Node* twin = b_.add_node(node.op(), operands, node.attrs);
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      if (is_float(twin->output(i)->dtype())) {
        reals_[node.output(i)] = twin->output(i);
      } else {
        graph_.replace(node.output(i), twin->output(i));
      }
    }
  }

  Graph& graph_;
  Builder b_;
  Smoothing smoothing_;
  std::unordered_map<const Value*, Value*> reals_;  // What each integer is without rounding.
};

/// Whether floats are still the steps of a quantized value, or sums of their products.
bool counts_steps(const Value* value) {
  for (const Node* node = value->producer(); node != nullptr; node = node->input(0)->producer()) {
    if (node->is(op::kRound) || (node->is(op::kCast) && is_integer(node->input(0)->dtype()))) return true;
    if (!moves_elements(*node) && !is_product(*node) && !is_any_of(*node, {&op::kAdd, &op::kSub, &op::kClip})) break;
  }
  return false;
}

}  // namespace

Roundings Roundings::of(const Graph& graph) {
  Roundings all;
  for (const auto& [value, depth] : rounding_depths(graph)) {
    all.count += value->producer_if(op::kRound) != nullptr;
    all.depth = std::max(all.depth, depth);
  }
  for (const Node* node : graph.nodes()) {
    for (const auto& region : node->regions) all.count += of(*region).count;
  }
  return all;
}

void remove_roundings(Graph& graph, Smoothing smoothing) { Smoother(graph, smoothing).run(); }

std::vector<std::string> add_gain_inputs(Graph& graph) {
  const std::unordered_map<const Value*, int> varying = rounding_depths(graph);
  const auto has_weights = [&](const Node* node) {
    return node && is_product(*node) && varying.contains(node->input(0)) != varying.contains(node->input(1));
  };
  std::vector<Use> scaled;
  for (Node* node : graph.nodes()) {
    if (node->outputs().empty() || !varying.contains(node->output()) || !is_float(node->output()->dtype())) continue;
    if (has_weights(node)) {
      const int data = varying.contains(node->input(0)) ? 0 : 1;
      if (!counts_steps(node->input(data))) scaled.push_back({node, data});
    } else if (node->is(op::kMul) && !has_weights(node->output()->only_user())) {
      if (counts_steps(node->input(0)) || counts_steps(node->input(1))) scaled.push_back({node, 1});
    }
  }
  std::vector<std::string> places;
  Builder b(graph);
  for (const auto& [node, position] : scaled) {
    Value* operand = node->input(position);
    Value* gain = b.cast(graph.add_input(Tensor::scalar(1.0F).type()), operand->dtype());
    graph.set_input(*node, position, b.add(op::kMul, {operand, gain}));
    places.push_back(place_of(*node));
  }
  return places;
}

}  // namespace assay
