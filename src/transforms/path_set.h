// The compiled paths of a function of scalars for one kind of arguments, and
// how well they have served.

#ifndef TAPEFLOW_SRC_TRANSFORMS_PATH_SET_H_
#define TAPEFLOW_SRC_TRANSFORMS_PATH_SET_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "src/transforms/compiled_path.h"
#include "tapeflow/transforms/trace_key.h"

namespace tapeflow::internal {

// Threads may share it. Its paths never change: a new one makes a new set.
class PathSet {
 public:
  static constexpr size_t kMaxPaths = 8;
  using Path = std::shared_ptr<const CompiledPath>;

  explicit PathSet(TraceKey key) : key_(std::move(key)) {}
  // If `old` is full, `path` takes the place of the one that is longest unused.
  PathSet(const PathSet& old, Path path);

  const TraceKey& key() const { return key_; }
  const std::vector<Path>& paths() const { return paths_; }
  const void* recent_skeleton() const;

  // Runs the path that the inputs take, and gives whether there is one. If not,
  // `failed` is the guard at which they leave them all.
  bool Run(
      const double* inputs,
      absl::FunctionRef<void(const CompiledPath&, std::span<const double>)> use,
      const symbolic::PathGuard*& failed) const;

  // Counts a call with so many examples that had compiled code, and so many
  // that had none. Gives whether too many have lately had none.
  bool Count(size_t hits, size_t misses) const;
  // After many calls in a row that no path served, most do not even try.
  bool IsWorthRunning() const;
  // Whether a call that takes no known path may trace its own. Once the first
  // few are spent, only ever rarer ones may.
  bool MayTrace(bool is_first_of_call) const;
  // A trace gave no new path.
  void NoteFutileTrace() const { futile_traces_ += kMaxPaths / 2; }

 private:
  const TraceKey key_;
  std::vector<Path> paths_;
  // How many of their first decisions two paths have in common.
  std::array<std::array<size_t, kMaxPaths>, kMaxPaths> common_ = {};
  mutable std::atomic<size_t> recent_ = 0;
  // For each path, what `missing_calls_` was when it last became the recent
  // one.
  mutable std::array<std::atomic<uint64_t>, kMaxPaths> last_used_ = {};
  mutable std::atomic<uint64_t> missing_calls_ = 0;
  mutable std::atomic<uint64_t> missing_in_a_row_ = 0;
  mutable std::atomic<size_t> futile_traces_ = 0;
  // Each miss raises it by three, and each hit lowers it by one.
  mutable std::atomic<int64_t> pressure_ = 0;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_PATH_SET_H_
