// Which calls of a traced function are scalar code, and which of their
// arguments the function gets as Symbols.

#ifndef TAPEFLOW_TRANSFORMS_SCALAR_ARGUMENTS_H_
#define TAPEFLOW_TRANSFORMS_SCALAR_ARGUMENTS_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tapeflow/base/mistakes.h"
#include "tapeflow/scalar/mistakes.h"
#include "tapeflow/scalar/vmap.h"
#include "tapeflow/symbolic/transforms.h"
#include "tapeflow/transforms/scalar_key.h"

namespace tapeflow::internal {

// Whether an argument has doubles, and a like type has Symbols in their place.
template <class Arg>
inline constexpr bool kMayHoldSymbols =
    scalar::ScalarTree<Arg> && !Holds<scalar::StructWithoutTemplate, Arg>();

// A bit for each argument that the derivative F is by.
template <class F>
constexpr uint64_t DifferentiatedBy() {
  if constexpr (requires { typename F::By; }) {
    return []<size_t... I>(std::index_sequence<I...>) {
      return ((uint64_t{1} << I) | ...);
    }(typename F::By());
  } else {
    return 1;
  }
}

// The user's own function, inside any derivatives of it, and what they are by.
template <class F>
struct Innermost {
  using Type = F;
  static constexpr uint64_t kBy = 0;
};
template <class F>
  requires requires { typename F::Differentiated; }
struct Innermost<F> : Innermost<typename F::Differentiated> {
  static constexpr uint64_t kBy =
      DifferentiatedBy<F>() | Innermost<typename F::Differentiated>::kBy;
};

template <class Arg, bool kIsInput>
struct AsGiven {
  using Type = const Arg&;
};
template <class Arg>
struct AsGiven<Arg, true> {
  using Type = const scalar::WithScalars<Symbol, Owned<Arg>>&;
};

constexpr bool HasBit(uint64_t bits, size_t i) { return (bits >> i & 1) != 0; }

// In `kInputs`, an argument's bit says that it is given as Symbols.
template <class F, uint64_t kInputs, class... Args>
constexpr bool TakesSymbols() {
  return []<size_t... I>(std::index_sequence<I...>) {
    return std::is_invocable_v<
        F&, typename AsGiven<Args, HasBit(kInputs, I)>::Type...>;
  }(std::index_sequence_for<Args...>());
}

// The same for the function inside a derivative F. What that is by must be
// among kInputs, or else the function is not even tried.
template <class F, uint64_t kAll, uint64_t kInputs, class... Args>
concept TakesInputs =
    (Innermost<F>::kBy & kAll & ~kInputs) == 0 &&
    TakesSymbols<typename Innermost<F>::Type, kInputs, Args...>();

// The largest subset of kAll, up to kInputs, that an F takes, or else kAll.
template <class F, uint64_t kAll, uint64_t kInputs, class... Args>
constexpr uint64_t LargestInputs() {
  constexpr int kMostToSearch = 6;
  if constexpr (kInputs == 0 || std::popcount(kAll) > kMostToSearch) {
    return kAll;
  } else if constexpr (TakesInputs<F, kAll, kInputs, Args...>) {
    return kInputs;
  } else {
    return LargestInputs<F, kAll, (kInputs - 1) & kAll, Args...>();
  }
}

// The arguments that are inputs: all that hold doubles, but for those whose
// parameter or struct names `double`.
template <class F, class... Args>
constexpr uint64_t InputsOf() {
  constexpr uint64_t kAll = []<size_t... I>(std::index_sequence<I...>) {
    return ((uint64_t{kMayHoldSymbols<Args>} << I) | ... | 0);
  }(std::index_sequence_for<Args...>());
  return LargestInputs<F, kAll, kAll, Args...>();
}

template <class F, class... Args>
concept MapsScalars =
    !kAnyHoldsTensor<Args...> && (kMayHoldSymbols<Args> || ...) &&
    std::is_invocable_v<F&, const Args&...> &&
    !Holds<Tensor, ResultOf<F, const Args&...>>() &&
    Holds<AnyNumbers, ResultOf<F, const Args&...>>();

template <class F, class... Args>
concept IsUnderScalarTransform =
    MapsScalars<F, Args...> &&
    Holds<scalar::AnyActive,
          std::tuple<ResultOf<F, const Args&...>, const Args&...>>();

template <class F, class... Args>
concept TracesScalars =
    MapsScalars<F, Args...> && !IsUnderScalarTransform<F, Args...> &&
    TakesSymbols<F, InputsOf<F, Args...>(), Args...>();

// A shared argument that the function gets as it is. All of it is in the key.
template <class Arg>
struct FixedArgument : scalar::Mapped<Arg, false> {};
template <class Argument>
inline constexpr bool kIsFixedArgument = false;
template <class Arg>
inline constexpr bool kIsFixedArgument<FixedArgument<Arg>> = true;

template <bool kIsInput, class Arg, bool kMaps>
auto FixUnless(const scalar::Mapped<Arg, kMaps>& argument) {
  if constexpr (kIsInput || kMaps || !scalar::ScalarTree<Arg>) {
    return argument;
  } else {
    return FixedArgument<Arg>{argument};
  }
}

// Gives `use` of each argument as a scalar::Mapped or a FixedArgument.
template <class F, class Use, class... Args>
auto WithArguments(Use use, const Args&... args) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    constexpr uint64_t kInputs = InputsOf<F, Args...>();
    return use(
        FixUnless<HasBit(kInputs, I)>(scalar::Mapped<Args, false>{args})...);
  }(std::index_sequence_for<Args...>());
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_SCALAR_ARGUMENTS_H_
