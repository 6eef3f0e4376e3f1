#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "validate/locate/distance.h"
#include "validate/locate/steps.h"

namespace assay {

/// The steps of a plain run, with their values and their rounding noise. Only some of the values are held at a time;
/// the run is repeated for the others.
class Recording {
 public:
  struct Entry : Summary {
    Tensor tensor;
    Distance noise;
  };

  /// The noise is that of `jitter`, with several seeds.
  Recording(const RunSetup& setup, const Jitter& jitter);

  const Summary& summary(int step) const { return entries_[step]; }
  bool holds(int step) const { return static_cast<bool>(entries_[step].tensor); }
  /// Valid until the next call.
  const Entry& entry(int step);
  std::optional<int> find(const Occurrence& occurrence) const;

  std::vector<Step> steps;
  std::vector<std::optional<int>> outputs;

 private:
  void hold_around(int step);
  void measure_noise();

  RunSetup setup_;
  Jitter jitter_;
  std::vector<Entry> entries_;
  int last_held_ = 0;
  std::unordered_map<const Value*, std::vector<int>> steps_by_value_;
};

}  // namespace assay
