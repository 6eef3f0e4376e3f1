#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "validate/zoo/job.h"

namespace assay {

/// A process that runs `serve_jobs`, one job at a time. The destructor kills it.
class Worker {
 public:
  explicit Worker(const std::vector<std::string>& command);
  ~Worker();

  bool is_alive();
  void start(const CaseJob& job) const;
  /// Becomes readable when `finish` has something to do.
  int descriptor() const { return results_.reader; }
  /// The job's result, or an error that says how the process died. Nothing while the result is still on its way.
  std::optional<CaseResult> finish();

 private:
  struct Pipe {
    Pipe();
    Pipe(const Pipe&) = delete;
    Pipe& operator=(const Pipe&) = delete;
    ~Pipe();

    int reader = -1, writer = -1;
  };

  std::string cause_of_death();

  Pipe jobs_;  // Its reader stays open here too, so that writing to a dead worker raises no SIGPIPE.
  Pipe results_;
  pid_t process_;  // 0 once it has been reaped.
  std::string received_;
};

}  // namespace assay
