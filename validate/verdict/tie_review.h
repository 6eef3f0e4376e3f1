#pragma once

#include <optional>
#include <string>
#include <vector>

#include "validate/verdict/gain_fit.h"
#include "validate/verdict/ruling.h"

namespace assay {

/// Where ties or 16-bit types move the outputs far, a fault passes in each sample alone. This judges the first samples
/// together.
class TieReview {
 public:
  struct Objection {
    int output = 0;
    std::string finding;
    int64_t sample = 0;  ///< The first of those that show it, with its two results.
    Tensor got, want;
    int64_t samples = 0, elements = 0;
  };

  /// How many samples, from the first, are reviewed. Large ones lower this.
  int64_t reach() const { return reach_; }
  /// Takes a sample that passed, with its results for the outputs in which ties set them apart, and none for the
  /// others.
  void add(int64_t index, Measurement measurement, Tensors got, Tensors want);
  /// `judged` is how many samples were judged, with those that needed no tie. This may cost hundreds of runs.
  std::optional<Objection> conclude(int64_t judged, const NoiseBasis& basis);

 private:
  struct Sample {
    int64_t index;
    Measurement measurement;
    Tensors got, want;
  };
  /// One of the two results of one output.
  struct Subject {
    Tensor excerpt(const Sample& sample) const { return excerpt_of((sample.*side)[output]); }
    /// By which share the first sample's result is larger than the truth, whatever the noise.
    double plain_gain() const;
    GainFit fit() const;

    int output;
    Tensors Sample::*side;
    std::vector<Sample*> samples;
  };

  static Objection objection_to(const Subject& subject, std::string finding);
  static Objection systematic(const Subject& subject, const std::string& how);
  static std::optional<Objection> test_remainders(const Subject& subject);
  std::optional<Objection> test_coincidence(const Subject& subject, int64_t judged);
  std::optional<Objection> test_narrow(std::vector<Subject> subjects, const NoiseBasis& basis);
  std::optional<Objection> test_gains(const std::vector<Subject>& subjects, const NoiseBasis& basis);
  static std::optional<Objection> test_channels(const Subject& subject, const GainFit& fit, const NoiseBasis& basis);

  std::vector<Sample> samples_;
  int64_t reach_ = 16, held_elements_ = 0;
  double spent_work_ = 0;
};

}  // namespace assay
