// Grad, Vjp, Jvp and Jacobian on trees of scalars.

#ifndef TAPEFLOW_SCALAR_DIFFERENTIATOR_H_
#define TAPEFLOW_SCALAR_DIFFERENTIATOR_H_

#include <atomic>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tapeflow/base/verbs.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/jacobian.h"
#include "tapeflow/scalar/mistakes.h"
#include "tapeflow/scalar/passes.h"

namespace tapeflow::internal {
namespace scalar {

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

// The active scalar that an F first gets for each scalar of a Tree.
template <Derivative kKind, class F, class Tree>
auto SeededScalar() {
  using T = LeafOf<Tree>;
  if constexpr (kKind == Derivative::kGradient || kKind == Derivative::kVjp) {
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
    if (options.strict) {
      throw Error(ErrorCode::kInvalidArgument,
                  "Jvp: on scalars only reverse mode can be `strict`");
    }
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
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SCALAR_DIFFERENTIATOR_H_
