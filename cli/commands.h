#pragma once

#include "cli/arguments.h"
#include "cli/outputs.h"

namespace assay::cli {

/// Returns the exit code.
int run_command(const Arguments& arguments, Outputs& outputs);

}  // namespace assay::cli
