#include "src/io/file_systems/block_cache.h"

#include <algorithm>
#include <cstring>
#include <iterator>

namespace tapeflow::internal {
namespace {

// Copies the overlap of two ranges of a file, each given with its offset.
void CopyOverlap(std::string_view from, uint64_t from_offset,
                 absl::Span<char> into, uint64_t into_offset) {
  const uint64_t begin = std::max(from_offset, into_offset);
  const uint64_t end =
      std::min<uint64_t>(from_offset + from.size(), into_offset + into.size());
  std::memcpy(&into[begin - into_offset], &from[begin - from_offset],
              end - begin);
}

}  // namespace

BlockCache::BlockCache(uint64_t max_bytes, double max_age_seconds,
                       std::function<Time()> now)
    : now_(std::move(now)) {
  SetLimits(max_bytes, max_age_seconds);
}

void BlockCache::SetLimits(uint64_t max_bytes, double max_age_seconds) {
  const std::lock_guard lock(mutex_);
  max_blocks_ = max_bytes / kBlockBytes;
  max_age_ = std::chrono::duration<double>(max_age_seconds);
  EvictToLimit();
}

void BlockCache::Read(const std::string& id, const ReadableFile& file,
                      uint64_t offset, absl::Span<char> into, uint64_t ahead) {
  const auto copy_if_kept = [&](uint64_t block) {
    const Bytes bytes = Find({id, block});
    if (bytes != nullptr)
      CopyOverlap(*bytes, block * kBlockBytes, into, offset);
    return bytes != nullptr;
  };
  // Only the two ends come from the cache. Using a block between two that are
  // missing would cost another round trip.
  const uint64_t end = offset + into.size();
  uint64_t first = offset / kBlockBytes;
  uint64_t last = (end - 1) / kBlockBytes;
  while (first <= last && copy_if_kept(first)) ++first;
  if (first > last) return;
  while (last > first && copy_if_kept(last)) --last;

  const uint64_t start = first * kBlockBytes;
  const uint64_t most = MostBlocksOfOneRead();
  if (last - first >= most) {
    const uint64_t from = std::max(start, offset);
    const uint64_t count = (last - first + 1) * kBlockBytes - (from - start);
    file.Read(from, into.subspan(from - offset, count));  // It stops at `end`.
    return;
  }
  if (last == (end - 1) / kBlockBytes) {
    last = std::min({last + ahead / kBlockBytes, first + most - 1,
                     (file.size() - 1) / kBlockBytes});
  }
  const Time fetched = now_();
  std::string bytes(
      std::min((last - first + 1) * kBlockBytes, file.size() - start), '\0');
  file.Read(start, absl::MakeSpan(bytes));
  CopyOverlap(bytes, start, into, offset);
  for (uint64_t block = first; block <= last; ++block) {
    Insert({id, block},
           std::string_view(bytes).substr((block - first) * kBlockBytes,
                                          kBlockBytes),
           fetched);
  }
}

BlockCache::Bytes BlockCache::Find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  const auto block = found->second;
  if (now_() - block->fetched >= max_age_) {
    Erase(block);
    return nullptr;
  }
  blocks_.splice(blocks_.begin(), blocks_, block);
  return block->bytes;
}

void BlockCache::Insert(const Key& key, std::string_view bytes, Time fetched) {
  // It stays in a list of its own until indexed, in case memory runs out.
  std::list<Block> fresh;
  fresh.push_back({key, std::make_shared<std::string>(bytes), fetched});
  const std::lock_guard lock(mutex_);
  if (const auto old = index_.find(key); old != index_.end())
    Erase(old->second);
  index_.emplace(key, fresh.begin());
  blocks_.splice(blocks_.begin(), fresh);
  EvictToLimit();
}

// A larger read would push out most of the cache, and need a second buffer of
// its own size.
uint64_t BlockCache::MostBlocksOfOneRead() {
  const std::lock_guard lock(mutex_);
  return max_age_.count() > 0 ? (max_blocks_ + 1) / 2 : 0;
}

void BlockCache::Erase(std::list<Block>::iterator block) {
  index_.erase(block->key);
  blocks_.erase(block);
}

void BlockCache::EvictToLimit() {
  while (blocks_.size() > max_blocks_) Erase(std::prev(blocks_.end()));
}

}  // namespace tapeflow::internal
