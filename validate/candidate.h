#pragma once

#include <optional>
#include <vector>

#include "validate/trial.h"
#include "validate/verdict/judge.h"

namespace assay {

/// The model after the passes. Intermediates come from a second program, since keeping a value prevents fusions, and
/// the outputs are to be those that users get.
class Candidate {
 public:
  Candidate(const Trial& trial, const PassOptions& passes, int64_t max_trips);

  const PassReport& passes() const { return passes_; }
  const Program& program() const { return programs_.front(); }
  bool is_random(const Target& target) const { return is_random_[*target.output]; }

  Batch run(int64_t first, Sample sample, std::optional<int64_t> stacked = std::nullopt) const;
  std::vector<Batch> run_many(int64_t first, std::vector<Sample> samples) const;

 private:
  Batch batch_of(int64_t first, Sample sample, const Tensors& own, const Tensors& all,
                 std::optional<int64_t> stacked) const;

  const Trial& trial_;
  std::vector<Program> programs_;
  PassReport passes_;
  std::vector<bool> is_random_;
};

}  // namespace assay
