#include "validate/reduce.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/builder.h"
#include "core/stopwatch.h"
#include "formats/paths.h"
#include "formats/staged_output.h"
#include "formats/tensors/sample_writer.h"
#include "validate/case.h"
#include "validate/check.h"
#include "validate/comparison.h"
#include "validate/convert.h"
#include "validate/locate/distance.h"
#include "validate/locate/locate.h"
#include "validate/verdict/arrangement.h"

namespace assay {
namespace {

namespace fs = std::filesystem;

/// A value that a segment reads and does not compute.
struct Operand {
  const Value* value;
  Tensor tensor;
  bool is_data;  ///< Otherwise it is a weight or a shape.
};

/// Records what the nodes of a segment read, in the iteration that gives its result.
class OperandWatch : public SteppedRun {
 public:
  OperandWatch(const RunSetup& setup, const Segment& segment) : SteppedRun(setup), segment_(segment) {}

  /// Nodes of enclosing graphs stay outside, and those of inner regions come with their Loop or If.
  bool includes(const Node* node) const {
    return node && &node->graph() == &segment_.result.value->graph() &&
           std::any_of(node->outputs().begin(), node->outputs().end(),
                       [&](const Value* output) { return segment_.values.contains(output); });
  }

  std::vector<Operand> operands;

 private:
  std::vector<Tensor> run_node(const Node& node, std::span<const Tensor> inputs) override {
    for (size_t i = 0; i < inputs.size() && !is_done_ && includes(&node); ++i) {
      const Value* input = node.input(i);
      if (includes(input->producer())) continue;
      if (inputs[i].is_list()) fail("a list cannot be stored");
      const auto [position, is_new] = positions_.emplace(input, operands.size());
      if (is_new) operands.emplace_back();
      operands[position->second] = {input, inputs[i], step_of(input).has_value()};
    }
    return SteppedRun::run_node(node, inputs);
  }
  void visit(int step, Tensor&) override { is_done_ |= static_cast<const Occurrence&>(steps[step]) == segment_.result; }

  const Segment& segment_;
  std::map<const Value*, size_t> positions_;
  bool is_done_ = false;
};

/// Copies a segment's nodes into `graph`, and returns its result. `stand_in` gives each of its operands.
Value* copy_segment(const RunSetup& setup, const Segment& segment, Graph& graph,
                    FunctionRef<Value*(const Operand&)> stand_in) {
  OperandWatch watch(setup, segment);
  watch.run_all();
  std::map<const Value*, Value*> copies;
  for (const Operand& operand : watch.operands) copies[operand.value] = stand_in(operand);
  for (const Node* node : segment.result.value->graph().nodes()) {
    if (!watch.includes(node)) continue;
    Values inputs;
    for (const Value* input : node->inputs()) {
      if (!copies.contains(input)) fail("the fault spans several iterations");
      inputs.push_back(copies[input]);
    }
    const Node* copy = graph.add_copy(*node, std::move(inputs));
    for (size_t i = 0; i < node->outputs().size(); ++i) copies[node->output(i)] = copy->output(i);
  }
  if (!copies.contains(segment.result.value)) fail("the fault is not in a node");
  return copies[segment.result.value];
}

Value* rearranged(Builder& builder, Value* value, const Arrangement& arrangement, const Dims& dims) {
  if (!arrangement.keeps_order())
    value = builder.transpose(builder.reshape(value, arrangement.view), arrangement.permutation);
  return builder.reshape(value, dims);
}

struct SmallCase {
  Model model, source;
  std::vector<Tensor> inputs;
};

std::string name_for(const Value& value, const std::string& fallback) {
  return value.names.empty() ? fallback : value.names.front();
}

/// The source's operand as one of the case's inputs, if it holds the same values; otherwise as a constant.
Value* source_operand(Builder& builder, const Operand& operand, const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size() && operand.is_data; ++i) {
    if (inputs[i].size() != operand.tensor.size()) continue;
    const Arrangement arrangement = Arrangement::between(inputs[i], operand.tensor);
    const Distance distance = Distance::between(arrangement.apply(inputs[i], operand.tensor.dims()), operand.tensor);
    if (distance.rms > 1e-3 * Summary::of(operand.tensor).rms) continue;
    return builder.cast(rearranged(builder, builder.graph().inputs()[i], arrangement, operand.tensor.dims()),
                        operand.tensor.dtype());
  }
  return builder.constant(operand.tensor);
}

SmallCase cut_out(const Fault& fault, const RunSetup& source, const RunSetup& converted) {
  if (!fault.source.result.value) fail("the source has no counterpart of the fault");
  SmallCase small;
  Graph& graph = *small.model.graph;
  graph.set_outputs({copy_segment(converted, fault.converted, graph, [&](const Operand& operand) {
    if (!operand.is_data) return graph.add_constant(operand.tensor);
    small.model.inputs.push_back({name_for(*operand.value, fmt::format("input{}", small.inputs.size()))});
    small.inputs.push_back(operand.tensor);
    return graph.add_input(operand.tensor.type());
  })});
  graph.reinfer_all();
  small.model.outputs = {{name_for(*fault.converted.result.value, "output")}};

  small.source.inputs = small.model.inputs;
  small.source.outputs = small.model.outputs;
  Builder builder(*small.source.graph);
  for (const Tensor& input : small.inputs) builder.graph().add_input(input.type());
  Value* result = copy_segment(source, fault.source, builder.graph(),
                               [&](const Operand& operand) { return source_operand(builder, operand, small.inputs); });
  builder.graph().set_outputs({result});
  builder.graph().reinfer_all();
  const Tensor theirs = Interpreter().run(builder.graph(), small.inputs)[0],
               ours = Interpreter().run(graph, small.inputs)[0];
  if (theirs.is_list() || ours.is_list()) fail("a list cannot be stored");
  if (theirs.size() == ours.size()) {
    builder.graph().set_outputs({rearranged(builder, result, Arrangement::between(theirs, ours), ours.dims())});
  }
  return small;
}

SmallCase whole_case(const Trial& trial, std::vector<Tensor> inputs) {
  std::vector<Port> outputs;
  for (const Target& target : trial.targets) outputs.push_back(trial.model.outputs[*target.output]);
  return {{trial.graph_for(trial.source_targets()), trial.model.inputs, outputs},
          {trial.source->clone(), trial.model.inputs, outputs},
          std::move(inputs)};
}

void write_reference(const SmallCase& small, const fs::path& path) {
  std::vector<NamedTensor> tensors;
  for (size_t i = 0; i < small.inputs.size(); ++i)
    tensors.push_back({Role::input, small.model.inputs[i].name, small.inputs[i]});
  const std::vector<Tensor> outputs = Interpreter().run(*small.source.graph, small.inputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    tensors.push_back({Role::output, small.model.outputs[i].name, outputs[i]});
  SampleWriter writer(path);
  writer.add_sample("0", tensors);
  writer.close();
}

/// A model keeps its format, so that its own runtime opens it. TensorFlow is not written, and becomes ONNX.
std::string extension_for(const Model& model) {
  if (model.format.starts_with("OpenVINO")) return ".xml";
  return model.format.starts_with("ONNX") || model.format.starts_with("TensorFlow") ? ".onnx" : ".ir";
}

struct Destination {
  fs::path folder;
  std::string model_extension, source_extension;
  std::vector<fs::path> protected_files;
};

/// `check` could take another model, source or reference in the folder for those that are written.
void require_no_rivals(const Destination& to) {
  const std::set<std::string> own = {"model" + to.model_extension, "source" + to.source_extension};
  for (const FolderEntry& entry : entries_of(to.folder)) {
    const bool is_rival = looks_like_model(entry.path) || entry.is_test_data_set() || entry.name == "reference.npz";
    if (is_rival && !own.contains(entry.name)) {
      fail("{} belongs to another case: choose another folder", entry.path.string());
    }
  }
}

/// Writes the case if it fails when it is read back, and returns that check.
ModelResult write_if_failing(SmallCase& small, const Destination& to, const Options& options) {
  StagedOutput staged(to.folder / ("model" + to.model_extension), to.protected_files);
  const fs::path source = staged.path().parent_path() / ("source" + to.source_extension);
  const fs::path reference = staged.path().parent_path() / "reference.h5";
  write_reference(small, reference);
  std::vector<std::string> notes;
  write_converted(small.model, staged.path(), notes);
  write_converted(small.source, source, notes);
  const Options plain{.passes = options.passes, .tolerance = options.tolerance, .precision = options.precision};
  ModelResult result = check(staged.path(), reference, source, plain);
  if (result.verdict == Verdict::error) fail("{}", result.error);
  if (result.verdict == Verdict::pass) fail("it passes on its own");
  staged.commit();
  append(result.notes, notes);
  return result;
}

}  // namespace

ReducedCase reduce(const ModelSource& source, const ModelSource& converted, const fs::path& folder,
                   const DataSource& data, const Options& options) {
  const Stopwatch stopwatch;
  const std::optional<StoredData> stored = open_data(data, options);
  ModelPair models = read_pair(source, converted, stored, options);
  Destination destination{folder, extension_for(models.converted), extension_for(models.source)};
  ReducedCase reduction{.nodes_before = models.converted.graph->total_node_count()};
  Trial trial = trial_of_pair(std::move(models), stored, options, reduction.original);
  const std::optional<int64_t> failing = run_trial(trial, options, Search::never, reduction.original);
  reduction.original.seconds = stopwatch.seconds();
  if (!failing) return reduction;

  const std::vector<Tensor> inputs = trial.sample(*failing).inputs;
  const std::unique_ptr<Graph> graph = trial.graph_for(trial.source_targets());
  const std::vector<Fault> faults = locate_faults(*trial.source, *graph, inputs, options, reduction.original);
  for (Culprit& culprit : reduction.original.culprits) culprit.sample = trial.id(*failing);

  destination.protected_files = reduction.original.files;
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot create {}: {}", folder.string(), error.message());
  require_no_rivals(destination);
  const auto write = [&](SmallCase small) {
    reduction.reduced = write_if_failing(small, destination, options);
    reduction.nodes_after = small.model.graph->total_node_count();
  };
  try {
    if (faults.empty()) fail("no node was found at fault");
    write(cut_out(faults.front(), {*trial.source, inputs, faults.front().follow, options.max_trips},
                  {*graph, inputs, faults.front().follow, options.max_trips}));
  } catch (const Error& why) {
    within([] { return "while writing the failing case"; }, [&] { write(whole_case(trial, inputs)); });
    reduction.reduced->notes.push_back(
        fmt::format("the whole model was kept, since the part around the fault would not do: {}", why.what()));
  }
  return reduction;
}

}  // namespace assay
