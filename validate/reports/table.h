#pragma once

#include <string>
#include <vector>

namespace assay {

enum class Colour : uint8_t { none = 0, bold = 1, faint = 2, red = 31, green = 32, yellow = 33 };

std::string coloured(const std::string& text, Colour colour);

/// Aligned columns for a terminal. The text of each cell is made printable.
class Table {
 public:
  struct Cell {
    Cell(std::string_view text, Colour colour = Colour::none);
    Cell(const std::string& text) : Cell(std::string_view(text)) {}
    Cell(const char* text) : Cell(std::string_view(text)) {}

    std::string text;
    Colour colour;
  };

  /// One letter per column: 'l' or 'r'.
  explicit Table(std::string alignment, int indent = 0) : alignment_(std::move(alignment)), indent_(indent) {}

  /// The last cell of a row that is shorter than the table runs on, and does not widen its column.
  void add(std::vector<Cell> row) { rows_.push_back(std::move(row)); }
  std::string to_text() const;

 private:
  std::string alignment_;
  int indent_;
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace assay
