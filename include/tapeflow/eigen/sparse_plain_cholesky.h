// A sparse Cholesky solver of plain numbers, given an active right side. It is
// Eigen's own, and may factorise again or end before the sweep. So the step of
// each solve holds a copy of the factors, which later solves share.

#ifndef TAPEFLOW_EIGEN_SPARSE_PLAIN_CHOLESKY_H_
#define TAPEFLOW_EIGEN_SPARSE_PLAIN_CHOLESKY_H_

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/sparse_cholesky.h"
#include "tapeflow/eigen/sparse_step.h"
#include "tapeflow/eigen/sparse_system.h"
#include "tapeflow/scalar/digest.h"

namespace tapeflow::internal::scalar {

template <class Solver>
inline constexpr bool kIsSimplicial = false;
template <class M, int kTriangle, class Ordering>
inline constexpr bool
    kIsSimplicial<Eigen::SimplicialLLT<M, kTriangle, Ordering>> = true;
template <class M, int kTriangle, class Ordering>
inline constexpr bool
    kIsSimplicial<Eigen::SimplicialLDLT<M, kTriangle, Ordering>> = true;
template <class M, int kTriangle, class Ordering>
inline constexpr bool
    kIsSimplicial<Eigen::SimplicialCholesky<M, kTriangle, Ordering>> = true;

// Trace compiles Eigen's own substitution instead, which reads no number.
template <class Solver, class Rhs, class X = typename Rhs::Scalar>
concept PlainCholeskyOnActive =
    kIsSimplicial<Solver> && ActiveCoefficient<X> &&
    !Symbolic<typename Eigen::NumTraits<X>::Real> &&
    std::is_same_v<typename Solver::Scalar, PlainCoefficient<X>> &&
    std::is_same_v<typename Rhs::StorageKind, Eigen::Dense>;

// Eigen's solvers cannot be copied, and their factors are protected. A derived
// class can read them through pointers to its members.
template <class Solver>
class CholeskyCopy : public Solver {
 public:
  static bool HasFactors(const Solver& solver) {
    return solver.*&CholeskyCopy::m_factorizationIsOk;
  }

  explicit CholeskyCopy(const Solver& solver) {
    const auto copy = [&](auto member) { this->*member = solver.*member; };
    copy(&CholeskyCopy::m_matrix);
    copy(&CholeskyCopy::m_diag);
    copy(&CholeskyCopy::m_P);
    copy(&CholeskyCopy::m_Pinv);
    copy(&CholeskyCopy::m_factorizationIsOk);
    if constexpr (requires { solver.rawMatrix(); }) copy(&CholeskyCopy::m_LDLT);
    const auto mix = [&](const auto* values, Eigen::Index count) {
      for (Eigen::Index k = 0; k < count; ++k) {
        digest_.Mix(Eigen::numext::real(values[k]));
        if constexpr (kIsComplex<typename Solver::Scalar>)
          digest_.Mix(values[k].imag());
      }
    };
    mix(this->m_matrix.valuePtr(), this->m_matrix.nonZeros());
    mix(this->m_diag.data(), this->m_diag.size());
  }

  uint64_t digest() const { return digest_.value(); }

  // One of this thread's latest copies, if a tape still holds it and it is
  // equal to the factors of `solver`. Otherwise a new one.
  static std::shared_ptr<const CholeskyCopy> Of(const Solver& solver) {
    // The destructor of a static may get here after that of the list.
    static constinit thread_local bool is_destroyed = false;
    struct Latest {
      ~Latest() { is_destroyed = true; }
      std::array<std::weak_ptr<const CholeskyCopy>, 8> copies;
      size_t count = 0;
    };
    if (is_destroyed) return std::make_shared<const CholeskyCopy>(solver);
    static thread_local Latest latest;
    for (const auto& held : latest.copies) {
      auto copy = held.lock();
      if (copy != nullptr && copy->IsOf(solver)) return copy;
    }
    auto copy = std::make_shared<const CholeskyCopy>(solver);
    latest.copies[latest.count++ % latest.copies.size()] = copy;
    return copy;
  }

 private:
  template <class T>
  static bool HaveSameBits(const T* a, const T* b, Eigen::Index count) {
    return count == 0 ||
           std::memcmp(static_cast<const void*>(a), b,
                       static_cast<size_t>(count) * sizeof(T)) == 0;
  }

  bool IsOf(const Solver& solver) const {
    const auto same = [](const auto& a, const auto& b) {
      return a.size() == b.size() && HaveSameBits(a.data(), b.data(), a.size());
    };
    const auto& a = this->m_matrix;
    const auto& b = solver.*&CholeskyCopy::m_matrix;
    return a.cols() == b.cols() &&
           same(this->m_diag, solver.*&CholeskyCopy::m_diag) &&
           same(this->m_P.indices(), solver.permutationP().indices()) &&
           HaveSameBits(a.outerIndexPtr(), b.outerIndexPtr(), a.cols() + 1) &&
           HaveSameBits(a.valuePtr(), b.valuePtr(), a.nonZeros()) &&
           HaveSameBits(a.innerIndexPtr(), b.innerIndexPtr(), a.nonZeros());
  }

  Digest digest_;
};

// `factors` points to a solver. If there is none, every solution is NaN.
template <class V, class Pointer>
SparseInverse InverseOfCholesky(Pointer factors) {
  return InverseBy<V>([factors = std::move(factors)](const ColumnOf<V>& b,
                                                     bool /*is_adjoint*/) {
    if (factors == nullptr) return ColumnOf<V>(b * ieee::Nan());
    ColumnOf<V> x(b.size());
    factors->_solve_impl(b, x);
    return x;
  });
}

template <class Solver, class Rhs, class Target>
void SolveByPlainCholesky(const Solver& solver, const Rhs& b, Target& x) {
  using X = typename Rhs::Scalar;
  using V = typename Solver::Scalar;
  constexpr const char* kName = "a sparse Cholesky factorisation";
  if (!CholeskyCopy<Solver>::HasFactors(solver)) {
    ThrowError(ErrorCode::kFailedPrecondition, kName,
               "call compute or factorize first");
  }
  const bool has_failed = solver.info() != Eigen::Success;
  const auto current = std::make_shared<SparseInverse>(
      InverseOfCholesky<V>(has_failed ? nullptr : &solver));
  const auto places = std::make_shared<EntryPlaces>();
  const SparseSystem<typename Eigen::NumTraits<X>::Real> system(places, {});
  SolveEachColumn(
      kName, solver, b, x, [&](const ColumnOf<X>& column, Eigen::Index /*j*/) {
        const auto inverse = [current](std::vector<double> parts,
                                       bool is_transposed) {
          return (*current)(std::move(parts), is_transposed);
        };
        return FromParts<X>(
            system.Solve(inverse, PartsOf(column), /*is_transposed=*/false));
      });
  // Only if a step has kept the inverse do the factors need a copy.
  if (current.use_count() == 1 || has_failed) return;
  auto copy = CholeskyCopy<Solver>::Of(solver);
  places->digest = copy->digest();
  *current = InverseOfCholesky<V>(std::move(copy));
}

}  // namespace tapeflow::internal::scalar

namespace Eigen::internal {

template <class Solver, class Rhs>
  requires tf::PlainCholeskyOnActive<Solver, Rhs>
struct evaluator<Solve<Solver, Rhs>>
    : evaluator<typename Solve<Solver, Rhs>::PlainObject> {
  using PlainObject = typename Solve<Solver, Rhs>::PlainObject;
  using Base = evaluator<PlainObject>;
  // NOLINTNEXTLINE(readability-identifier-naming)
  enum { Flags = Base::Flags | EvalBeforeNestingBit };

  explicit evaluator(const Solve<Solver, Rhs>& solve) : solution_(solve) {
    ::new (static_cast<Base*>(this)) Base(solution_);
  }

 private:
  PlainObject solution_;
};

template <class Target, class Solver, class Rhs, class X>
  requires tf::PlainCholeskyOnActive<Solver, Rhs>
struct Assignment<Target, Solve<Solver, Rhs>, assign_op<X, X>, Dense2Dense> {
  static void run(Target& x, const Solve<Solver, Rhs>& solve,
                  const assign_op<X, X>& /*op*/) {
    tf::SolveByPlainCholesky(solve.dec(), solve.rhs(), x);
  }
};

}  // namespace Eigen::internal

#endif  // TAPEFLOW_EIGEN_SPARSE_PLAIN_CHOLESKY_H_
