#include "validate/unrounded_trial.h"

#include "runtime/interpreter.h"
#include "validate/verdict/unrounded.h"

namespace assay {

std::optional<Trial> unrounded_trial(const Trial& trial, int64_t index, int64_t max_trips) {
  const std::vector<int> compared = trial.source_targets();
  Trial smooth{.model = {trial.graph_for(compared), trial.model.inputs, std::vector<Port>(compared.size())},
               .own_outputs = compared.size(),
               .source = trial.source->clone(),
               .samples = 1,
               .id = [id = trial.id(index)](int64_t) { return id; }};
  for (const int position : compared) {
    smooth.targets.push_back(trial.targets[position]);
    smooth.targets.back().output = smooth.targets.size() - 1;
  }
  const Roundings ours = Roundings::of(*smooth.model.graph), theirs = Roundings::of(*smooth.source);
  if (ours.count == 0 || theirs.count == 0) return std::nullopt;
  for (Graph* graph : {smooth.model.graph.get(), smooth.source.get()}) {
    // A converter may drop a rounding of what was rounded before, which only the identity does not notice.
    remove_roundings(*graph, ours == theirs ? Smoothing::wave : Smoothing::identity);
    if (Roundings::of(*graph).count > 0) return std::nullopt;
  }
  Sample sample = trial.sample(index);
  sample.expected = Interpreter(nullptr, max_trips).run(*smooth.source, sample.inputs);
  smooth.sample = [sample](int64_t) { return sample; };
  return smooth;
}

}  // namespace assay
