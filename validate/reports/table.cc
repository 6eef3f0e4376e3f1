#include "validate/reports/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "validate/reports/wording.h"

namespace assay {
namespace {

/// One very long name should not push every other row off the screen.
constexpr size_t kMaxColumnWidth = 56;

size_t width_of(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string coloured(const std::string& text, Colour colour) {
  return colour == Colour::none ? text : fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(colour), text);
}

Table::Cell::Cell(std::string_view text, Colour colour) : text(printable(text)), colour(colour) {}

std::string Table::to_text() const {
  std::vector<size_t> widths(alignment_.size());
  for (const std::vector<Cell>& row : rows_) {
    for (size_t i = 0; i + (row.size() < widths.size() ? 1 : 0) < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(width_of(row[i].text), kMaxColumnWidth));
    }
  }
  std::string text;
  for (const std::vector<Cell>& row : rows_) {
    std::string line(indent_, ' ');
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], width_of(row[i].text)), ' ');
      const std::string cell = row[i].text.empty() ? "" : coloured(row[i].text, row[i].colour);
      line += (alignment_[i] == 'r' ? padding + cell : cell + padding) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace assay
