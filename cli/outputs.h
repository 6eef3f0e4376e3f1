#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "core/function_ref.h"
#include "validate/reports/render.h"

namespace assay::cli {

/// Where a command's results go: the terminal, and the files that the command line names.
class Outputs {
 public:
  /// Fails now, before any work, if a report cannot be written or would replace an input or another output.
  explicit Outputs(const Arguments& arguments);

  /// How text for `show` is to look.
  TextStyle style() const;
  /// Prints, unless a report goes to standard output.
  void show(const std::string& text) const;
  /// Does nothing if the path is empty.
  void write(const std::filesystem::path& path, FunctionRef<std::string()> make) const;
  /// Prints the report's errors, writes it in each form that was asked for, and returns the exit code.
  /// `json`, unless empty, stands for the report's own.
  int conclude(const Report& report, const std::string& json = {});

 private:
  const Arguments& arguments_;
  std::vector<std::filesystem::path> inputs_;
  bool is_stdout_taken_ = false;
};

}  // namespace assay::cli
