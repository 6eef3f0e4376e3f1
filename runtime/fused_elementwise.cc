#include "runtime/fused_elementwise.h"

#include <array>
#include <bit>
#include <sstream>

#include "core/kernels/row_program.h"
#include "core/signature.h"

namespace assay {
namespace {

/// The integers of one step in the attribute `steps`. Its op is a word of the attribute `ops`.
struct StepRecord {
  int64_t argument_count;
  std::array<int64_t, RowKernel::kMaxInputs> arguments;
  int64_t dtype, is_output, tanh;
  double alpha, beta;
};
using StepWords = std::array<int64_t, sizeof(StepRecord) / sizeof(int64_t)>;

StepWords encode(const FusedChain::Step& step) {
  StepRecord record = {.argument_count = std::ssize(step.arguments),
                       .dtype = static_cast<int64_t>(step.dtype),
                       .is_output = step.is_output,
                       .tanh = step.attrs.flag("tanh"),
                       .alpha = step.attrs.real("alpha", 0),
                       .beta = step.attrs.real("beta", 0)};
  std::copy(step.arguments.begin(), step.arguments.end(), record.arguments.begin());
  return std::bit_cast<StepWords>(record);
}

FusedChain::Step decode(std::string_view op_name, const int64_t* words) {
  StepRecord record;
  std::memcpy(&record, words, sizeof(record));
  return {find_op(op_name),
          {{"tanh", record.tanh}, {"alpha", record.alpha}, {"beta", record.beta}},
          {record.arguments.begin(), record.arguments.begin() + record.argument_count},
          static_cast<DType>(record.dtype),
          record.is_output != 0};
}

void infer_fused(Inference& node) {
  const FusedChain chain = FusedChain::from_attributes(node.attrs);
  for (const FusedChain::Step& step : chain.steps) {
    if (step.is_output) node.add_output(step.dtype, chain.dims);
  }
}

RowProgram compile(const FusedChain& chain, const Signature& signature) {
  std::vector<RowProgram::Operand> operands;
  std::vector<Fact> facts;  // A row kernel depends on element types alone.
  for (int i = 0; i < signature.input_count(); ++i) {
    operands.push_back({signature.dtype(i), chain.operands[i].strides});
    facts.emplace_back(Type{signature.dtype(i)});
  }
  std::vector<RowProgram::Step> steps;
  int outputs = 0;
  for (const FusedChain::Step& step : chain.steps) {
    facts.emplace_back(Type{step.dtype});
    std::vector<const Fact*> inputs;
    for (const int argument : step.arguments) inputs.push_back(&facts[argument]);
    const RowKernel row = step.op->row(Signature(*step.op, step.attrs, inputs, {&facts.back(), 1}));
    steps.push_back({row, step.arguments, step.dtype, step.is_output ? outputs++ : -1});
  }
  return {chain.dims, std::move(operands), std::move(steps)};
}

Kernel prepare_fused(const Signature& signature) {
  const FusedChain chain = FusedChain::from_attributes(signature.attrs);
  Dims offsets;
  for (int i = 0; i < signature.input_count(); ++i) {
    offsets.push_back(chain.operands[i].offset * static_cast<int64_t>(size_of(signature.dtype(i))));
  }
  return [program = compile(chain, signature), offsets](Inputs in, Outputs out) {
    std::array<const void*, RowProgram::kMaxOperands> operands;
    std::array<void*, RowProgram::kMaxSteps> outputs;
    for (size_t i = 0; i < in.size(); ++i) operands[i] = in[i]->bytes() + offsets[i];
    for (size_t i = 0; i < out.size(); ++i) outputs[i] = out[i]->mutable_bytes();
    program.run(operands.data(), outputs.data());
  };
}

}  // namespace

Attributes FusedChain::to_attributes() const {
  Dims placements, records;
  for (const Operand& operand : operands) {
    placements.push_back(operand.offset);
    placements.insert(placements.end(), operand.strides.begin(), operand.strides.end());
  }
  std::string names;
  for (const Step& step : steps) {
    names.append(names.empty() ? "" : " ").append(step.op->name);
    for (const int64_t word : encode(step)) records.push_back(word);
  }
  return {{"dims", dims}, {"operands", placements}, {"ops", names}, {"steps", records}};
}

FusedChain FusedChain::from_attributes(const Attributes& attrs) {
  FusedChain chain = {attrs.integers("dims")};
  const Dims& placements = attrs.integers("operands");
  const int64_t rank = std::ssize(chain.dims);
  for (auto at = placements.begin(); at != placements.end(); at += 1 + rank) {
    chain.operands.push_back({*at, Dims(at + 1, at + 1 + rank)});
  }
  const int64_t* words = attrs.integers("steps").data();
  std::istringstream names{std::string(attrs.text("ops"))};
  for (std::string name; names >> name; words += StepWords().size()) chain.steps.push_back(decode(name, words));
  return chain;
}

constinit const OpDef op::kFusedElementwise{
    .name = "FusedElementwise",
    .inputs = "operands...",
    .attributes = "dims operands ops steps",
    .traits = Trait::rounds,
    .infer = infer_fused,
    .prepare = prepare_fused,
};

}  // namespace assay
