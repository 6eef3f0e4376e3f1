#pragma once

#include <cstdint>

#include "core/model.h"

namespace assay {

/// A seeded model with dynamic shapes, branches, loops and lists, rich in what passes look for and in near misses.
/// Its inputs have defaults, on which it almost always runs. No decision depends on a rounded number, and values stay
/// near 1, so two sound ways of running it agree closely.
Model random_model(uint64_t seed);

}  // namespace assay
