#pragma once

#include "validate/sources.h"
#include "validate/trial.h"

/// Trials in which a source model stands in for stored results.
namespace assay {

struct ModelPair {
  Model source, converted;
};

ModelPair read_pair(const ModelSource& source, const ModelSource& converted, const std::optional<StoredData>& data,
                    const Options& options);

std::optional<StoredData> open_data(const DataSource& data, const Options& options);

/// No input could be generated that the source accepts.
struct NoValidInputs : Error {
  using Error::Error;
};

/// The converted model against what its source computes, as read, from the inputs in `data` or from generated ones.
/// Adds notes, the files and the outputs that are not compared to `result`.
Trial trial_of_pair(ModelPair models, const std::optional<StoredData>& data, const Options& options,
                    ModelResult& result);

/// Adds the elements of `more` to a list.
template <class T>
void append(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace assay
