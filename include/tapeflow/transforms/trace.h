#ifndef TAPEFLOW_TRANSFORMS_TRACE_H_
#define TAPEFLOW_TRANSFORMS_TRACE_H_

#include <concepts>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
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
#include "tapeflow/transforms/tensor_mistakes.h"

namespace tapeflow {

// For example Trace(f, {.compare_with_eager = true}).
struct TraceOptions {
  // What runs the graphs: "compiler", "reference" (op by op), or a name given
  // to RegisterEngine.
  std::string engine = "compiler";
  // Whether the compiler fuses ops, and the fewest that it takes as a cluster.
  bool fuse = true;
  int min_cluster_size = 2;
  // Runs the function eagerly beside each call, and throws if an output or a
  // variable differs. This finds a changed capture at the first call after.
  bool compare_with_eager = false;
  // How many graphs are kept. The one used least recently goes first.
  int cache_size = 32;
  // Told once if the function keeps retracing. By default it prints to stderr.
  std::function<void(const std::string& warning)> on_warning = nullptr;
  // Traces again, without compiling, at a graph's calls 2, 4, 8 and so on, and
  // throws if a captured C++ value has changed. Those calls are slower and
  // allocate, which a real-time loop may not allow.
  bool recheck = true;
};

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

// The key of the trace cache: all that a graph assumed of its arguments.
class TraceKey {
 public:
  // `signature` is an address that stands for the arguments' C++ types.
  explicit TraceKey(const void* signature) : signature_(signature) {}

  void AddTensor(const Tensor& tensor);

  template <class T>
  void AddValue(const T& value) {
    if constexpr (std::is_convertible_v<const T&, std::string_view> &&
                  !std::is_null_pointer_v<T>) {
      AddText(value);
    } else if constexpr (std::is_scalar_v<T> && sizeof(T) <= sizeof(int64_t)) {
      // By its bits, which tell 0 from -0 and find a NaN equal to itself.
      std::memcpy(&values_.emplace_back(), &value, sizeof(T));
    } else if constexpr (std::is_empty_v<T>) {
      // An empty type has only one value, so there is nothing to record.
    } else if constexpr (!std::equality_comparable<T> ||
                         !std::is_copy_constructible_v<T>) {
      Explain<Mistake::kNotComparable, T>();
    } else {
      others_.push_back({std::make_shared<const T>(value),
                         [](const void* a, const void* b) -> bool {
                           return *static_cast<const T*>(a) ==
                                  *static_cast<const T*>(b);
                         }});
    }
  }

  bool operator==(const TraceKey&) const = default;
  bool HasTypesOf(const TraceKey& other) const {
    return types_ == other.types_;
  }

 private:
  struct Other {
    std::shared_ptr<const void> value;
    bool (*equal)(const void*, const void*);

    bool operator==(const Other& other) const {
      return equal(value.get(), other.value.get());
    }
  };

  void AddText(std::string_view text);
  void AddText(const char* text);

  // The members are compared in this order, so `others_` are compared only once
  // their types are known to match. A key of up to about 64 named tensors fits
  // without the heap.
  const void* signature_;
  absl::InlinedVector<int64_t, 320> types_;
  absl::InlinedVector<int64_t, 256> values_;
  std::vector<Other> others_;
};

template <class... Args>
inline constinit char signature_tag = 0;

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
  std::string values;  // The bytes of its sizes, numbers and strings.
};

// Writes TracedResult::values. It is the visitor of the result's tree.
struct ValueWriter {
  template <class Result>
  static std::string Of(const Result& result) {
    ValueWriter writer;
    TreeWalker<Tensor, ValueWriter>(writer).Walk(nullptr, result);
    return std::move(writer.bytes);
  }

  void OnLeaf(const TreePath* /*path*/, const Tensor& leaf) {
    OnOther(leaf.defined());
  }
  template <class T>
  void OnOther([[maybe_unused]] const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      OnOther(value.size());
      bytes += value;
    } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      // A long double has padding bytes, so floating numbers go in as doubles.
      using Plain = std::conditional_t<std::is_floating_point_v<T>, double, T>;
      const auto plain = static_cast<Plain>(value);
      bytes.append(reinterpret_cast<const char*>(&plain), sizeof(plain));
    }
  }

  static constexpr const char* who = "Trace";
  std::string bytes;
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

  // Traces and compiles for arguments like these, so that the first call need
  // not. It runs nothing: no variable is assigned and nothing is drawn.
  template <class... Args>
  void Compile(const Args&... args) const {
    cache_->Compile(internal::TraceCall::Of(args...), BodyFor(args...));
  }

  // The graph for arguments like these, as traced. It runs nothing.
  template <class... Args>
  TracedGraph GraphFor(const Args&... args) const {
    return cache_->GraphFor(internal::TraceCall::Of(args...), BodyFor(args...));
  }

  // How many times the function has been traced for a new graph.
  int64_t num_traces() const { return cache_->num_traces(); }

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
  std::shared_ptr<internal::TraceCache> cache_;
};

// Runs `f` once for each set of shapes, dtypes and non-tensor values in its
// arguments, and after that replays the ops that it called.
//
// Variables are read and assigned, and random tensors drawn, at every call, and
// a captured tensor that is rebound makes a new graph. A captured C++ value
// must not change: see TraceOptions::recheck. What `f` refers to must last as
// long as it is called. Inside `f`, tensors have no values to read.
template <class F>
auto Trace(F f, TraceOptions options = {}) {
  return internal::Transformed<Traced<F>, F>(std::move(f), std::move(options));
}

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_TRACE_H_
