#pragma once

#include "core/kernels/activation.h"
#include "core/kernels/convolution.h"
#include "core/ops/image.h"

/// What MatMul and Conv share with each other, and with the runtime's fused forms of them.
namespace assay {

/// The work around a product that its kernel takes on. Inputs are given by position; -1 is none.
struct Fusion {
  int64_t bias = -1;
  int64_t residual = -1;  ///< Of the output's shape.
  int64_t scale = -1;     ///< Of a pointwise convolution's input, per sample and channel.
  Activation activation;

  /// That of the plain ops: their optional third input.
  static Fusion plain(const Signature& signature) { return {.bias = signature.has_input(2) ? 2 : -1}; }

  template <class T>
  Epilogue<T> epilogue(Inputs inputs, int64_t columns) const {
    const auto elements = [&](int64_t i) { return i < 0 ? nullptr : inputs[i]->data<T>(); };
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

/// A convolution method's filters, made once from the input at `position` if that is a weight; else null.
template <class Method>
std::shared_ptr<const typename Method::Filters> packed_filters(const Signature& signature, int position,
                                                               const Method& method) {
  const Tensor* weight = signature.weight(position);
  if (weight == nullptr) return nullptr;
  return signature.packed(position, method.packing(), [&] { return method.pack(weight->bytes()); });
}

template <class T, class Method>
Kernel conv_kernel(const Signature& signature, const Method& method, const Fusion& fusion) {
  return in_node_layout<T>(
      signature, [method, fusion, packed = packed_filters(signature, 1, method)](const T* x, T* y, Inputs in) {
        const auto run = [&](const typename Method::Filters& filters) {
          const Epilogue<T> epilogue = fusion.epilogue<T>(in, method.shape().filters);
          if constexpr (std::is_same_v<Method, DirectConv<T>>) {
            if (fusion.scale >= 0) return method.run_scaled(x, in[fusion.scale]->data<T>(), filters, y, epilogue);
          }
          method.run(x, filters, y, epilogue);
        };
        packed ? run(*packed) : run(method.pack(in[1]->bytes()));
      });
}

/// Runs a product of integers on the floating-point kernels, whenever no sum can be large enough to be rounded, and
/// otherwise through `fallback`. Each sum takes `depth` elements of input 1 that lie `step` apart.
Kernel prepare_through_floats(const Signature& signature, int64_t depth, int64_t step, Kernel fallback);

}  // namespace assay
