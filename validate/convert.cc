#include "validate/convert.h"

#include <algorithm>

#include "core/stopwatch.h"
#include "formats/paths.h"
#include "formats/staged_output.h"
#include "validate/comparison.h"

namespace assay {
namespace {

/// Folded to floats, 8-bit weights would take four times the room. So that pass runs only if it is asked for by name.
PassOptions keeping_quantization(PassOptions options) {
  constexpr std::string_view kPass = "dequantize-weights";
  if (options.passes.find(kPass) == std::string::npos) options.skipped.emplace_back(kPass);
  return options;
}

/// Judges the file as it stands, so without passes.
void check_conversion(Model source, const std::filesystem::path& written, const std::optional<StoredData>& data,
                      Options options, Conversion& conversion) {
  options.passes = {.passes = "none"};
  options.renamed.clear();  // The ports keep their names, and the data has already taken these.
  const Stopwatch stopwatch;
  ModelPair models{std::move(source), read_model(written)};
  ModelResult result;
  try {
    Trial trial = trial_of_pair(std::move(models), data, options, result);
    run_trial(trial, options, Search::on_failure, result);
  } catch (const NoValidInputs& error) {
    conversion.notes.push_back(fmt::format("the file is unchecked: {}", error.what()));
    return;
  }
  result.seconds = stopwatch.seconds();
  const bool differs = std::any_of(result.tensors.begin(), result.tensors.end(),
                                   [](const TensorResult& tensor) { return tensor.verdict == Verdict::fail; });
  if (result.verdict == Verdict::error && !differs) {
    conversion.notes.push_back(fmt::format("the file is unchecked: {}", result.error));
  } else {
    conversion.check = std::move(result);
  }
}

}  // namespace

void write_converted(Model& model, const std::filesystem::path& path, std::vector<std::string>& notes) {
  if (extension_of(path) != ".ir") lower_lists(*model.graph);
  append(notes, write_model(model, path));
}

Conversion convert(const ModelSource& source, const std::filesystem::path& output, const DataSource& data,
                   const Options& options, bool checked) {
  const std::optional<StoredData> stored = open_data(data, options);
  Model model = source.read(stored ? stored->read_options() : options.read);
  std::vector<std::filesystem::path> inputs = model.files;
  if (stored) append(inputs, stored->file().files);
  StagedOutput staged(output, inputs);

  Conversion conversion;
  Model as_read = checked ? model.clone() : Model{};
  conversion.passes = run_passes(*model.graph, keeping_quantization(options.passes));
  write_converted(model, staged.path(), conversion.notes);
  if (checked) {
    model = {};
    within([] { return "while checking the converted file, which was not kept (--no-check skips the check)"; },
           [&] { check_conversion(std::move(as_read), staged.path(), stored, options, conversion); });
  }
  conversion.is_written = !conversion.check || conversion.check->verdict == Verdict::pass;
  if (conversion.is_written) staged.commit();
  return conversion;
}

}  // namespace assay
