#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/tensor.h"

namespace assay::text_ir {

inline constexpr std::string_view kMagic = "assay-ir";
inline constexpr int64_t kVersion = 1;

/// Reads tokens, passing over white space and comments. The `accept` methods consume a token only if it fits.
class Scanner {
 public:
  explicit Scanner(std::string_view text);

  /// The first character of the next token; 0 at the end.
  char peek();
  bool accept(std::string_view punctuation);
  bool accept_word(std::string_view word);
  void expect(std::string_view punctuation);
  void expect_word(std::string_view word);
  void expect_end();

  /// A name or a number: letters, digits and `_.+-`.
  std::string_view word();
  int64_t integer();
  std::string quoted();
  /// What lies between two quotes, with no escapes.
  std::string_view raw_quoted();
  DType dtype();
  /// "[1, 2, 3]".
  Dims integers();

  /// Calls `item` for each of the comma-separated items before `close`, and consumes that.
  template <class Item>
  void list_until(std::string_view close, const Item& item) {
    if (accept(close)) return;
    do {
      item();
    } while (accept(","));
    expect(close);
  }

  [[noreturn]] void fail_expecting(std::string_view what);
  /// "at line 3, column 14".
  std::string place() const;

 private:
  std::string_view next_word();

  std::string_view text_;
  size_t position_ = 0;
};

bool is_word_character(char c);
/// The number that is the whole of `word`, if it is one and fits. For int64_t, uint64_t, float and double.
template <class T>
std::optional<T> to_number(std::string_view word);

/// As `parse_tensor`, in the middle of a text.
Tensor parse_literal(Scanner& scanner, std::optional<DType> dtype = std::nullopt);

}  // namespace assay::text_ir
