// One path through a traced function of scalars, and the code that runs it.

#ifndef TAPEFLOW_SRC_TRANSFORMS_COMPILED_PATH_H_
#define TAPEFLOW_SRC_TRANSFORMS_COMPILED_PATH_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/core/fork.h"
#include "src/symbolic/recorder.h"
#include "src/symbolic/scalar_program.h"
#include "tapeflow/transforms/scalar_cache.h"

namespace tapeflow::internal {

// What tracing one example of a call gave.
struct TracedPath {
  TracedPath(const ScalarCall& call, size_t example,
             const symbolic::RecordOptions& options);

  bool HasResultOf(const TracedPath& other) const;
  // The same, under the same guards.
  bool ComputesSameAs(const TracedPath& other) const;

  RecordedResult result;
  symbolic::RecordedPath recorded;
};

// Threads may share it.
class CompiledPath {
 public:
  // An example that does not take the path, and the first guard that it fails.
  struct Failure {
    size_t example;
    size_t guard;
  };

  // Unless it `optimizes`, the path is interpreted, and nothing is speculated.
  CompiledPath(TracedPath traced, const ScalarCall& call, bool is_batch,
               bool optimizes);

  const TracedPath& traced() const { return traced_; }
  const std::vector<symbolic::PathGuard>& guards() const {
    return traced_.recorded.guards;
  }

  // Gives how many of the first guards hold. If all do, `use` gets the outputs.
  size_t Run(const double* inputs,
             absl::FunctionRef<void(std::span<const double>)> use) const;
  // Gives their results to the examples that take the path, and lists the rest
  // in order.
  std::vector<Failure> RunBatch(const ScalarCall& call,
                                Examples examples) const;

  // Counts a call that took the path, and gives its number from 1.
  uint64_t CountCall() const {
    return calls_.fetch_add(1, std::memory_order_relaxed) + 1;
  }

 private:
  class Runner;

  std::unique_ptr<const symbolic::ScalarProgram> Compile(bool speculates) const;
  const symbolic::ScalarProgram& Exact() const;

  const TracedPath traced_;
  const int32_t num_shared_;
  const int32_t lanes_;
  const bool optimizes_;
  const std::unique_ptr<const symbolic::ScalarProgram> speculative_;
  // It is compiled only once the other has met an ∞ or a NaN.
  mutable std::unique_ptr<const symbolic::ScalarProgram> exact_;
  mutable std::atomic<bool> has_exact_ = false;
  mutable RobustMutex compiling_;
  mutable std::atomic<uint64_t> calls_ = 0;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_COMPILED_PATH_H_
