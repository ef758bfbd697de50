// What the linear algebra kernels share. Eigen is slow to compile, so all of
// them compute in float64, and each of its algorithms is instantiated once.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_MATRIX_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_MATRIX_H_

// GCC 12 reports this falsely in Eigen's code, once that is inlined into ours.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <Eigen/Core>
#include <cstdint>
#include <vector>

#include "src/core/op.h"

namespace tapeflow::internal::cpu {

using Matrix = Eigen::MatrixXd;
using Matrices = std::vector<Matrix>;
using Eigen::Index;

// One element of an op's batch.
struct MatrixCall {
  // Throws "op: the matrix at batch element [i, j] `problem`".
  [[noreturn]] void Refuse(const char* op, const char* problem) const;

  const OpCall& call;
  int64_t index;
  Matrices inputs;
};

// Gives each output, a vector as a column and a number as a 1 x 1 matrix. No
// outputs at all stands for NaN in every one.
using MatrixFunction = Matrices (*)(MatrixCall& element);

// Allocates the outputs, and calls `function` on each element of the batch
// unless they are all empty.
void ForEachMatrix(const OpCall& call, MatrixFunction function);

template <MatrixFunction kFunction>
void MatrixKernel(const OpCall& call) {
  ForEachMatrix(call, kFunction);
}

bool IsFinite(const Matrix& a);
bool IsZero(const Matrix& a);
// Whether any input but the last is zero.
bool HasZeroDirection(const MatrixCall& element);

// a b, by the library's own kernel.
Matrix Product(const Matrix& a, const Matrix& b);

// a · 2^exponent.
Matrix Scaled(Matrix a, int exponent);
// The least e for which all of `a` is below 2^e in magnitude; 0 for zeros.
int ExponentOf(const Matrix& a);

// These are defined in solve.cc.

// t⁻¹ b, for the lower or the upper triangle t of `a`.
Matrix Substitute(const Matrix& a, bool lower, Matrix b);

// The LU factorisation with row pivots of a finite square matrix.
class Lu {
 public:
  explicit Lu(const Matrix& a);

  // Whether a pivot is no larger than its own rounding error.
  bool nearly_singular() const;
  Matrix Solve(const Matrix& b) const;
  // The determinant is the result times 2^exponent, which cannot overflow.
  double Determinant(int& exponent) const;

 private:
  Matrix factors_;
  Eigen::PermutationMatrix<Eigen::Dynamic> pivots_;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_MATRIX_H_
