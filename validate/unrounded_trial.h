#pragma once

#include <optional>

#include "validate/trial.h"

namespace assay {

/// One sample of a trial, with its model and its source both without their roundings, and so without those ties. The
/// reference is what that source gives, for the source's targets. Nothing unless both round, and both can do without.
std::optional<Trial> unrounded_trial(const Trial& trial, int64_t index, int64_t max_trips);

}  // namespace assay
