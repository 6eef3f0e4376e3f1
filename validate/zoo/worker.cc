#include "validate/zoo/worker.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <utility>

#include "core/parallel.h"
#include "validate/reports/json.h"
#include "validate/zoo/zoo.h"

namespace assay {
namespace {

/// A message is its length, then its bytes.
using Length = uint64_t;

bool send_message(int descriptor, const std::string& body) {
  const Length length = body.size();
  const std::string message = std::string(reinterpret_cast<const char*>(&length), sizeof length) + body;
  for (size_t sent = 0; sent < message.size();) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(descriptor, message.data() + sent, message.size() - sent));
    if (count < 0) return false;
    sent += count;
  }
  return true;
}

/// Appends what one read gives. False once the other end is closed.
bool receive_some(int descriptor, std::string& received) {
  char block[1 << 16];
  const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor, block, sizeof block));
  if (count > 0) received.append(block, count);
  return count > 0;
}

std::optional<std::string> take_message(std::string& received) {
  Length length = 0;
  if (received.copy(reinterpret_cast<char*>(&length), sizeof length) < sizeof length) return std::nullopt;
  if (received.size() - sizeof length < length) return std::nullopt;
  std::string body = received.substr(sizeof length, length);
  received.erase(0, sizeof length + length);
  return body;
}

/// Ctrl-C reaches the whole process group, but it is the parent that decides what happens: so it is blocked.
pid_t spawn(const std::vector<std::string>& command, int input, int output) {
  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t process = 0;
  const int error = posix_spawn(&process, command.at(0).c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start the worker {}: {}", command[0], std::strerror(error));
  return process;
}

/// Counts what is allocated, but not the files that are mapped.
void limit_memory(int64_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_DATA, &limit);
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur, bytes);
  setrlimit(RLIMIT_DATA, &limit);
}

}  // namespace

Worker::Pipe::Pipe() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail("cannot start a worker: {}", std::strerror(errno));
  reader = ends[0];
  writer = ends[1];
}

Worker::Pipe::~Pipe() {
  close(reader);
  if (writer >= 0) close(writer);
}

Worker::Worker(const std::vector<std::string>& command) : process_(spawn(command, jobs_.reader, results_.writer)) {
  close(std::exchange(results_.writer, -1));  // So that the worker's death ends the pipe.
}

Worker::~Worker() {
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(process_, nullptr, 0));
}

bool Worker::is_alive() {
  if (process_ != 0 && waitpid(process_, nullptr, WNOHANG) != 0) process_ = 0;
  return process_ != 0;
}

void Worker::start(const CaseJob& job) const {
  if (!send_message(jobs_.writer, encode(job))) fail("cannot reach a worker: {}", std::strerror(errno));
}

std::optional<CaseResult> Worker::finish() {
  if (!receive_some(results_.reader, received_)) return error_result("", cause_of_death());
  const std::optional<std::string> message = take_message(received_);
  return message ? std::optional(decode<CaseResult>(*message)) : std::nullopt;
}

std::string Worker::cause_of_death() {
  int status = 0;
  const pid_t process = std::exchange(process_, 0);
  TEMP_FAILURE_RETRY(waitpid(process, &status, 0));
  if (!WIFSIGNALED(status)) return fmt::format("its worker process ended with code {}", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGKILL) return "its worker process was killed, perhaps because memory ran out";
  return fmt::format("its worker process died of signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

int serve_jobs() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::string received;
  while (receive_some(STDIN_FILENO, received)) {
    const std::optional<std::string> message = take_message(received);
    if (!message) continue;
    const auto job = decode<CaseJob>(*message);
    if (job.memory_limit) limit_memory(*job.memory_limit);
    set_thread_count(job.threads);
    if (!send_message(STDOUT_FILENO, encode(run_job(job)))) return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

}  // namespace assay
