#pragma once

#include <string_view>
#include <vector>

namespace assay::fuzz {

/// A parser, with everything that happens to what it reads.
struct Target {
  std::string_view name;
  /// The files that an input stands for. The last one is opened.
  std::vector<std::string_view> files;
};
const Target& find_target(std::string_view name);

/// An input holds its target's files in order, with this between them.
inline constexpr std::string_view kFileSeparator = "\n--next file--\n";
std::vector<std::string_view> split_files(std::string_view input);

/// Reads the input. A model then runs node by node, goes through the passes, runs as a program and is written.
/// Bad input may only throw `Error` or run out of memory; this returns whether it did neither.
bool try_input(const Target& target, std::string_view input);

}  // namespace assay::fuzz
