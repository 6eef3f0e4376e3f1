#include <unistd.h>

#include <csignal>

#include "core/interruption.h"
#include "core/parallel.h"
#include "formats/producer.h"
#include "python/bindings.h"
#include "validate/option_values.h"
#include "validate/zoo/zoo.h"

namespace assay::python {
namespace {

// Python notices a signal only between its own instructions, so for the length of a call on the main thread, a handler
// of ours comes before Python's and stops the run.
class InterruptionScope {
 public:
  InterruptionScope() {
    if (!is_main_thread()) return;
    struct sigaction own {};
    own.sa_handler = on_signal;
    sigaction(SIGINT, &own, &previous);
    is_installed_ = true;
    if (previous.sa_handler == SIG_IGN || previous.sa_handler == SIG_DFL) restore();
  }
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;
  ~InterruptionScope() { restore(); }

 private:
  static bool is_main_thread() {
    thread_local const bool is_main = gettid() == getpid();
    return is_main;
  }
  static void on_signal(int) {
    interruption_requested = true;
    PyErr_SetInterrupt();
  }
  void restore() {
    if (!std::exchange(is_installed_, false)) return;
    sigaction(SIGINT, &previous, nullptr);
    interruption_requested = false;
  }

  struct sigaction previous {};
  bool is_installed_ = false;
};

Options make_options(const nb::kwargs& given) {
  Options options;
  std::optional<double> rtol, atol;
  for (const auto [key, value] : given) {
    const auto name = nb::cast<std::string>(key);
    const auto take = [&, value = value](std::string_view wanted, auto& field) {
      if (name != wanted) return false;
      if (!nb::try_cast(value, field)) fail("the option {} cannot be {}", name, nb::repr(value).c_str());
      return true;
    };
    std::string precision;
    std::map<std::string, std::pair<double, double>> tolerances;
    if (take("precision", precision)) {
      options.precision = parse_precision(precision);
    } else if (take("tolerances", tolerances)) {
      for (const auto& [tensor, pair] : tolerances)
        options.tensor_tolerances[tensor] = tolerance_of(pair.first, pair.second).value_or(Tolerance());
    } else if (!(take("rtol", rtol) || take("atol", atol) || take("passes", options.passes.passes) ||
                 take("skip_passes", options.passes.skipped) || take("samples", options.samples) ||
                 take("seed", options.seed) || take("max_trips", options.max_trips) || take("map", options.renamed) ||
                 take("shapes", options.read.shapes) || take("inputs", options.read.inputs) ||
                 take("outputs", options.read.outputs) || take("freeze", options.read.frozen))) {
      throw nb::type_error(fmt::format("there is no option '{}'", name).c_str());
    }
  }
  if (options.samples.value_or(1) < 1 || options.max_trips < 1) fail("samples and max_trips must be at least 1");
  options.tolerance = tolerance_of(rtol, atol);
  return options;
}

}  // namespace

void run_unlocked(FunctionRef<void()> work) {
  std::exception_ptr error;
  try {
    const InterruptionScope interruption;
    const nb::gil_scoped_release unlocked;
    work();
  } catch (...) {
    error = std::current_exception();
  }
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  if (error) std::rethrow_exception(error);
}

}  // namespace assay::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): the macro's own signature.
  using namespace assay;
  namespace nb = nanobind;
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(module, "Error");
  module.attr("producer") = producer_name();
  nb::class_<Options>(module, "Options").def_static("of", python::make_options);
  module.def("set_threads", set_thread_count);
  module.def("serve_jobs", serve_jobs);
  python::bind_model(module);
  python::bind_jobs(module);
}
