// Jvp and Hvp inside another transform, or inside Trace, along a direction that
// is a constant: the point then has active scalars, and the direction doubles.

#ifndef TAPEFLOW_SCALAR_PLAIN_DIRECTION_H_
#define TAPEFLOW_SCALAR_PLAIN_DIRECTION_H_

#include <concepts>

#include "tapeflow/base/derivative_options.h"
#include "tapeflow/base/verbs.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/scalar_tree.h"

namespace tapeflow {
namespace internal::scalar {

// A lone double needs no help, since it converts by itself.
template <class Direction, class Tree>
concept PlainDirectionAt =
    !std::same_as<Direction, Tree> && !ScalarType<Direction> &&
    ScalarTree<Direction> && ScalarTree<Tree> &&
    std::same_as<LeafOf<Direction>, double> &&
    !std::same_as<LeafOf<Tree>, double>;

}  // namespace internal::scalar

template <class F, class Tree,
          internal::scalar::PlainDirectionAt<Tree> Direction>
auto Jvp(F&& f, const Tree& x, const Direction& direction,
         GradOptions options = {}) {
  namespace scalar = internal::scalar;
  return Jvp(f, scalar::Evaluated(x),
             scalar::Lift<scalar::LeafOf<Tree>>(direction), options);
}

template <class F, class Tree,
          internal::scalar::PlainDirectionAt<Tree> Direction>
auto Hvp(F&& f, const Tree& x, const Direction& direction,
         GradOptions options = {}) {
  namespace scalar = internal::scalar;
  return Hvp(f, scalar::Evaluated(x),
             scalar::Lift<scalar::LeafOf<Tree>>(direction), options);
}

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_PLAIN_DIRECTION_H_
