#include "validate/verdict/blocks.h"

#include "core/kernels/row_kernel.h"

namespace assay {

Block::Block(const Tensor& tensor, Part part) : size_(part.size) {
  cast_row(tensor.dtype(), DType::f64)(tensor.bytes() + part.first * size_of(tensor.dtype()), values_.data(),
                                       part.size);
}

}  // namespace assay
