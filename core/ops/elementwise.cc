#include "core/ops/elementwise.h"

#include "core/kernels/row_program.h"

namespace assay {

Kernel prepare_elementwise(const Signature& signature) {
  const Dims dims = signature.output_dims();
  std::vector<RowProgram::Operand> operands;
  std::vector<RowProgram::Step> steps = {{signature.op.row(signature), {}, signature.output_dtype(), 0}};
  for (int i = 0; i < signature.input_count(); ++i) {
    operands.push_back({signature.dtype(i), broadcast_strides(signature.dims(i), dims)});
    steps[0].arguments.push_back(i);
  }
  return [program = RowProgram(dims, std::move(operands), std::move(steps))](Inputs in, Outputs out) {
    std::array<const void*, RowKernel::kMaxInputs> inputs;
    for (size_t i = 0; i < in.size(); ++i) inputs[i] = in[i]->bytes();
    void* const output = out[0]->mutable_bytes();
    program.run(inputs.data(), &output);
  };
}

DType shared_dtype(const Inference& node) { return node.common_dtype({0, 1, 2}); }

void infer_float_map(Inference& node) {
  node.require_float(0);
  node.add_output(shared_dtype(node), node.broadcast_inputs());
}

void infer_number_map(Inference& node) {
  if (node.dtype(0) == DType::boolean) fail("{} must have a numeric type", node.describe(0));
  node.add_output(shared_dtype(node), node.broadcast_inputs());
}

}  // namespace assay
