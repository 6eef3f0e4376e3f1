#include <csignal>
#include <cstdlib>
#include <thread>

#include "cli/commands.h"
#include "cli/interruption.h"
#include "cli/terminal.h"
#include "core/parallel.h"
#include "validate/reports/wording.h"

namespace assay::cli {
namespace {

constexpr int kCouldNotJudge = static_cast<int>(Verdict::error);

int run_program(int count, const char* const* words) {
  const std::optional<Arguments> arguments = parse_arguments(count, words);
  if (!arguments) return EXIT_SUCCESS;
  if (arguments->command == "worker") return serve_jobs();
  watch_for_interruption();
  if (arguments->threads > 0) set_thread_count(arguments->threads);
  const std::jthread starter = arguments->threads == 1 ? std::jthread() : std::jthread(start_threads);
  Outputs outputs(*arguments);
  try {
    return run_command(*arguments, outputs);
  } catch (const std::exception& error) {
    // The reports are written even so, lest an older one that passed be taken for this run's.
    return outputs.conclude({.error = cause_of(error)});
  }
}

/// For an exception on a thread that nobody waits for, as when the system refuses to start another.
[[noreturn]] void end_with_error() {
  try {
    if (const std::exception_ptr error = std::current_exception()) std::rethrow_exception(error);
  } catch (const std::exception& error) {
    print_aside("error: ");
    print_aside(error.what());
    print_aside("\n");
    std::_Exit(kCouldNotJudge);
  }
  std::abort();
}

}  // namespace
}  // namespace assay::cli

int main(int count, char** words) {
  using namespace assay;
  std::set_terminate(cli::end_with_error);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then an error like a full disk.
  std::signal(SIGPIPE, SIG_IGN);  // Reports are still written when Ctrl-C has ended a `tee` first.
  try {
    return cli::run_program(count, words);
  } catch (const std::exception& error) {
    cli::print_aside(errors_as_text({.error = cause_of(error)}, {cli::takes_colour(stderr)}));
    return cli::kCouldNotJudge;
  }
}
