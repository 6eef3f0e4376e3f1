#pragma once

#include <optional>
#include <string_view>

#include "validate/options.h"

/// The checks on options that the program, assay.toml and the libraries share.
namespace assay {

/// Nothing if neither is given; otherwise the one left out is 0. Fails unless both are finite and not negative, since
/// an infinite one would pass anything.
std::optional<Tolerance> tolerance_of(std::optional<double> rtol, std::optional<double> atol);

/// Fails unless it is "f32", "f16" or "bf16".
DType parse_precision(std::string_view text);

}  // namespace assay
