#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/function_ref.h"

namespace assay {

/// Sets the size of the one oneTBB arena that all parallel work shares; 0 means all cores, which is the default.
/// Call it only while no parallel work runs.
void set_thread_count(int threads);
int thread_count();

/// Does what the first parallel work would have to do first: it takes half a millisecond, for which a program may have
/// a thread to spare.
void start_threads();

/// Runs `work` inside that arena, so that the oneTBB algorithms which it calls use it.
void run_in_arena(FunctionRef<void()> work);

/// How many threads a parallel loop may expect here: 1 inside a `SerialScope`.
int available_threads();

/// While one lives, `parallel_for` on this thread runs inline, because an outer level already fills the cores.
class SerialScope {
 public:
  explicit SerialScope(bool serial = true);
  /// Until that flag is set, as when other threads have run out of work of their own.
  explicit SerialScope(const std::atomic<bool>& has_spare_threads);
  SerialScope(const SerialScope&) = delete;
  SerialScope& operator=(const SerialScope&) = delete;
  ~SerialScope();

 private:
  const std::atomic<bool>* previous_;
};

/// Calls `work(begin, end)` on ranges that cover [0, count), in parallel if `count * nanoseconds_each` pays for that.
/// Results must not depend on where the ranges are cut.
void parallel_for(int64_t count, double nanoseconds_each, FunctionRef<void(int64_t, int64_t)> work);

/// Calls `work(i)` for each i below `count`, each as a task of its own, and inline inside a `SerialScope`.
/// If several throw, the exception of the lowest index is the one that the caller sees.
void parallel_tasks(int64_t count, FunctionRef<void(int64_t)> work);

/// Uninitialized, 64-byte aligned memory from a stack that belongs to the thread: free of allocation once warm.
/// Use it as a local variable only.
class Scratch {
 public:
  explicit Scratch(size_t bytes);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_;
};

}  // namespace assay
