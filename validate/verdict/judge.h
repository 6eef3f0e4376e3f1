#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "validate/verdict/compare.h"
#include "validate/verdict/known_noise.h"
#include "validate/verdict/ruling.h"
#include "validate/verdict/tie_review.h"

namespace assay {

/// How one stored tensor is to be judged.
struct Criterion {
  std::string name;
  bool is_intermediate = false;
  std::optional<Tolerance> tolerance;  ///< Without one, by measured noise.
  bool is_random = false;              ///< It depends on a random op, so it cannot be judged.
};

/// Consecutive samples with their results: one tensor per criterion, which converts to false if none is stored.
struct Batch {
  int64_t first = 0;
  /// If this is set, every tensor has a leading axis of this length. Otherwise the batch is one sample.
  std::optional<int64_t> stacked;
  Tensors inputs, got, want;
};

/// Gathers the verdict on each tensor over a stream of samples.
class Judge {
 public:
  /// Measures one sample, with one output per criterion.
  using Measure = std::function<Measurement(Tensors inputs)>;
  using SampleId = std::function<std::string(int64_t)>;

  struct Screened {
    struct Entry {
      std::optional<std::string> mismatch;
      std::string type;
      Dims dims;  ///< Of one sample.
      Agreement agreement;
      Tolerance tolerance;  ///< The criterion's, or else the screen.
      /// If any element exceeds that: how many do, in each sample.
      std::vector<int64_t> exceeding;
    };
    Batch batch;
    std::vector<Entry> entries;
  };

  /// `measure` may be empty if there is no model: then what does not pass the screen fails.
  Judge(std::vector<Criterion> criteria, SampleId id, Measure measure, NoiseBasis basis);

  /// The part that needs no other sample, for any thread.
  Screened screen(Batch batch) const;
  /// The rest: one call at a time, in the order of the samples, so that the verdict does not depend on timing.
  void settle(const Screened& screened);
  /// After the last sample: judges together those that passed only by their ties.
  void review_ties();
  /// Sets the tensors, the verdict and any error, and adds notes.
  void conclude(ModelResult& result) const;
  /// The first sample that failed.
  std::optional<int64_t> failing_sample() const { return failing_sample_; }
  /// The first sample in which ties, or rounding to 16 bits, moved a result far.
  std::optional<int64_t> tied_sample() const { return tied_sample_; }

 private:
  struct Tally {
    TensorResult result;
    Agreement agreement;
    KnownNoise noise;
    double worst_excess = 0;
    int64_t vacuous_samples = 0, tied_samples = 0;
  };
  struct Row;

  void settle_by_tolerance(const Row& row, Tally& tally);
  void settle_by_noise(const Row& row, std::optional<Measurement>& measurement, Tally& tally);
  void note_ties(const Screened& screened, int64_t index, Measurement measurement);
  void count_failure(Tally& tally, int64_t sample, int64_t samples, int64_t elements);
  TensorResult result_of(const Criterion& criterion, const Tally& tally) const;

  std::vector<Criterion> criteria_;
  SampleId id_;
  Measure measure_;
  NoiseBasis basis_;
  std::vector<Tally> tallies_;
  std::optional<int64_t> failing_sample_, tied_sample_;
  TieReview review_;
};

/// The tolerance that the options give to the tensor of each of these names, which are its aliases.
/// Fails if the options name a tensor that is not there.
std::vector<std::optional<Tolerance>> tolerances_for(const std::vector<std::vector<std::string>>& names,
                                                     const Options& options);

/// For `ModelResult::method`.
std::string to_string(const Tolerance& tolerance);

}  // namespace assay
