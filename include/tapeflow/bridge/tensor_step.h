// A function of tensors inside scalar code. One layer of the scalar type comes
// off at a time, and Vjp and Jvp on tensors give its derivative.

#ifndef TAPEFLOW_BRIDGE_TENSOR_STEP_H_
#define TAPEFLOW_BRIDGE_TENSOR_STEP_H_

#include <cstddef>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/bridge/vector_function.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/scalar.h"

namespace tapeflow {
namespace internal::scalar {

// Whether CallVectorFunction leaves the function on a tape, for the sweep.
template <class A>
constexpr bool KeepsVectorFunction() {
  if constexpr (!Active<A> || std::is_same_v<A, Real>) {
    return false;
  } else {
    return Backward<A> || KeepsVectorFunction<typename A::Value>();
  }
}

template <class A>
std::vector<A> CallVectorFunction(const VectorFunction& f,
                                  const std::vector<A>& x) {
  if constexpr (!Active<A>) {
    return f(x);
  } else if constexpr (std::is_same_v<A, Real>) {
    auto [y, pullback] = f.Linearize(ValuesOf(x));
    return RecordStep(x, y, std::move(pullback));
  } else if constexpr (Backward<A>) {
    using Values = std::vector<typename A::Value>;
    const Values values = ValuesOf(x);
    return RecordStep(
        x, CallVectorFunction(f, values), [f, values](const Values& dy) {
          Values both = values;
          both.insert(both.end(), dy.begin(), dy.end());
          return CallVectorFunction(f.Pullback(values.size()), both);
        });
  } else {
    std::vector<A> y = Lift<A>(CallVectorFunction(f, ValuesOf(x)));
    const Origin origin = OriginOfEach(x);
    for (A& output : y) Layer<A>::AddOrigin(output, origin);
    for (int direction = 0; direction < Layer<A>::kDirections; ++direction) {
      auto both = ValuesOf(x);
      bool moves = false;
      for (const A& input : x) {
        both.push_back(input.tangent(direction));
        moves = moves || !IsStructuralZero(both.back());
      }
      if (!moves) continue;
      const auto dy = CallVectorFunction(f.Pushforward(x.size()), both);
      for (size_t i = 0; i < y.size(); ++i)
        y[i].set_tangent(direction, dy.at(i));
    }
    return y;
  }
}

}  // namespace internal::scalar

// Makes a function of scalars from `f`, which maps a Tensor to a Tensor. `f`
// gets all the scalars of the arguments, in order, as one float64 vector, and
// the elements of its result come back as a std::vector of the scalar type. A
// tape holds the call as one step. It has every order that `f` has. It is an
// error if `f` captures a tensor that is being differentiated.
template <class F>
auto TensorStep(F f) {
  return [shared = std::make_shared<F>(std::move(f))](const auto&... x) {
    namespace scalar = internal::scalar;
    static_assert((scalar::ScalarTree<decltype(x)> && ...),
                  "tapeflow: a TensorStep takes scalars and trees of them. "
                  "Write 2.0, not 2.");
    const auto arguments = std::tie(x...);
    using Scalar = scalar::LeafOf<decltype(arguments)>;
    return scalar::CallVectorFunction(
        internal::VectorFunction::Repeatable(
            [shared](const Tensor& at) { return (*shared)(at); },
            scalar::KeepsVectorFunction<Scalar>()),
        scalar::FlattenScalars<Scalar>(arguments));
  };
}

}  // namespace tapeflow

#endif  // TAPEFLOW_BRIDGE_TENSOR_STEP_H_
