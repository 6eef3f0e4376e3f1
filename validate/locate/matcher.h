#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "validate/locate/recording.h"
#include "validate/verdict/arrangement.h"

/// Pairing the steps of a converted model with those of its source, by value.
namespace assay {

/// The source's step that stands for one of the converted model.
struct Match {
  int source = 0;
  Arrangement arrangement;
  Distance distance;
  double ratio = 0;        ///< Of the distance to the noise.
  double noise = 0;        ///< RMS.
  bool is_forced = false;  ///< They differ, and the source's value was put in its place all the same.
};

/// An order to give a value of the converted model the source's value, each time that it is computed.
struct Repair {
  const Value* source;
  int count_offset;  ///< The source's occurrence less the converted model's.
  Arrangement arrangement;
};
using Repairs = std::map<const Value*, Repair>;

/// A run of the converted model in which each value that matches one of the source's is replaced by that, so that no
/// node inherits an error from before a match.
struct MatchedRun {
  /// The source's steps that match a step's inputs, sorted; none unless all of them match.
  std::vector<int> sources_read_by(const Step& step) const;

  std::vector<Step> steps;
  std::vector<std::optional<Match>> matches;
  /// Steps that apply the source's op to the source's values, and yet differ slightly, by more than that op's rounding.
  std::map<int, Match> slips;
  std::map<int, Tensor> kept;
  std::vector<std::optional<int>> outputs;
  std::vector<bool> output_agrees;
  std::set<int> matched_sources;  ///< Without those that were forced.
};

class Matcher {
 public:
  Matcher(const RunSetup& source, const RunSetup& converted, DType precision);

  /// Keeps the values, as computed, of the steps in `keep`.
  MatchedRun run(const Repairs& repairs, const std::set<int>& keep = {});
  /// How `tensor`, which the step gave, compares with a step of the source that has its size.
  Match compare(const Step& step, const Tensor& tensor, int source_step, std::optional<Arrangement> arrangement = {});
  /// The source's steps that read exactly these.
  std::vector<int> readers_of(const std::vector<int>& source_steps) const;
  Recording& source() { return source_; }

 private:
  class Run;
  std::vector<int> candidates_for(const Tensor& tensor, const std::set<int>& taken) const;
  bool has_declared_rounding() const { return precision_ != DType::f32 || compressed_; }

  RunSetup converted_;
  DType precision_;
  Recording source_;
  /// The converted model, with the noise of its compressed constants alone, if it has any.
  std::optional<Recording> compressed_;
  std::multimap<std::pair<int64_t, double>, int> by_size_and_rms_;
  std::multimap<std::vector<int>, int> by_inputs_;
};

}  // namespace assay
