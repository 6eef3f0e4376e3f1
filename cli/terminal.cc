#include "cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "validate/reports/wording.h"

namespace assay::cli {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

bool is_terminal(std::FILE* stream) {
  const char* kind = std::getenv("TERM");
  return isatty(fileno(stream)) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace

void print(std::string_view text) {
  const bool is_written = std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  if (!is_written && errno != EPIPE) {
    fail("cannot write to standard output: {}", std::strerror(errno));
  }
}

void print_aside(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

bool takes_colour(std::FILE* stream) { return is_terminal(stream) && std::getenv("NO_COLOR") == nullptr; }

ProgressBar::~ProgressBar() {
  if (drawn_at_ > 0) print_aside(kClearLine);
}

void ProgressBar::show(double share_done, int64_t done, int64_t total, int64_t problems) {
  constexpr double kSecondsBetweenDrawings = 0.1, kLeastShareForEstimate = 0.02;
  constexpr int kWidth = 24;
  static const bool is_shown = is_terminal(stderr);
  const double now = stopwatch_.seconds();
  if (!is_shown || now < drawn_at_ + kSecondsBetweenDrawings) return;
  drawn_at_ = now;

  const std::string filled(std::clamp(static_cast<int>(share_done * kWidth), 0, kWidth), '#');
  std::string line = fmt::format("{}[{:.<{}}] {}/{}", kClearLine, filled, kWidth, done, total);
  if (problems > 0) line += fmt::format(", {} not passing", problems);
  if (share_done > kLeastShareForEstimate && done < total) {
    line += fmt::format(", about {} left", duration(std::max(1.0, now * (1 - share_done) / share_done)));
  }
  print_aside(line);
}

}  // namespace assay::cli
