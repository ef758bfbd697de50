// The memory of the scalar tapes. Each thread keeps what its last tapes used,
// up to a limit, since fresh pages cost more than recording on them.

#ifndef TAPEFLOW_SCALAR_TAPE_MEMORY_H_
#define TAPEFLOW_SCALAR_TAPE_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>

#include "tapeflow/base/error.h"
#include "tapeflow/scalar/active.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace tapeflow::internal::scalar {

inline constexpr size_t kHugePageBytes = size_t{1} << 21;

// Most of the time of a long tape would go to faulting in small pages.
inline void AskForHugePages([[maybe_unused]] void* memory,
                            [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  const size_t skipped = -reinterpret_cast<uintptr_t>(memory) % kHugePageBytes;
  if (bytes < skipped + kHugePageBytes) return;
  madvise(static_cast<std::byte*>(memory) + skipped,
          (bytes - skipped) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
#endif
}

// A long tape is a stream to and from memory, which the processor's own
// prefetcher loses at the end of each page.
inline constexpr ptrdiff_t kPrefetchBytes = 2048;

// The address may be outside the chunk, and so is not found as a pointer.
TAPEFLOW_INLINE void Prefetch(const std::byte* place, ptrdiff_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(
      reinterpret_cast<uintptr_t>(place) + static_cast<uintptr_t>(offset)));
}

// The head of an allocation, and a link in a list of them.
struct Block {
  std::byte* begin() { return reinterpret_cast<std::byte*>(this + 1); }
  std::byte* end() { return begin() + bytes; }

  Block* previous = nullptr;
  size_t bytes = 0;
  std::byte* used = nullptr;  // Where a full chunk's entries stop.
};

// A thread's spare blocks of one kind.
template <class Kind>
class SpareBlocks {
 public:
  // A new block is all zeros, and a spare one is as it was given back.
  static Block* Take(size_t bytes) {
    Block* block = list.top;
    if (block == nullptr || block->bytes < bytes) [[unlikely]]
      return Allocate(bytes);
    list.top = block->previous;
    list.room += block->bytes;
    return block;
  }

  static void Give(Block* block) noexcept {
    if (block->bytes > list.room) [[unlikely]]
      return std::free(block);
    list.room -= block->bytes;
    block->previous = list.top;
    list.top = block;
  }

  static void FreeAll() noexcept {
    while (Block* block = list.top) {
      list.top = block->previous;
      list.room += block->bytes;
      std::free(block);
    }
  }

 private:
  // It has no destructor, so that a tape that outlives its thread's other
  // objects can still give blocks back.
  struct List {
    Block* top = nullptr;
    size_t room = 0;
  };
  struct FreeAtThreadExit {
    FreeAtThreadExit() { list.room = Kind::kMaxSpareBytes; }
    ~FreeAtThreadExit() {
      FreeAll();
      list.room = 0;
    }
  };

  [[gnu::noinline]] static Block* Allocate(size_t bytes) {
    static thread_local const FreeAtThreadExit free_at_thread_exit;
    if (list.top != nullptr) std::free(Take(0));
    void* memory = Kind::kZeroed ? std::calloc(1, sizeof(Block) + bytes)
                                 : std::malloc(sizeof(Block) + bytes);
    if (memory == nullptr) {
      FreeAll();
      throw Error(ErrorCode::kResourceExhausted,
                  "the scalar tape is out of memory: use Checkpoint, or rewind "
                  "a ScalarTape");
    }
    AskForHugePages(memory, bytes);
    return new (memory) Block{.bytes = bytes};
  }

  static constinit inline thread_local List list = {};
};

struct ChunkKind {
  // With the headers of Block and of malloc, this is a whole number of pages.
  static constexpr size_t kBytes = (size_t{1} << 18) - 64;
  // For a tape that has more than kLongTape entries.
  static constexpr size_t kLargeBytes = (size_t{1} << 25) - 64;
  static constexpr size_t kLongTape = size_t{1} << 21;
  static constexpr size_t kMaxSpareBytes = size_t{3} << 27;
  static constexpr bool kZeroed = false;
};

struct AdjointKind {
  static constexpr size_t kMaxSpareBytes = size_t{1} << 27;
  static constexpr bool kZeroed = true;
};

using SpareChunks = SpareBlocks<ChunkKind>;
using SpareAdjoints = SpareBlocks<AdjointKind>;

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_TAPE_MEMORY_H_
