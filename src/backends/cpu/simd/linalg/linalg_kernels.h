// The boundary between the factorisations' drivers, which block, allocate and
// use threads, and their inner loops. Matrices are stored by rows. Sizes and
// strides count elements, and any size may be zero.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_LINALG_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_LINALG_KERNELS_H_

#include <cstdint>
#include <limits>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"

namespace tapeflow::internal::cpu {

// A padded array may be read and rewritten for this many elements past its end.
inline constexpr int64_t kLanePadding = 16;

// The largest orders that the loops take.
inline constexpr int64_t kMaxSubstitutionOrder = 64;
inline constexpr int64_t kMaxCholeskyOrder = 32;
inline constexpr int64_t kMaxTinyOrder = 8;

// A pivot under this share of the terms that it was left from needs a closer
// look. The wide margin is for the error that it inherits from earlier ones.
template <class T>
constexpr T DoubtfulPivotShare(int64_t order) {
  return std::numeric_limits<T>::epsilon() * static_cast<T>(order + 1024);
}

// Under this share it may be nothing but rounding. Float32 then hands over to
// float64, so it can afford that margin.
template <class T>
constexpr T PivotTolerance(int64_t order) {
  return sizeof(T) == sizeof(float)
             ? DoubtfulPivotShare<T>(order)
             : std::numeric_limits<T>::epsilon() * static_cast<T>(order);
}

// What becomes of each pair of elements that face each other across a diagonal.
enum class Mirroring : uint8_t {
  kAverage,    // Both become their mean.
  kCopyLower,  // Both become the lower one.
  kMoveUpper,  // The lower becomes the upper one, and the upper zero.
};

// The inputs of each are those of the op of the same name.
enum class TinyOp : uint8_t {
  kSolve,
  kTriangularSolve,
  kInverse,
  kDet,
  kCofactor,
  kCholesky,
  kCholeskyGradient,
};

// A dense batch of n x n matrices `a`, with n x `columns` matrices `b` if the
// op has a second input. Both sizes are from 1 to kMaxTinyOrder.
template <class T>
struct TinyBatch {
  TinyOp op;
  int64_t n;
  int64_t columns;
  const T* a;
  const T* b;
  T* out;
  bool transpose = false;
  bool lower = true;
  bool unit_diagonal = false;
};

template <class T>
struct LinalgLoops {
  // The largest |x[j]|, or NaN if any is not finite.
  T (*largest)(int64_t n, const T* x);
  // y = factor x, where y may be x.
  void (*scale)(int64_t n, T factor, const T* x, T* y);
  void (*swap)(int64_t n, T* x, T* y);
  // x and y become c x + s y and c y - s x.
  void (*rotate)(int64_t n, T c, T s, T* x, T* y);
  // y = a x.
  void (*dot_rows)(int64_t rows, int64_t n, const T* a, int64_t stride,
                   const T* x, T* y);
  // y += aᵀ x.
  void (*add_rows)(int64_t rows, int64_t n, const T* a, int64_t stride,
                   const T* x, T* y);
  // a = a (I - tau v vᵀ).
  void (*reflect_rows)(int64_t rows, int64_t n, T* a, int64_t stride,
                       const T* v, T tau);
  // y += s x, for the symmetric n x n matrix s whose upper triangle has `rows`
  // rows of a's and then zeros. y is padded.
  void (*add_symmetric)(int64_t rows, int64_t n, const T* a, int64_t stride,
                        const T* x, T* y);
  // Writes the square a, mirrored, to `out`, which may be a.
  void (*mirror)(Mirroring how, int64_t n, const T* a, T* out, int64_t stride);

  // b = t⁻¹ b, for the lower triangle of t. Each column is computed alone.
  void (*substitute)(int64_t n, int64_t columns, MatrixView<T> t,
                     bool unit_diagonal, T* b, int64_t stride);
  // Replaces the upper triangle of a by the u with uᵀ u = a. Gives false at a
  // pivot that is not positive and finite.
  bool (*cholesky)(int64_t n, T* a, int64_t stride);
  // LU with row pivots of an m x `width` panel, for m >= width, whose columns
  // are the padded rows of `a`. Step j swaps rows j and pivots[j].
  void (*eliminate)(int64_t m, int64_t width, T* a, int64_t stride,
                    int64_t* pivots);

  // Computes matrices [first, end), one in each lane. It stops at the first
  // that needs more care, being close to singular or out of range, and gives
  // its index, or else `end`. Later results, up to `end`, are then unset.
  int64_t (*tiny)(const TinyBatch<T>& batch, int64_t first, int64_t end);
};

// The secular equation is 1 + Σ z[j]² / (p[j] - λ) = 0. Its poles p are d, or
// the squares of d. A root is kept as an offset from the pole at some d, its
// origin, since then its distance from every pole has a small relative error.
struct SecularRoot {
  double origin;
  double offset;
};

struct SecularSums {
  double value;
  double slope;
};

// In these, d, z and `out` are padded.
struct SecularLoops {
  // Σ z[j]² / (p[j] - λ), and its derivative by λ.
  SecularSums (*sums)(int64_t n, const double* d, bool squared, const double* z,
                      SecularRoot root);
  // The |z| for which the n ascending roots are exact, by Löwner's formula.
  void (*weights)(int64_t n, const double* d, bool squared,
                  const SecularRoot* roots, double* out);
  // out[j] = z[j] / (p[j] - λ).
  void (*quotients)(int64_t n, const double* d, bool squared, const double* z,
                    SecularRoot root, double* out);
};

struct LinalgKernels {
  LinalgLoops<float> float32;
  LinalgLoops<double> float64;
  SecularLoops secular;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_LINALG_KERNELS_H_
