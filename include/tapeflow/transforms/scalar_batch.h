// Vmap inside a trace of scalars, whose function is recorded once for all the
// examples.

#ifndef TAPEFLOW_TRANSFORMS_SCALAR_BATCH_H_
#define TAPEFLOW_TRANSFORMS_SCALAR_BATCH_H_

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <vector>

#include "tapeflow/scalar/vmap.h"
#include "tapeflow/symbolic/transforms.h"
#include "tapeflow/transforms/scalar_arguments.h"
#include "tapeflow/transforms/scalar_key.h"
#include "tapeflow/transforms/tensor_mistakes.h"

namespace tapeflow::internal {

// The type of one example of a scalar::Mapped, or of all of it if it is shared.
template <class Argument>
using ExampleOf = std::remove_cvref_t<decltype(std::declval<Argument>()[0])>;

// Whether examples can differ in anything but their scalars.
template <class... Arguments>
inline constexpr bool kMayDiffer =
    ((Arguments::kIsMapped && !kIsFixedBlock<ExampleOf<Arguments>>) || ...);

// The key of what is particular to an example.
template <class... Arguments>
void AddExample(ScalarKey& key, [[maybe_unused]] size_t example,
                const Arguments&... arguments) {
  const auto add = [&]<class Argument>(const Argument& argument) {
    if constexpr (Argument::kIsMapped) key.Add(argument[example]);
  };
  (add(arguments), ...);
}

// Calls `visit` for each scalar of the arguments that are shared, or else for
// each of an example's.
template <bool kOfExample, class Visit, class... Arguments>
void VisitInputs(Visit visit, [[maybe_unused]] size_t example,
                 const Arguments&... arguments) {
  const auto each = [&]<class Argument>(const Argument& argument) {
    if constexpr (Argument::kIsMapped == kOfExample &&
                  !kIsFixedArgument<Argument>)
      scalar::VisitScalars("", visit, argument[example]);
  };
  (each(arguments), ...);
}

template <>
struct scalar::SymbolicVmap<Symbol> {
  // Fills `results`, unless the examples differ in more than their scalars or
  // `f` takes only doubles for them. A loop then records each in turn.
  template <class F, class Result, class... Arguments>
  static bool Batch(F& f, size_t count, std::vector<Result>& results,
                    const Arguments&... arguments) {
    if constexpr (!TakesLanes<F, Arguments...>()) {
      return false;
    } else {
      if (!symbolic::Batch::IsPossible(count) || !AreAlike(count, arguments...))
        return false;
      symbolic::Symbols x;
      for (size_t i = 0; i < count; ++i) {
        VisitInputs<true>([&](const Symbol& each) { x.push_back(each); }, i,
                          arguments...);
      }
      const symbolic::Batch batch(count);
      x = batch.Stack(x);
      const Symbol* next = x.data();
      // Braces keep the order.
      const std::tuple<InLanes<Arguments>...> lanes{Take(arguments, next)...};
      const Result y(Evaluated(std::apply(f, lanes)));
      const symbolic::Symbols flat = FlattenScalars<Symbol>(y);
      for (int run = 1; run < symbolic::Batch::num_runs(); ++run) {
        const Result again(Evaluated(std::apply(f, lanes)));
        symbolic::Batch::CheckSame(flat, FlattenScalars<Symbol>(again));
      }
      const symbolic::Symbols all = batch.Unstack(flat);
      for (size_t i = 0; i < count; ++i)
        results.push_back(
            UnflattenScalars(y, all.data() + i * (all.size() / count)));
      return true;
    }
  }

 private:
  template <class Example>
  static constexpr bool kMayBeInLanes =
      kIsLeaf<AnyScalar, Example> ||
      (!Holds<Incomparable, Example>() &&
       Mistakes::MistakeInPoint<std::pair<double, Example>>() ==
           Mistake::kNone);

  template <class Arg>
  static const Arg& Take(const Mapped<Arg, false>& argument,
                         const Symbol*& /*next*/) {
    return argument.whole;
  }
  template <class Arg>
  static auto Take(const Mapped<Arg, true>& argument, const Symbol*& next) {
    return MapScalars(argument[0], [&](const auto& /*x*/) { return *next++; });
  }

  template <class Argument>
  using InLanes =
      decltype(Take(std::declval<Argument>(), std::declval<const Symbol*&>()));

  template <class F, class... Arguments>
  static constexpr bool TakesLanes() {
    if constexpr (((!Arguments::kIsMapped ||
                    kMayBeInLanes<ExampleOf<Arguments>>) &&
                   ...)) {
      return std::is_invocable_v<F&, const InLanes<Arguments>&...>;
    } else {
      return false;
    }
  }

  template <class... Arguments>
  static bool AreAlike(size_t count, const Arguments&... arguments) {
    ScalarKey first(nullptr);
    AddExample(first, 0, arguments...);
    for (size_t i = 1; kMayDiffer<Arguments...> && i < count; ++i) {
      ScalarKey other(nullptr);
      AddExample(other, i, arguments...);
      if (other.key != first.key) return false;
    }
    return true;
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_SCALAR_BATCH_H_
