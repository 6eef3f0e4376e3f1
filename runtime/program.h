#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "core/graph.h"
#include "core/limits.h"

namespace assay {

using Tensors = std::vector<Tensor>;

struct ProgramOptions {
  int64_t max_trips = limits::kLoopTrips;  ///< A loop that runs longer is an error.
};

/// A graph made ready to run. It builds one plan per set of input shapes, on first use. Its own rewrites are
/// bit-exact or change only the order of a sum, and a sample's bits depend neither on the number of threads nor on
/// the samples that run beside it. All methods may be called from several threads at once.
class Program {
 public:
  /// Copies the graph; the weights are shared.
  explicit Program(const Graph& graph, const ProgramOptions& options = {});
  Program(Program&&) noexcept;
  ~Program();

  /// One sample, on all threads. Takes one tensor per input of the graph; fails if one does not fit.
  Tensors run(std::span<const Tensor> inputs) const;

  /// Many samples of one shape: each input and output has one more, leading axis. They run as merged batches where
  /// every op allows that, and otherwise side by side. Fails if the outputs' shapes differ between samples.
  Tensors run_stacked(std::span<const Tensor> inputs, int64_t samples) const;

  /// Any samples, side by side; those of equal shape are merged where that is faster.
  std::vector<Tensors> run_many(std::span<const Tensors> samples) const;

  /// How many samples like this one a call of `run_many` or `run_stacked` should get, to use one thread well.
  int64_t preferred_batch(std::span<const Tensor> inputs) const;

  struct State;
  const State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

/// A streaming pipeline that holds only a few items at a time. `read` is called by one thread at a time until it
/// returns nothing; the tasks that it returns run in parallel; what each of them returns is called in the order of
/// reading, again one at a time. Threads that get no task join the kernels of the others; `items`, if known, lets them
/// do so from the start.
using StreamFinish = std::function<void()>;
using StreamTask = std::function<StreamFinish()>;
void run_stream(FunctionRef<StreamTask()> read, std::optional<int64_t> items = std::nullopt);

}  // namespace assay
