#include <algorithm>
#include <cmath>
#include <random>

#include "core/limits.h"
#include "core/text_ir.h"
#include "core/text_ir/scanner.h"

namespace assay {
namespace text_ir {
namespace {

// A few bytes of text must not claim all memory.
constexpr int64_t kMaxGeneratedElements = int64_t{1} << 26;

/// Numbers as they are written, before their type is known.
struct Elements {
  std::vector<std::string_view> words;
  Dims dims;
};

/// Reads one number or nested list, and returns its shape.
Dims parse_nested(Scanner& scanner, std::vector<std::string_view>& words, int depth) {
  if (!scanner.accept("[")) {
    words.push_back(scanner.word());
    return {};
  }
  if (depth == limits::kRank) fail("lists nest more than {} deep", limits::kRank);
  Dims dims;
  int64_t rows = 0;
  scanner.list_until("]", [&] {
    const Dims row = parse_nested(scanner, words, depth + 1);
    if (rows++ > 0 && row != dims) fail("the rows of a list differ in shape");
    dims = row;
  });
  dims.insert(dims.begin(), rows);
  return dims;
}

bool is_boolean(std::string_view word) { return word == "true" || word == "false"; }

DType natural_dtype(std::span<const std::string_view> words) {
  if (!words.empty() && is_boolean(words[0])) return DType::boolean;
  const auto is_whole = [](std::string_view word) { return word.find_first_not_of("-0123456789") == word.npos; };
  return std::ranges::all_of(words, is_whole) ? DType::i64 : DType::f32;
}

/// Parses as `T`, and fails if storing that as `dtype` changes an integer or overflows a float.
template <class T>
void store_number(std::string_view word, DType dtype, std::byte* element) {
  const std::optional<T> number = to_number<T>(word);
  if (!number) fail("'{}' is not a value of type {}", word, dtype);
  convert_elements(&*number, dtype_of<T>(), element, dtype, 1);
  T stored;
  convert_elements(element, dtype, &stored, dtype_of<T>(), 1);
  if (is_float(dtype) ? std::isinf(stored) && stored != *number : stored != *number) {
    fail("{} does not fit {}", word, dtype);
  }
}

void store_word(std::string_view word, DType dtype, std::byte* element) {
  if (dtype == DType::boolean && is_boolean(word)) word = word == "true" ? "1" : "0";
  if (dtype == DType::f32) return store_number<float>(word, dtype, element);  // Through double it would round twice.
  if (is_float(dtype)) return store_number<double>(word, dtype, element);
  if (dtype == DType::u64) return store_number<uint64_t>(word, dtype, element);
  store_number<int64_t>(word, dtype, element);
}

Tensor generated_tensor(DType dtype, const Dims& dims) {
  if (element_count(dims) > kMaxGeneratedElements) {
    fail("a repeated or random constant may have at most {} elements", kMaxGeneratedElements);
  }
  return {dtype, dims};
}

Tensor from_words(std::span<const std::string_view> words, DType dtype, const Dims& dims) {
  if (element_count(dims) != std::ssize(words)) fail("{} numbers do not fill {}", words.size(), Shape(dims));
  Tensor tensor(dtype, dims);
  for (size_t i = 0; i < words.size(); ++i) store_word(words[i], dtype, tensor.mutable_bytes() + i * size_of(dtype));
  return tensor;
}

Tensor repeated(std::string_view word, DType dtype, const Dims& dims) {
  const Tensor one = from_words({&word, 1}, dtype, {});
  Tensor tensor = generated_tensor(dtype, dims);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    std::memcpy(tensor.mutable_bytes() + i * one.byte_size(), one.bytes(), one.byte_size());
  }
  return tensor;
}

Tensor from_seed(int64_t seed, DType dtype, const Dims& dims) {
  if (!is_float(dtype)) fail("a random constant must have a float type, not {}", dtype);
  Tensor tensor = generated_tensor(DType::f32, dims);
  std::mt19937_64 bits(seed);  // Unlike the standard distributions, the engine is the same everywhere.
  std::generate_n(tensor.mutable_data<float>(), tensor.size(), [&] { return std::ldexp(bits() >> 40, -23) - 1; });
  return tensor.cast(dtype);
}

int hex_digit(char c) {
  if (c >= '0' && c <= '9') return c - '0';
  if (c < 'a' || c > 'f') fail("hex data may hold only 0 to 9 and a to f");
  return c - 'a' + 10;
}

Tensor from_hex(std::string_view digits, DType dtype, const Dims& dims) {
  const size_t digits_each = 2 * size_of(dtype);
  if (digits.size() % digits_each != 0 || digits.size() / digits_each != static_cast<size_t>(element_count(dims))) {
    fail("{} hexadecimal digits do not fill {}", digits.size(), Type{dtype, dims});
  }
  Tensor tensor(dtype, dims);
  auto* bytes = tensor.mutable_data<uint8_t>();
  for (size_t i = 0; i < tensor.byte_size(); ++i) {
    bytes[i] = hex_digit(digits[2 * i]) << 4 | hex_digit(digits[2 * i + 1]);
    if (dtype == DType::boolean && bytes[i] > 1) fail("a boolean must be 00 or 01");
  }
  return tensor;
}

std::string to_hex(const Tensor& tensor) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string digits(2 * tensor.byte_size(), 0);
  for (size_t i = 0; i < tensor.byte_size(); ++i) {
    const auto byte = static_cast<uint8_t>(tensor.bytes()[i]);
    digits[2 * i] = kDigits[byte >> 4];
    digits[2 * i + 1] = kDigits[byte & 15];
  }
  return digits;
}

std::string to_word(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::boolean) return tensor.at<int64_t>(index) != 0 ? "true" : "false";
  if (tensor.dtype() == DType::f64) return fmt::format("{}", tensor.at<double>(index));
  if (is_float(tensor.dtype())) return fmt::format("{}", tensor.at<float>(index));
  if (tensor.dtype() == DType::u64) return fmt::format("{}", tensor.at<uint64_t>(index));
  return fmt::format("{}", tensor.at<int64_t>(index));
}

std::string to_decimal(const Tensor& tensor) {
  std::string text;
  for (int64_t i = 0; i < tensor.size(); ++i) text += (i > 0 ? ", " : "") + to_word(tensor, i);
  const std::string shape = tensor.rank() > 1 ? to_string(tensor.dims()) : "";
  return fmt::format("{}:{}{}", tensor.rank() == 0 ? text : "[" + text + "]", tensor.dtype(), shape);
}

}  // namespace

Tensor parse_literal(Scanner& scanner, std::optional<DType> dtype) {
  std::optional<int64_t> seed;
  std::optional<std::string_view> hex;
  Elements elements;
  if (scanner.accept_word("random")) {
    scanner.expect("(");
    seed = scanner.integer();
    scanner.expect(")");
  } else if (scanner.accept_word("hex")) {
    hex = scanner.raw_quoted();
  } else {
    elements.dims = parse_nested(scanner, elements.words, 0);
  }

  Dims dims = elements.dims;
  if (scanner.accept(":")) {
    dtype = scanner.dtype();
    if (scanner.peek() == '[') dims = scanner.integers();
  }
  if (seed) return from_seed(*seed, dtype.value_or(DType::f32), dims);
  if (!dtype) dtype = natural_dtype(elements.words);
  if (hex) return from_hex(*hex, *dtype, dims);
  return elements.dims.empty() ? repeated(elements.words[0], *dtype, dims) : from_words(elements.words, *dtype, dims);
}

}  // namespace text_ir

Tensor parse_tensor(std::string_view text, std::optional<DType> dtype) {
  text_ir::Scanner scanner(text);
  Tensor tensor = text_ir::parse_literal(scanner, dtype);
  scanner.expect_end();
  return tensor;
}

std::string to_text(const Tensor& tensor) {
  if (tensor.is_list()) fail("a list cannot be written as a constant");
  if (tensor.size() <= kMaxTrackedElements) {
    std::string decimal = text_ir::to_decimal(tensor);
    const bool loses_payload = decimal.find("nan") != decimal.npos && !identical(parse_tensor(decimal), tensor);
    if (!loses_payload) return decimal;
  }
  return fmt::format("hex\"{}\":{}", text_ir::to_hex(tensor), tensor.type());
}

}  // namespace assay
