// Keeps parts of remote files in memory.

#ifndef TAPEFLOW_SRC_IO_FILE_SYSTEMS_BLOCK_CACHE_H_
#define TAPEFLOW_SRC_IO_FILE_SYSTEMS_BLOCK_CACHE_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "src/core/fork.h"
#include "tapeflow/io/file_system.h"

namespace tapeflow::internal {

// Thread-safe. It holds no lock while it reads a file, so two threads that
// miss the same block both fetch it.
class BlockCache {
 public:
  using Time = std::chrono::steady_clock::time_point;

  static constexpr uint64_t kBlockBytes = uint64_t{1} << 16;

  BlockCache(uint64_t max_bytes, double max_age_seconds,
             std::function<Time()> now = std::chrono::steady_clock::now);

  void SetLimits(uint64_t max_bytes, double max_age_seconds);

  // Does what file.Read does, and calls it at most once. `id` must differ
  // between any two files or versions. `into` is within the file and not empty.
  // A fetch also takes up to `ahead` more bytes, if there is room for them.
  void Read(const std::string& id, const ReadableFile& file, uint64_t offset,
            absl::Span<char> into, uint64_t ahead);

 private:
  using Key = std::pair<std::string, uint64_t>;  // An id and a block's index.
  using Bytes = std::shared_ptr<const std::string>;
  struct Block {
    Key key;
    Bytes bytes;
    Time fetched;
  };

  // Null if the block is absent or too old.
  Bytes Find(const Key& key);
  void Insert(const Key& key, std::string_view bytes, Time fetched);
  uint64_t MostBlocksOfOneRead();

  // These two need the lock.
  void Erase(std::list<Block>::iterator block);
  void EvictToLimit();

  const std::function<Time()> now_;
  Mutex mutex_;
  // A file's short last block counts as a whole one, which bounds the keys too.
  uint64_t max_blocks_ = 0;
  std::chrono::duration<double> max_age_ = {};
  std::list<Block> blocks_;  // The most recently used is first.
  std::map<Key, std::list<Block>::iterator> index_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FILE_SYSTEMS_BLOCK_CACHE_H_
