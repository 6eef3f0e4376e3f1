#pragma once

#include <string>

#include "core/tensor.h"
#include "validate/result.h"

namespace assay {

/// The first element at which two tensors of one kind and size differ most.
int64_t largest_error_at(const Tensor& got, const Tensor& want);

/// Sets the worst element, the histogram and the heat map of a result from one sample.
void describe_failure(TensorResult& result, const std::string& sample, const Tensor& got, const Tensor& want,
                      int64_t worst);

}  // namespace assay
