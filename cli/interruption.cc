#include "cli/interruption.h"
#include "formats/staged_output.h"

#include <atomic>
#include <csignal>
#include <thread>

namespace assay::cli {
namespace {

std::atomic<bool> is_deferred = false, has_come = false;

void await(sigset_t signals) {
  int signal = 0;
  do {
    sigwait(&signals, &signal);
    has_come = true;
  } while (is_deferred);  // Not only once: `timeout` signals both the program and its group.
  discard_staged_outputs();
  std::signal(signal, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(signal);
}

}  // namespace

void watch_for_interruption() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(await, signals).detach();
}

void defer_interruption() { is_deferred = true; }

bool was_interrupted() { return has_come; }

}  // namespace assay::cli
