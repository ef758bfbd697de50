// Vmap on scalars, which untraced is a loop over the examples.

#ifndef TAPEFLOW_SCALAR_VMAP_H_
#define TAPEFLOW_SCALAR_VMAP_H_

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/throw_error.h"
#include "tapeflow/base/vmap.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/mistakes.h"
#include "tapeflow/scalar/scalar_tree.h"

namespace tapeflow::internal {
namespace scalar {

// An argument of Vmap. What is not a range is shared, as on tensors.
template <class Arg, bool kMaps>
struct Mapped {
  static constexpr bool kIsMapped = kMaps;

  // What the function gets for an example.
  const auto& operator[]([[maybe_unused]] size_t example) const {
    if constexpr (kMaps) {
      return whole.data()[example];
    } else {
      return whole;
    }
  }

  const Arg& whole;
};

// The number of examples in argument `position`, or `count` if it is shared.
template <class Arg, bool kMaps>
int64_t CountExamples(const Mapped<Arg, kMaps>& argument, size_t position,
                      const VmapOptions& options, int64_t count) {
  constexpr ErrorCode kCode = ErrorCode::kInvalidArgument;
  if constexpr (kMaps) {
    const auto size = static_cast<int64_t>(argument.whole.size());
    if (!options.in_axes.empty() && !options.in_axes[position]) {
      ThrowError(kCode, "Vmap",
                 "on scalars, write kUnmapped in the braces of the call, as in "
                 "Vmap(f, {.in_axes = {kUnmapped, 0}}), and for one of the "
                 "first ",
                 kMaxSharedArguments, " arguments");
    }
    if (options.out_axis != 0 ||
        (!options.in_axes.empty() && options.in_axes[position] != 0))
      ThrowError(kCode, "Vmap", "a vector of scalars has only axis 0");
    if (count >= 0 && size != count) {
      ThrowError(kCode, "Vmap", "argument ", position, " has ", size,
                 " examples, and an earlier one ", count);
    }
    return size;
  } else {
    if (!options.in_axes.empty() && options.in_axes[position]) {
      ThrowError(kCode, "Vmap", "argument ", position,
                 " is not a vector, an array or a span, so make it kUnmapped");
    }
    return count;
  }
}

// Calls `use(count, Mapped...)`, once the options are checked.
template <unsigned kShared, class Use, class... Args>
auto WithExamples(const VmapOptions& options, Use use, const Args&... args) {
  if (!options.in_axes.empty() && options.in_axes.size() != sizeof...(Args)) {
    ThrowError(ErrorCode::kInvalidArgument, "Vmap", "in_axes has ",
               options.in_axes.size(), " entries for ", sizeof...(Args),
               " arguments");
  }
  const auto checked = [&](const auto&... arguments) {
    int64_t count = -1;
    size_t position = 0;
    ((count = CountExamples(arguments, position++, options, count)), ...);
    if (count < 0)
      ThrowError(ErrorCode::kInvalidArgument, "Vmap", "nothing is mapped");
    return use(static_cast<size_t>(count), arguments...);
  };
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return checked(Mapped < Args,
                   ExampleRange<Args> && (kShared >> I & 1) == 0 > {args}...);
  }(std::index_sequence_for<Args...>());
}

// Specialised for Symbol, with a static Batch.
template <class A>
struct SymbolicVmap;

template <class F, class... Arguments>
auto MapExamples(F& f, size_t count, const Arguments&... arguments) {
  constexpr Mistake kMistake =
      Mistakes::MistakeInUse<ReturnsSomething, F, decltype(arguments[0])...>();
  if constexpr (kMistake != Mistake::kNone) {
    return Refuse<kMistake, F>();
  } else {
    using Result = decltype(Evaluated(f(arguments[0]...)));
    std::vector<Result> results;
    results.reserve(count);
    if constexpr (Symbolic<LeafOf<Result>>) {
      if (SymbolicVmap<LeafOf<Result>>::Batch(f, count, results, arguments...))
        return results;
    }
    for (size_t i = 0; i < count; ++i)
      results.push_back(Evaluated(f(arguments[i]...)));
    return results;
  }
}

}  // namespace scalar

template <>
struct VmapImpl<double> {
  template <unsigned kShared, class F, class... Args>
  static auto Call(F& f, const VmapOptions& options, const Args&... args) {
    return scalar::WithExamples<kShared>(
        options,
        [&](size_t count, const auto&... arguments) {
          return scalar::MapExamples(f, count, arguments...);
        },
        args...);
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SCALAR_VMAP_H_
