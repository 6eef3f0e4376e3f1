#include "validate/run.h"

#include <algorithm>
#include <unordered_set>

#include "core/cut.h"
#include "core/stopwatch.h"
#include "formats/paths.h"
#include "formats/staged_output.h"
#include "formats/tensors/editor.h"
#include "formats/tensors/sample_writer.h"
#include "runtime/program.h"
#include "validate/comparison.h"
#include "validate/samples/dataset.h"
#include "validate/samples/inputs.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

/// One name for each computed tensor of the main graph that is no output and that a pattern matches.
std::vector<std::string> names_to_keep(const Model& model, const std::vector<std::string>& patterns) {
  if (patterns.empty()) return {};
  const std::unordered_set<const Value*> outputs(model.graph->outputs().begin(), model.graph->outputs().end());
  std::vector<std::string> names;
  std::unordered_set<std::string> kept, used_patterns;
  for (const Value* value : model.graph->values()) {
    if (value->producer() == nullptr || value->type().is_list) continue;
    bool is_stored = outputs.contains(value);
    for (const std::string& pattern : patterns) {
      const auto name = std::find_if(value->names.begin(), value->names.end(), [&](const std::string& each) {
        return pattern == "all" || matches_pattern(pattern, each) || each == pattern + ":0";
      });
      if (name == value->names.end()) continue;
      used_patterns.insert(pattern);
      if (!std::exchange(is_stored, true) && kept.insert(*name).second) names.push_back(*name);
    }
  }
  for (const std::string& pattern : patterns) {
    if (pattern != "all" && !used_patterns.contains(pattern))
      fail("--keep '{}' matches no computed tensor of the model", pattern);
  }
  return names;
}

Program compile(Model& model, const Options& options) {
  run_passes(*model.graph, options.passes);
  return Program(*model.graph, {.max_trips = options.max_trips});
}

/// Whether the shapes of these inputs settle those of all outputs, so that samples like them can be stacked.
bool has_fixed_output_shapes(const Graph& graph, const Tensors& inputs) {
  const std::unique_ptr<Graph> copy = graph.clone();
  for (size_t i = 0; i < inputs.size(); ++i) copy->inputs()[i]->fact = inputs[i].type();
  copy->reinfer_all();
  return std::all_of(copy->outputs().begin(), copy->outputs().end(),
                     [](const Value* value) { return value->type().is_static(); });
}

/// Joins the first two axes.
Tensor concatenated(const Tensor& stacked) {
  Dims dims(stacked.dims().begin() + 1, stacked.dims().end());
  dims.at(0) *= stacked.dim(0);
  return stacked.reshaped(dims);
}

/// Streams a dataset through a program into a file.
class Recorder {
 public:
  /// The model's outputs from `first_intermediate` on are stored as intermediates.
  Recorder(Model& model, size_t first_intermediate, const Dataset& dataset, Layout layout, const Options& options)
      : model_(model), first_intermediate_(first_intermediate), dataset_(dataset), program_(compile(model, options)) {
    const Tensors first = dataset.sample(0).inputs;
    batch_ = dataset.size() == 1 ? 1 : program_.preferred_batch(first);
    is_stacked_ = dataset.stacking() != Stacking::none && has_fixed_output_shapes(*model.graph, first);
    is_whole_ = dataset.stacking() == Stacking::none && layout == Layout::stacked;
  }

  void write(SampleWriter& writer, const RunOptions& options) const {
    int64_t next = 0;
    run_stream(
        [&]() -> StreamTask {
          if (next == dataset_.size()) return {};
          const int64_t begin = next, end = next = std::min(next + batch_, dataset_.size());
          return [&, begin, end]() -> StreamFinish {
            return [&, end, finish = is_stacked_ ? run_block(writer, begin, end) : run_samples(writer, begin, end)] {
              finish();
              if (options.on_progress) options.on_progress(end, dataset_.size());
            };
          };
        },
        (dataset_.size() + batch_ - 1) / batch_);
  }

 private:
  std::vector<NamedTensor> named(const Tensors& inputs, const Tensors& outputs) const {
    std::vector<NamedTensor> tensors;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (dataset_.stores_input(i)) tensors.push_back({Role::input, model_.inputs[i].name, inputs[i]});
    }
    std::unordered_set<std::string_view> seen;  // A file may list one output twice.
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!seen.insert(model_.outputs[i].name).second) continue;
      tensors.push_back(
          {i < first_intermediate_ ? Role::output : Role::intermediate, model_.outputs[i].name, outputs[i]});
    }
    return tensors;
  }

  StreamFinish run_block(SampleWriter& writer, int64_t begin, int64_t end) const {
    const Tensors inputs = dataset_.block(begin, end).inputs;
    std::vector<NamedTensor> tensors =
        named(inputs, within([&] { return fmt::format("in samples {} to {}", begin, end - 1); },
                             [&] { return program_.run_stacked(inputs, end - begin); }));
    const auto has_batch_axis = [&](const NamedTensor& each) {
      return each.tensor.rank() > 1 && each.tensor.dim(1) == tensors[0].tensor.dim(1);
    };
    if (dataset_.stacking() == Stacking::batches && std::all_of(tensors.begin(), tensors.end(), has_batch_axis)) {
      for (NamedTensor& each : tensors) each.tensor = concatenated(each.tensor);
    }
    return [&, tensors = std::move(tensors), count = end - begin] { writer.add_rows(tensors, count, dataset_.size()); };
  }

  StreamFinish run_samples(SampleWriter& writer, int64_t begin, int64_t end) const {
    std::vector<Tensors> inputs;
    for (int64_t i = begin; i < end; ++i) inputs.push_back(dataset_.sample(i).inputs);
    std::vector<Tensors> outputs = within(
        [&] {
          return end - begin == 1 ? "in sample " + dataset_.id(begin)
                                  : fmt::format("in samples {} to {}", dataset_.id(begin), dataset_.id(end - 1));
        },
        [&] { return program_.run_many(inputs); });
    return [&, begin, inputs = std::move(inputs), outputs = std::move(outputs)] {
      if (is_whole_) return writer.add_rows(named(inputs[0], outputs[0]), 1, 1);
      for (size_t i = 0; i < inputs.size(); ++i)
        writer.add_sample(dataset_.id(begin + i), named(inputs[i], outputs[i]));
    };
  }

  const Model& model_;
  size_t first_intermediate_;
  const Dataset& dataset_;
  Program program_;
  int64_t batch_ = 1;
  bool is_stacked_ = false;
  bool is_whole_ = false;  // The data is one sample in the stacked layout.
};

StoredData generated_data(const Model& model, Options options, std::vector<std::string>& notes) {
  GeneratedInputs generated = generate_inputs(model, options);
  notes = std::move(generated.notes);
  if (!model.inputs.empty()) notes.push_back(fmt::format("the inputs are generated, with --seed {}", options.seed));
  options.renamed.clear();
  return {std::move(generated.file), options};
}

}  // namespace

RunSummary run(const ModelSource& source, const DataSource& data, const fs::path& output, const Options& options,
               const RunOptions& run_options) {
  const Stopwatch stopwatch;
  if (extension_of(output) == ".npz" || extension_of(output) == ".npy") {
    fail("cannot write {}: results are written as HDF5, so end the name in .h5", output.string());
  }
  RunSummary summary;
  std::optional<StoredData> given = open_data(data, options);
  Model model = source.read(given ? given->read_options() : options.read);
  const StoredData stored = given ? std::move(*given) : generated_data(model, options, summary.notes);
  const Dataset dataset(stored, model, Dataset::Use::inputs_only);

  std::vector<fs::path> inputs = model.files;
  append(inputs, stored.file().files);
  StagedOutput staged(output, inputs);

  const size_t outputs = model.outputs.size();
  expose_values(model, names_to_keep(model, run_options.keep));
  SampleWriter writer(staged.path());
  Recorder(model, outputs, dataset, stored.file().layout, options).write(writer, run_options);
  writer.close();
  staged.commit();

  summary.samples = dataset.size();
  for (size_t i = 0; i < model.inputs.size(); ++i) summary.inputs += dataset.stores_input(i) ? 1 : 0;
  summary.outputs = static_cast<int64_t>(outputs);
  summary.intermediates = static_cast<int64_t>(model.outputs.size() - outputs);
  append(summary.notes, dataset.notes());
  summary.seconds = stopwatch.seconds();
  return summary;
}

void record_again(const ModelSource& source, const DataSource& reference, const Options& options) {
  const ReadOptions& read = options.read;
  if (options.samples || options.first_sample > 0 || !read.inputs.empty() || !read.outputs.empty() ||
      !read.frozen.empty()) {
    fail("a reference is recorded again whole, so not with --samples, --shard, --input, --output or --freeze");
  }
  const StoredData stored(reference.open(), options);
  Model model = source.read(stored.read_options());
  const Dataset dataset(stored, model);
  std::vector<std::string> inner_values;
  std::vector<size_t> output_of;
  for (const Target& target : dataset.targets()) {
    output_of.push_back(target.output ? *target.output : model.outputs.size() + inner_values.size());
    if (!target.output) inner_values.push_back(target.value);
  }
  expose_values(model, inner_values);
  const Program program = compile(model, options);

  const bool is_stacked = dataset.stacking() != Stacking::none;
  TensorFileEditor editor;
  for (int64_t record = 0; record < (is_stacked ? 1 : dataset.size()); ++record) {
    const Tensors results = is_stacked ? program.run_stacked(dataset.block(0, dataset.size()).inputs, dataset.size())
                                       : program.run(dataset.sample(record).inputs);
    const std::vector<std::optional<StoredTensor>> targets = dataset.stored_targets(record);
    std::vector<Replacement> replacements;
    for (size_t i = 0; i < targets.size(); ++i) {
      const std::optional<StoredTensor>& old = targets[i];
      if (!old) continue;
      const Tensor& result = results[output_of[i]];
      const bool is_joined =
          dataset.stacking() == Stacking::batches && result.rank() > 1 && !old->type.shape.has_rank(result.rank());
      replacements.push_back({old->location, is_joined ? concatenated(result) : result});
    }
    editor.replace(replacements);
  }
  editor.commit();
}

}  // namespace assay
