// One thread's rate, in elements of the first input, on the ops that are not matrix products.

#include <benchmark/benchmark.h>

#include <cmath>

#include "core/ops/ops.h"
#include "core/parallel.h"
#include "core/signature.h"

namespace assay {
namespace {

/// Values spread over [-4, 4], or flags that are true half of the time.
Tensor wave(const Dims& dims, DType dtype = DType::f32) {
  std::vector<double> values(element_count(dims));
  for (size_t i = 0; i < values.size(); ++i) {
    const double height = std::sin(static_cast<double>(i * i));
    values[i] = dtype == DType::boolean ? height > 0 : 4 * height;
  }
  return Tensor::of(dims, values, dtype);
}

void time_op(benchmark::State& state, const OpDef* op, const std::vector<Tensor>& inputs, const Attributes& attrs) {
  const SerialScope serial;
  const std::vector<Fact> facts(inputs.begin(), inputs.end());
  std::vector<const Fact*> operands;
  std::vector<const Tensor*> arguments;
  for (const Fact& fact : facts) {
    operands.push_back(&fact);
    arguments.push_back(&fact.known);
  }
  const std::vector<Fact> types = infer_types(*op, attrs, operands);
  const Signature signature(*op, attrs, operands, types);
  std::vector<Tensor> outputs = run_once(signature, arguments);
  std::vector<Tensor*> results;
  for (Tensor& output : outputs) results.push_back(&output);

  const Kernel kernel = prepare_kernel(signature);
  while (state.KeepRunning()) kernel(arguments, results);
  state.SetItemsProcessed(state.iterations() * inputs[0].size());
}

void add(const OpDef& op, const std::vector<Tensor>& inputs, const Attributes& attrs = {}) {
  std::string name(op.name);
  for (size_t i = 0; i < std::min<size_t>(inputs.size(), 2); ++i) name += " " + to_string(inputs[i].type());
  if (!attrs.empty()) name += " " + to_string(attrs);
  benchmark::RegisterBenchmark(name.c_str(), time_op, &op, inputs, attrs);
}

void add_elementwise(DType dtype) {
  const Tensor x = wave({64, 256}, dtype);
  for (const OpDef* op : {&op::kRelu, &op::kExp, &op::kLog, &op::kTanh, &op::kSigmoid, &op::kSwish, &op::kErf,
                          &op::kGelu, &op::kSoftplus, &op::kSin}) {
    add(*op, {x});
  }
  add(op::kGelu, {x}, {{"tanh", true}});
  add(op::kPow, {x, Tensor::scalar(3, dtype)});
  add(op::kPow, {compute(op::kAbs, {x}), Tensor::of({1}, std::vector{0.75}, dtype)});
  add(op::kCast, {x}, {{"to", DType::u8}});
  add(op::kLess, {x, Tensor::scalar(0, dtype)});
  add(op::kSelect, {wave({64, 256}, DType::boolean), x, Tensor::scalar(0, dtype)});
  for (const auto& [a, b] : {std::pair<Dims, Dims>{{}, {}},
                             {{64, 256}, {256}},
                             {{4096, 3}, {3}},
                             {{4096, 4}, {4096, 1}},
                             {{512, 49}, {512, 1}}}) {
    add(op::kAdd, {wave(a, dtype), wave(b, dtype)});
  }
}

void add_reductions(DType dtype) {
  for (const Dims& dims : {Dims{4096, 10}, Dims{512, 128}, Dims{64, 768}}) {
    const Tensor x = wave(dims, dtype), row = wave({dims[1]}, dtype);
    add(op::kSoftmax, {x}, {{"axis", 1}});
    add(op::kLayerNorm, {x, row, row}, {{"axis", 1}, {"epsilon", 1e-5}});
    add(op::kArgMax, {x}, {{"axis", 1}});
    add(op::kReduceSum, {x, Tensor::scalar(1)});
    add(op::kReduceMax, {x, Tensor::scalar(1)});
  }
  add(op::kSoftmax, {wave({21, 4096}, dtype)}, {{"axis", 0}});
  add(op::kReduceMean, {wave({1, 28, 28, 144}, dtype), Tensor::i64s({1, 2})});
}

void add_layers() {
  for (const char* mode : {"nearest", "linear"}) {
    const Tensor twice = Tensor::of({2}, std::vector<float>{2, 2});
    add(op::kResize, {wave({1, 24, 40, 40}), twice}, {{"mode", mode}, {"axes", Dims{2, 3}}});
    add(op::kResize, {wave({1, 40, 40, 24}), twice}, {{"mode", mode}, {"axes", Dims{1, 2}}});
  }
  for (const int64_t batch : {1, 16}) {
    const Tensor x = wave({100, batch, 128}), state = wave({batch, 128}), lengths = Tensor::i64s(Dims(batch, 100));
    add(op::kRecurrent, {x, wave({384, 128}), wave({384, 128}), wave({768}), lengths, state}, {{"cell", "gru"}});
    add(op::kRecurrent, {x, wave({512, 128}), wave({512, 128}), wave({1024}), lengths, state, state},
        {{"cell", "lstm"}});
  }
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const DType dtype : {DType::f32, DType::f64}) {
    add_elementwise(dtype);
    add_reductions(dtype);
  }
  add_layers();
  return true;
}();

}  // namespace
}  // namespace assay
