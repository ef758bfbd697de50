#include "src/backends/cpu/kernels/sparse/factor_cache.h"

#include <array>
#include <cstring>
#include <mutex>
#include <utility>

#include "src/core/fork.h"
#include "src/core/hash_map.h"
#include "src/ops/sparse/sparse_ops.h"

namespace tapeflow::internal::cpu {
namespace {

// The objects of type T that are alive, by their hashes. It owns none of them.
template <class T>
class LiveObjects {
 public:
  static LiveObjects& All() {
    return Singleton([] { return LiveObjects(); });
  }

  std::shared_ptr<const T> Find(uint64_t hash) {
    const std::scoped_lock lock(mutex_);
    const auto entry = objects_.find(hash);
    return entry == objects_.end() ? nullptr : entry->second.lock();
  }

  // A newer object hides an older one of the same hash.
  template <class... Arguments>
  std::shared_ptr<const T> Make(uint64_t hash, Arguments&&... arguments) {
    std::shared_ptr<const T> object(
        new T(std::forward<Arguments>(arguments)...),
        [this, hash](const T* dead) {
          delete dead;
          Forget(hash);
        });
    const std::scoped_lock lock(mutex_);
    objects_[hash] = object;
    ++num_made_;
    return object;
  }

  // How many were ever made, and how many are alive.
  std::pair<int64_t, int64_t> Count() {
    const std::scoped_lock lock(mutex_);
    return {num_made_, std::ssize(objects_)};
  }

 private:
  void Forget(uint64_t hash) {
    const std::scoped_lock lock(mutex_);
    const auto entry = objects_.find(hash);
    if (entry != objects_.end() && entry->second.expired())
      objects_.erase(entry);
  }

  Mutex mutex_;
  HashMap<uint64_t, std::weak_ptr<const T>> objects_;
  int64_t num_made_ = 0;
};

// Keeps the analyses that were last used, within a bound on their memory.
void KeepRecentAnalysis(std::shared_ptr<const SparseAnalysis> analysis) {
  constexpr int64_t kMostEntries = int64_t{1} << 23;
  using List = std::array<std::shared_ptr<const SparseAnalysis>, 8>;
  struct Recent {
    Mutex mutex;
    List newest_first;
  };
  Recent& recent = Singleton([] { return Recent(); });
  if (analysis->num_entries() + analysis->num_rows() > kMostEntries) return;
  List list = {std::move(analysis)};
  const std::scoped_lock lock(recent.mutex);
  size_t count = 1;
  for (const auto& other : recent.newest_first) {
    if (other != list[0] && count < list.size()) list[count++] = other;
  }
  int64_t size = 0;
  for (auto& kept : list) {
    if (kept != nullptr) size += kept->num_entries() + kept->num_rows();
    if (size > kMostEntries) kept = nullptr;
  }
  // Those that drop out are freed after the lock is.
  std::swap(list, recent.newest_first);
}

uint64_t HashOfPattern(const CompressedRows& pattern) {
  uint64_t hash = 0;
  for (const auto indices : {pattern.starts(), pattern.columns()})
    hash = HashOfWords(hash, indices.data(), indices.size() * sizeof(int32_t));
  return hash;
}

std::shared_ptr<const SparseAnalysis> AnalysisOf(
    const CompressedRows& pattern) {
  auto& all = LiveObjects<SparseAnalysis>::All();
  const uint64_t hash = HashOfPattern(pattern);
  std::shared_ptr<const SparseAnalysis> analysis = all.Find(hash);
  if (analysis == nullptr || !analysis->IsOf(pattern))
    analysis = all.Make(hash, pattern);
  KeepRecentAnalysis(analysis);
  return analysis;
}

}  // namespace

uint64_t SparseFactorKey(const CompressedRows& pattern,
                         const std::vector<double>& values) {
  return HashOfWords(HashOfPattern(pattern), values.data(),
                     values.size() * sizeof(double));
}

std::shared_ptr<const SparseFactors> FindSparseFactors(
    uint64_t key, const CompressedRows& pattern,
    const std::vector<double>& values) {
  auto factors = LiveObjects<SparseFactors>::All().Find(key);
  const bool are_these =
      factors != nullptr && factors->analysis().IsOf(pattern) &&
      (values.empty() || std::memcmp(factors->values().data(), values.data(),
                                     values.size() * sizeof(double)) == 0);
  return are_these ? factors : nullptr;
}

std::shared_ptr<const SparseFactors> SparseFactorsOf(
    const CompressedRows& pattern, std::vector<double> values) {
  const uint64_t key = SparseFactorKey(pattern, values);
  if (auto factors = FindSparseFactors(key, pattern, values)) return factors;
  return LiveObjects<SparseFactors>::All().Make(key, AnalysisOf(pattern),
                                                std::move(values));
}

SparseCacheCounts CountSparseCache() {
  const auto analyses = LiveObjects<SparseAnalysis>::All().Count();
  const auto factors = LiveObjects<SparseFactors>::All().Count();
  return {analyses.first, factors.first, analyses.second, factors.second};
}

}  // namespace tapeflow::internal::cpu
