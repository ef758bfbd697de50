// The library's hash tables. Abseil's are not used, because one that runs out
// of memory as it grows is left corrupt, and its destructor crashes.

#ifndef TAPEFLOW_SRC_CORE_HASH_MAP_H_
#define TAPEFLOW_SRC_CORE_HASH_MAP_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"

namespace tapeflow::internal {

template <class Key, class Value>
using HashMap = std::unordered_map<Key, Value, absl::Hash<Key>>;

// For a table with an entry for each value of a graph, where HashMap's nodes
// would take half of the time to compile it. Nothing is ever removed.
template <class Key, class Value>
class FlatMap {
 public:
  void Reserve(size_t count) {
    if (2 * count <= slots_.size()) return;
    std::vector<Slot> slots(std::bit_ceil(std::max<size_t>(2 * count, 16)));
    entries_.reserve(slots.size() / 2);
    std::swap(slots, slots_);
    for (const Slot slot : slots) {
      if (slot.entry == kEmpty) continue;
      Probe(slot.hash, [](Slot) { return false; }) = slot;
    }
  }

  // The value of `key`, which is what `make` gives if the key is new. `make`
  // must not use this map, and the result lasts until the next call.
  template <class Make>
  Value& FindOrAdd(const Key& key, const Make& make) {
    Reserve(entries_.size() + 1);
    const auto hash = static_cast<uint32_t>(absl::Hash<Key>()(key));
    Slot& slot = Probe(hash, [&](Slot full) {
      return full.hash == hash && entries_[full.entry].first == key;
    });
    if (slot.entry == kEmpty) {
      entries_.emplace_back(key, make());
      slot = {hash, static_cast<int32_t>(entries_.size() - 1)};
    }
    return entries_[slot.entry].second;
  }

  // In the order that they were added.
  auto begin() { return entries_.begin(); }
  auto end() { return entries_.end(); }

 private:
  static constexpr int32_t kEmpty = -1;
  struct Slot {
    uint32_t hash = 0;
    int32_t entry = kEmpty;
  };

  // Linear probing: the first slot from that of `hash` on that is empty or
  // satisfies `is_sought`.
  template <class IsSought>
  Slot& Probe(uint32_t hash, const IsSought& is_sought) {
    for (size_t place = hash;; ++place) {
      Slot& slot = slots_[place & (slots_.size() - 1)];
      if (slot.entry == kEmpty || is_sought(slot)) return slot;
    }
  }

  std::vector<Slot> slots_;  // A power of two, and at most half full.
  std::vector<std::pair<Key, Value>> entries_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_HASH_MAP_H_
