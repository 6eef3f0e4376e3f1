#include "formats/tensorflow/checkpoint.h"

#include <array>
#include <bit>

#include "assay_tensorflow.pb.h"
#include "core/function_ref.h"
#include "formats/tensorflow/messages.h"

namespace assay::tf {
namespace {

constexpr std::string_view kIndexFile = "variables/variables.index";
constexpr size_t kFooterSize = 48;
constexpr uint64_t kTableMagic = 0xdb4775248b80fb57;
// Keys share prefixes, so a small table could otherwise stand for quadratically many bytes of them.
constexpr size_t kLongestKey = 1 << 13;

// Table k gives the effect of a byte that has k more bytes after it, so that eight are taken in one step.
constexpr auto kCrcTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78);
      table[byte] = crc;
    }
  }
  return tables;
}();

template <class T>
T load_last(std::string_view bytes) {
  if (bytes.size() < sizeof(T)) fail("the checkpoint's index is truncated or damaged");
  T value;
  std::memcpy(&value, bytes.data() + bytes.size() - sizeof(T), sizeof(T));
  return value;
}

// The entries of a block, without the restart points at its end.
std::string_view read_block(const MappedFile& table, std::string_view handle) {
  const uint64_t offset = wire::take_varint(handle), size = wire::take_varint(handle);
  const std::string_view block = table.range(offset, size), trailer = table.range(offset + size, 1 + sizeof(uint32_t));
  if (masked_checksum(table.range(offset, size + 1)) != load_last<uint32_t>(trailer)) {
    fail("a block of the checkpoint's index has the wrong checksum: the file is damaged");
  }
  if (trailer.front() != 0) fail("the checkpoint's index is compressed with Snappy, which is not supported");
  const uint64_t restarts = (uint64_t{load_last<uint32_t>(block)} + 1) * sizeof(uint32_t);
  if (restarts > size) fail("a block of the checkpoint's index is damaged");
  return block.substr(0, size - restarts);
}

void for_each_entry(std::string_view block, FunctionRef<void(const std::string&, std::string_view)> visit) {
  for (std::string key; !block.empty();) {
    const uint64_t shared = wire::take_varint(block), fresh = wire::take_varint(block), size = wire::take_varint(block);
    if (shared > key.size() || fresh > kLongestKey - shared) fail("a key in the checkpoint's index is damaged");
    key.resize(shared);
    key += wire::take_bytes(block, fresh);
    visit(key, wire::take_bytes(block, size));
  }
}

}  // namespace

uint32_t masked_checksum(std::string_view bytes) {
  uint32_t crc = ~uint32_t{0};
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const uint64_t word = load_last<uint64_t>(bytes.substr(0, 8)) ^ crc;
    crc = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) crc ^= kCrcTables[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (const char byte : bytes) crc = (crc >> 8) ^ kCrcTables[0][(crc ^ byte) & 0xff];
  return std::rotr(~crc, 15) + 0xa282ead8;
}

Checkpoint::Checkpoint(const std::filesystem::path& model) : model_(model) {
  if (std::error_code ignored; !std::filesystem::exists(model.parent_path() / kIndexFile, ignored)) return;
  index_ = MappedFile::open(companion_file(model, kIndexFile));
  within([&] { return "in " + index_->path().string(); }, [&] { read_index(); });
}

void Checkpoint::read_index() {
  const std::string_view table = index_->contents();
  if (table.size() < kFooterSize || load_last<uint64_t>(table) != kTableMagic) {
    fail("the checkpoint's index is truncated or of another format");
  }
  std::string_view footer = table.substr(table.size() - kFooterSize);
  for (int i = 0; i < 2; ++i) wire::take_varint(footer);  // The handle of a block that checkpoints leave empty.
  const char* read_up_to = table.data();
  for_each_entry(read_block(*index_, footer), [&](const std::string&, std::string_view handle) {
    const std::string_view block = read_block(*index_, handle);
    if (block.data() < read_up_to) fail("the blocks of the checkpoint's index overlap");
    read_up_to = block.data() + block.size() + 1;
    for_each_entry(block, [&](const std::string& key, std::string_view value) { entries_[key].message = value; });
  });

  const std::string_view header = entries_[""].message;
  shard_count_ = integer_field(header, proto::BundleHeader::kNumShardsFieldNumber);
  if (integer_field(header, proto::BundleHeader::kEndiannessFieldNumber) != 0) {
    fail("the checkpoint is big-endian, which is not supported");
  }
}

const Tensor& Checkpoint::read(std::string_view key) {
  if (!index_) fail("the model has variables, but {} is missing", (model_.parent_path() / kIndexFile).string());
  const auto found = entries_.find(key);
  if (found == entries_.end()) fail("the checkpoint holds no tensor '{}'", key);
  Entry& entry = found->second;
  if (!entry.tensor) {
    entry.tensor = within([&] { return fmt::format("at the checkpoint's tensor '{}'", key); },
                          [&] { return load(entry.message); });
  }
  return entry.tensor;
}

Tensor Checkpoint::load(std::string_view entry) {
  using Fields = proto::BundleEntry;
  if (find_field(entry, Fields::kSlicesFieldNumber)) fail("partitioned variables are not supported");
  const Type type{to_dtype(integer_field(entry, Fields::kDtypeFieldNumber)),
                  parse_shape(bytes_field(entry, Fields::kShapeFieldNumber))};
  const std::shared_ptr<const MappedFile>& file = shard(integer_field(entry, Fields::kShardIdFieldNumber));
  const std::string_view bytes =
      file->range(integer_field(entry, Fields::kOffsetFieldNumber), integer_field(entry, Fields::kSizeFieldNumber));
  const std::optional<wire::Field> checksum = find_field(entry, Fields::kCrc32CFieldNumber);
  if (masked_checksum(bytes) != (checksum ? load_last<uint32_t>(checksum->fixed(sizeof(uint32_t))) : 0)) {
    fail("the checksum is wrong: {} is damaged, or belongs to another checkpoint", file->path().string());
  }
  return view_elements(type, bytes, file);
}

const std::shared_ptr<const MappedFile>& Checkpoint::shard(int64_t id) {
  if (id < 0 || id >= shard_count_) fail("there is no shard {} among {}", id, shard_count_);
  if (!shards_.contains(id)) {
    const std::string name = fmt::format("variables/variables.data-{:05}-of-{:05}", id, shard_count_);
    shards_.emplace(id, MappedFile::open(companion_file(model_, name)));
  }
  return shards_.at(id);
}

std::vector<std::filesystem::path> Checkpoint::files() const {
  std::vector<std::filesystem::path> paths;
  if (index_) paths.push_back(index_->path());
  for (const auto& [id, file] : shards_) paths.push_back(file->path());
  return paths;
}

}  // namespace assay::tf
