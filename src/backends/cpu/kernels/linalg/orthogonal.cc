// The factorisations with orthogonal factors.
//
// Their gradients ask whether values repeat or columns are dependent, and judge
// that by the rounding of float64. So a float32 matrix that comes near either
// is computed in float64.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "absl/container/inlined_vector.h"
#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/linalg/divide_and_conquer.h"
#include "src/backends/cpu/kernels/linalg/householder.h"
#include "src/backends/cpu/kernels/linalg/matrix_batch.h"
#include "src/backends/cpu/kernels/linalg/triangular.h"
#include "tapeflow/ops/linalg.h"

namespace tapeflow::internal::cpu {
namespace {

using RowOrder = absl::InlinedVector<int64_t, 16>;

// Up to this order float32 would gain little speed, so it is not used.
constexpr int64_t kMaxAlwaysWideOrder = 16;

template <class T>
bool IsBetterInFloat64(const Block<T>& a) {
  return MatrixCall<T>::kIsFloat32 &&
         std::max(a.rows, a.columns) <= kMaxAlwaysWideOrder;
}

// A generous estimate of the relative error of reflections of length n.
double Float32Noise(int64_t n) {
  return (16 + 2 * std::sqrt(static_cast<double>(n))) * kEpsilonOf<float>;
}

// The sign of the first entry of largest magnitude. Entries that differ only by
// the rounding of float64 are tied.
template <class T>
T LeadingSign(const Block<T>& row) {
  constexpr double kTied = 1 - 1e-9;
  const double largest = LargestOf(row);
  const T* x = row.data;
  while (std::abs(*x) < kTied * largest) ++x;
  return *x < 0 ? -1 : 1;
}

RowOrder AscendingOrder(int64_t n, const double* values) {
  RowOrder order(n);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [values](int64_t i, int64_t j) {
    return values[i] < values[j] || (values[i] == values[j] && i < j);
  });
  return order;
}

// Whether two values are within `noise` of each other, relative to the largest.
bool HasCloseValues(const double* values, const RowOrder& order, double noise) {
  const double largest =
      std::max(std::abs(values[order.front()]), std::abs(values[order.back()]));
  for (size_t i = 1; i < order.size(); ++i) {
    if (std::abs(values[order[i]] - values[order[i - 1]]) <= noise * largest)
      return true;
  }
  return false;
}

// Writes rᵀ, from what ReduceToTriangle left.
template <class T>
void CopyLowerTriangle(const Block<T>& reduced, const double* diagonal,
                       const Block<T>& to) {
  for (int64_t j = 0; j < to.rows; ++j) {
    std::copy_n(reduced.Row(j), std::min(j, to.columns), to.Row(j));
    if (j >= to.columns) continue;
    to(j, j) = static_cast<T>(diagonal[j]);
    std::fill(to.Row(j) + j + 1, to.Row(j) + to.columns, T{0});
  }
}

// Whether the rows of a square lower triangle, each scaled to about 1, are
// further than `tolerance` from being dependent.
template <class T>
bool HasFullRank(const Block<T>& triangle, double tolerance) {
  const Matrix<T> scaled(triangle);
  for (int64_t j = 0; j < scaled.rows; ++j)
    ScaleByPowerOfTwo(scaled.Rows(j, 1), -ExponentOf(scaled.Rows(j, 1)));
  const auto inverse = Matrix<T>::Identity(scaled.rows, scaled.rows);
  SubstituteInPlace(scaled, {.lower = true}, inverse);
  return LargestOf(inverse) < 1 / tolerance;
}

// Each column is scaled by a power of two, so that its squared norm neither
// overflows nor underflows. That leaves q as it is.
template <class T>
MatrixOutcome QrElement(const MatrixCall<T>& element) {
  const Block<T>& a = element.inputs[0];
  if (IsBetterInFloat64(a)) return MatrixOutcome::kNeedsFloat64;
  if (!AllFinite(a)) return MatrixOutcome::kNan;
  const int64_t k = std::min(a.rows, a.columns);
  const Matrix<T> columns(a.Transposed());
  absl::InlinedVector<int, 16> exponents(a.columns);
  for (int64_t j = 0; j < a.columns; ++j) {
    exponents[j] = ExponentOf(columns.Rows(j, 1));
    ScaleByPowerOfTwo(columns.Rows(j, 1), -exponents[j]);
  }
  const Matrix<double> diagonal(1, k);
  const Reflections<T> q = ReduceToTriangle(columns, diagonal.data);
  const Matrix<T> rt(a.columns, k);
  CopyLowerTriangle(columns, diagonal.data, rt);
  for (int64_t j = 0; MatrixCall<T>::kIsFloat32 && j < k; ++j) {
    const double norm = std::sqrt(DotProduct(j + 1, rt.Row(j), rt.Row(j)));
    if (std::abs(rt(j, j)) <= Float32Noise(a.rows) * norm)
      return MatrixOutcome::kNeedsFloat64;
  }
  if (AttributesOf<QrAttributes>(element.call).needs_full_rank) {
    // What rounding the input and then factorising it can have changed.
    const double tolerance =
        EpsilonOf(element.call.input(0).dtype()) +
        (MatrixCall<T>::kIsFloat32
             ? Float32Noise(a.rows)
             : 4 * kEpsilonOf<double> * static_cast<double>(a.rows));
    if (k != a.columns || !HasFullRank(rt, tolerance)) {
      return element.Refuse(
          "LeastSquares",
          "is rank deficient; it must have full rank. Regularise "
          "it, or drop the small singular values of its Svd");
    }
  }
  for (int64_t j = 0; j < a.columns; ++j)
    ScaleByPowerOfTwo(rt.Part(j, 0, 1, std::min(j + 1, k)), exponents[j]);
  const Matrix<T> qt(k, a.rows);
  FormColumnsAsRows(q, qt);
  const Block<T>& r = element.outputs[1];
  CopyBlock(rt.Transposed(), r);
  for (int64_t i = 0; i < k; ++i) {
    if (diagonal(0, i) >= 0) continue;
    LinalgLoopsOf<T>().scale(a.rows, -1, qt.Row(i), qt.Row(i));
    LinalgLoopsOf<T>().scale(a.columns - i, -1, &r(i, i), &r(i, i));
  }
  CopyBlock(qt.Transposed(), element.outputs[0]);
  return MatrixOutcome::kDone;
}

template <class T>
MatrixOutcome EighElement(const MatrixCall<T>& element) {
  const Block<T>& a = element.inputs[0];
  if (IsBetterInFloat64(a)) return MatrixOutcome::kNeedsFloat64;
  const int64_t n = a.rows;
  const Matrix<T> work(n, n);
  LinalgLoopsOf<T>().mirror(Mirroring::kAverage, n, a.data, work.data, n);
  const T largest = LargestOf(work);
  if (std::isnan(largest)) return MatrixOutcome::kNan;
  int exponent = 0;
  std::frexp(largest, &exponent);
  ScaleByPowerOfTwo(work, -exponent);

  const Matrix<double> bands(2, n);
  double* const values = bands.Row(0);
  const Reflections<T> q = ReduceToTridiagonal(work, values, bands.Row(1));
  const Block<T>& vectors = element.outputs[1];
  SetIdentity(vectors);
  if (!DiagonalizeTridiagonal(values, bands.Row(1), vectors))
    return element.Refuse("Eigh", "made the iteration fail to converge");
  const RowOrder order = AscendingOrder(n, values);
  if (MatrixCall<T>::kIsFloat32 &&
      HasCloseValues(values, order, Float32Noise(n)))
    return MatrixOutcome::kNeedsFloat64;
  ReflectEachRow(q, vectors.From(0, 1));

  for (int64_t i = 0; i < n; ++i) {
    const Block<T> vector = vectors.Rows(order[i], 1);
    element.outputs[0](0, i) = static_cast<T>(values[order[i]]);
    LinalgLoopsOf<T>().scale(n, LeadingSign(vector), vector.data, work.Row(i));
  }
  ScaleByPowerOfTwo(element.outputs[0], exponent);
  CopyBlock(work.Transposed(), vectors);
  return MatrixOutcome::kDone;
}

// a = shorterᵀ diag(values) longer, for an `a` with no more rows than columns,
// which is spoilt. Both sets of vectors must start as rows of the identity.
template <class T>
void FindSingularVectors(const Block<T>& a, double* values,
                         const Block<T>& shorter, const Block<T>& longer) {
  const int64_t k = a.rows;
  const Block<T> square = longer.Part(0, 0, k, k);
  // A long matrix is first made square, which costs less than reducing it from
  // both sides.
  if (a.columns >= 2 * k) {
    const Reflections<T> q = ReduceToTriangle(a, values);
    const Matrix<T> triangle(k, k);
    CopyLowerTriangle(a, values, triangle);
    FindSingularVectors(triangle, values, shorter, square);
    ReflectEachRow(q, longer);
    return;
  }
  const Matrix<T> spare(k - 1, k - 1);
  const Matrix<double> beside(1, k);
  const BidiagonalBases<T> bases =
      ReduceToBidiagonal(a, spare, values, beside.data);
  DiagonalizeBidiagonal(values, beside.data, square, shorter);
  ReflectEachRow(bases.q, longer);
  ReflectEachRow(bases.p, shorter.From(0, 1));
}

template <class T>
MatrixOutcome SvdElement(const MatrixCall<T>& element) {
  const Block<T>& a = element.inputs[0];
  if (IsBetterInFloat64(a)) return MatrixOutcome::kNeedsFloat64;
  if (!AllFinite(a)) return MatrixOutcome::kNan;
  const bool wide = a.rows < a.columns;
  const Matrix<T> work(wide ? a : a.Transposed());
  const int exponent = ExponentOf(work);
  ScaleByPowerOfTwo(work, -exponent);
  const int64_t k = work.rows;
  const Matrix<double> values(1, k);
  const auto ut = Matrix<T>::Identity(k, a.rows);
  const auto vt = Matrix<T>::Identity(k, a.columns);
  FindSingularVectors(work, values.data, wide ? ut : vt, wide ? vt : ut);

  // Negated, the largest comes first, and equal ones keep their order.
  LinalgLoopsOf<double>().scale(k, -1, values.data, values.data);
  const RowOrder order = AscendingOrder(k, values.data);
  const double noise = Float32Noise(work.columns);
  if (MatrixCall<T>::kIsFloat32 &&
      (HasCloseValues(values.data, order, noise) ||
       values(0, order.back()) >= noise * values(0, order.front())))
    return MatrixOutcome::kNeedsFloat64;
  const Block<T> sorted = {work.data, k, a.rows, a.rows};
  for (int64_t i = 0; i < k; ++i) {
    const T sign = LeadingSign(ut.Rows(order[i], 1));
    element.outputs[1](0, i) = static_cast<T>(-values(0, order[i]));
    LinalgLoopsOf<T>().scale(a.rows, sign, ut.Row(order[i]), sorted.Row(i));
    LinalgLoopsOf<T>().scale(a.columns, sign, vt.Row(order[i]),
                             element.outputs[2].Row(i));
  }
  ScaleByPowerOfTwo(element.outputs[1], exponent);
  CopyBlock(sorted.Transposed(), element.outputs[0]);
  return MatrixOutcome::kDone;
}

}  // namespace

void AddOrthogonalKernels(KernelRegistry& kernels) {
  kernels.Add(kQr, MatrixKernel<QrElement<float>, QrElement<double>>);
  kernels.Add(kEigh, MatrixKernel<EighElement<float>, EighElement<double>>);
  kernels.Add(kSvd, MatrixKernel<SvdElement<float>, SvdElement<double>>);
}

}  // namespace tapeflow::internal::cpu
