// Grad, Vjp, Jvp and Jacobian on trees of scalars. A Jacobian is the output's
// tree, with a tree like the argument in the place of each scalar.

#ifndef TAPEFLOW_SCALAR_DIFFERENTIATOR_H_
#define TAPEFLOW_SCALAR_DIFFERENTIATOR_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/verbs.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/mistakes.h"
#include "tapeflow/scalar/named_scalar.h"
#include "tapeflow/scalar/passes.h"

namespace tapeflow::internal {
namespace scalar {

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

// The number that Grad differentiates, in its function's result.
template <class A, class Result>
A TargetIn(const Result& y) {
  if constexpr (std::is_same_v<Result, A>) {
    return y;
  } else if constexpr (BlockNode<Result>) {
    if (y.size() != 1) {
      throw Error(ErrorCode::kInvalidArgument,
                  "Grad: the function must return one number, not a matrix. "
                  "For other results use Vjp or Jacobian");
    }
    return *y.data();
  } else {
    if constexpr (!TupleNode<Result>)
      Explain<Mistake::kReturnsNoTarget, Result>();
    return TargetIn<A>(std::get<0>(y));
  }
}

// The tape that the copies of a pullback share.
template <class T>
struct KeptPass : ReversePass<T> {
  std::atomic<bool> is_in_use = false;
};

// Holds such a tape for one call. Waiting for it could hang a forked child, or
// a pullback that calls itself.
class ExclusiveUse {
 public:
  explicit ExclusiveUse(std::atomic<bool>& is_in_use) : is_in_use_(is_in_use) {
    if (!is_in_use.exchange(true, std::memory_order_acquire)) return;
    throw Error(ErrorCode::kFailedPrecondition,
                "Vjp: the pullback is already running. It serves one call at a "
                "time, so call Vjp on each thread");
  }
  ExclusiveUse(const ExclusiveUse&) = delete;
  ExclusiveUse& operator=(const ExclusiveUse&) = delete;
  ~ExclusiveUse() { is_in_use_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& is_in_use_;
};

inline void RefuseStrictJvp(const GradOptions& options) {
  if (!options.strict) return;
  throw Error(ErrorCode::kInvalidArgument,
              "Jvp: on scalars only reverse mode can be `strict`");
}

template <class Tree>
concept SymbolicTree = Symbolic<LeafOf<Tree>>;
template <class Tree>
using TransformsOf = SymbolicTransforms<LeafOf<Tree>>;

// The active scalar that an F first gets for each scalar of a Tree.
template <Derivative kKind, class F, class Tree>
auto SeededScalar() {
  using T = LeafOf<Tree>;
  if constexpr (Symbolic<T>) {
    return T();
  } else if constexpr (kKind == Derivative::kGradient ||
                       kKind == Derivative::kVjp) {
    return Reverse<T>();
  } else if constexpr (kKind == Derivative::kJvp) {
    return Dual<T>();
  } else {
    using Named = typename NamedScalar<std::decay_t<F>>::Type;
    return std::conditional_t<Active<Named>, Named,
                              Dual<T, DirectionsFor<Tree>()>>();
  }
}

}  // namespace scalar

template <>
struct Differentiator<double> : scalar::Mistakes {
  template <Derivative kKind, class F, class Tree>
  using Input =
      scalar::WithScalars<decltype(scalar::SeededScalar<kKind, F, Tree>()),
                          Tree>;

  template <class F, class Tree>
  static auto ValueAndGrad(F&& f, const Tree& x, const GradOptions& options) {
    using T = scalar::LeafOf<Tree>;
    scalar::ReversePass<T> pass;
    const typename scalar::ReversePass<T>::Scope scope(pass.tape());
    // A Checkpoint may refer to the inputs until the sweep is over.
    const auto inputs = pass.Watch(x);
    const auto y = scalar::CallActive<Reverse<T>>(f, inputs);
    pass.CheckOutputs(y);
    const Reverse<T> target = scalar::TargetIn<Reverse<T>>(y);
    if (options.strict) pass.CheckAllUsed("Grad", target);
    scalar::Adjoints<T> adjoints;
    scalar::SweepOnce(pass.tape(), adjoints,
                      scalar::SlotOf(scalar::IdOf(target)));
    return std::pair(scalar::ValuesOf(y), pass.TakeGradient(adjoints, inputs));
  }

  template <class F, class Tree>
  static auto Vjp(F&& f, const Tree& x, const GradOptions& options) {
    using T = scalar::LeafOf<Tree>;
    using Scope = typename scalar::ReversePass<T>::Scope;
    auto pass = std::make_shared<scalar::KeptPass<T>>();
    const Scope scope(pass->tape());
    auto inputs =
        std::make_shared<const decltype(pass->Watch(x))>(pass->Watch(x));
    const auto y = scalar::CallActive<Reverse<T>>(f, *inputs);
    pass->CheckOutputs(y);
    if (options.strict) pass->CheckAllUsed("Vjp", y);
    auto pullback = [pass, inputs, y](const decltype(scalar::ValuesOf(y))& dy) {
      const scalar::ExclusiveUse use(pass->is_in_use);
      const Scope reopened(pass->tape());
      scalar::Adjoints<T> adjoints;
      scalar::VisitScalars(
          "Vjp",
          [&](const Reverse<T>& output, const T& adjoint) {
            pass->Seed(adjoints, output, adjoint);
          },
          y, dy);
      scalar::Sweep(pass->tape(), pass->tape().start(), adjoints);
      return pass->TakeGradient(adjoints, *inputs);
    };
    return std::pair(scalar::ValuesOf(y), std::move(pullback));
  }

  template <class F, class Tree, class Direction>
  static auto Jvp(F&& f, const Tree& x, const Direction& direction,
                  const GradOptions& options) {
    using A = Dual<scalar::LeafOf<Tree>>;
    scalar::RefuseStrictJvp(options);
    const scalar::ForwardPass<A> pass;
    auto inputs = scalar::Lift<A>(x);
    scalar::VisitScalars(
        "Jvp",
        [](A& input, const auto& tangent) { input.set_tangent(0, tangent); },
        inputs, direction);
    const auto y = scalar::CallInPass(pass, f, inputs);
    return std::pair(scalar::ValuesOf(y),
                     scalar::MapScalars(y, [](const A& output) {
                       return scalar::Layer<A>::Tangent(output, 0);
                     }));
  }

  template <class Original, class F, class Tree>
  static auto Jacobian(F&& f, const Tree& x, const JacobianOptions& options) {
    return scalar::JacobianOf<typename scalar::NamedScalar<Original>::Type>(
        f, x, options.mode);
  }

  // Under Trace, a graph is differentiated and no tape is.
  template <class F, scalar::SymbolicTree Tree>
  static auto ValueAndGrad(F&& f, const Tree& x, const GradOptions& options) {
    return scalar::TransformsOf<Tree>::ValueAndGrad(f, x, options);
  }
  template <class F, scalar::SymbolicTree Tree>
  static auto Vjp(F&& f, const Tree& x, const GradOptions& options) {
    return scalar::TransformsOf<Tree>::Vjp(f, x, options);
  }
  template <class F, scalar::SymbolicTree Tree, class Direction>
  static auto Jvp(F&& f, const Tree& x, const Direction& direction,
                  const GradOptions& options) {
    scalar::RefuseStrictJvp(options);
    return scalar::TransformsOf<Tree>::Jvp(f, x, direction);
  }
  template <class Original, class F, scalar::SymbolicTree Tree>
  static auto Jacobian(F&& f, const Tree& x, const JacobianOptions& options) {
    return scalar::TransformsOf<Tree>::Jacobian(f, x, options.mode);
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SCALAR_DIFFERENTIATOR_H_
