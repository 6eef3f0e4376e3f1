#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "validate/zoo/zoo.h"

namespace assay::cli {

/// A command line, parsed.
struct Arguments {
  std::string command;
  std::vector<std::filesystem::path> operands;
  std::filesystem::path data, source, baseline;                   ///< Further inputs.
  std::filesystem::path out, json, junit, html, markdown, trace;  ///< Outputs. "-" is standard output.

  ZooOptions zoo;  ///< Its `options` serve every command.
  std::vector<std::string> keep;
  int threads = 0;
  double bench_seconds = 2;
  bool is_verbose = false, no_cache = false, no_check = false, lists_ops = false;
};

/// Nothing if the command line only asked for help, the version or a completion script, which this has then printed.
std::optional<Arguments> parse_arguments(int count, const char* const* words);

}  // namespace assay::cli
