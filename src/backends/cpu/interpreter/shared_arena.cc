#include "src/backends/cpu/interpreter/shared_arena.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <vector>

#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/pool.h"
#include "tapeflow/scalar/tape_memory.h"

namespace tapeflow::internal {
namespace {

class ArenaStock {
 public:
  using Block = SharedArena::Block;

  void AddClaim(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    // Each claim holds one block at most, so giving it back takes no memory.
    if (idle_.capacity() <= idle_.size() + claims_.size())
      idle_.reserve(2 * (idle_.size() + claims_.size() + 1));
    claims_.insert(bytes);
  }

  void DropClaim(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    claims_.erase(claims_.find(bytes));
    while (!idle_.empty() && !IsWanted(idle_.back())) DiscardLargest();
  }

  // The block at `last` if that will do, or else the smallest that will. If
  // none will, a new one takes the place of the largest.
  Block Take(int64_t bytes, const char* last) {
    const std::lock_guard lock(mutex_);
    const auto fit = std::ranges::lower_bound(idle_, bytes, {}, &Block::bytes);
    if (fit == idle_.end()) {
      if (!idle_.empty()) DiscardLargest();
      return NewBlock(bytes);
    }
    auto chosen = std::ranges::find(fit, idle_.end(), last, &Block::data);
    if (chosen == idle_.end()) chosen = fit;
    const Block block = *chosen;
    idle_.erase(chosen);
    return block;
  }

  void Give(Block block) {
    const std::lock_guard lock(mutex_);
    if (!IsWanted(block)) return pool::Discard(block.data, block.bytes);
    idle_.insert(
        std::ranges::lower_bound(idle_, block.bytes, {}, &Block::bytes), block);
  }

 private:
  static Block NewBlock(int64_t bytes) {
    auto* data = static_cast<char*>(pool::Allocate(bytes));
    if (data == nullptr) {
      FailWith(ErrorCode::kResourceExhausted, "Trace",
               "out of memory: the function's intermediate values need ", bytes,
               " bytes");
    }
    // Each call walks the whole arena, which may have more small pages than the
    // processor can keep track of.
    scalar::AskForHugePages(data, bytes);
    return {data, bytes};
  }

  bool IsWanted(Block block) const {
    return !claims_.empty() && block.bytes <= *claims_.rbegin();
  }

  void DiscardLargest() {
    pool::Discard(idle_.back().data, idle_.back().bytes);
    idle_.pop_back();
  }

  Mutex mutex_;
  std::multiset<int64_t> claims_;
  std::vector<Block> idle_;  // In order of size.
};

ArenaStock& TheArenaStock() {
  return Singleton([] { return ArenaStock(); });
}

}  // namespace

SharedArena::SharedArena(int64_t bytes) : bytes_(bytes) {
  if (has_claim()) TheArenaStock().AddClaim(bytes_);
}

SharedArena::~SharedArena() {
  GiveBack();
  if (has_claim()) TheArenaStock().DropClaim(bytes_);
}

char* SharedArena::Borrow() {
  block_ = TheArenaStock().Take(bytes_, block_.data);
  is_borrowed_ = true;
  return block_.data;
}

void SharedArena::GiveBack() {
  if (is_borrowed_) TheArenaStock().Give(block_);
  is_borrowed_ = false;
}

}  // namespace tapeflow::internal
