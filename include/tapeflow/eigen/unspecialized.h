// A matrix under another name. tapeflow specialises Eigen's decompositions for
// matrices of active scalars, and reaches Eigen's own code by giving it this.

#ifndef TAPEFLOW_EIGEN_UNSPECIALIZED_H_
#define TAPEFLOW_EIGEN_UNSPECIALIZED_H_

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <Eigen/Householder>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/num_traits.h"

namespace tapeflow::internal::scalar {

template <class M>
class Unspecialized : public M {
 public:
  using IsUnspecialized = void;

  using M::M;
  using M::operator=;
  Unspecialized() = default;
  Unspecialized(const M& m) : M(m) {}  // NOLINT(google-explicit-constructor)
};

// The matrices whose decompositions are tapeflow's.
template <class M>
concept ActiveCoefficientMatrix = ActiveCoefficient<typename M::Scalar> &&
                                  !requires { typename M::IsUnspecialized; };

template <class M>
concept ActiveMatrix = ActiveCoefficientMatrix<M> && Active<typename M::Scalar>;

}  // namespace tapeflow::internal::scalar

namespace Eigen {

template <class M>
struct internal::traits<internal::tf::Unspecialized<M>> : traits<M> {};

template <class M>
struct internal::evaluator<internal::tf::Unspecialized<M>> : evaluator<M> {
  evaluator() = default;
  explicit evaluator(const M& m) : evaluator<M>(m) {}
};

// The views that a decomposition returns are those of the M. Eigen's would
// convert an M back to this type, and then refer to a temporary.
template <class M>
struct internal::LDLT_Traits<internal::tf::Unspecialized<M>, Lower>
    : LDLT_Traits<M, Lower> {};

template <class M>
struct internal::LDLT_Traits<internal::tf::Unspecialized<M>, Upper>
    : LDLT_Traits<M, Upper> {};

template <class M>
struct internal::LLT_Traits<internal::tf::Unspecialized<M>, Lower>
    : LLT_Traits<M, Lower> {};

template <class M>
struct internal::LLT_Traits<internal::tf::Unspecialized<M>, Upper>
    : LLT_Traits<M, Upper> {};

template <class M, class Factors, int kSide>
class HouseholderSequence<internal::tf::Unspecialized<M>, Factors, kSide>
    : public HouseholderSequence<M, Factors, kSide> {
  using Base = HouseholderSequence<M, Factors, kSide>;

 public:
  using Base::Base;
  // NOLINTNEXTLINE(google-explicit-constructor)
  HouseholderSequence(const Base& sequence) : Base(sequence) {}

  using Base::evalTo;
  template <class Workspace>
  void evalTo(internal::tf::Unspecialized<M>& q, Workspace& workspace) const {
    Base::evalTo(static_cast<M&>(q), workspace);
  }
};

template <class M>
class Diagonal<const internal::tf::Unspecialized<M>, 0>
    : public Diagonal<const M, 0> {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor)
  Diagonal(const Diagonal<const M, 0>& d) : Diagonal<const M, 0>(d) {}
};

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_UNSPECIALIZED_H_
