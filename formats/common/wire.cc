#include "formats/common/wire.h"

#include <cstring>

#include "core/error.h"

namespace assay::wire {
namespace {

constexpr uint64_t kMaxFieldNumber = (1 << 29) - 1;

[[noreturn]] void fail_truncated() {
  fail("the file is truncated or damaged: a field runs past the end of its message");
}

inline uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail_truncated();
}

inline std::string_view take_bytes(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) fail_truncated();
  const std::string_view bytes(rest.data(), size);
  rest.remove_prefix(size);
  return bytes;
}

}  // namespace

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

}  // namespace assay::wire
