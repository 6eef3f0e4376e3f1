#pragma once

#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

/// Protobuf's wire format, one level at a time and in place. Its generated parsers copy every `bytes` field, so the
/// messages that can hold weights are walked with this, and only the others are parsed.
namespace assay::wire {

enum class Encoding : uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

/// These two consume the front of `rest`, and fail if it is too short.
uint64_t take_varint(std::string_view& rest);
std::string_view take_bytes(std::string_view& rest, uint64_t size);

/// One field of a message. Each getter fails if the field is encoded otherwise.
class Field {
 public:
  int number() const { return number_; }
  int64_t integer() const { return expect(Encoding::varint), static_cast<int64_t>(varint_); }
  float real() const;
  /// A string, bytes or a nested message.
  std::string_view bytes() const { return expect(Encoding::delimited), payload_; }

  /// For repeated fields, packed or not.
  void append_to(std::vector<int64_t>& integers) const;
  /// The little-endian bytes of one or more numbers of `width` bytes.
  std::string_view fixed(size_t width) const;

 private:
  friend class Fields;
  void expect(Encoding encoding) const {
    if (encoding_ != encoding) refuse();
  }
  [[noreturn]] void refuse() const;

  int number_ = 0;
  Encoding encoding_ = Encoding::varint;
  uint64_t varint_ = 0;
  std::string_view payload_;
};

/// `for (const Field& field : Fields(message))`. Fails where the message is truncated or malformed.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) { ++*this; }

  Fields begin() const { return *this; }
  std::default_sentinel_t end() const { return {}; }
  bool operator==(std::default_sentinel_t) const { return field_.number_ == 0; }
  const Field& operator*() const { return field_; }
  Fields& operator++();

 private:
  std::string_view rest_;
  Field field_;
};

/// A message that is being written. Large payloads are only borrowed, so that they go straight to the file.
class Message {
 public:
  Message& integer(int field, int64_t value);
  Message& real(int field, float value);
  Message& bytes(int field, std::string_view payload);
  /// `payload` must outlive this message and those that it is nested in.
  Message& borrowed(int field, std::string_view payload);
  Message& nested(int field, const Message& message);
  /// Appends the fields of another message.
  Message& merge(const Message& other);

  void clear();
  size_t size() const { return own_.size() + borrowed_size_; }
  /// The serialized message, to be joined or written in order.
  std::vector<std::string_view> pieces() const;

 private:
  struct Loan {
    size_t position;  // In `own_`.
    std::string_view payload;
  };

  void put_varint(uint64_t value);
  void put_tag(int field, Encoding encoding) {
    put_varint(static_cast<uint64_t>(field) << 3 | static_cast<int>(encoding));
  }
  void put_header(int field, size_t size);

  std::string own_;
  std::vector<Loan> loans_;
  size_t borrowed_size_ = 0;
};

}  // namespace assay::wire
