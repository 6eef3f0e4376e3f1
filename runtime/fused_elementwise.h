#pragma once

#include <vector>

#include "core/attributes.h"
#include "core/op.h"

namespace assay {

namespace op {
/// (operands...): runs the `FusedChain` that its attributes spell out. Only plans hold it.
extern const OpDef kFusedElementwise;
}  // namespace op

/// Elementwise ops whose results all have one shape.
struct FusedChain {
  /// How an input of the node is read, in elements. It may be a box inside a larger tensor.
  struct Operand {
    int64_t offset = 0;
    Dims strides;  ///< One per axis of `dims`.
    bool operator==(const Operand&) const = default;
  };
  struct Step {
    const OpDef* op;
    Attributes attrs;
    std::vector<int> arguments;  ///< Operands are numbered from 0, and the results of the steps follow them.
    DType dtype;
    bool is_output;
  };

  Attributes to_attributes() const;
  static FusedChain from_attributes(const Attributes& attrs);

  Dims dims;
  std::vector<Operand> operands;
  std::vector<Step> steps;
};

}  // namespace assay
