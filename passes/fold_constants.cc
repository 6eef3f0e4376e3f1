#include <algorithm>
#include <unordered_map>

#include "core/parallel.h"
#include "core/signature.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

// A result this small is never much larger than its node.
constexpr int64_t kTrivialBytes = 1 << 10;
// A result may have more elements than its inputs only up to this size.
constexpr int64_t kModestBytes = 1 << 18;
// All folds together may add this much, plus the size of the graph's own constants.
constexpr int64_t kSpareBytes = 1 << 19;
// From here on a fold is worth a task of its own.
constexpr int64_t kParallelBytes = 1 << 16;

struct Size {
  void add(DType dtype, int64_t count) {
    elements += static_cast<double>(count);
    bytes += static_cast<double>(count) * static_cast<double>(size_of(dtype));
  }
  double elements = 0, bytes = 0;  // Doubles cannot overflow.
};

/// Empty if the node fails, which is for the run to report.
std::vector<Tensor> try_evaluate(const Node& node) {
  std::vector<Tensor> inputs;
  for (const Value* input : node.inputs()) inputs.push_back(*input->known());
  try {
    return evaluate(node.op(), node.attrs, inputs);
  } catch (const Error&) {
    return {};
  }
}

bool is_computable(const Node& node) {
  return std::ranges::all_of(node.inputs(), [](const Value* input) { return input->known() != nullptr; }) &&
         !node.outputs().empty() && node.regions.empty() && !node.op().has(Trait::random) &&
         std::ranges::none_of(node.outputs(), [](const Value* output) { return output->type().is_list; });
}

/// A converted model must keep its quantized weights, so widening those is a pass of its own.
bool dequantizes(const Node& node) {
  return node.is(op::kCast) && is_integer(node.input(0)->dtype()) && size_of(node.input(0)->dtype()) == 1 &&
         is_float(node.output()->dtype());
}

/// Of the outputs whose shape is static. The others (NonZero, Unique) are not much larger than their inputs.
Size result_size(const Node& node) {
  Size size;
  for (const Value* output : node.outputs()) {
    if (output->type().is_static()) size.add(output->dtype(), element_count(output->shape().static_dims()));
  }
  return size;
}

Size input_size(const Node& node, bool only_unshared) {
  Size size;
  for (const Value* input : node.inputs()) {
    if (!only_unshared || input->uses().size() == 1) size.add(input->dtype(), input->known()->size());
  }
  return size;
}

/// Elements are compared, not bytes, so that stored weights may be widened.
bool replaces_its_inputs(const Node& node, const Size& result) {
  return result.elements <= input_size(node, /*only_unshared=*/true).elements;
}

/// Keeps a small model from becoming a large one.
class GrowthLimit {
 public:
  bool admits(const Node& node, const Size& result) {
    if (result.bytes <= kTrivialBytes || replaces_its_inputs(node, result)) return true;
    if (result.bytes > kModestBytes && result.elements > input_size(node, /*only_unshared=*/false).elements)
      return false;
    if (!spare_bytes_) spare_bytes_ = kSpareBytes + constant_bytes(node.graph());
    if (result.bytes > *spare_bytes_) return false;
    *spare_bytes_ -= result.bytes;
    return true;
  }

 private:
  static double constant_bytes(const Graph& graph) {
    Size size;
    for (const Value* value : graph.values()) {
      if (value->is_constant()) size.add(value->dtype(), value->known()->size());
    }
    return size.bytes;
  }

  std::optional<double> spare_bytes_;
};

/// The first large fold of a graph also computes, in parallel, all others of its kind that are ready.
template <bool kDequantizes>
class LargeFolds {
 public:
  std::vector<Tensor> take(const Node& node) {
    if (!std::exchange(has_run_, true)) compute_all(node.graph());
    auto entry = results_.extract(&node);
    return entry ? std::move(entry.mapped()) : try_evaluate(node);
  }

 private:
  void compute_all(const Graph& graph) {
    std::vector<std::pair<const Node*, std::vector<Tensor>*>> ready;
    for (const Node* node : graph.nodes()) {
      if (!is_computable(*node) || node->op().has(Trait::view) || dequantizes(*node) != kDequantizes) continue;
      const Size size = result_size(*node);
      if (size.bytes >= kParallelBytes && replaces_its_inputs(*node, size)) ready.emplace_back(node, &results_[node]);
    }
    parallel_tasks(std::ssize(ready), [&](int64_t i) { *ready[i].second = try_evaluate(*ready[i].first); });
  }

  bool has_run_ = false;
  std::unordered_map<const Node*, std::vector<Tensor>> results_;
};

/// Inference has computed these already: small values, and lengths of static shapes.
Outcome fold_known(const Node& node, Patch& patch) {
  Outcome outcome = declined("no result is known");
  for (Value* output : node.outputs()) {
    if (output->known() && !output->uses().empty()) outcome = patch.replace(output, patch.constant(*output->known()));
  }
  return outcome;
}

/// Constants then live in the region that uses them, where kernels can pack them.
Outcome use_outer_constant(const Node& node, Patch& patch) {
  Outcome outcome = declined("no input is a known input of the region");
  for (Value* input : node.inputs()) {
    if (input->is_input() && input->known()) outcome = patch.replace(input, patch.constant(*input->known()));
  }
  return outcome;
}

template <bool kLargeToo, bool kDequantizes = false>
Outcome fold_node(const Node& node, Patch& patch) {
  if (!is_computable(node)) return declined("an input is unknown, or the op is not a plain function");
  if (dequantizes(node) != kDequantizes) return declined("that fold is the other pass's");
  const Size size = node.op().has(Trait::view) ? Size() : result_size(node);
  if (!kLargeToo && size.bytes > kModestBytes) return declined("the result is large");
  if (!patch.state<GrowthLimit>().admits(node, size)) return declined("the model would grow too much");

  const bool is_large = kLargeToo && size.bytes >= kParallelBytes;
  const std::vector<Tensor> results =
      is_large ? patch.state<LargeFolds<kDequantizes>>().take(node) : try_evaluate(node);
  if (results.empty()) return declined("the op fails");
  Values constants;
  for (const Tensor& result : results) constants.push_back(patch.constant(result));
  return patch.replace(node, constants);
}

template <bool kLargeToo>
constexpr Rule kRules[] = {
    {.name = "fold-known", .apply = fold_known},
    {.name = "use-outer-constant", .apply = use_outer_constant},
    {.name = "fold-node", .apply = fold_node<kLargeToo>},
};

constexpr Rule kDequantizingRules[] = {rules::exact("dequantize-weights", op::kCast, fold_node<true, true>)};

}  // namespace

constinit rules::List rules::kFoldConstants = kRules<true>;
constinit rules::List rules::kFoldSmallConstants = kRules<false>;
constinit rules::List rules::kDequantizeWeights = kDequantizingRules;

}  // namespace assay
