#include "src/backends/cpu/runtime/kept_weights.h"

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/view_handle.h"
#include "src/core/fork.h"

namespace tapeflow::internal::cpu {

// A buffer of weights, and the layouts that have been made of views of it.
struct KeptBuffer {
  bool Holds(const Tensor& weights) {
    const Tensor& their_owner = OwnerOf(weights);
    const std::lock_guard lock(mutex);
    return owner.defined() && &owner.handle() == &their_owner.handle();
  }

  // Lets go of everything if no tensor is left that could ask for a layout.
  bool EmptyIfUnreachable() {
    const std::lock_guard lock(mutex);
    if (!owner.handle().unique()) return false;
    owner = Tensor();
    layouts.clear();
    return true;
  }

  Mutex mutex;
  Tensor owner;
  std::vector<std::pair<Dims, Tensor>> layouts;
};

namespace {

// The graphs of one model, such as one for each batch size, share it.
std::shared_ptr<KeptBuffer> KeepBufferOf(const Tensor& weights) {
  struct Registry {
    Mutex mutex;
    std::vector<std::weak_ptr<KeptBuffer>> buffers;
  };
  Registry& registry = Singleton([] { return Registry(); });
  const std::lock_guard lock(registry.mutex);
  std::shared_ptr<KeptBuffer> found;
  std::erase_if(registry.buffers, [&](const std::weak_ptr<KeptBuffer>& entry) {
    const std::shared_ptr<KeptBuffer> buffer = entry.lock();
    if (buffer == nullptr || buffer->EmptyIfUnreachable()) return true;
    if (buffer->Holds(weights)) found = buffer;
    return false;
  });
  if (found != nullptr) return found;
  found = std::make_shared<KeptBuffer>();
  found->owner = OwnerOf(weights);
  registry.buffers.push_back(found);
  return found;
}

class KeptHandle final : public ViewHandle {
 public:
  KeptHandle(const Tensor& weights, std::shared_ptr<KeptBuffer> buffer)
      : ViewHandle(OwnerOf(weights), weights.type(), Host(weights).data()),
        unmarked_(weights),
        buffer_(std::move(buffer)) {
    set_strides(Host(unmarked_).strides());
  }

  KeptBuffer& buffer() const { return *buffer_; }

 private:
  Tensor unmarked_;  // It stores the strides.
  std::shared_ptr<KeptBuffer> buffer_;
};

const KeptHandle* AsKept(const Tensor& weights) {
  return weights.handle().kind() == HandleKind::kView
             ? dynamic_cast<const KeptHandle*>(&weights.handle())
             : nullptr;
}

// Memory that is not ours may change at any time.
bool IsInOwnMemory(const Tensor& x) {
  return FillsBuffer(View(x, OwnerOf(x).type(), 0, nullptr));
}

}  // namespace

void WeightKeeper::Mark(Tensor& weights) {
  constexpr int kMaxDoublings = 6;
  if (kept_ != nullptr && kept_->Holds(weights)) {
    changes_ = 0;
  } else if (kept_ != nullptr && ++changes_ > 1) {
    changes_ = std::min(changes_, kMaxDoublings);
    calls_to_skip_ = 1 << changes_;
    kept_ = nullptr;
  } else if (calls_to_skip_ > 0) {
    --calls_to_skip_;
  } else {
    kept_ = IsInOwnMemory(weights) ? KeepBufferOf(weights) : nullptr;
  }
  if (kept_ != nullptr && !IsKept(weights))
    weights = Tensor(new KeptHandle(weights, kept_));
}

bool IsKept(const Tensor& weights) { return AsKept(weights) != nullptr; }

Tensor PackedWeights(const Tensor& weights, Dims layout,
                     absl::FunctionRef<Tensor()> make) {
  const KeptHandle* kept = AsKept(weights);
  if (kept == nullptr) return make();
  // The key also says which view of the buffer this is.
  const Dims strides = StridesOf(weights);
  layout.insert(layout.end(), strides.begin(), strides.end());
  layout.insert(layout.end(), weights.shape().begin(), weights.shape().end());
  layout.insert(layout.end(),
                {weights.rank(), static_cast<int64_t>(weights.dtype()),
                 kept->data() - Host(kept->owner()).data()});
  KeptBuffer& buffer = kept->buffer();
  const auto find = [&] {
    return std::ranges::find(buffer.layouts, layout,
                             &std::pair<Dims, Tensor>::first);
  };
  std::unique_lock lock(buffer.mutex);
  if (const auto found = find(); found != buffer.layouts.end())
    return found->second;
  // The lock is not held while the pool's threads work.
  lock.unlock();
  Tensor packed = make();
  lock.lock();
  if (find() == buffer.layouts.end())
    buffer.layouts.emplace_back(layout, packed);
  return packed;
}

}  // namespace tapeflow::internal::cpu
