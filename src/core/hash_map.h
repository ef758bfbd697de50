// The library's hash tables. Abseil's are not used, because one that runs out
// of memory as it grows is left corrupt, and its destructor crashes.

#ifndef TAPEFLOW_SRC_CORE_HASH_MAP_H_
#define TAPEFLOW_SRC_CORE_HASH_MAP_H_

#include <unordered_map>
#include <unordered_set>

#include "absl/hash/hash.h"

namespace tapeflow::internal {

template <class Key, class Value>
using HashMap = std::unordered_map<Key, Value, absl::Hash<Key>>;

template <class Key>
using HashSet = std::unordered_set<Key, absl::Hash<Key>>;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_HASH_MAP_H_
