#include "src/core/pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <utility>

#include "absl/base/config.h"
#include "src/core/fork.h"
#include "src/core/thread_local.h"

namespace tapeflow::internal::pool {
namespace {

// A recycled block would hide a use after free from the sanitizer.
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr bool kRecycle = false;
#else
constexpr bool kRecycle = true;
#endif

// Classes go up by 64 bytes as far as 512, and then by eighths of a doubling.
constexpr size_t ClassOf(size_t bytes) {
  const size_t lines = (bytes - 1) / kAlignment;
  if (lines < 16) return lines;
  const size_t shift = std::bit_width(lines) - 4;
  return 8 * shift + (lines >> shift);
}

constexpr size_t BytesOf(size_t size_class) {
  if (size_class < 16) return (size_class + 1) * kAlignment;
  return ((size_class % 8 + 9) << (size_class / 8 - 1)) * kAlignment;
}

constexpr size_t kMaxSmallBytes = size_t{32} << 10;
constexpr size_t kSmallClasses = ClassOf(kMaxSmallBytes) + 1;
constexpr auto kSmallBytes = [] {
  std::array<int64_t, kSmallClasses> bytes = {};
  for (size_t i = 0; i < kSmallClasses; ++i)
    bytes[i] = static_cast<int64_t>(BytesOf(i));
  return bytes;
}();
constexpr size_t kAllClasses = ClassOf(size_t{1} << 63) + 1;
constexpr int64_t kThreadCacheBytes = int64_t{32} << 20;
constexpr int64_t kMinSharedCacheBytes = int64_t{64} << 20;
constexpr int64_t kMaxSharedCacheBytes = int64_t{1} << 30;

struct FreeBlock {
  FreeBlock* next;
};

void Push(FreeBlock*& list, void* block) { list = new (block) FreeBlock{list}; }

void* Pop(FreeBlock*& list) {
  FreeBlock* block = list;
  list = block->next;
  return block;
}

std::atomic<int64_t> reserved_bytes{0};
std::atomic<int64_t> system_allocations{0};

constinit thread_local int64_t thread_ceiling =
    std::numeric_limits<int64_t>::max();

void* TakeFromSystem(size_t bytes) {
  if (std::cmp_greater(bytes, thread_ceiling - reserved_bytes)) return nullptr;
  ++system_allocations;
  void* block = std::aligned_alloc(kAlignment, bytes);
  if (block != nullptr) reserved_bytes += static_cast<int64_t>(bytes);
  return block;
}

void ReturnToSystem(void* block, size_t bytes) {
  reserved_bytes -= static_cast<int64_t>(bytes);
  std::free(block);
}

// Plain data, so that reading it costs no check for construction.
struct ThreadCache {
  FreeBlock* lists[kSmallClasses] = {};
  int64_t room = 0;  // Zero until the thread's first use and after its end.
  bool started = false;
};
constinit thread_local ThreadCache thread_cache;

void EmptyThreadCache() {
  for (size_t i = 0; i < kSmallClasses; ++i) {
    while (thread_cache.lists[i] != nullptr) {
      ReturnToSystem(Pop(thread_cache.lists[i]), BytesOf(i));
      thread_cache.room += static_cast<int64_t>(BytesOf(i));
    }
  }
}

void CloseThreadCache() {
  EmptyThreadCache();
  thread_cache.room = 0;
}

class SharedCache {
 public:
  void* Allocate(size_t size_class) {
    const auto bytes = static_cast<int64_t>(BytesOf(size_class));
    const std::lock_guard lock(mutex_);
    void* block = nullptr;
    if (lists_[size_class] != nullptr) {
      block = Pop(lists_[size_class]);
      cached_ -= bytes;
    } else {
      // A program whose sizes keep changing must not pile up dead blocks.
      Trim(std::max(kMinSharedCacheBytes, high_water_));
      block = TakeFromSystem(bytes);
      if (block == nullptr) {
        Trim(0);
        EmptyThreadCache();
        block = TakeFromSystem(bytes);
      }
      if (block == nullptr) return nullptr;
    }
    in_use_ += bytes;
    peak_ = std::max(peak_, in_use_);
    high_water_ = std::max(high_water_, in_use_);
    return block;
  }

  void Free(void* block, size_t size_class, bool keep = kRecycle) {
    const auto bytes = static_cast<int64_t>(BytesOf(size_class));
    const std::lock_guard lock(mutex_);
    in_use_ -= bytes;
    if (!keep || cached_ + bytes > kMaxSharedCacheBytes) {
      ReturnToSystem(block, bytes);
      return;
    }
    Push(lists_[size_class], block);
    cached_ += bytes;
  }

  void Empty() {
    const std::lock_guard lock(mutex_);
    Trim(0);
  }

  Usage usage() {
    const std::lock_guard lock(mutex_);
    return {.reserved = reserved_bytes,
            .system_allocations = system_allocations,
            .large = in_use_,
            .large_peak = peak_};
  }

  void ResetPeak() {
    const std::lock_guard lock(mutex_);
    peak_ = in_use_;
  }

 private:
  void Trim(int64_t limit) {
    for (size_t i = kAllClasses; i-- > 0 && cached_ > limit;) {
      while (lists_[i] != nullptr && cached_ > limit) {
        ReturnToSystem(Pop(lists_[i]), BytesOf(i));
        cached_ -= static_cast<int64_t>(BytesOf(i));
      }
    }
  }

  Mutex mutex_;
  FreeBlock* lists_[kAllClasses] = {};
  int64_t cached_ = 0;
  int64_t in_use_ = 0;
  int64_t peak_ = 0;
  int64_t high_water_ = 0;
};

// Never destroyed: a static tensor may be freed after any other static.
SharedCache& Shared() {
  return Singleton([] { return SharedCache(); });
}

[[gnu::noinline]] void* AllocateUncached(size_t size_class) {
  if (size_class >= kSmallClasses) return Shared().Allocate(size_class);
  if (kRecycle && !thread_cache.started) {
    AtThreadExit<CloseThreadCache>();
    thread_cache.started = true;
    thread_cache.room = kThreadCacheBytes;
  }
  if (void* block = TakeFromSystem(BytesOf(size_class))) return block;
  ReleaseFreeBlocks();
  return TakeFromSystem(BytesOf(size_class));
}

[[gnu::noinline]] void FreeUncached(void* block, size_t size_class) {
  if (size_class >= kSmallClasses) {
    Shared().Free(block, size_class);
  } else {
    ReturnToSystem(block, BytesOf(size_class));
  }
}

}  // namespace

void* Allocate(size_t bytes) noexcept {
  ThreadCache& cache = FindOnce(thread_cache);
  const size_t size_class = ClassOf(bytes);
  if (size_class >= kSmallClasses || cache.lists[size_class] == nullptr)
    return AllocateUncached(size_class);
  cache.room += kSmallBytes[size_class];
  return Pop(cache.lists[size_class]);
}

void Free(void* block, size_t bytes) noexcept {
  ThreadCache& cache = FindOnce(thread_cache);
  const size_t size_class = ClassOf(bytes);
  if (size_class >= kSmallClasses || cache.room <= 0) {
    FreeUncached(block, size_class);
    return;
  }
  cache.room -= kSmallBytes[size_class];
  Push(cache.lists[size_class], block);
}

void Discard(void* block, size_t bytes) noexcept {
  Shared().Free(block, ClassOf(bytes), /*keep=*/false);
}

void ReleaseFreeBlocks() {
  Shared().Empty();
  EmptyThreadCache();
}

Ceiling::Ceiling(int64_t bytes) : ScopedValue(thread_ceiling, bytes) {}

Usage CurrentUsage() { return Shared().usage(); }

void ResetPeak() { Shared().ResetPeak(); }

}  // namespace tapeflow::internal::pool
