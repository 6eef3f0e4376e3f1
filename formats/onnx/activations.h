#pragma once

#include <string_view>

namespace assay::onnx {

/// An activation of a recurrent layer that ONNX and the core know by the same name.
struct Activation {
  std::string_view name;
  int parameter_count = 0;  ///< Alpha, then beta.
  float defaults[2] = {};
};

inline constexpr Activation kActivations[] = {
    {"Sigmoid"},
    {"Tanh"},
    {"Relu"},
    {"Softplus"},
    {"LeakyRelu", 1, {0.01F}},
    {"Elu", 1, {1}},
    {"HardSigmoid", 2, {0.2F, 0.5F}},
};

}  // namespace assay::onnx
