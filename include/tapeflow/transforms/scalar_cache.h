// The compiled code of a traced function of scalars, and how the library sees a
// call of one, whatever its C++ types.

#ifndef TAPEFLOW_TRANSFORMS_SCALAR_CACHE_H_
#define TAPEFLOW_TRANSFORMS_SCALAR_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tapeflow/graph/traced_graph.h"
#include "tapeflow/symbolic/transforms.h"
#include "tapeflow/transforms/trace_key.h"
#include "tapeflow/transforms/trace_options.h"

namespace tapeflow::internal {

// What tracing gave: the scalars of the result, and its structure.
struct RecordedResult {
  symbolic::Symbols leaves;
  std::shared_ptr<const void> skeleton;
  std::string values;  // By ValueWriter.
};

// A call has inputs that are shared. That of a Vmap has examples too, each with
// inputs and a result of its own. Any other is its example 0.
class ScalarCall {
 public:
  virtual void GatherShared(double* to) const = 0;
  // These two may run on any thread. The numbers lie `stride` apart.
  virtual void Gather(size_t example, double* to, size_t stride) const = 0;
  virtual void Scatter(size_t example, const void* skeleton, const double* from,
                       size_t stride) const = 0;

  // Runs the function on `inputs`: the shared ones, and then the example's.
  virtual RecordedResult Record(size_t example,
                                symbolic::SymbolSpan inputs) const = 0;
  // Gives the example its result without compiled code. `skeleton` is that of
  // a recent trace, or null.
  virtual void RunUntraced(size_t example, const void* skeleton) const = 0;
  // Whether the untraced function gives the doubles `outputs`, by IsNear.
  virtual bool Agrees(size_t example, const void* skeleton,
                      std::span<const double> outputs,
                      double tolerance) const = 0;
  // The doubles in the result that the example has been given.
  virtual std::vector<double> OutputsOf(size_t example) const = 0;

  bool gives_only_doubles = false;
  size_t num_shared = 0;
  size_t num_mapped = 0;  // In one example.

 protected:
  ~ScalarCall() = default;
};

// Whether two computations of one number agree to a relative `tolerance`, in a
// result whose largest finite number is `scale`.
bool IsNear(double a, double b, double scale, double tolerance);

// The examples with the numbers in `chosen`, or if it is empty the first ones.
struct Examples {
  size_t operator[](size_t i) const { return chosen.empty() ? i : chosen[i]; }

  size_t count = 0;
  std::span<const size_t> chosen = {};
};

class ScalarCache {
 public:
  explicit ScalarCache(const TraceOptions& options);
  ~ScalarCache();

  // Each gives the call its results, and traces it if need be.
  void Run(const TraceKey& key, const ScalarCall& call);
  void RunBatch(const TraceKey& key, const ScalarCall& call, Examples examples);
  // Only traces and compiles, for an example of a batch or for another call.
  void Compile(const TraceKey& key, const ScalarCall& call, bool is_batch);

  int64_t num_traces() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

// Which of a function's inputs or outputs a dense array holds, row by row.
struct ArrayLayout {
  std::vector<int64_t> shape;
  std::vector<int64_t> positions;
};

// The call as a function of float64 tensors. `outputs` gives their layouts for
// the skeleton of the result.
TracedGraph GraphOfCall(const ScalarCall& call,
                        const std::vector<ArrayLayout>& inputs,
                        std::vector<ArrayLayout> (*outputs)(const void*));

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_SCALAR_CACHE_H_
