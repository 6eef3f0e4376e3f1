#include "validate/verdict/jitter.h"

#include <xxhash.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/ops/ops.h"
#include "validate/verdict/compare.h"
#include "validate/verdict/compressed.h"
#include "validate/verdict/disturb.h"

namespace assay {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Uniform jitter of this many epsilons has the variance of rounding to nearest.
constexpr double kRoundingAmplitude = 0.36;

/// What the absolute error of an op's usual implementations grows with, beside the result's own ulp.
enum class ErrorScale : uint8_t {
  none,
  one,      ///< They subtract from 1, or add a polynomial to a constant.
  input,    ///< They multiply the input by such a function.
  gain,     ///< The second input, if any.
  typical,  ///< Every element mixes all the others.
  grid,     ///< Likewise, and their coordinates are rounded.
};

/// How a function that is more than one arithmetic operation errs.
struct Function {
  const OpDef* op;
  bool disturbs_input = false;  ///< It acts as the exact function would on a slightly different input.
  ErrorScale scale = ErrorScale::none;
  double low = -kInfinity, high = kInfinity;
  double ulps = 1;  ///< More for those that exponentiate a difference of logarithms, or sum a long series.
};

constexpr Function kFunctions[] = {
    {&op::kExp, true},
    {&op::kLog, true},
    {&op::kPow, true},
    {&op::kTan, true},
    {&op::kLgamma, true, ErrorScale::one},
    {&op::kDigamma, true, ErrorScale::one},
    {&op::kIgamma, true, ErrorScale::none, 0, 1, 16},
    {&op::kIgammac, true, ErrorScale::none, 0, 1, 16},
    {&op::kBetainc, true, ErrorScale::none, 0, 1, 16},
    {.op = &op::kPolygamma, .ulps = 8},
    {.op = &op::kZeta, .ulps = 8},
    {&op::kHardSwish, true},
    {&op::kBatchNorm, true},
    {&op::kSin, true, ErrorScale::none, -1, 1},
    {&op::kCos, true, ErrorScale::none, -1, 1},
    {&op::kHardSigmoid, true, ErrorScale::none, 0, 1},
    {&op::kSoftmax, true, ErrorScale::none, 0, 1},
    {&op::kTanh, false, ErrorScale::none, -1, 1},
    {&op::kErf, false, ErrorScale::one, -1, 1},
    {&op::kSigmoid, false, ErrorScale::one, 0, 1},
    {&op::kSoftplus, false, ErrorScale::one, 0},
    {&op::kElu, false, ErrorScale::one},
    {&op::kLogSoftmax, true, ErrorScale::one, -kInfinity, 0},
    {&op::kGelu, false, ErrorScale::input},
    {&op::kSwish, false, ErrorScale::input},
    {&op::kLayerNorm, true, ErrorScale::gain},
    {&op::kRecurrent, true, ErrorScale::typical},
    {&op::kDft, true, ErrorScale::typical},
    {&op::kDeterminant, true},
    {&op::kInverse, true, ErrorScale::typical},
    {&op::kCholesky, true, ErrorScale::typical},
    {&op::kSolve, true, ErrorScale::typical},
    {&op::kSvd, true, ErrorScale::typical},
    {&op::kResize, false, ErrorScale::grid},
    {&op::kGridSample, false, ErrorScale::grid},
    {&op::kRoiAlign, false, ErrorScale::grid},
};

Function function_of(const OpDef& op) {
  const auto found = std::find_if(std::begin(kFunctions), std::end(kFunctions), [&](auto& f) { return f.op == &op; });
  return found != std::end(kFunctions) ? *found : Function{&op};
}

/// Whether a node divides by `1 + exp(...)`. The reference's runtime may have approximated that Sigmoid or Swish.
bool spells_out_sigmoid(const Node& node) {
  const bool divides = node.is(op::kDiv) || node.is(op::kReciprocal);
  const Node* sum = divides ? node.inputs().back()->producer_if(op::kAdd) : nullptr;
  const auto is_one = [](const Value* x) {
    return x->known() && x->known()->size() == 1 && x->known()->item<double>() == 1;
  };
  return sum && std::ranges::any_of(sum->inputs(), is_one) &&
         std::ranges::any_of(sum->inputs(), [](const Value* x) { return x->producer_if(op::kExp) != nullptr; });
}

double typical_magnitude(const Tensor& tensor) {
  double sum = 0;
  for (const double x : tensor.to_vector<double>()) sum += std::isfinite(x) ? std::abs(x) : 0;
  return sum / std::max<int64_t>(tensor.size(), 1);
}

/// A coordinate's rounding error grows with the length of its axis, unless the axis is scaled by a power of two.
double coordinate_growth(const Node& node, const Tensor& input, const Tensor& output) {
  double growth = 1;
  for (int axis = 0; axis < std::min(input.rank(), output.rank()); ++axis) {
    int exponent = 0;
    const double ratio = static_cast<double>(output.dim(axis)) / input.dim(axis);
    const bool is_dyadic = node.is(op::kResize) && std::frexp(ratio, &exponent) == 0.5 &&
                           (ratio == 1 || node.attrs.text("coordinates", "") != "align_corners");
    if (!is_dyadic && (node.is(op::kResize) || axis > 1)) growth = std::max(growth, input.dim(axis) / 4.0);
  }
  return growth;
}

bool rounds(const Node& node) {
  if (node.is(op::kScatterElements) || node.is(op::kScatterNDUpdate)) {
    const std::string_view reduction = node.attrs.text("reduction", "none");
    return reduction == "add" || reduction == "sub" || reduction == "mul";
  }
  if (node.is(op::kResize) && node.attrs.text("mode", "nearest") == "nearest") return false;
  return node.op().has(Trait::rounds) && !node.is(op::kCast);
}

/// Sums of counts, masks and quantized values are exact in any order.
bool lies_on_coarse_grid(const Tensor& tensor) {
  for (int64_t i = 0; holds_floats(tensor) && i < tensor.size(); ++i) {
    const double scaled = 256 * tensor.at<double>(i);
    if (scaled != std::floor(scaled)) return false;
  }
  return true;
}

/// How many terms each element of a sum has, roughly.
double term_count(const Node& node, std::span<const Tensor> inputs) {
  const Tensor& x = inputs[0];
  if (x.size() == 0 || x.rank() == 0) return 1;
  if (node.is(op::kMatMul)) return x.dim(x.rank() > 1 && node.attrs.flag("transpose_a") ? -2 : -1);
  if (node.is(op::kAveragePool)) return element_count(node.attrs.integers("kernel"));
  if (inputs.size() < 2 || inputs[1].size() == 0) return 1;
  if (node.is(op::kConv) || node.is(op::kConvTranspose)) {
    return inputs[1].rank() < 2 ? 1.0
                                : static_cast<double>(inputs[1].size()) / inputs[1].dim(node.is(op::kConv) ? 0 : 1);
  }
  double count = 1;
  if (!is_integer(inputs[1].dtype())) return count;
  for (const int64_t axis : inputs[1].to_vector<int64_t>()) count *= x.dim(normalize_axis(axis, x.rank()));
  return count;
}

bool is_narrowing(const Node& cast) {
  return FloatFormat::of(cast.output()->dtype()).epsilon > FloatFormat::of(cast.input(0)->dtype()).epsilon;
}

bool is_float_cast(const Node& node) {
  return node.is(op::kCast) && is_float(node.input(0)->dtype()) && is_float(node.output()->dtype());
}

Tensor widened(const Tensor& tensor) { return is_float(tensor.dtype()) ? tensor.cast(DType::f64) : tensor; }

}  // namespace

void DecidingRun::record(const Node& node, std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  constexpr double kWorkOfNode = 4000;
  work_ += kWorkOfNode;
  for (const Tensor& tensor : node.op().has(Trait::sums) ? inputs : outputs)
    work_ += tensor.is_list() ? 0 : tensor.size();
  if (!node.op().has(Trait::decides) || !is_float(node.input(0)->dtype())) return;
  if (is_float_cast(node) && !is_narrowing(node)) return;
  Tensor decided = outputs[node.outputs().size() > 1 ? 1 : 0];  // Of values and positions, the positions.
  // The results of these move with their inputs, whatever they decide.
  if (node.is(op::kMod) || node.is(op::kFloorMod) || (is_float(decided.dtype()) && !node.op().has(Trait::elementwise)))
    return;
  if (is_float(decided.dtype())) decided = decided.cast(DType::f32);
  decisions_ = XXH3_64bits_withSeed(decided.bytes(), decided.byte_size(), decisions_) | 1;
}

std::vector<Tensor> WideRun::run_node(const Node& node, std::span<const Tensor> inputs) {
  if (is_float_cast(node) && !is_narrowing(node)) return {widened(inputs[0])};
  std::vector<Tensor> operands(inputs.begin(), inputs.end());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (node.is(op::kBitcast) || contains(node.op().needs_values, i)) {
      operands[i] = operands[i].cast(node.input(i)->dtype());
    } else if (!node.is(op::kGather)) {  // Widening a whole embedding table would cost more than the run.
      operands[i] = widened(operands[i]);
    }
  }
  std::vector<Tensor> outputs = Interpreter::run_node(node, operands);
  record(node, inputs, outputs);
  for (Tensor& output : outputs) output = widened(output);
  return outputs;
}

std::vector<Tensor> WideRun::run_region(const Graph& region, std::span<const Tensor> inputs) {
  std::vector<Tensor> outputs = run(region, inputs);
  for (Tensor& output : outputs) output = widened(output);
  return outputs;
}

double JitteredRun::amplitude(DType dtype) const {
  const DType precision = jitter_.precision == DType::f32 ? dtype : jitter_.precision;
  const double epsilon = FloatFormat::coarser(dtype, precision).epsilon;
  // Runtimes compute in f32 and round once to a 16-bit type, whereas an f32 function may be off by an ulp.
  const bool is_emulated = epsilon > FloatFormat::of(dtype).epsilon;
  return jitter_.gain * epsilon * (is_emulated ? kRoundingAmplitude : 1);
}

Tensor JitteredRun::constant(const Value& value) {
  const auto decides_shape = [](const Use& use) { return contains(use.node->op().needs_values, use.position); };
  if (!jitter_.of_compressed || !may_be_rounded(value) ||
      std::any_of(value.uses().begin(), value.uses().end(), decides_shape)) {
    return *value.known();
  }
  const FloatFormat half = FloatFormat::of(DType::f16);
  return disturbed(*value.known(), {.seed = jitter_.seed + 0x2545f491U * value.id(),
                                    .relative = half.epsilon * kRoundingAmplitude,
                                    .absolute = half.tiny / 2});
}

std::vector<Tensor> JitteredRun::run_node(const Node& node, std::span<const Tensor> inputs) {
  std::vector<Tensor> outputs;
  if (jitter_.gain == 0 || !rounds(node) || !is_float(node.output()->dtype())) {
    outputs = Interpreter::run_node(node, inputs);
  } else if (node.op().has(Trait::sums)) {
    outputs = run_sum(node, {inputs.begin(), inputs.end()});
  } else {
    outputs = run_function(node, {inputs.begin(), inputs.end()});
  }
  record(node, inputs, outputs);
  return outputs;
}

// A sum of n terms, added one by one, is the exact sum of terms that are each off by some sqrt(n) roundoffs. Disturbing
// one factor so gives the roundoff times the sum of the terms' magnitudes, with no second product to find that sum.
std::vector<Tensor> JitteredRun::run_sum(const Node& node, std::vector<Tensor> inputs) {
  const DType dtype = inputs[0].dtype();
  const bool has_two_factors = inputs.size() > 1 && holds_floats(inputs[1]);
  const bool is_exact = std::all_of(inputs.begin(), inputs.end(), lies_on_coarse_grid);
  const double spread = std::sqrt(term_count(node, inputs));
  const double epsilon = jitter_.gain * std::min<double>(FloatFormat::of(dtype).epsilon, FLT_EPSILON);
  if (!is_exact) {
    // One factor is enough, unless all operands are rounded to a narrower type.
    const size_t varying = has_two_factors && node.input(0)->is_constant() ? 1 : 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double relative = jitter_.precision != DType::f32 ? amplitude(dtype)
                              : i == varying                  ? epsilon * spread / 4
                                                              : 0;
      inputs[i] = disturbed(inputs[i], {.seed = next_seed(), .by_position = true, .relative = relative});
    }
  }
  std::vector<Tensor> outputs = evaluate_node(node, node.attrs, inputs);
  // Terms of one sign that are added one by one drift further, which shows only in very long sums.
  disturb_in_place(outputs[0], {.seed = next_seed(),
                                .by_position = true,
                                .relative = amplitude(dtype) + epsilon * spread / 16,
                                .spares_exact = is_exact});
  return outputs;
}

std::vector<Tensor> JitteredRun::run_function(const Node& node, std::vector<Tensor> inputs) {
  Function function = function_of(node.op());
  if (spells_out_sigmoid(node)) function.scale = node.is(op::kDiv) ? ErrorScale::input : ErrorScale::one;
  if (node.is(op::kSoftmax) || node.is(op::kLogSoftmax)) {
    // A running sum that starts with the largest term loses each of the smallest.
    function.ulps += inputs[0].dim(node.attrs.integer("axis")) / 128.0;
  }
  const DType dtype = node.output()->dtype();
  const double epsilon = jitter_.gain * std::min<double>(FloatFormat::of(dtype).epsilon, FLT_EPSILON);
  // One seed per op, so that a value which the graph computes twice is the same both times.
  const auto seed =
      static_cast<uint32_t>(XXH3_64bits_withSeed(node.op().name.data(), node.op().name.size(), jitter_.seed));
  if (function.disturbs_input) {
    // The logarithm of 1 is exact everywhere; a norm rounds whatever it is given.
    const bool spares_exact = node.op().has(Trait::elementwise) && !node.is(op::kBatchNorm);
    inputs[0] = disturbed(inputs[0], {.seed = ~seed, .relative = epsilon, .spares_exact = spares_exact});
  }
  std::vector<Tensor> outputs = evaluate_node(node, node.attrs, inputs);
  for (Tensor& output : outputs) {
    if (!holds_floats(output)) continue;
    Disturbance how{.seed = seed,
                    .relative = amplitude(dtype) + (function.ulps - 1) * epsilon,
                    .low = function.low,
                    .high = function.high};
    how.absolute = function.scale == ErrorScale::none ? 0 : function.ulps * epsilon / 2;
    // A saturated tanh is exactly 1 here, and need not be elsewhere.
    if (function.scale == ErrorScale::none && !node.is(op::kTanh)) how.spares_exact = true;
    if (function.scale == ErrorScale::input) how.scale = inputs[0];
    if (function.scale == ErrorScale::gain && inputs.size() > 1) how.scale = inputs[1];
    if (how.scale && how.scale.size() != output.size()) {
      how.scale = compute(op::kBroadcast, {how.scale, Tensor::i64s(output.dims())});
    }
    if (function.scale >= ErrorScale::typical) how.absolute *= 2 * typical_magnitude(output);
    if (function.scale == ErrorScale::grid) how.absolute *= coordinate_growth(node, inputs[0], output);
    disturb_in_place(output, how);
  }
  return outputs;
}

}  // namespace assay
