// Triangular solves and factorisations. Each cuts its matrix in half, again and
// again, so that nearly all of its arithmetic is in matrix products.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_TRIANGULAR_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_TRIANGULAR_H_

#include <cstdint>

#include "src/backends/cpu/kernels/linalg/matrix.h"

namespace tapeflow::internal::cpu {

struct TriangleShape {
  bool lower;
  bool unit_diagonal = false;
};

// b = t⁻¹ b, where only the given triangle of t is read.
template <class T>
void SubstituteInPlace(const Block<T>& t, TriangleShape shape,
                       const Block<T>& b);

// Replaces the upper triangle of the symmetric a by the u with uᵀ u = a, and
// spoils the lower. Gives false unless a is finite and positive definite.
template <class T>
bool FactorCholesky(const Block<T>& a);

// The gradient of the Cholesky factorisation l lᵀ, where g is the adjoint of l.
// It is the symmetric s for which s l has the lower triangle of g / 2. All
// three are dense.
template <class T>
void PullBackCholesky(const Block<T>& l, const Block<T>& g, const Block<T>& s);

// The LU factorisation with row pivots of an n x n matrix, kept in n + 1 rows.
// The first n hold both triangles, and the last the row that each step swapped.
template <class T>
class LuFactors {
 public:
  // Factors that are in `packed` already.
  explicit LuFactors(const Block<T>& packed)
      : lu_(packed.Rows(0, packed.columns)),
        pivots_(packed.Row(packed.columns)) {}
  // Factorises `a` into `packed`.
  LuFactors(const Block<T>& a, const Block<T>& packed);

  // Any ∞ or NaN reaches the diagonal, so only that is read.
  bool IsFinite() const;
  // Whether each swap names a row. Factors from elsewhere might not.
  bool HasValidSwaps() const;
  // Whether a pivot is no larger than its own rounding error.
  bool IsNearlySingular() const;
  // b = a⁻¹ b, or a⁻ᵀ b.
  void SolveInPlace(const Block<T>& b, bool transpose = false) const;
  // The determinant is the result times 2^exponent, which cannot overflow.
  double Determinant(int& exponent) const;

 private:
  void FactorColumns(int64_t first, int64_t width, const Block<T>& panel) const;
  void SwapRows(const Block<T>& b, int64_t step) const;
  T InheritedError(int64_t k) const;

  Block<T> lu_;
  T* pivots_;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_TRIANGULAR_H_
