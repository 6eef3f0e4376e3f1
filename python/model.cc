#include "python/bindings.h"
#include "runtime/program_state.h"
#include "validate/samples/dataset.h"

namespace assay::python {
namespace {

std::unique_ptr<LoadedModel> load(nb::handle file, const Options& options) {
  const ModelArgument argument(file);
  std::unique_ptr<LoadedModel> loaded;
  run_unlocked([&] {
    Model model = argument.source.read(options.read);
    const std::unique_ptr<Graph> optimized = model.graph->clone();
    run_passes(*optimized, options.passes);
    loaded =
        std::make_unique<LoadedModel>(LoadedModel{std::move(model), options, Program(*optimized, {options.max_trips})});
  });
  return loaded;
}

/// The arrays as they lie, if each input has one of its own name and element type.
std::optional<Tensors> exact_inputs(const Model& model, const nb::dict& arrays) {
  if (arrays.size() != model.inputs.size()) return std::nullopt;
  Tensors inputs;
  inputs.reserve(arrays.size());
  for (const Value* input : model.graph->inputs()) {
    const std::string& name = model.inputs[input->position()].name;
    const nb::handle array = PyDict_GetItemString(arrays.ptr(), name.c_str());
    if (!array) return std::nullopt;
    inputs.push_back(within([&] { return fmt::format("in the input '{}'", name); }, [&] { return view_of(array); }));
    if (inputs.back().dtype() != input->dtype()) return std::nullopt;
  }
  return inputs;
}

/// Otherwise they are matched and converted by the rules for tensor files.
Dataset dataset_of(const LoadedModel& loaded, const nb::dict& arrays, Layout layout) {
  std::vector<NamedTensor> record;
  for (const auto [name, array] : arrays)
    record.push_back({Role::input, nb::cast<std::string>(name), view_of(array).copy()});
  return {StoredData(tensors_in_memory({record}, layout), loaded.options), loaded.model, Dataset::Use::inputs_only};
}

nb::dict by_output_name(const Model& model, const Tensors& outputs) {
  nb::dict arrays;
  for (size_t i = 0; i < outputs.size(); ++i) arrays[model.outputs[i].name.c_str()] = to_numpy(outputs[i]);
  return arrays;
}

nb::dict run(const LoadedModel& loaded, const nb::dict& arrays) {
  std::optional<Tensors> inputs = exact_inputs(loaded.model, arrays);
  if (!inputs) inputs = dataset_of(loaded, arrays, Layout::per_sample).sample(0).inputs;
  Tensors outputs;
  run_unlocked([&] {
    // `Program::run` may return a weight itself, which the caller must not be able to write to.
    const std::shared_ptr<const Executable> executable = loaded.program.state().executable(*inputs, 0);
    Frame frame(executable->plan());
    for (const Tensor& output : frame.run(*inputs)) outputs.push_back(output.copy());
  });
  return by_output_name(loaded.model, outputs);
}

nb::dict run_stacked(const LoadedModel& loaded, const nb::dict& arrays) {
  std::optional<Tensors> inputs = exact_inputs(loaded.model, arrays);
  if (!inputs) {
    const Dataset dataset = dataset_of(loaded, arrays, Layout::stacked);
    if (dataset.stacking() != Stacking::extra_axis)
      fail("each array needs one more axis than its input, for the samples");
    inputs = dataset.block(0, dataset.size()).inputs;
  }
  if (inputs->empty() || inputs->front().rank() == 0) fail("no array has an axis for the samples");
  Tensors outputs;
  run_unlocked([&] { outputs = loaded.program.run_stacked(*inputs, inputs->front().dim(0)); });
  return by_output_name(loaded.model, outputs);
}

std::vector<std::pair<std::string, std::string>> describe(const std::vector<Port>& ports, const Values& values) {
  std::vector<std::pair<std::string, std::string>> types;
  for (size_t i = 0; i < ports.size(); ++i) types.emplace_back(ports[i].name, to_string(values[i]->type()));
  return types;
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<LoadedModel>(module, "Model")
      .def_static("load", [](nb::handle file, const Options& options) { return load(file, options).release(); })
      .def("run", run)
      .def("run_stacked", run_stacked)
      .def("inputs", [](const LoadedModel& self) { return describe(self.model.inputs, self.model.graph->inputs()); })
      .def("outputs",
           [](const LoadedModel& self) { return describe(self.model.outputs, self.model.graph->outputs()); });
}

}  // namespace assay::python
