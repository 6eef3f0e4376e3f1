#include "api/assay/assay.h"

#include "validate/case.h"
#include "validate/check.h"
#include "validate/option_values.h"
#include "validate/reports/json.h"
#include "validate/reports/render.h"
#include "validate/reports/wording.h"
#include "validate/zoo/zoo.h"

namespace assay::api {
namespace {

Result result_of(const Settings& settings, FunctionRef<Report(const Options&)> job) {
  Options options;
  options.passes.passes = settings.passes;

  Report report;
  try {
    options.tolerance = tolerance_of(settings.rtol, settings.atol);
    report = job(options);
  } catch (const std::exception& error) {
    report.error = cause_of(error);
  }
  Result result{static_cast<Outcome>(report.verdict()), {}, whole_text(report), to_json(report)};
  for (const CaseResult& model : report.models) {
    if (result.culprit.empty() && !model.culprits.empty()) result.culprit = model.culprits[0].node;
  }
  return result;
}

}  // namespace

Result check(const std::filesystem::path& model, const std::filesystem::path& reference, const Settings& settings) {
  return result_of(settings, [&](const Options& options) {
    const bool is_zoo = is_directory(model) && reference.empty();
    return is_zoo ? check_zoo(model, {options}) : check_one({model, reference}, {options});
  });
}

Result diff(const std::filesystem::path& source, const std::filesystem::path& converted,
            const std::filesystem::path& data, const Settings& settings) {
  return result_of(settings, [&](const Options& options) {
    ModelResult result = assay::diff(find_model(source), find_model(converted), data, options);
    result.name = converted.string();
    return report_of(std::move(result));
  });
}

}  // namespace assay::api
