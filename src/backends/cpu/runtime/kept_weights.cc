#include "src/backends/cpu/runtime/kept_weights.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/view_handle.h"
#include "src/core/fork.h"

namespace tapeflow::internal::cpu {
namespace {

bool AreSameView(const Tensor& a, const Tensor& b) {
  return Host(a).data() == Host(b).data() && a.type() == b.type() &&
         StridesOf(a) == StridesOf(b);
}

// The layouts that have been made of some weights.
struct WeightLayouts {
  Tensor weights;
  Mutex mutex;
  std::vector<std::pair<Dims, Tensor>> made;
};

// The graphs of one model, such as one for each batch size, share them.
std::shared_ptr<WeightLayouts> LayoutsOf(const Tensor& weights) {
  struct Registry {
    Mutex mutex;
    std::vector<std::pair<const char*, std::weak_ptr<WeightLayouts>>> entries;
  };
  Registry& registry = Singleton([] { return Registry(); });
  const std::lock_guard lock(registry.mutex);
  std::erase_if(registry.entries,
                [](const auto& entry) { return entry.second.expired(); });
  for (const auto& [data, entry] : registry.entries) {
    if (data != Host(weights).data()) continue;
    auto layouts = entry.lock();
    if (layouts != nullptr && AreSameView(layouts->weights, weights))
      return layouts;
  }
  auto layouts = std::make_shared<WeightLayouts>();
  layouts->weights = weights;
  registry.entries.emplace_back(Host(weights).data(), layouts);
  return layouts;
}

class KeptHandle final : public ViewHandle {
 public:
  explicit KeptHandle(const Tensor& weights)
      : ViewHandle(OwnerOf(weights), weights.type(), Host(weights).data()),
        layouts_(LayoutsOf(weights)) {
    set_strides(Host(layouts_->weights).strides());
  }

  WeightLayouts& layouts() const { return *layouts_; }

 private:
  std::shared_ptr<WeightLayouts> layouts_;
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
  if (kept_.defined() && AreSameView(kept_, weights)) {
    changes_ = 0;
  } else if (kept_.defined() && ++changes_ > 1) {
    changes_ = std::min(changes_, kMaxDoublings);
    calls_to_skip_ = 1 << changes_;
    kept_ = Tensor();
  } else if (calls_to_skip_ > 0) {
    --calls_to_skip_;
  } else {
    kept_ = IsInOwnMemory(weights) ? Tensor(new KeptHandle(weights)) : Tensor();
  }
  if (kept_.defined()) weights = kept_;
}

bool IsKept(const Tensor& weights) { return AsKept(weights) != nullptr; }

Tensor PackedWeights(const Tensor& weights, const Dims& layout,
                     absl::FunctionRef<Tensor()> make) {
  const KeptHandle* kept = AsKept(weights);
  if (kept == nullptr) return make();
  WeightLayouts& layouts = kept->layouts();
  const auto find = [&] {
    return std::ranges::find(layouts.made, layout,
                             &std::pair<Dims, Tensor>::first);
  };
  std::unique_lock lock(layouts.mutex);
  if (const auto found = find(); found != layouts.made.end())
    return found->second;
  // The lock is not held while the pool's threads work.
  lock.unlock();
  Tensor packed = make();
  lock.lock();
  if (find() == layouts.made.end()) layouts.made.emplace_back(layout, packed);
  return packed;
}

}  // namespace tapeflow::internal::cpu
