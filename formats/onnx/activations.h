#pragma once

#include <algorithm>
#include <cctype>
#include <string_view>

#include "core/error.h"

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

/// In any case of letters.
inline const Activation& activation_named(std::string_view name) {
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  for (const Activation& activation : kActivations) {
    if (std::equal(name.begin(), name.end(), activation.name.begin(), activation.name.end(), same_letter))
      return activation;
  }
  fail("unsupported activation '{}'", name);
}

}  // namespace assay::onnx
