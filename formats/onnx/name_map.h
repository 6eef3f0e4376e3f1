#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

namespace assay::onnx {

/// A map from names that only grows. On large graphs the cache misses of std::unordered_map, several for each lookup,
/// are a large part of reading and writing; open addressing has about one. The names' text must outlive the map.
template <class T>
class NameMap {
 public:
  size_t size() const { return entries_.size(); }

  void reserve(size_t count) {
    if (2 * count <= slots_.size()) return;
    entries_.reserve(count);
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(std::bit_ceil(2 * count)));
    for (const Slot& slot : old) {
      if (slot.entry != kFree) slots_[probe(entries_[slot.entry].first, slot.hash)] = slot;
    }
  }

  /// False, and changes nothing, if the name is there already.
  bool insert(std::string_view name, T value = {}) {
    if (2 * size() >= slots_.size()) reserve(2 * size());
    const uint32_t hash = hash_of(name);
    Slot& slot = slots_[probe(name, hash)];
    if (slot.entry != kFree) return false;
    slot = {hash, static_cast<uint32_t>(size())};
    entries_.emplace_back(name, value);
    return true;
  }

  /// Null if the name is not there. Valid until the next insertion.
  const T* find(std::string_view name) const {
    const uint32_t entry = slots_[probe(name, hash_of(name))].entry;
    return entry == kFree ? nullptr : &entries_[entry].second;
  }

 private:
  static constexpr uint32_t kFree = UINT32_MAX;
  struct Slot {
    uint32_t hash = 0, entry = kFree;
  };

  static uint32_t hash_of(std::string_view name) { return static_cast<uint32_t>(std::hash<std::string_view>()(name)); }

  /// The name's slot, or the free one where it belongs. At least half of the slots are free.
  size_t probe(std::string_view name, uint32_t hash) const {
    for (size_t i = hash;; ++i) {
      i &= slots_.size() - 1;
      const Slot& slot = slots_[i];
      if (slot.entry == kFree || (slot.hash == hash && entries_[slot.entry].first == name)) return i;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::vector<std::pair<std::string_view, T>> entries_;
};

}  // namespace assay::onnx
