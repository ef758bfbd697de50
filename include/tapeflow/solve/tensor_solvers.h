// FindRoot, FixedPoint and Integrate on tensors. solver_verbs.h declares them,
// and the templates here only walk the trees.

#ifndef TAPEFLOW_SOLVE_TENSOR_SOLVERS_H_
#define TAPEFLOW_SOLVE_TENSOR_SOLVERS_H_

#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/solve/solver_verbs.h"  // IWYU pragma: export

namespace tapeflow::internal {

// From a time and the tensors of a state, to tensors like them.
using FlatEquations = absl::FunctionRef<std::vector<Tensor>(
    const Tensor& t, absl::Span<const Tensor> state)>;

std::vector<Tensor> FlatFindRoot(FlatEquations f,
                                 absl::Span<const Tensor> guess,
                                 const RootOptions& options);
std::vector<Tensor> FlatFixedPoint(FlatEquations f,
                                   absl::Span<const Tensor> guess,
                                   const RootOptions& options);
std::vector<Tensor> FlatIntegrate(FlatEquations f,
                                  absl::Span<const Tensor> initial,
                                  const Tensor& times,
                                  const IntegrateOptions& options);

template <>
struct ImplicitSolverImpl<Tensor> {
  template <class Method, class F, class State, class Parameters>
  static auto SolveFromGuess(F f, const State& guess,
                             const Parameters& parameters,
                             const RootOptions& options) {
    constexpr bool kIsRoot = std::is_same_v<Method, Newton>;
    const auto like = OwningCopy(guess);
    return Unflatten(like, (kIsRoot ? FlatFindRoot : FlatFixedPoint)(
                               Flat(kIsRoot ? "FindRoot" : "FixedPoint", f,
                                    like, parameters),
                               Flatten(like), options));
  }

  template <class F, class State, class Parameters>
  static auto Integrate(F f, const State& initial, const Tensor& times,
                        const Parameters& parameters,
                        const IntegrateOptions& options) {
    const auto like = OwningCopy(initial);
    return Unflatten(like, FlatIntegrate(Flat("Integrate", f, like, parameters),
                                         Flatten(like), times, options));
  }

 private:
  // The parameters are captures like any other, which tracing finds.
  template <class F, class State, class Parameters>
  static auto Flat(const char* who, F& f, const State& like,
                   const Parameters& parameters) {
    return [&, who](const Tensor& t, absl::Span<const Tensor> leaves) {
      const State state = Unflatten(like, leaves);
      return FlattenLike(who, like, f(t, state, parameters));
    };
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_TENSOR_SOLVERS_H_
