#pragma once

#include "core/kernels/activation.h"
#include "core/kernels/convolution.h"
#include "core/signature.h"

/// What MatMul and Conv share with each other, and with the runtime's fused forms of them.
namespace assay {

/// The work around a product that its kernel takes on. Inputs are given by position; -1 is none.
struct Fusion {
  int bias = -1;
  int residual = -1;  ///< Of the output's shape.
  Activation activation;

  /// That of the plain ops: their optional third input.
  static Fusion plain(const Signature& signature) { return {.bias = signature.has_input(2) ? 2 : -1}; }

  template <class T>
  Epilogue<T> epilogue(Inputs inputs, int64_t columns) const {
    const auto elements = [&](int i) { return i < 0 ? nullptr : inputs[i]->data<T>(); };
    return {elements(bias), elements(residual), columns, &activation};
  }
};

/// Both read inputs 0 and 1, the attributes of the plain op, and the output's shape. For float and double.
Kernel prepare_matmul(const Signature& signature, const Fusion& fusion);
Kernel prepare_conv(const Signature& signature, const Fusion& fusion);

ConvShape conv_shape(const Attributes& attrs, const Dims& x, const Dims& weights,
                     WindowKind kind = WindowKind::forward);

/// Fails unless the optional third input is a vector of this length.
void check_bias(const Inference& node, Dim length);

/// The filters of a convolution method: packed once if the input is a weight, and otherwise on each use.
template <class Method>
class FilterSource {
 public:
  FilterSource(const Signature& signature, int position, const Method& method, const std::string& key)
      : position_(position) {
    if (const Tensor* weight = signature.weight(position)) {
      packed_ = signature.packed(position, key, [&] { return method.pack(weight->bytes()); });
    }
  }

  std::shared_ptr<const typename Method::Filters> operator()(const Method& method, Inputs inputs) const {
    return packed_ ? packed_ : std::make_shared<typename Method::Filters>(method.pack(inputs[position_]->bytes()));
  }

 private:
  int position_;
  std::shared_ptr<const typename Method::Filters> packed_;
};

/// Runs a product of integers on the floating-point kernels, whenever no sum can be large enough to be rounded, and
/// otherwise through `fallback`. Each sum takes `depth` elements of input 1 that lie `step` apart.
Kernel prepare_through_floats(const Signature& signature, int64_t depth, int64_t step, Kernel fallback);

}  // namespace assay
