// Dense Jacobians of scalar code. The result is the output's tree, with a tree
// like the argument in the place of each scalar.

#ifndef TAPEFLOW_SCALAR_JACOBIAN_H_
#define TAPEFLOW_SCALAR_JACOBIAN_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "tapeflow/base/verbs.h"
#include "tapeflow/scalar/named_scalar.h"
#include "tapeflow/scalar/passes.h"

namespace tapeflow::internal::scalar {

// How many directions a forward pass takes: all, if a small number is known.
template <class Tree>
constexpr int DirectionsFor() {
  constexpr bool kIsVectorised = std::is_same_v<LeafOf<Tree>, double>;
  constexpr int64_t kCount = kCountOf<Tree>;
  if (kCount < 1 || kCount > (kIsVectorised ? 32 : 4))
    return kIsVectorised ? 8 : 4;
  int width = 1;
  while (kIsVectorised && width < kVectorLanes && width < kCount) width *= 2;
  return static_cast<int>((kCount + width - 1) / width * width);
}

template <class F, class Tree>
auto ReverseJacobian(F& f, const Tree& x) {
  using T = LeafOf<Tree>;
  ReversePass<T> pass;
  const typename ReversePass<T>::Scope scope(pass.tape());
  // A Checkpoint may refer to the inputs until the sweeps are over.
  const auto inputs = pass.Watch(x);
  const auto y = CallActive<Reverse<T>>(f, inputs);
  pass.CheckOutputs(y);
  Adjoints<T> adjoints;
  return MapScalars(y, [&](const Reverse<T>& output) {
    pass.Seed(adjoints, output, 1);
    Sweep(pass.tape(), pass.tape().start(), adjoints);
    return pass.TakeGradient(adjoints, x);
  });
}

// `y` is the result of the first pass.
template <Forward A, class F, class Tree, class Result>
TAPEFLOW_INLINE auto ForwardJacobian(F& f, const Tree& x, const Result& y) {
  using T = typename A::Value;
  constexpr int kDirections = Layer<A>::kDirections;
  const int64_t columns = CountScalars(x);
  const int64_t rest = columns > kDirections ? columns - kDirections : 0;
  // The other passes' columns, by rows.
  std::vector<T> later;
  if constexpr (kCountOf<Tree> == kDynamic || kCountOf<Tree> > kDirections) {
    later.resize(static_cast<size_t>(rest * CountScalars(y)));
    for (int64_t first = 0; first < rest; first += kDirections) {
      const Result more = PushAxes<A>(f, x, first + kDirections);
      int64_t at = first;
      VisitScalars(
          "Jacobian",
          [&](const A& output, const A& /*same_in_first_pass*/) {
            for (int i = 0; i < kDirections && first + i < rest; ++i)
              later[at + i] = Layer<A>::Tangent(output, i);
            at += rest;
          },
          more, y);
    }
  }
  const T* next = later.data();
  return MapScalars(y, [&](const A& output) {
    int column = 0;
    return MapScalars(x, [&](const auto& /*x*/) {
      return rest == 0 || column < kDirections
                 ? Layer<A>::Tangent(output, column++)
                 : *next++;
    });
  });
}

template <class Named, class F, class Tree>
TAPEFLOW_INLINE auto JacobianOf(F& f, const Tree& x, JacobianMode mode) {
  if constexpr (std::is_void_v<Named>) {
    using A = Dual<LeafOf<Tree>, DirectionsFor<Tree>()>;
    const int64_t columns = CountScalars(x);
    // A sweep costs about as much as this many directions of a forward pass.
    constexpr int64_t kSweepCost = 4;
    const auto prefers_reverse = [&](int64_t rows) {
      return mode == JacobianMode::kAuto && rows != kDynamic &&
             columns > Layer<A>::kDirections && kSweepCost * rows < columns;
    };
    using Result = decltype(PushAxes<A>(f, x, 0));
    if (mode != JacobianMode::kReverse && !prefers_reverse(kCountOf<Result>)) {
      const Result y = PushAxes<A>(f, x, 0);
      if (!prefers_reverse(CountScalars(y))) return ForwardJacobian<A>(f, x, y);
    }
    return ReverseJacobian(f, x);
  } else {
    if constexpr (!Active<Named>) Explain<Mistake::kNeedsTemplate, F>();
    if (mode ==
        (Forward<Named> ? JacobianMode::kReverse : JacobianMode::kForward)) {
      throw Error(ErrorCode::kInvalidArgument,
                  "Jacobian: the function takes the scalar type of the other "
                  "mode; make it a template, or leave the mode to be chosen");
    }
    if constexpr (Forward<Named>) {
      return ForwardJacobian<Named>(f, x, PushAxes<Named>(f, x, 0));
    } else {
      return ReverseJacobian(f, x);
    }
  }
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_JACOBIAN_H_
