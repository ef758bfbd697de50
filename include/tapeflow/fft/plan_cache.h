#ifndef TAPEFLOW_FFT_PLAN_CACHE_H_
#define TAPEFLOW_FFT_PLAN_CACHE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace tapeflow::internal::fft {

// The plans that were used last, within a count and a number of bytes. It takes
// no lock. A plan that is dropped lasts as long as it is in use.
template <class Key, class Plan>
class PlanCache {
 public:
  static constexpr size_t kMaxPlans = 32;

  explicit PlanCache(size_t max_bytes) : max_bytes_(max_bytes) {}

  // Null if there is none.
  std::shared_ptr<const Plan> Find(const Key& key) {
    for (Entry& entry : entries_) {
      if (entry.key != key) continue;
      entry.last_use = ++clock_;
      return entry.plan;
    }
    return nullptr;
  }

  // Keeps the plan, unless it is too large or the key has one already.
  void Add(const Key& key, std::shared_ptr<const Plan> plan, size_t bytes) {
    if (bytes > max_bytes_ || Find(key) != nullptr) return;
    entries_.push_back({key, std::move(plan), bytes, ++clock_});
    bytes_ += bytes;
    while (entries_.size() > kMaxPlans || bytes_ > max_bytes_) {
      const auto oldest =
          std::ranges::min_element(entries_, {}, &Entry::last_use);
      bytes_ -= oldest->bytes;
      entries_.erase(oldest);
    }
  }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<const Plan> plan;
    size_t bytes;
    uint64_t last_use;
  };

  std::vector<Entry> entries_;
  size_t max_bytes_;
  size_t bytes_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace tapeflow::internal::fft

#endif  // TAPEFLOW_FFT_PLAN_CACHE_H_
