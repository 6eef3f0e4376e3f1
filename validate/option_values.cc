#include "validate/option_values.h"

#include <cmath>

namespace assay {

std::optional<Tolerance> tolerance_of(std::optional<double> rtol, std::optional<double> atol) {
  if (!rtol && !atol) return std::nullopt;
  const Tolerance tolerance{rtol.value_or(0), atol.value_or(0)};
  for (const double part : {tolerance.rtol, tolerance.atol}) {
    if (!std::isfinite(part) || part < 0) fail("a tolerance must be a finite number from 0, not {}", part);
  }
  return tolerance;
}

DType parse_precision(std::string_view text) {
  const DType dtype = parse_dtype(text).value_or(DType::f64);
  if (!is_float(dtype) || dtype == DType::f64) fail("the precision '{}' is not f32, f16 or bf16", text);
  return dtype;
}

}  // namespace assay
