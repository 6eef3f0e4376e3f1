#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "core/function_ref.h"
#include "runtime/program.h"
#include "validate/options.h"
#include "validate/sources.h"

namespace assay::python {

namespace nb = nanobind;

/// A view of an array's elements, which the caller keeps alive; a copy if they are not dense or not an array.
Tensor view_of(nb::handle array);
/// An array that takes over a tensor which nothing else shares. bf16 becomes f32, and a list a Python list.
nb::object to_numpy(const Tensor& tensor);

/// Runs `work` without the interpreter's lock. Ctrl-C ends it with KeyboardInterrupt.
void run_unlocked(FunctionRef<void()> work);

/// A model as its file has it, for `check` and `diff`, and optimized for running.
struct LoadedModel {
  Model model;
  Options options;
  Program program;
};

/// From None, a path, a serialized ONNX model or a LoadedModel.
class ModelArgument {
 public:
  explicit ModelArgument(nb::handle value);
  ModelArgument(const ModelArgument&) = delete;
  ModelArgument& operator=(const ModelArgument&) = delete;
  ModelSource source;

 private:
  Model parsed_;
};

/// From None, a path, or (is_stacked, records), where a record lists (role, name, array).
DataSource data_argument(nb::handle value);
std::vector<NamedTensor> record_argument(nb::handle record);

void bind_model(nb::module_& module);
void bind_jobs(nb::module_& module);

}  // namespace assay::python
