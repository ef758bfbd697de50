// Functions of whole matrices that run on the values beneath an active scalar,
// and get their derivatives from a rule. A rule works on those values, which
// may be active too, so it gives derivatives of every order.

#ifndef TAPEFLOW_EIGEN_MATRIX_STEP_H_
#define TAPEFLOW_EIGEN_MATRIX_STEP_H_

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/scalar/complex.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/linear_step.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow::internal::scalar {

template <class X>
using Dense = Eigen::Matrix<X, Eigen::Dynamic, Eigen::Dynamic>;

// `double` as a type that depends on Ts, so that Eigen's kernels for doubles
// are instantiated only where they are used.
template <class... Ts>
using LazyDouble = std::conditional_t<(sizeof(Ts) + ...) != 0, double, void>;

// The one of two scalars, real or complex, that can hold the other.
template <class X, class Y>
using Wider = std::conditional_t<std::is_convertible_v<Y, X>, X, Y>;

// What zero times ∞ or NaN is: NaN among values, and zero in the chain rule.
// Complex numbers are only ever values.
enum class Arithmetic : uint8_t { kValues, kChainRule };

template <class X, class Y>
TAPEFLOW_INLINE auto Times(Arithmetic arithmetic, const X& a, const Y& b) {
  if constexpr (!kIsComplex<X> && !kIsComplex<Y>) {
    if (arithmetic == Arithmetic::kChainRule) return ChainTimes(a, b);
  }
  return a * b;
}

template <class X, class Y>
TAPEFLOW_INLINE X Over(Arithmetic arithmetic, X a, const Y& b) {
  if constexpr (!kIsComplex<X>) {
    if (arithmetic == Arithmetic::kChainRule) return ChainTimes(a, 1 / b);
  }
  return a /= b;
}

// These helpers are plain loops, since each Eigen expression is slow to compile
// for each scalar type.

// The matrix of `f(coefficient)`.
template <class X, class F>
auto Each(const Dense<X>& a, F f) {
  Dense<std::decay_t<decltype(f(*a.data()))>> result(a.rows(), a.cols());
  for (Eigen::Index i = 0; i < a.size(); ++i) result.data()[i] = f(a.data()[i]);
  return result;
}

template <class X>
Dense<X> Transposed(const Dense<X>& a) {
  Dense<X> result(a.cols(), a.rows());
  const X* from = a.data();
  for (Eigen::Index j = 0, rows = a.rows(), cols = a.cols(); j < cols; ++j) {
    for (Eigen::Index i = 0; i < rows; ++i)
      result.data()[j + i * cols] = *from++;
  }
  return result;
}

template <class X>
Dense<X> Added(Dense<X> a, const Dense<X>& b) {
  for (Eigen::Index i = 0; i < a.size(); ++i) a.data()[i] += b.data()[i];
  return a;
}

template <class X>
Dense<X> Negated(const Dense<X>& a) {
  return Each(a, [](const X& x) { return -x; });
}

// The matrix whose columns lie one after another at `data`.
template <class X>
Dense<X> CopyOf(const X* data, Eigen::Index rows, Eigen::Index cols) {
  Dense<X> result(rows, cols);
  std::copy_n(data, result.size(), result.data());
  return result;
}

// Assigns without moving. Eigen may have taken the address of the target's
// coefficients already, and a move would free them.
template <class Target, class X>
void CopyInto(Target& target, const Dense<X>& a) {
  target = a;
}

template <class X>
Dense<X> Filled(const X& x, Eigen::Index rows, Eigen::Index cols) {
  Dense<X> result(rows, cols);
  std::fill_n(result.data(), result.size(), x);
  return result;
}

template <class X>
Dense<X> Columns(const Dense<X>& a, Eigen::Index first, Eigen::Index count) {
  return CopyOf(a.data() + first * a.rows(), a.rows(), count);
}

template <class X>
Dense<X> Rows(const Dense<X>& a, Eigen::Index first, Eigen::Index count) {
  Dense<X> result(count, a.cols());
  for (Eigen::Index j = 0; j < a.cols(); ++j) {
    std::copy_n(a.data() + first + j * a.rows(), count,
                result.data() + j * count);
  }
  return result;
}

// `a` above `b`.
template <class X>
Dense<X> Stacked(const Dense<X>& a, const Dense<X>& b) {
  Dense<X> result(a.rows() + b.rows(), a.cols());
  X* to = result.data();
  for (Eigen::Index j = 0; j < a.cols(); ++j) {
    to = std::copy_n(a.data() + j * a.rows(), a.rows(), to);
    to = std::copy_n(b.data() + j * b.rows(), b.rows(), to);
  }
  return result;
}

// `a` to the left of `b`.
template <class X>
Dense<X> Beside(const Dense<X>& a, const Dense<X>& b) {
  Dense<X> result(a.rows(), a.cols() + b.cols());
  std::copy_n(b.data(), b.size(),
              std::copy_n(a.data(), a.size(), result.data()));
  return result;
}

template <class X>
bool IsFinite(const Dense<X>& a) {
  return std::all_of(a.data(), a.data() + a.size(), [](const X& x) {
    if constexpr (Symbolic<X>) {
      return static_cast<bool>(isfinite(x));
    } else {
      return ieee::IsFinite(ToDouble(Eigen::numext::real(x))) &&
             ieee::IsFinite(ToDouble(Eigen::numext::imag(x)));
    }
  });
}

// A matrix of NaN that depends on `a`, so that its derivatives are NaN too.
template <class A, class X>
Dense<A> NanMatrix(const Dense<X>& a, Eigen::Index rows, Eigen::Index cols) {
  const A nan =
      std::accumulate(a.data(), a.data() + a.size(), X(0)) * X(ieee::Nan());
  return Filled(nan, rows, cols);
}

template <class X>
Dense<double> Doubles(const Dense<X>& a) {
  return Each(a, [](const X& x) { return ToDouble(x); });
}

// Beneath<A> of each coefficient.
template <class A, class X>
auto MatrixBeneath(const Dense<X>& a) {
  return Each(a, [](const X& x) { return Beneath<A>(x); });
}

// Whether some coefficient has a derivative in the layer A.
template <class A, class X>
bool Varies(const Dense<X>& a) {
  if constexpr (std::is_same_v<X, A>) {
    for (Eigen::Index i = 0; i < a.size(); ++i) {
      if (!Layer<A>::IsConstant(a.data()[i])) return true;
    }
  }
  return false;
}

// The tangents along a direction, or an empty matrix if all are zero.
template <class A, class X>
Dense<typename A::Value> Tangents(const Dense<X>& a, int direction) {
  if constexpr (std::is_same_v<X, A>) {
    for (Eigen::Index i = 0; i < a.size(); ++i) {
      if (!IsStructuralZero(a.data()[i].tangent(direction)))
        return Each(a, [&](const A& x) { return x.tangent(direction); });
    }
  }
  return {};
}

// The union of the origins in the forward layer A.
template <Forward A, class X>
Origin OriginOfAll(const Dense<X>& a) {
  if constexpr (std::is_same_v<X, A>) {
    return OriginOfEach(std::span(a.data(), a.data() + a.size()));
  } else {
    return 0;
  }
}

// Whether a coefficient is known to have passed a singular point. Only single
// operations can tell which zeros then absorb its tangents.
template <class A, class X>
bool IsTainted(const Dense<X>& a) {
  if constexpr (Forward<A>) {
    return (OriginOfAll<A>(a) & kTainted) != 0;
  } else {
    return false;
  }
}

// The values `y` as a function of `a` and `b`, in the layer A. The function has
// no singular point where its values are finite. With T for A::Value, the rule
// has what A's mode needs of
//   Dense<T> Push(da, db)   the tangent; an empty operand is zero
//   Pull(dy, da, db)        sets the adjoints whose pointers are not null
//   Reach(read, a, b)       optional, and like Pull on doubles: zero marks an
//                           output that is not read, and an input that a mask
//                           hides from those that are
template <Forward A, class Rule, class X, class Y = double>
Dense<A> ChainMatrices(const Dense<typename A::Value>& y, Rule&& rule,
                       const Dense<X>& a, const Dense<Y>& b = {}) {
  using T = typename A::Value;
  const Origin origin = OriginOfAll<A>(a) | OriginOfAll<A>(b);
  Dense<A> result = Each(y, [&](const T& value) {
    A output = value;
    Layer<A>::AddOrigin(output, origin);
    return output;
  });
  // The function may be curved in `a`, so a zero slope there is no mask.
  const bool is_tainted = IsTainted<A>(a);
  for (int direction = 0; direction < Layer<A>::kDirections; ++direction) {
    const Dense<T> da = Tangents<A>(a, direction);
    const Dense<T> db = Tangents<A>(b, direction);
    if (da.size() == 0 && db.size() == 0) continue;
    const Dense<T> dy = is_tainted && !IsFinite(da)
                            ? NanMatrix<T>(da, y.rows(), y.cols())
                            : rule.Push(da, db);
    for (Eigen::Index i = 0; i < y.size(); ++i)
      result.data()[i].set_tangent(direction, dy.data()[i]);
  }
  return result;
}

// A rule as RecordStep takes it.
template <class T, class Rule>
struct MatrixPullback {
  static constexpr bool kIsSmooth = true;

  std::vector<T> operator()(const std::vector<T>& dy) const {
    Dense<T> da;
    Dense<T> db;
    rule.Pull(CopyOf(dy.data(), rows, cols), wants_a ? &da : nullptr,
              wants_b ? &db : nullptr);
    std::vector<T> dx;
    dx.reserve(static_cast<size_t>(da.size() + db.size()));
    dx.insert(dx.end(), da.data(), da.data() + da.size());
    dx.insert(dx.end(), db.data(), db.data() + db.size());
    return dx;
  }

  std::vector<char> Reach(const std::vector<char>& outputs) const
    requires requires { &Rule::Reach; }
  {
    Dense<LazyDouble<T>> read(rows, cols);
    for (size_t i = 0; i < outputs.size(); ++i)
      read.data()[i] = outputs[i] != 0 ? ProbeWeight(i) : 0;
    Dense<LazyDouble<T>> a;
    Dense<LazyDouble<T>> b;
    rule.Reach(read, wants_a ? &a : nullptr, wants_b ? &b : nullptr);
    std::vector<char> inputs;
    for (const auto* operand : {&a, &b}) {
      for (Eigen::Index i = 0; i < operand->size(); ++i)
        inputs.push_back(!ieee::IsZero(operand->data()[i]));
    }
    return inputs;
  }

  Rule rule;
  bool wants_a;
  bool wants_b;
  Eigen::Index rows;
  Eigen::Index cols;
};

template <Backward A, class Rule, class X, class Y = double>
Dense<A> ChainMatrices(const Dense<typename A::Value>& y, Rule&& rule,
                       const Dense<X>& a, const Dense<Y>& b = {}) {
  using T = typename A::Value;
  const bool wants_a = Varies<A>(a);
  const bool wants_b = Varies<A>(b);
  std::vector<A> inputs;
  inputs.reserve(
      static_cast<size_t>((wants_a ? a.size() : 0) + (wants_b ? b.size() : 0)));
  if (wants_a) inputs.insert(inputs.end(), a.data(), a.data() + a.size());
  if (wants_b) inputs.insert(inputs.end(), b.data(), b.data() + b.size());
  const std::vector<A> outputs = RecordStep(
      inputs, std::vector<T>(y.data(), y.data() + y.size()),
      MatrixPullback<T, std::decay_t<Rule>>{std::forward<Rule>(rule), wants_a,
                                            wants_b, y.rows(), y.cols()});
  return CopyOf(outputs.data(), y.rows(), y.cols());
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_MATRIX_STEP_H_
