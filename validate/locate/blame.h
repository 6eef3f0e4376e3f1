#pragma once

#include "validate/trial.h"

/// Ways to name the node at fault that need no source model. Each adds to `result`, whose tensors are already judged.
namespace assay {

/// Runs the model on the stored intermediates, and blames the nodes that do not lead from those to the next.
void blame_by_intermediates(const Trial& trial, const Sample& sample, const Options& options, ModelResult& result);

/// If a failing tensor has a NaN or an infinity and its reference has none, finds the node that first makes it.
void blame_first_non_finite(const Trial& trial, const Sample& sample, const Options& options, ModelResult& result);

}  // namespace assay
