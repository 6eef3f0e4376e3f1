#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/executable.h"

namespace assay {

struct Program::State {
  /// The graph, specialized to the shapes of `inputs` without their first `skipped` axes. The latest few are kept.
  std::shared_ptr<const Executable> executable(std::span<const Tensor> inputs, int skipped) const;

  std::unique_ptr<Graph> graph;
  mutable RunContext context;

 private:
  struct Entry {
    std::mutex mutex;
    std::shared_ptr<const Executable> executable;
    int64_t last_use = 0;
  };
  mutable std::mutex mutex_;
  mutable std::map<Dims, std::shared_ptr<Entry>> entries_;
  mutable int64_t clock_ = 0;
};

}  // namespace assay
