#include "src/transforms/path_set.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tapeflow::internal {
namespace {

constexpr int64_t kWorryingPressure = 64;
constexpr int64_t kMostPressure = 192;

}  // namespace

PathSet::PathSet(const PathSet& old, Path path)
    : key_(old.key_),
      paths_(old.paths_),
      missing_calls_(old.missing_calls_.load()),
      futile_traces_(old.futile_traces_.load()),
      pressure_(old.pressure_.load()) {
  size_t place = 0;
  for (size_t i = 0; i < paths_.size(); ++i) {
    last_used_[i] =
        i == old.recent_ ? missing_calls_.load() : old.last_used_[i].load();
    if (last_used_[i] < last_used_[place]) place = i;
  }
  if (paths_.size() < kMaxPaths) {
    place = paths_.size();
    paths_.emplace_back();
  }
  paths_[place] = std::move(path);
  recent_ = place;
  last_used_[place] = missing_calls_.load();
  for (size_t i = 0; i < paths_.size(); ++i) {
    for (size_t j = 0; j < paths_.size(); ++j) {
      constexpr auto kDecision = &symbolic::PathGuard::decision;
      const auto& guards = paths_[i]->guards();
      common_[i][j] = std::ranges::mismatch(guards, paths_[j]->guards(), {},
                                            kDecision, kDecision)
                          .in1 -
                      guards.begin();
    }
  }
}

const void* PathSet::recent_skeleton() const {
  return paths_.empty() ? nullptr
                        : paths_[recent_]->traced().result.skeleton.get();
}

// Paths form a tree, so the guard that fails tells which others can be right:
// those that part from this one at that very guard.
bool PathSet::Run(
    const double* inputs,
    absl::FunctionRef<void(const CompiledPath&, std::span<const double>)> use,
    const symbolic::PathGuard*& failed) const {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const size_t recent = recent_.load(kRelaxed);
  uint32_t candidates = (1U << paths_.size()) - 1;
  for (size_t i = recent; candidates != 0; i = std::countr_zero(candidates)) {
    const CompiledPath& path = *paths_[i];
    const size_t num_held =
        path.Run(inputs, [&](std::span<const double> y) { use(path, y); });
    if (num_held == path.guards().size()) {
      if (i == recent) return true;
      last_used_[recent].store(missing_calls_.load(kRelaxed), kRelaxed);
      recent_.store(i, kRelaxed);
      return true;
    }
    failed = &path.guards()[num_held];
    for (size_t j = 0; j < paths_.size(); ++j) {
      if (j == i || common_[i][j] != num_held) candidates &= ~(1U << j);
    }
  }
  return false;
}

bool PathSet::Count(size_t hits, size_t misses) const {
  const int64_t old = pressure_.load(std::memory_order_relaxed);
  if (old == 0 && misses == 0) return false;
  if (misses > 0) ++missing_calls_;
  missing_in_a_row_ = hits > 0 ? 0 : missing_in_a_row_ + 1;
  const auto change =
      static_cast<int64_t>(3 * misses) - static_cast<int64_t>(hits);
  const int64_t pressure = std::clamp<int64_t>(old + change, 0, kMostPressure);
  pressure_.store(pressure, std::memory_order_relaxed);
  return misses > 0 && pressure >= kWorryingPressure;
}

bool PathSet::IsWorthRunning() const {
  constexpr uint64_t kPatience = 32;
  constexpr uint64_t kPeriod = 8;
  return missing_in_a_row_.load(std::memory_order_relaxed) < kPatience ||
         missing_calls_ % kPeriod == 0;
}

bool PathSet::MayTrace(bool is_first_of_call) const {
  constexpr uint64_t kLeastMisses = 64;
  const uint64_t misses = missing_calls_;
  return paths_.size() + futile_traces_ < kMaxPaths ||
         (is_first_of_call && misses >= kLeastMisses &&
          std::has_single_bit(misses));
}

}  // namespace tapeflow::internal
