#pragma once

#include <span>

#include "core/function_ref.h"
#include "core/graph.h"

namespace assay {

/// Where the parts of a Loop node lie.
///
///   node inputs:  trip_count (i64[]), condition (bool[]), carried..., sliced..., invariant...
///   body inputs:  iteration (i64[]), carried..., slices..., invariant...
///   body outputs: condition (bool[]), carried..., scans...
///   node outputs: carried..., scans...
struct LoopLayout {
  explicit LoopLayout(const Node& loop);
  LoopLayout(const Attributes& attrs, const Graph& body);

  /// Positions among the body's inputs. Add one for the node's input that feeds it.
  int carried_input(int i) const { return 1 + i; }
  int slice_input(int i) const { return 1 + carried + i; }
  int invariant_input(int i) const { return 1 + carried + sliced + i; }
  /// Positions among the body's outputs. Subtract one for the node's output.
  int carried_output(int i) const { return 1 + i; }
  int scan_output(int i) const { return 1 + carried + i; }

  int carried, sliced, invariant, scans;
};

/// Whether a Loop always runs exactly `trip_count` times (or not at all, if that is negative).
bool is_counted(const Node& loop);

/// What an iteration sees of a sliced input.
Type slice_type(const Type& whole);

/// Makes the type of a carried value cover `next` too, and returns whether that changed it.
bool widen_carried(Type& carried, const Type& next);

/// Fails unless a sliced input reaches as far as `iteration`.
void require_slice(const Tensor& whole, int64_t iteration);

/// What a scan output is after no trips: the shape of one step with unknown lengths as 0, behind a 0.
Tensor empty_scan(const Type& step);

/// Maps a body's inputs to its outputs. Tensors that do not own their elements are valid until the next call.
using LoopBody = FunctionRef<std::span<const Tensor>(std::span<const Tensor>)>;

/// Runs a Loop one iteration after another, allocating nothing while shapes stay the same. Fails after `max_trips`.
std::vector<Tensor> run_loop(const Node& loop, std::span<const Tensor> inputs, int64_t max_trips, LoopBody body);

}  // namespace assay
