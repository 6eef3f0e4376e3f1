#pragma once

#include <optional>
#include <string>
#include <vector>

#include "validate/verdict/noise.h"

namespace assay {

/// Finds the directions in which the outputs of some samples move when one scale of the measured graph grows.
class GainProbe {
 public:
  /// The measurements are of one graph, and must outlive this. It uses as many of them as its budget of work allows.
  explicit GainProbe(const std::vector<const Measurement*>& samples);

  /// Where the scales act, in the file's words.
  const std::vector<std::string>& places() const { return places_; }

  /// Shows `look` an excerpt of each output of each sample, per unit of gain: first for a few samples and then, if it
  /// returns true, for all. What is not known is left empty.
  void follow(size_t place, FunctionRef<bool(const std::vector<Tensors>&)> look) const;

 private:
  /// Excerpts, with the scale at one place raised, if any. None if the model rejects that.
  Tensors run(size_t sample, std::optional<size_t> place) const;
  Tensors directions(size_t sample, size_t place) const;

  std::vector<const Measurement*> samples_;
  std::vector<std::string> places_;
  std::optional<Program> program_;
  std::vector<Tensors> bases_;  // One for each sample that is used.
};

}  // namespace assay
