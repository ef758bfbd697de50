// Trace on scalars: the side of a ScalarCall that knows its C++ types.

#ifndef TAPEFLOW_TRANSFORMS_SCALAR_TRACE_H_
#define TAPEFLOW_TRANSFORMS_SCALAR_TRACE_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/vmap.h"
#include "tapeflow/scalar/vmap.h"
#include "tapeflow/symbolic/transforms.h"
#include "tapeflow/transforms/scalar_arguments.h"
#include "tapeflow/transforms/scalar_batch.h"
#include "tapeflow/transforms/scalar_cache.h"
#include "tapeflow/transforms/scalar_key.h"
#include "tapeflow/transforms/scalar_layout.h"

namespace tapeflow::internal {

template <class F, class... Args>
using ScalarResult = decltype(scalar::Evaluated(
    std::declval<const ResultOf<F, const Args&...>&>()));

// The Leaf for base/tree.h that stands for what a result holds beside doubles.
struct FixedValue {};
template <class T>
inline constexpr bool kIsLeaf<FixedValue, T> =
    (std::is_scalar_v<T> && !std::is_same_v<T, double>) ||
    std::is_same_v<T, std::string>;

// The arguments are each a scalar::Mapped or a FixedArgument.
template <class F, class Result, class... Arguments>
class TypedScalarCall final : public ScalarCall {
 public:
  TypedScalarCall(F& f, Result* results, const Arguments&... arguments)
      : f_(f), results_(results), arguments_(arguments...) {
    gives_only_doubles = !Holds<FixedValue, Result>();
  }

  // Counts the inputs, and makes `key` that of the example.
  void AddKey(ScalarKey& key, size_t example) {
    const auto add_shared = [&]<class Argument>(const Argument& argument) {
      if constexpr (kIsFixedArgument<Argument>) {
        key.AddWhole(argument.whole);
      } else if constexpr (!Argument::kIsMapped) {
        key.Add(argument.whole);
      }
    };
    std::apply(
        [&](const auto&... each) {
          (add_shared(each), ...);
          num_shared = key.num_scalars;
          AddExample(key, example, each...);
        },
        arguments_);
    num_mapped = key.num_scalars - num_shared;
  }

  void GatherShared(double* to) const override { Copy<false>(0, to, 1); }
  void Gather(size_t example, double* to, size_t stride) const override {
    Copy<true>(example, to, stride);
  }

  void Scatter(size_t example, [[maybe_unused]] const void* skeleton,
               const double* from, size_t stride) const override {
    Result& result = results_[example];
    if constexpr (!kIsFixedBlock<Result>)
      result = *static_cast<const Result*>(skeleton);
    size_t i = 0;
    VisitNumbers([&](double& y) { y = from[stride * i++]; }, result);
  }

  RecordedResult Record(size_t example,
                        symbolic::SymbolSpan inputs) const override {
    const Symbol* next[] = {inputs.data(), inputs.data() + num_shared};
    const auto lift = [&]<class Argument>(const Argument& argument) {
      if constexpr (kIsFixedArgument<Argument>) {
        return OwningCopy(argument.whole);
      } else {
        return scalar::MapScalars(OwningCopy(argument[example]), [&](double) {
          return *next[Argument::kIsMapped ? 1 : 0]++;
        });
      }
    };
    const auto symbols = std::apply(
        [&](const auto&... each) {
          // Braces keep the order.
          return std::tuple<decltype(lift(each))...>{lift(each)...};
        },
        arguments_);
    RecordedResult recorded;
    auto skeleton = std::make_shared<const Result>(
        scalar::MapScalars(std::apply(f_, symbols), [&](const Symbol& y) {
          recorded.leaves.push_back(y);
          return 0.0;
        }));
    recorded.values = ValueWriter::Of(*skeleton);
    recorded.skeleton = std::move(skeleton);
    return recorded;
  }

  void RunUntraced(size_t example, const void* skeleton) const override {
    results_[example] = Untraced(example, skeleton);
  }

  std::vector<double> OutputsOf(size_t example) const override {
    std::vector<double> outputs;
    VisitNumbers([&](double y) { outputs.push_back(y); }, results_[example]);
    return outputs;
  }

  bool Agrees(size_t example, const void* skeleton,
              std::span<const double> outputs,
              double tolerance) const override {
    const Result result = Untraced(example, skeleton);
    double scale = 0;
    for (const double y : outputs) {
      if (ieee::IsFinite(y)) scale = std::max(scale, std::fabs(y));
    }
    size_t count = 0;
    bool agrees = true;
    VisitNumbers(
        [&](double y) {
          agrees = agrees && count < outputs.size() &&
                   IsNear(y, outputs[count], scale, tolerance);
          ++count;
        },
        result);
    return agrees && count == outputs.size();
  }

 private:
  template <bool kOfExample>
  void Copy(size_t example, double* to, size_t stride) const {
    size_t i = 0;
    std::apply(
        [&](const auto&... each) {
          VisitInputs<kOfExample>([&](double x) { to[stride * i++] = x; },
                                  example, each...);
        },
        arguments_);
  }

  Result Untraced(size_t example, const void* skeleton) const {
    Result result = std::apply(
        [&](const auto&... each) {
          return scalar::Evaluated(f_(each[example]...));
        },
        arguments_);
    if (skeleton != nullptr)
      KeepPatterns(*static_cast<const Result*>(skeleton), result);
    return result;
  }

  F& f_;
  Result* results_;
  std::tuple<Arguments...> arguments_;
};

// Each sets `*result`, or only compiles if that is null.
template <class F, class Result, class... Args>
void CallOnScalars(ScalarCache& cache, F& f, Result* result,
                   const Args&... args) {
  const auto run = [&](const auto&... arguments) {
    TypedScalarCall call(f, result, arguments...);
    ScalarKey key(&signature_tag<Args...>);
    call.AddKey(key, 0);
    if (result == nullptr) return cache.Compile(key.key, call, false);
    cache.Run(key.key, call);
  };
  WithArguments<F>(run, args...);
}

// The code for a Vmap is that of one example. So it serves any number of them,
// and each may take its own branches.
template <class F, unsigned kShared, class Result, class... Args>
void CallOnScalars(ScalarCache& cache, VmapFunction<F, kShared>& vmap,
                   std::vector<Result>* results, const Args&... args) {
  const auto run = [&]<class... Arguments>(size_t count,
                                           const Arguments&... arguments) {
    if (results != nullptr) results->resize(count);
    if (count == 0) return;
    TypedScalarCall call(
        vmap.f, results != nullptr ? results->data() : nullptr,
        FixUnless<kMayHoldSymbols<ExampleOf<Arguments>>>(arguments)...);
    const auto with_key = [&](size_t example, const auto& use) {
      ScalarKey key(&signature_tag<Args...>);
      call.AddKey(key, example);
      use(key.key);
    };
    const auto run_batch = [&](Examples examples) {
      with_key(examples[0], [&](const TraceKey& key) {
        if (results == nullptr) return cache.Compile(key, call, true);
        cache.RunBatch(key, call, examples);
      });
    };
    if (results == nullptr || !kMayDiffer<Arguments...>)
      return run_batch({count});
    // Examples run together if only their doubles differ. Past this many kinds,
    // compiling each would cost more than it saves.
    constexpr size_t kMaxKinds = 32;
    std::vector<TraceKey> keys;
    std::vector<std::vector<size_t>> kinds;
    for (size_t example = 0; example < count; ++example) {
      with_key(example, [&](const TraceKey& key) {
        const size_t kind = std::ranges::find(keys, key) - keys.begin();
        if (kind == kMaxKinds) return call.RunUntraced(example, nullptr);
        if (kind == keys.size()) {
          keys.push_back(key);
          kinds.emplace_back();
        }
        kinds[kind].push_back(example);
      });
    }
    for (const std::vector<size_t>& kind : kinds)
      run_batch({kind.size(), kind});
  };
  // Later examples read the arguments after earlier ones have their results.
  std::vector<Result> apart;
  std::vector<Result>* const wanted = results;
  if (results != nullptr && (MayOverlap(*results, args) || ...))
    results = &apart;
  scalar::WithExamples<kShared>(vmap.options, run, args...);
  if (results != wanted) *wanted = std::move(apart);
}

template <class F, class... Args>
TracedGraph GraphOnScalars(F& f, const Args&... args) {
  using Result = ScalarResult<F, Args...>;
  const auto inputs_of = []<class Argument>(const Argument& argument) {
    if constexpr (kIsFixedArgument<Argument>) {
      return std::tuple();
    } else {
      return scalar::Evaluated(OwningCopy(argument.whole));
    }
  };
  const auto trace = [&](const auto&... arguments) {
    TypedScalarCall call(f, static_cast<Result*>(nullptr), arguments...);
    ScalarKey key(nullptr);
    call.AddKey(key, 0);
    return GraphOfCall(
        call, LayoutsOf(std::make_tuple(inputs_of(arguments)...)),
        [](const void* skeleton) {
          return LayoutsOf(*static_cast<const Result*>(skeleton));
        });
  };
  return WithArguments<F>(trace, args...);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_SCALAR_TRACE_H_
