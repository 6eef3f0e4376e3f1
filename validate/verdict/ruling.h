#pragma once

#include <optional>
#include <string>
#include <vector>

#include "validate/verdict/noise.h"

/// Judging one tensor of one sample against rounding noise.
namespace assay {

struct Ruling {
  bool passes = false;
  bool is_vacuous = false;  ///< All zeros would have passed too.
  std::string finding;      ///< For a failure.
  int64_t differing = 0, worst = 0;
  std::optional<double> max_ratio, rms_ratio;
  /// Per element, if it is fit to judge other samples by.
  std::vector<double> noise;
};

/// What the noise was measured on.
struct NoiseBasis {
  bool is_source = false;          ///< Otherwise it is the model under test, which must not widen its own tolerance.
  bool is_declared = false;        ///< It includes rounding to a 16-bit type that the file or the user declared.
  bool has_narrow_floats = false;  ///< The model under test shows traces of a 16-bit type.
  double narrow_epsilon = 0;       ///< Of the 16-bit type whose rounding is part of the noise, if there is one.
};

/// Both `got` and `want` must lie within noise of the truth. Before failing a near case, this refines the measurement.
Ruling rule_on(const Tensor& got, const Tensor& want, Measurement& measurement, int output, const NoiseBasis& basis);

}  // namespace assay
