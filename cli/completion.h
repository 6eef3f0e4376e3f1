#pragma once

#include <string>
#include <vector>

namespace assay::cli {

struct CommandWords {
  std::string name;
  std::vector<std::string> options;  ///< Long names, without their dashes.
};

/// A script for "bash", "zsh" or "fish" that completes commands, options and paths.
std::string completion_script(const std::string& shell, const std::vector<CommandWords>& commands);

}  // namespace assay::cli
