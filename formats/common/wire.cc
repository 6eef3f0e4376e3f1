#include "formats/common/wire.h"

#include <cstring>

#include "core/error.h"

namespace assay::wire {
namespace {

constexpr uint64_t kMaxFieldNumber = (1 << 29) - 1;

[[noreturn]] void fail_truncated() {
  fail("the file is truncated or damaged: a field runs past the end of its message");
}

}  // namespace

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail_truncated();
}

std::string_view take_bytes(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) fail_truncated();
  const std::string_view bytes(rest.data(), size);
  rest.remove_prefix(size);
  return bytes;
}

float Field::real() const {
  expect(Encoding::fixed32);
  float value;
  std::memcpy(&value, payload_.data(), sizeof value);
  return value;
}

void Field::append_to(std::vector<int64_t>& integers) const {
  if (encoding_ == Encoding::varint) return integers.push_back(integer());
  for (std::string_view rest = bytes(); !rest.empty();) integers.push_back(static_cast<int64_t>(take_varint(rest)));
}

std::string_view Field::fixed(size_t width) const {
  if (encoding_ != Encoding::delimited) expect(width == 4 ? Encoding::fixed32 : Encoding::fixed64);
  if (payload_.size() % width != 0) refuse();
  return payload_;
}

void Field::refuse() const {
  fail("the file is damaged or of another format: field {} has the wrong encoding", number_);
}

Fields& Fields::operator++() {
  field_.number_ = 0;
  if (rest_.empty()) return *this;
  const uint64_t tag = take_varint(rest_);
  if (tag >> 3 == 0 || tag >> 3 > kMaxFieldNumber) fail("the file is damaged or of another format: bad field number");
  field_.number_ = static_cast<int>(tag >> 3);
  field_.encoding_ = static_cast<Encoding>(tag & 7);
  switch (field_.encoding_) {
    case Encoding::varint:
      field_.varint_ = take_varint(rest_);
      break;
    case Encoding::delimited:
      field_.payload_ = take_bytes(rest_, take_varint(rest_));
      break;
    case Encoding::fixed32:
    case Encoding::fixed64:
      field_.payload_ = take_bytes(rest_, field_.encoding_ == Encoding::fixed32 ? 4 : 8);
      break;
    default:
      field_.refuse();
  }
  return *this;
}

void Message::put_varint(uint64_t value) {
  for (; value >= 0x80; value >>= 7) own_.push_back(static_cast<char>(value | 0x80));
  own_.push_back(static_cast<char>(value));
}

void Message::put_header(int field, size_t size) {
  put_tag(field, Encoding::delimited);
  put_varint(size);
}

Message& Message::integer(int field, int64_t value) {
  put_tag(field, Encoding::varint);
  put_varint(static_cast<uint64_t>(value));
  return *this;
}

Message& Message::real(int field, float value) {
  put_tag(field, Encoding::fixed32);
  own_.append(reinterpret_cast<const char*>(&value), sizeof value);
  return *this;
}

Message& Message::bytes(int field, std::string_view payload) {
  put_header(field, payload.size());
  own_ += payload;
  return *this;
}

Message& Message::borrowed(int field, std::string_view payload) {
  constexpr size_t kCheaperToCopy = 4096;
  if (payload.size() < kCheaperToCopy) return bytes(field, payload);
  put_header(field, payload.size());
  loans_.push_back({own_.size(), payload});
  borrowed_size_ += payload.size();
  return *this;
}

Message& Message::nested(int field, const Message& message) {
  put_header(field, message.size());
  return merge(message);
}

Message& Message::merge(const Message& other) {
  for (const Loan& loan : other.loans_) loans_.push_back({own_.size() + loan.position, loan.payload});
  own_ += other.own_;
  borrowed_size_ += other.borrowed_size_;
  return *this;
}

void Message::clear() {
  own_.clear();
  loans_.clear();
  borrowed_size_ = 0;
}

std::vector<std::string_view> Message::pieces() const {
  std::vector<std::string_view> pieces;
  size_t done = 0;
  for (const Loan& loan : loans_) {
    pieces.push_back(std::string_view(own_).substr(done, loan.position - done));
    pieces.push_back(loan.payload);
    done = loan.position;
  }
  pieces.push_back(std::string_view(own_).substr(done));
  return pieces;
}

}  // namespace assay::wire
