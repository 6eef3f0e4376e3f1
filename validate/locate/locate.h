#pragma once

#include <set>
#include <span>
#include <vector>

#include "validate/locate/steps.h"
#include "validate/options.h"
#include "validate/result.h"

namespace assay {

/// The part of a run between values on which two models agree and the first one on which they do not.
struct Segment {
  Occurrence result;
  std::set<const Value*> values;  ///< All that it computes.
};

struct Fault {
  Segment converted, source;  ///< That of the source is empty if it has no counterpart.
  Follow follow = Follow::data;
};

/// Finds the nodes of `converted` at which error is made on these inputs, and sets the culprits and the profile of
/// `result`: first those that explain its failing tensors, then those whose error later nodes hide. Both graphs give
/// the tensors of `result` that are not intermediates. Returns where each culprit lies.
std::vector<Fault> locate_faults(const Graph& source, const Graph& converted, std::span<const Tensor> inputs,
                                 const Options& options, ModelResult& result);

}  // namespace assay
