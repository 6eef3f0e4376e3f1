// What libFuzzer calls. $ASSAY_FUZZ_TARGET names the target.
//
// Changing bytes at random nearly always breaks a file's syntax, so most mutations here keep it: they edit one field
// of a protobuf message, or one word of a text.
#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <random>
#include <string>

#include "core/error.h"
#include "formats/common/wire.h"
#include "tests/fuzz/targets.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace assay::fuzz {
namespace {

constexpr int64_t kEdges[] = {32,        33,        255,         65536,       INT32_MAX,     INT32_MIN, 1LL << 31,
                              1LL << 32, 1LL << 36, (1LL << 40), (1LL << 62), INT64_MAX - 1, INT64_MAX, INT64_MIN};

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  std::string edit_files(std::string_view input) {
    const std::vector<std::string_view> files = split_files(input);
    const std::string_view file = files[below(2) ? files.size() - 1 : below(files.size())];
    const std::optional<std::string> message = edit_message(file);
    return splice(input, file, message ? *message : edit_text(file));
  }

  size_t below(size_t count) { return random_() % count; }

 private:
  // A field with its tag, and its payload if that has a length.
  struct Field {
    std::string_view whole, payload;
    int number;
    wire::Encoding encoding;
  };

  static std::string splice(std::string_view whole, std::string_view part, std::string_view replacement) {
    return std::string(whole).replace(part.data() - whole.data(), part.size(), replacement);
  }

  static std::string bytes_of(const wire::Message& message) {
    std::string bytes;
    for (const std::string_view piece : message.pieces()) bytes += piece;
    return bytes;
  }

  // None if it is no message.
  static std::vector<Field> fields_of(std::string_view rest) try {
    std::vector<Field> fields;
    while (!rest.empty()) {
      const char* start = rest.data();
      const uint64_t tag = wire::take_varint(rest);
      Field field{.number = static_cast<int>(tag >> 3), .encoding = static_cast<wire::Encoding>(tag & 7)};
      if (field.encoding == wire::Encoding::varint) {
        wire::take_varint(rest);
      } else if (field.encoding == wire::Encoding::delimited) {
        field.payload = wire::take_bytes(rest, wire::take_varint(rest));
      } else if (field.encoding == wire::Encoding::fixed32) {
        wire::take_bytes(rest, sizeof(float));
      } else {
        return {};
      }
      if (field.number == 0) return {};
      field.whole = {start, rest.data()};
      fields.push_back(field);
    }
    return fields;
  } catch (const Error&) {
    return {};
  }

  int64_t number() { return below(2) ? static_cast<int64_t>(below(12)) - 3 : kEdges[below(std::size(kEdges))]; }

  std::optional<std::string> edit_message(std::string_view message) {
    const std::vector<Field> fields = fields_of(message);
    if (fields.empty()) return std::nullopt;
    // Of two fields the longer, since it holds more to edit.
    const Field &first = fields[below(fields.size())], &second = fields[below(fields.size())];
    const Field& field = first.whole.size() > second.whole.size() ? first : second;
    return splice(message, field.whole, edit_field(field));
  }

  std::string edit_field(const Field& field) {
    if (below(12) == 0) return below(2) ? "" : std::string(field.whole) + std::string(field.whole);
    wire::Message edited;
    if (field.encoding == wire::Encoding::varint) return bytes_of(edited.integer(field.number, number()));
    if (field.encoding == wire::Encoding::fixed32) {
      return bytes_of(edited.real(field.number, static_cast<float>(number()) / static_cast<float>(below(3))));
    }
    const std::optional<std::string> nested = edit_message(field.payload);
    return bytes_of(edited.bytes(field.number, nested ? *nested : edit_elements(field.payload)));
  }

  // Takes the bytes for an array of i32 or i64, or else for a name.
  std::string edit_elements(std::string_view payload) {
    const size_t width = payload.size() % 8 == 0 && below(2) ? 8 : 4;
    if (payload.empty() || payload.size() % width != 0) return edit_bytes(payload);
    const int64_t value = number();
    return splice(payload, payload.substr(below(payload.size() / width) * width, width),
                  {reinterpret_cast<const char*>(&value), width});
  }

  static std::string edit_bytes(std::string_view original) {
    std::string bytes = std::string(original) + std::string(8, '\0');
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), original.size(), bytes.size()));
    return bytes;
  }

  // A number becomes another; any other word becomes one from elsewhere in the text.
  std::string edit_text(std::string_view text) {
    if (text.find('\0') != std::string_view::npos) return edit_elements(text);
    std::vector<std::string_view> numbers, words;
    const auto in_word = [](unsigned char letter) { return std::isalnum(letter) || letter == '_' || letter == '-'; };
    for (auto end = text.begin(); end != text.end();) {
      const auto begin = std::find_if(end, text.end(), in_word);
      end = std::find_if_not(begin, text.end(), in_word);
      if (begin != end) (*begin <= '9' ? numbers : words).emplace_back(begin, end);
    }
    if (numbers.empty() || words.empty()) return edit_bytes(text);
    if (below(4) != 0) return splice(text, numbers[below(numbers.size())], std::to_string(number()));
    return splice(text, words[below(words.size())], words[below(words.size())]);
  }

  std::minstd_rand random_;
};

}  // namespace
}  // namespace assay::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  assay::fuzz::Mutator mutator(seed);
  if (mutator.below(4) == 0) return LLVMFuzzerMutate(data, size, max_size);
  char* const bytes = reinterpret_cast<char*>(data);
  return mutator.edit_files({bytes, size}).copy(bytes, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const name = std::getenv("ASSAY_FUZZ_TARGET");
  static const assay::fuzz::Target& target = assay::fuzz::find_target(name ? name : "");
  assay::fuzz::try_input(target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
