#include <oneapi/tbb/parallel_pipeline.h>

#include <exception>

#include "core/parallel.h"
#include "runtime/program.h"

namespace assay {

void run_stream(FunctionRef<StreamTask()> read, std::optional<int64_t> items) {
  const int threads = available_threads();
  if (threads == 1 || items == 1) {
    while (const StreamTask task = read()) {
      if (const StreamFinish finish = task()) finish();
    }
    return;
  }

  // While there is an item for every thread, each keeps to its own. The last few share the threads.
  const int64_t in_full_rounds = items ? *items - *items % threads : INT64_MAX;
  struct Item {
    StreamTask task;
    bool keeps_to_its_thread = false;
  };
  int64_t count = 0;
  const auto source = [&](tbb::flow_control& control) {
    Item item{read(), count++ < in_full_rounds};
    if (!item.task) control.stop();
    return item;
  };
  // A failure waits for its turn, so that the one reported does not depend on timing.
  const auto work = [](const Item& item) -> StreamFinish {
    try {
      const SerialScope scope(item.keeps_to_its_thread);
      return item.task();
    } catch (...) {
      return [error = std::current_exception()] { std::rethrow_exception(error); };
    }
  };
  const auto sink = [](const StreamFinish& finish) {
    if (finish) finish();
  };
  run_in_arena([&] {
    tbb::parallel_pipeline(static_cast<size_t>(threads) * 3,
                           tbb::make_filter<void, Item>(tbb::filter_mode::serial_in_order, source) &
                               tbb::make_filter<Item, StreamFinish>(tbb::filter_mode::parallel, work) &
                               tbb::make_filter<StreamFinish, void>(tbb::filter_mode::serial_in_order, sink));
  });
}

}  // namespace assay
