#include <oneapi/tbb/parallel_pipeline.h>

#include <exception>

#include "core/parallel.h"
#include "core/recycling.h"
#include "runtime/program.h"

namespace assay {

void run_stream(FunctionRef<StreamTask()> read, std::optional<int64_t> items) {
  const Recycling recycling;
  const int threads = available_threads();
  if (threads == 1 || items == 1) {
    while (const StreamTask task = read()) {
      if (const StreamFinish finish = task()) finish();
    }
    return;
  }

  // No exception may cancel the pipeline, which would leak the items that wait in it. A failure waits for its turn, so
  // that the one reported does not depend on timing, and the items after it are dropped.
  std::exception_ptr failure;
  std::atomic<bool> has_failed = false;
  bool is_read = false;
  // Each item keeps to its own thread until some thread asks for one in vain.
  std::atomic<bool> has_spare_threads = items && *items < threads;
  const auto source = [&](tbb::flow_control& control) -> StreamTask {
    try {
      if (StreamTask task = is_read || has_failed ? nullptr : read()) return task;
    } catch (...) {
      is_read = true;
      return [error = std::current_exception()]() -> StreamFinish { std::rethrow_exception(error); };
    }
    has_spare_threads = true;
    control.stop();
    return {};
  };
  const auto work = [&](const StreamTask& task) -> StreamFinish {
    try {
      const SerialScope scope(has_spare_threads);
      return has_failed ? nullptr : task();
    } catch (...) {
      return [error = std::current_exception()] { std::rethrow_exception(error); };
    }
  };
  const auto sink = [&](const StreamFinish& finish) {
    try {
      if (finish && !has_failed) finish();
    } catch (...) {
      failure = std::current_exception();
      has_failed = true;
    }
  };
  run_in_arena([&] {
    tbb::parallel_pipeline(static_cast<size_t>(threads) * 3,
                           tbb::make_filter<void, StreamTask>(tbb::filter_mode::serial_in_order, source) &
                               tbb::make_filter<StreamTask, StreamFinish>(tbb::filter_mode::parallel, work) &
                               tbb::make_filter<StreamFinish, void>(tbb::filter_mode::serial_in_order, sink));
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace assay
