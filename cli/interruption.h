#pragma once

/// What Ctrl-C and a polite kill do.
namespace assay::cli {

/// From here on they first remove any half-written output. Call this before any other thread starts.
void watch_for_interruption();

/// From here on they do not end the program, so that it can write a report of what finished.
void defer_interruption();
bool was_interrupted();

}  // namespace assay::cli
