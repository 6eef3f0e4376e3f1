#include "core/recycling.h"

#include <map>
#include <mutex>
#include <utility>

namespace assay {
namespace {

constexpr size_t kLeastBytes = size_t{16} << 20, kMaxKeptBytes = size_t{256} << 20;

using Memory = std::unique_ptr<std::byte[]>;

struct Store {
  void clear() {
    blocks.clear();
    bytes = 0;
  }

  std::mutex mutex;
  int users = 0;
  std::multimap<size_t, Memory> blocks;
  size_t bytes = 0;
};

Store& store() {
  static auto* const instance = new Store;  // Tensors may outlive every static object.
  return *instance;
}

Memory take(size_t size) {
  Store& kept = store();
  const std::lock_guard lock(kept.mutex);
  auto found = kept.blocks.extract(size);
  if (found.empty()) {
    kept.clear();  // So that what is kept does not add to the peak.
    return nullptr;
  }
  kept.bytes -= size;
  return std::move(found.mapped());
}

void give_back(size_t size, Memory memory) {
  Store& kept = store();
  const std::lock_guard lock(kept.mutex);
  if (kept.users == 0 || kept.bytes + size > kMaxKeptBytes) return;
  try {
    kept.blocks.emplace(size, std::move(memory));
    kept.bytes += size;
  } catch (const std::bad_alloc&) {
    kept.clear();
  }
}

}  // namespace

Recycling::Recycling() {
  const std::lock_guard lock(store().mutex);
  ++store().users;
}

Recycling::~Recycling() {
  const std::lock_guard lock(store().mutex);
  if (--store().users == 0) store().clear();
}

std::shared_ptr<std::byte[]> Recycling::allocate(size_t size) {
  if (size < kLeastBytes) return std::make_shared_for_overwrite<std::byte[]>(size);
  Memory memory = take(size);
  if (!memory) memory = std::make_unique_for_overwrite<std::byte[]>(size);
  return {memory.release(), [size](std::byte* bytes) { give_back(size, Memory(bytes)); }};
}

}  // namespace assay
