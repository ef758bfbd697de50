// Makes the active scalars numbers to Eigen, which mix with `double` and with
// shallower active scalars.

#ifndef TAPEFLOW_EIGEN_NUM_TRAITS_H_
#define TAPEFLOW_EIGEN_NUM_TRAITS_H_

#include <Eigen/Core>
#include <limits>
#include <type_traits>

#include "tapeflow/scalar.h"

namespace Eigen {

namespace internal {
// A short name, which the specialisations of Eigen's templates use.
namespace tf = tapeflow::internal::scalar;
}  // namespace internal

// NOLINTBEGIN(readability-identifier-naming)
template <internal::tf::Active A>
struct NumTraits<A> : NumTraits<double> {
  using Real = A;
  using NonInteger = A;
  using Nested = A;
  using Literal = double;

  // The costs make Eigen store an expression that it would read twice.
  enum { RequireInitialization = 1, ReadCost = 1, AddCost = 8, MulCost = 8 };

  static constexpr A epsilon() { return std::numeric_limits<A>::epsilon(); }
  static constexpr A highest() { return std::numeric_limits<A>::max(); }
  static constexpr A lowest() { return std::numeric_limits<A>::lowest(); }
  static constexpr A infinity() { return std::numeric_limits<A>::infinity(); }
  static constexpr A quiet_NaN() { return std::numeric_limits<A>::quiet_NaN(); }
  static A dummy_precision() { return NumTraits<double>::dummy_precision(); }
};
// NOLINTEND(readability-identifier-naming)

template <internal::tf::ScalarType X, internal::tf::ScalarType Y, class Op>
  requires(internal::tf::Mixable<X, Y> && !std::is_same_v<X, Y>)
struct ScalarBinaryOpTraits<X, Y, Op> {
  using ReturnType = internal::tf::Mixed<X, Y>;
};

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_NUM_TRAITS_H_
