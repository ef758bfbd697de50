#ifndef TAPEFLOW_TRANSFORMS_TRACE_H_
#define TAPEFLOW_TRANSFORMS_TRACE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/graph/traced_graph.h"
#include "tapeflow/transforms/scalar_trace.h"
#include "tapeflow/transforms/tensor_mistakes.h"
#include "tapeflow/transforms/trace_key.h"
#include "tapeflow/transforms/trace_options.h"  // IWYU pragma: export

namespace tapeflow {

// Runs one graph, from its inputs to its outputs. Several threads may call it
// at once if they share the traced function.
using EngineFunction =
    std::function<std::vector<Tensor>(absl::Span<const Tensor> inputs)>;
// Prepares one graph, as traced, and gives what runs it.
using EngineFactory = std::function<EngineFunction(const TracedGraph& graph)>;

// Adds a value for TraceOptions::engine. `factory` is called once for each
// graph. Calls under a transform do not go to the engine.
void RegisterEngine(const std::string& name, EngineFactory factory);

namespace internal {

// One call of a traced function. It is the visitor of the arguments' trees.
struct TraceCall {
  template <class... Args>
  static TraceCall Of(const Args&... args) {
    TraceCall call = {TraceKey(&signature_tag<Args...>)};
    [[maybe_unused]] TreeWalker<Tensor, TraceCall> walker(call);
    (walker.Walk(nullptr, args), ...);
    return call;
  }

  void OnLeaf(const TreePath* /*path*/, const Tensor& leaf) {
    key.AddTensor(leaf);
    if (leaf.defined()) inputs.push_back(&leaf);
  }
  template <class T>
  void OnOther(const T& value) {
    key.AddValue(value);
  }

  static constexpr const char* who = "Trace";
  TraceKey key;
  absl::InlinedVector<const Tensor*, 64> inputs = {};
  absl::InlinedVector<Tensor, 16> outputs = {};
};

// What tracing gave: the tensors of the result, and its structure.
struct TracedResult {
  std::vector<Tensor> leaves;
  std::shared_ptr<const void> skeleton;
  std::string values;  // By ValueWriter.
};

class TraceCache {
 public:
  using Body = absl::FunctionRef<TracedResult(absl::Span<const Tensor>)>;

  explicit TraceCache(TraceOptions options);
  ~TraceCache();

  // Sets the call's outputs, tracing `body` if need be, and gives the skeleton.
  std::shared_ptr<const void> Run(TraceCall& call, Body body);
  void Compile(const TraceCall& call, Body body);
  TracedGraph GraphFor(const TraceCall& call, Body body);
  int64_t num_traces() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace internal

// What Trace gives. Copies share their graphs, and threads may share it.
template <class F>
class Traced {
 public:
  Traced(F f, TraceOptions options)
      : f_(std::move(f)),
        scalars_(std::make_shared<internal::ScalarCache>(options)),
        cache_(std::make_shared<internal::TraceCache>(std::move(options))) {}

  // Calls the function, tracing it first if these arguments are of a new kind.
  template <class... Args>
  auto operator()(const Args&... args) const {
    using Result = decltype(Evaluate({}, args...));
    constexpr auto kMistake =
        std::is_same_v<Result, Refused>
            ? internal::Mistake::kExplained
            : internal::FirstOf({internal::MistakeInTraced<Args>()...});
    if constexpr (kMistake != internal::Mistake::kNone) {
      return internal::Refuse<kMistake, F>();
    } else {
      auto call = internal::TraceCall::Of(args...);
      const auto skeleton = cache_->Run(call, BodyFor(args...));
      if constexpr (std::is_same_v<Result, Tensor>) {
        return call.outputs.empty() ? Tensor() : std::move(call.outputs[0]);
      } else if constexpr (!std::is_same_v<Result, Nothing>) {
        Result result = *static_cast<const Result*>(skeleton.get());
        internal::Refill(result, std::make_move_iterator(call.outputs.begin()));
        return result;
      }
    }
  }

  template <class... Args>
    requires internal::TracesScalars<F, Args...>
  auto operator()(const Args&... args) const {
    // The key checks this too, but Clang would not then name the caller's line.
    (internal::RefusePointerToDoubles<Args>(), ...);
    internal::ScalarResult<F, Args...> result;
    Into(result, args...);
    return result;
  }
  // Under a transform on scalars, it is the function itself.
  template <class... Args>
    requires internal::IsUnderScalarTransform<F, Args...>
  auto operator()(const Args&... args) const {
    return internal::scalar::Evaluated(f_(args...));
  }

  // For a function of scalars: puts what a call returns in `result`, whose
  // memory is used again if it has the right sizes.
  template <class... Args>
    requires internal::TracesScalars<F, Args...>
  void Into(internal::ScalarResult<F, Args...>& result,
            const Args&... args) const {
    internal::CallOnScalars(*scalars_, f_, &result, args...);
  }

  // Traces and compiles for arguments like these, so that the first call need
  // not. It runs nothing: no variable is assigned and nothing is drawn.
  template <class... Args>
  void Compile(const Args&... args) const {
    if constexpr (internal::TracesScalars<F, Args...>) {
      internal::ScalarResult<F, Args...>* const no_result = nullptr;
      internal::CallOnScalars(*scalars_, f_, no_result, args...);
    } else {
      cache_->Compile(internal::TraceCall::Of(args...), BodyFor(args...));
    }
  }

  // The graph for arguments like these, as traced. It runs nothing.
  template <class... Args>
  TracedGraph GraphFor(const Args&... args) const {
    if constexpr (internal::TracesScalars<F, Args...>) {
      return internal::GraphOnScalars(f_, args...);
    } else {
      return cache_->GraphFor(internal::TraceCall::Of(args...),
                              BodyFor(args...));
    }
  }

  // How many times the function has been traced for a new graph.
  int64_t num_traces() const {
    return cache_->num_traces() + scalars_->num_traces();
  }

 private:
  struct Nothing {};
  struct Refused {};

  // Calls the function on `args`, with `inputs` in place of their tensors.
  template <class... Args>
  auto Evaluate(absl::Span<const Tensor> inputs, const Args&... args) const {
    using internal::OwningCopy;
    const auto arguments =
        internal::Unflatten(std::make_tuple(OwningCopy(args)...), inputs);
    constexpr auto kMistake =
        internal::MistakeInCall<internal::ShowsItsTensors, F,
                                internal::Applied<Args>...>();
    if constexpr (kMistake != internal::Mistake::kNone) {
      return internal::Refuse<kMistake, F, Refused>();
    } else if constexpr (std::is_void_v<decltype(std::apply(f_, arguments))>) {
      std::apply(f_, arguments);
      return Nothing{};
    } else {
      return OwningCopy(std::apply(f_, arguments));
    }
  }

  template <class... Args>
  auto BodyFor(const Args&... args) const {
    using Result = decltype(Evaluate({}, args...));
    return [this, &args...](absl::Span<const Tensor> inputs) {
      const Result result = this->Evaluate(inputs, args...);
      return internal::TracedResult{
          internal::Flatten(result),
          std::make_shared<const Result>(internal::Skeleton(result)),
          internal::ValueWriter::Of(result)};
    };
  }

  mutable F f_;
  std::shared_ptr<internal::ScalarCache> scalars_;
  std::shared_ptr<internal::TraceCache> cache_;
};

// Runs `f` once for each set of shapes, dtypes and non-tensor values in its
// arguments, and after that replays the ops that it called.
//
// Variables are read and assigned, and random tensors drawn, at every call, and
// a captured tensor that is rebound makes a new graph. A captured C++ value
// must not change: see TraceOptions::recheck. What `f` refers to must last as
// long as it is called. Inside `f`, tensors have no values to read.
//
// If no argument holds a tensor and the result is a tree of doubles, `f` is
// compiled as scalar code, and every double in the arguments is an input. It
// must then be generic in its scalar type. It may branch on values.
template <class F>
auto Trace(F f, TraceOptions options = {}) {
  return internal::Transformed<Traced<F>, F>(std::move(f), std::move(options));
}

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_TRACE_H_
