#include "core/ops/matrices.h"

#include "core/ops/shape_rules.h"
#include "core/parallel.h"

namespace assay {

Kernel for_each_matrix(const Signature& signature, std::function<void(MatrixInputs, MatrixOutputs)> work) {
  const Dims dims = signature.dims(0);
  const int64_t count = count_between(dims, 0, dims.size() - 2);
  const double nanoseconds = 200 + 20 * static_cast<double>(count_between(dims, dims.size() - 2, dims.size()));
  return [count, nanoseconds, work = std::move(work)](Inputs in, Outputs out) {
    std::vector<Tensor> arguments, results;
    for (const Tensor* input : in) arguments.push_back(input->cast(DType::f64));
    for (const Tensor* output : out) results.emplace_back(DType::f64, output->dims());
    parallel_for(count, nanoseconds, [&](int64_t begin, int64_t end) {
      std::vector<const double*> from(arguments.size());
      std::vector<double*> to(results.size());
      for (int64_t i = begin; i < end; ++i) {
        for (size_t k = 0; k < from.size(); ++k)
          from[k] = arguments[k].data<double>() + arguments[k].size() / count * i;
        for (size_t k = 0; k < to.size(); ++k)
          to[k] = results[k].mutable_data<double>() + results[k].size() / count * i;
        work(from, to);
      }
    });
    for (size_t k = 0; k < out.size(); ++k) {
      convert_elements(results[k].bytes(), DType::f64, out[k]->mutable_bytes(), out[k]->dtype(), out[k]->size());
    }
  };
}

Shape stack_shape(const Inference& node, std::initializer_list<Dim> last) {
  node.require_float(0);
  node.require_min_rank(0, 2);
  if (!node.shape(0).has_rank()) return {};
  std::vector<Dim> dims = axes_between(node.shape(0).dims(), 0, node.shape(0).rank() - 2);
  dims.insert(dims.end(), last);
  return dims;
}

}  // namespace assay
