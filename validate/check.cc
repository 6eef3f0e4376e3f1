#include "validate/check.h"

#include "core/cut.h"
#include "core/stopwatch.h"
#include "validate/comparison.h"
#include "validate/reports/wording.h"
#include "validate/samples/pairing.h"
#include "validate/verdict/tensor_diff.h"

namespace assay {
namespace {

/// Times `work`, and turns its failure into a verdict.
ModelResult guarded(FunctionRef<void(ModelResult&)> work) {
  const Stopwatch stopwatch;
  ModelResult result;
  try {
    work(result);
  } catch (const std::exception& error) {
    result.verdict = Verdict::error;
    result.error = cause_of(error);
  }
  result.seconds = stopwatch.seconds();
  return result;
}

/// Makes every target an output of the model, the intermediates last.
void expose_targets(Trial& trial) {
  for (const bool intermediates : {false, true}) {
    std::vector<std::string> names;
    for (Target& target : trial.targets) {
      if (target.output || target.is_intermediate != intermediates) continue;
      target.output = trial.model.outputs.size() + names.size();
      names.push_back(target.value);
    }
    if (!names.empty()) expose_values(trial.model, names);
    if (!intermediates) trial.own_outputs = trial.model.outputs.size();
  }
}

/// The reference can judge the model without its source, so a source that is of no use costs only a note.
void attach_source(Trial& trial, const ModelSource& source, const StoredData& data, const Options& options,
                   ModelResult& result) {
  try {
    ReadOptions read = source_read_options(trial.model, trial.targets, options);
    read.stored_input_shapes = data.read_options().stored_input_shapes;
    const Model model = source.read(read);
    append(result.files, model.files);
    trial.source = aligned_source(model, trial.model, trial.targets, options.renamed);
  } catch (const Error& error) {
    result.notes.push_back(fmt::format("the source model is not used: {}", error.what()));
    result.files.clear();  // Which files the verdict depends on is no longer known.
  }
}

}  // namespace

ModelResult check(const ModelSource& model, const DataSource& reference, const ModelSource& source,
                  const Options& options) {
  return guarded([&](ModelResult& result) {
    if (!reference) fail("there is no reference to check the model against");
    const StoredData data(reference.open(), options);
    Trial trial{model.read(data.read_options())};
    const Dataset dataset(data, trial.model);
    if (dataset.targets().empty()) fail("nothing was compared: {} stores no outputs", data.file().label);
    result.files = trial.model.files;
    append(result.files, data.file().files);
    result.notes = dataset.notes();
    result.not_compared = dataset.not_compared();

    trial.targets = dataset.targets();
    expose_targets(trial);
    if (source) attach_source(trial, source, data, options, result);
    trial.samples = dataset.size();
    trial.id = [&](int64_t index) { return dataset.id(index); };
    trial.sample = [&](int64_t index) { return dataset.sample(index); };
    if (dataset.stacking() != Stacking::none) trial.block = [&](int64_t b, int64_t e) { return dataset.block(b, e); };
    run_trial(trial, options, Search::on_failure, result);
  });
}

ModelResult diff(const ModelSource& source, const ModelSource& converted, const DataSource& data,
                 const Options& options) {
  return guarded([&](ModelResult& result) {
    const std::optional<StoredData> stored = open_data(data, options);
    Trial trial = trial_of_pair(read_pair(source, converted, stored, options), stored, options, result);
    run_trial(trial, options, Search::always, result);
  });
}

ModelResult diff_tensor_files(const DataSource& want, const DataSource& got, const Options& options) {
  return guarded([&](ModelResult& result) { compare_tensor_files(want.open(), got.open(), options, result); });
}

}  // namespace assay
