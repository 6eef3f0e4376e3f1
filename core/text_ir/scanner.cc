#include "core/text_ir/scanner.h"

#include <algorithm>
#include <charconv>

namespace assay::text_ir {

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '.' ||
         c == '+' || c == '-';
}

template <class T>
std::optional<T> to_number(std::string_view word) {
  T value{};
  const char* end = word.data() + word.size();
  const auto [stop, error] = std::from_chars(word.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}
template std::optional<int64_t> to_number(std::string_view);
template std::optional<uint64_t> to_number(std::string_view);
template std::optional<float> to_number(std::string_view);
template std::optional<double> to_number(std::string_view);

Scanner::Scanner(std::string_view text) : text_(text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
}

char Scanner::peek() {
  while (position_ < text_.size()) {
    const char c = text_[position_];
    if (c == '#') {
      position_ = std::min(text_.find_first_of("\r\n", position_), text_.size());
    } else if (c == ' ' || c == '\t' || c == '\r' || c == '\n') {
      ++position_;
    } else {
      return c;
    }
  }
  return 0;
}

bool Scanner::accept(std::string_view punctuation) {
  peek();
  if (!text_.substr(position_).starts_with(punctuation)) return false;
  position_ += punctuation.size();
  return true;
}

bool Scanner::accept_word(std::string_view word) { return next_word() == word && accept(word); }

void Scanner::expect(std::string_view punctuation) {
  if (!accept(punctuation)) fail_expecting(fmt::format("'{}'", punctuation));
}

void Scanner::expect_word(std::string_view word) {
  if (!accept_word(word)) fail_expecting(fmt::format("'{}'", word));
}

void Scanner::expect_end() {
  peek();
  if (position_ < text_.size()) fail_expecting("the end of the text");
}

std::string_view Scanner::next_word() {
  peek();
  size_t end = position_;
  while (end < text_.size() && is_word_character(text_[end])) ++end;
  return text_.substr(position_, end - position_);
}

std::string_view Scanner::word() {
  const std::string_view found = next_word();
  if (found.empty()) fail_expecting("a name or a number");
  position_ += found.size();
  return found;
}

int64_t Scanner::integer() {
  const std::optional<int64_t> value = to_number<int64_t>(next_word());
  if (!value) fail_expecting("an integer");
  word();
  return *value;
}

DType Scanner::dtype() {
  const std::optional<DType> found = parse_dtype(next_word());
  if (!found) fail_expecting("an element type");
  word();
  return *found;
}

Dims Scanner::integers() {
  Dims values;
  expect("[");
  list_until("]", [&] { values.push_back(integer()); });
  return values;
}

std::string_view Scanner::raw_quoted() {
  expect("\"");
  const size_t end = text_.find('"', position_);
  if (end == std::string_view::npos) fail("a string has no end");
  const std::string_view content = text_.substr(position_, end - position_);
  position_ = end + 1;
  return content;
}

std::string Scanner::quoted() {
  const std::string_view raw = raw_quoted();
  std::string text;
  for (size_t i = 0; i < raw.size(); ++i) {
    auto byte = static_cast<uint8_t>(raw[i]);
    if (byte == '\\') {
      const char* digits = raw.data() + i + 1;
      if (i + 2 >= raw.size() || std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) {
        fail("a backslash must be followed by two hexadecimal digits");
      }
      i += 2;
    }
    text += static_cast<char>(byte);
  }
  return text;
}

void Scanner::fail_expecting(std::string_view what) {
  constexpr size_t kShown = 40;
  if (const std::string_view found = next_word(); !found.empty()) {
    fail("expected {}, but found '{}'", what, found.substr(0, kShown));
  }
  if (position_ == text_.size()) fail("expected {}, but the text ends", what);
  const char c = text_[position_];
  if (c > ' ' && c <= '~') fail("expected {}, but found '{}'", what, c);
  fail("expected {}, but found the byte {:#04x}", what, static_cast<uint8_t>(c));
}

std::string Scanner::place() const {
  const std::string_view before = text_.substr(0, position_);
  const size_t line_start = before.rfind('\n') + 1;
  return fmt::format("at line {}, column {}", std::ranges::count(before, '\n') + 1, position_ - line_start + 1);
}

}  // namespace assay::text_ir
