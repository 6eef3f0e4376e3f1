#include "validate/comparison.h"

#include "runtime/program.h"
#include "validate/samples/inputs.h"
#include "validate/samples/pairing.h"

namespace assay {
namespace {

Dataset generated_dataset(const Trial& trial, const Options& options, ModelResult& result) {
  const Model source{trial.source->clone(), trial.model.inputs, std::vector<Port>(trial.targets.size())};
  try {
    GeneratedInputs generated = generate_inputs(source, options);
    result.notes.push_back(fmt::format("the inputs were generated, with seed {}", options.seed));
    append(result.notes, generated.notes);
    return {StoredData(std::move(generated.file), {}), trial.model, Dataset::Use::inputs_only};
  } catch (const Error& error) {
    throw NoValidInputs(error.what());
  }
}

}  // namespace

std::optional<StoredData> open_data(const DataSource& data, const Options& options) {
  return data ? std::optional(StoredData(data.open(), options)) : std::nullopt;
}

ModelPair read_pair(const ModelSource& source, const ModelSource& converted, const std::optional<StoredData>& data,
                    const Options& options) {
  ModelPair models;
  const ReadOptions read = data ? data->read_options() : options.read;
  models.converted = converted.read(read);
  std::vector<Target> all;
  for (size_t i = 0; i < models.converted.outputs.size(); ++i) all.push_back({.output = i});
  ReadOptions source_read = source_read_options(models.converted, all, options);
  source_read.stored_input_shapes = read.stored_input_shapes;
  models.source = source.read(source_read);
  return models;
}

Trial trial_of_pair(ModelPair models, const std::optional<StoredData>& data, const Options& options,
                    ModelResult& result) {
  append(result.files, models.converted.files);
  append(result.files, models.source.files);
  if (data) append(result.files, data->file().files);

  Trial trial{.own_outputs = models.converted.outputs.size()};
  trial.targets = shared_outputs(models.source, models.converted, options.renamed);
  trial.source = aligned_source(models.source, models.converted, trial.targets, options.renamed);
  trial.model = std::move(models.converted);
  std::vector<bool> is_compared(trial.own_outputs);
  for (const Target& target : trial.targets) is_compared[*target.output] = true;
  for (size_t i = 0; i < trial.own_outputs; ++i) {
    if (!is_compared[i]) result.not_compared.push_back(trial.model.outputs[i].name);
  }

  const Dataset dataset =
      data ? Dataset(*data, trial.model, Dataset::Use::inputs_only) : generated_dataset(trial, options, result);
  append(result.notes, dataset.notes());
  const auto source = std::make_shared<const Program>(*trial.source, ProgramOptions{options.max_trips});
  const auto in_source = [] { return "in the source model"; };
  trial.samples = dataset.size();
  trial.id = [dataset](int64_t index) { return dataset.id(index); };
  trial.sample = [=](int64_t index) {
    Sample sample = dataset.sample(index);
    sample.expected = within(in_source, [&] { return source->run(sample.inputs); });
    return sample;
  };
  if (dataset.stacking() == Stacking::none) return trial;
  trial.block = [=](int64_t begin, int64_t end) {
    Sample block = dataset.block(begin, end);
    block.expected = source->run_stacked(block.inputs, end - begin);
    return block;
  };
  return trial;
}

}  // namespace assay
