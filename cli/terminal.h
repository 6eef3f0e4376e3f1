#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "core/stopwatch.h"

namespace assay::cli {

/// To standard output. Fails if that cannot be written, unless its reader has merely stopped reading.
void print(std::string_view text);
/// To standard error.
void print_aside(std::string_view text);

/// Only a terminal does, and not with NO_COLOR set.
bool takes_colour(std::FILE* stream);

/// A line on standard error, if that is a terminal. It is gone once this object is.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(double share_done, int64_t done, int64_t total, int64_t problems = 0);

 private:
  Stopwatch stopwatch_;
  double drawn_at_ = 0;  // Seconds; 0 while nothing is drawn.
};

}  // namespace assay::cli
