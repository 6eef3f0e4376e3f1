#include "core/signature.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "core/kernels/row_kernel.h"

namespace assay {
namespace {

DType widened(DType dtype) {
  if (dtype == DType::f16 || dtype == DType::bf16) return DType::f32;
  if (dtype == DType::u32) return DType::i64;
  return is_integer(dtype) && size_of(dtype) < 4 ? DType::i32 : dtype;
}

bool needs_widening(const Signature& signature) {
  const auto narrow = [](const Fact& fact) { return widened(fact.dtype()) != fact.dtype(); };
  return signature.op.has(Trait::widens) && (std::any_of(signature.inputs().begin(), signature.inputs().end(),
                                                         [&](const Fact* f) { return narrow(*f); }) ||
                                             std::any_of(signature.outputs.begin(), signature.outputs.end(), narrow));
}

template <class T>
std::vector<const T*> addresses_of(const std::vector<T>& items) {
  std::vector<const T*> addresses;
  addresses.reserve(items.size());
  for (const T& item : items) addresses.push_back(&item);
  return addresses;
}

std::vector<Tensor> call(const Kernel& kernel, std::span<const Fact> facts, Inputs inputs) {
  std::vector<Tensor> outputs(facts.size());
  std::vector<Tensor*> addresses(facts.size());
  for (size_t i = 0; i < facts.size(); ++i) {
    if (facts[i].type.is_static()) outputs[i] = Tensor(facts[i].dtype(), facts[i].shape().static_dims());
    addresses[i] = &outputs[i];
  }
  kernel(inputs, addresses);
  return outputs;
}

Kernel prepare_widened(const Signature& narrow) {
  std::vector<Fact> inputs, outputs;
  for (int i = 0; i < narrow.input_count(); ++i) {
    const DType dtype = widened(narrow.dtype(i));
    if (const Tensor* weight = narrow.weight(i)) {
      inputs.emplace_back(*narrow.packed(i, "widened", [&] { return weight->cast(dtype); }));
    } else {
      inputs.emplace_back(Type{dtype, narrow.shape(i)});
    }
  }
  std::vector<DType> output_types;
  for (const Fact& output : narrow.outputs) {
    outputs.emplace_back(Type{widened(output.dtype()), output.shape()});
    output_types.push_back(output.dtype());
  }
  const Kernel kernel =
      narrow.op.prepare(Signature(narrow.op, narrow.attrs, addresses_of(inputs), outputs, narrow.weights));

  return [kernel, inputs, outputs, output_types](Inputs in, Outputs out) {
    std::vector<Tensor> arguments;
    for (size_t i = 0; i < in.size(); ++i) {
      arguments.push_back(inputs[i].known ? inputs[i].known : in[i]->cast(inputs[i].dtype()));
    }
    const std::vector<Tensor> results = call(kernel, outputs, addresses_of(arguments));
    for (size_t i = 0; i < out.size(); ++i) {
      if (outputs[i].type.is_static()) {
        cast_row(results[i].dtype(), output_types[i])(results[i].bytes(), out[i]->mutable_bytes(), out[i]->size());
      } else {
        *out[i] = results[i].cast(output_types[i]);
      }
    }
  };
}

}  // namespace

struct WeightCache::State {
  struct Entry {
    Tensor weight;
    std::mutex mutex;
    std::shared_ptr<const void> value;
  };
  std::mutex mutex;
  std::map<std::tuple<const void*, DType, Dims, std::string>, Entry> entries;
};

WeightCache::WeightCache() : state_(std::make_unique<State>()) {}
WeightCache::~WeightCache() = default;

std::shared_ptr<const void> WeightCache::get(const Tensor& weight, const std::string& key,
                                             FunctionRef<std::shared_ptr<const void>()> make) {
  std::unique_lock table_lock(state_->mutex);
  State::Entry& entry = state_->entries[{weight.bytes(), weight.dtype(), weight.dims(), key}];
  table_lock.unlock();
  const std::lock_guard entry_lock(entry.mutex);
  if (!entry.value) {
    entry.value = make();
    entry.weight = weight;
  }
  return entry.value;
}

Kernel prepare_kernel(const Signature& signature) {
  const auto is_empty = [](const Fact& fact) { return fact.type.is_static() && fact.shape().element_count().is(0); };
  if (!signature.outputs.empty() && std::all_of(signature.outputs.begin(), signature.outputs.end(), is_empty)) {
    return [](Inputs, Outputs) {};
  }
  if (signature.op.prepare == nullptr) fail("{} has no kernel", signature.op.name);
  return needs_widening(signature) ? prepare_widened(signature) : signature.op.prepare(signature);
}

double estimate_flops(const Signature& signature) {
  if (signature.op.has(Trait::view)) return 0;
  if (signature.op.flops != nullptr) return signature.op.flops(signature);
  const auto size = [](const Fact& fact) {
    const Dim count = fact.shape().element_count();
    return count.is_known() ? static_cast<double>(count.value()) : 0.0;
  };
  double largest = 0;
  for (const Fact& output : signature.outputs) largest = std::max(largest, size(output));
  // Constants are left out: a Gather reads little of its table.
  for (const Fact* input : signature.inputs()) largest = std::max(largest, input->known ? 0 : size(*input));
  return largest;
}

std::vector<Tensor> run_once(const Signature& signature, Inputs inputs) {
  if (!signature.op.has(Trait::view)) return call(prepare_kernel(signature), signature.outputs, inputs);
  return {inputs[0]->is_list() ? *inputs[0] : inputs[0]->reshaped(signature.output_dims())};
}

std::vector<Tensor> evaluate(const OpDef& op, const Attributes& attrs, std::span<const Tensor> inputs,
                             WeightCache* weights, OperandSet constants) {
  std::vector<Fact> facts;
  std::vector<const Tensor*> arguments;
  facts.reserve(inputs.size());
  arguments.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_weight = weights != nullptr && contains(constants, i);
    facts.push_back(is_weight || contains(op.needs_values, i) ? Fact(inputs[i]) : Fact(inputs[i].type()));
    arguments.push_back(&inputs[i]);
  }
  const std::vector<const Fact*> operands = addresses_of(facts);
  const std::vector<Fact> outputs = infer_types(op, attrs, operands);
  return run_once(Signature(op, attrs, operands, outputs, constants != 0 ? weights : nullptr), arguments);
}

Tensor compute(const OpDef& op, std::initializer_list<Tensor> inputs, const Attributes& attrs) {
  return evaluate(op, attrs, inputs).front();
}

}  // namespace assay
