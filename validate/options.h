#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/limits.h"
#include "formats/model_file.h"
#include "passes/pipeline.h"

namespace assay {

/// An element passes if |got - want| <= atol + rtol * |want|.
struct Tolerance {
  double rtol = 0;
  double atol = 0;
};

/// The options that the commands share. Each means the same wherever it applies.
struct Options {
  ReadOptions read;    ///< --input, --output, --shape and --freeze.
  PassOptions passes;  ///< --passes and --skip-pass.
  /// --map: from a name in the stored tensors (or in the source model) to a name in the model.
  std::map<std::string, std::string> renamed;

  /// --rtol and --atol. Without one, floats are judged against measured rounding noise.
  std::optional<Tolerance> tolerance;
  /// The same for single tensors, by name; these come first. A name that matches no compared tensor is an error.
  std::map<std::string, Tolerance> tensor_tolerances;
  /// --precision: the type to which the reference's producer rounded operands and results.
  DType precision = DType::f32;

  /// --samples: how many inputs to generate, or at most how many stored samples to use.
  std::optional<int64_t> samples;
  uint64_t seed = 0;                       ///< --seed, for generated inputs.
  int64_t max_trips = limits::kLoopTrips;  ///< A loop that runs longer is an error.
  int64_t first_sample = 0;                ///< How many stored samples a check skips.
};

}  // namespace assay
