// The commands, and the samples that recording reads and writes.
#include "core/interruption.h"
#include "formats/staged_output.h"
#include "formats/tensors/sample_writer.h"
#include "python/bindings.h"
#include "validate/check.h"
#include "validate/convert.h"
#include "validate/reports/json.h"
#include "validate/reports/render.h"
#include "validate/samples/dataset.h"
#include "validate/samples/inputs.h"
#include "validate/zoo/zoo.h"

namespace assay::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;

Report unlocked_report(const std::string& name, FunctionRef<ModelResult()> job) {
  ModelResult result;
  run_unlocked([&] { result = job(); });
  result.name = name;
  return report_of(std::move(result));
}

Report check_files(const fs::path& model, const fs::path& reference, const fs::path& source, const Options& options,
                   const std::vector<std::string>& worker, bool cache, std::optional<double> timeout,
                   const std::vector<std::string>& filters, std::optional<std::pair<int64_t, int64_t>> shard) {
  ZooOptions zoo{.options = options, .timeout = timeout, .filters = filters, .worker_command = worker};
  if (shard) zoo.shard = Shard{shard->first, shard->second};
  if (cache) zoo.cache = default_cache_folder();
  zoo.is_interrupted = [] { return interruption_requested.load(); };
  const bool is_zoo = fs::is_directory(model) && reference.empty() && source.empty();
  Report report;
  run_unlocked([&] { report = is_zoo ? check_zoo(model, zoo) : check_one({model, reference, source}, zoo); });
  return report;
}

Report check_in_memory(const std::string& name, nb::handle model, nb::handle reference, nb::handle source,
                       const Options& options) {
  const ModelArgument converted(model), origin(source);
  const DataSource data = data_argument(reference);
  return unlocked_report(name, [&] { return check(converted.source, data, origin.source, options); });
}

Report diff_models(const std::string& name, nb::handle source, nb::handle converted, nb::handle data,
                   const Options& options) {
  const ModelArgument first(source), second(converted);
  const DataSource inputs = data_argument(data);
  return unlocked_report(name, [&] { return diff(first.source, second.source, inputs, options); });
}

Report diff_tensors(const std::string& name, nb::handle want, nb::handle got, const Options& options) {
  const DataSource first = data_argument(want), second = data_argument(got);
  return unlocked_report(name, [&] { return diff_tensor_files(first, second, options); });
}

nb::tuple convert_model(nb::handle model, const fs::path& output, nb::handle data, const Options& options,
                        bool checked) {
  const ModelArgument source(model);
  const DataSource inputs = data_argument(data);
  Conversion conversion;
  run_unlocked([&] { conversion = convert(source.source, output, inputs, options, checked); });
  if (conversion.check) conversion.check->name = output.string();
  return nb::make_tuple(conversion.is_written, conversion.passes.nodes_before, conversion.passes.nodes_after,
                        conversion.notes,
                        conversion.check ? std::optional(report_of(*conversion.check)) : std::nullopt);
}

/// The inputs for a model: stored ones, or generated ones.
class Samples {
 public:
  Samples(nb::handle file, nb::handle data, const Options& options) {
    const ModelArgument argument(file);
    const DataSource stored = data_argument(data);
    run_unlocked([&] {
      std::optional<StoredData> inputs;
      if (stored) inputs.emplace(stored.open(), options);
      const Model model = argument.source.read(inputs ? inputs->read_options() : options.read);
      if (!inputs) inputs.emplace(generate_inputs(model, options).file, options);
      dataset_ = std::make_unique<Dataset>(*inputs, model, Dataset::Use::inputs_only);
      ports_ = model.inputs;
    });
  }

  int64_t size() const { return dataset_->size(); }
  nb::dict at(int64_t index) const {
    if (index < 0 || index >= size()) throw nb::index_error();
    const Tensors inputs = dataset_->sample(index).inputs;
    nb::dict arrays;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!identical(inputs[i], ports_[i].fallback)) arrays[ports_[i].name.c_str()] = to_numpy(inputs[i].copy());
    }
    return arrays;
  }

 private:
  std::unique_ptr<Dataset> dataset_;
  std::vector<Port> ports_;
};

void write_reference(const fs::path& path, const std::string& producer, const nb::iterable& records,
                     const std::vector<fs::path>& inputs) {
  StagedOutput output(path, inputs);
  SampleWriter writer(output.path(), producer);
  int64_t count = 0;
  for (const nb::handle record : records) writer.add_sample(std::to_string(count++), record_argument(record));
  if (count == 0) fail("there are no samples to record");
  writer.close();
  output.commit();
}

}  // namespace

void bind_jobs(nb::module_& module) {
  nb::class_<Report>(module, "Report")
      .def("json", [](const Report& report) { return to_json(report); })
      .def("text", whole_text)
      .def("html", [](const Report& report) { return to_html(report); })
      .def("junit", [](const Report& report) { return to_junit(report); })
      .def("markdown", [](const Report& report) { return to_markdown(report); })
      .def("__getstate__", [](const Report& report) { return to_json(report); })
      .def("__setstate__", [](Report& report, const std::string& json) {
        new (&report) Report(parse_report(json, "a pickled report"));
      });
  nb::class_<Samples>(module, "Samples")
      .def(nb::init<nb::handle, nb::handle, const Options&>(), "model"_a, "data"_a.none(), "options"_a)
      .def("__len__", &Samples::size)
      .def("__getitem__", &Samples::at);

  module.def("check_files", check_files, "model"_a, "reference"_a, "source"_a, "options"_a, "worker"_a, "cache"_a,
             "timeout"_a.none(), "filters"_a, "shard"_a.none());
  module.def("check", check_in_memory, "name"_a, "model"_a, "reference"_a, "source"_a.none(), "options"_a);
  module.def("diff", diff_models, "name"_a, "source"_a, "converted"_a, "data"_a.none(), "options"_a);
  module.def("diff_tensors", diff_tensors);
  module.def("convert", convert_model, "model"_a, "output"_a, "data"_a.none(), "options"_a, "checked"_a);
  module.def("merge_reports", [](const std::vector<Report>& reports) { return merge_reports(reports); });
  module.def("is_tensor_file", is_tensor_file);
  module.def("write_reference", write_reference);
}

}  // namespace assay::python
