// The cofactor matrix and its derivatives. They are polynomials, and nothing
// here divides by a determinant that could be zero, so they are right at
// singular matrices.

#include "src/backends/cpu/kernels/linalg/cofactor.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/linalg/matrix_batch.h"
#include "src/backends/cpu/kernels/linalg/triangular.h"
#include "tapeflow/base/zero_rule.h"
#include "tapeflow/ops/linalg.h"

namespace tapeflow::internal::cpu {
namespace {

struct Permutation {
  std::vector<size_t> order;
  double sign;
};

std::vector<Permutation> AllPermutations(size_t size) {
  std::vector<Permutation> all;
  std::vector<size_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  do {
    double sign = 1;
    for (size_t j = 0; j < size; ++j) {
      for (size_t i = 0; i < j; ++i) sign *= order[i] > order[j] ? -1 : 1;
    }
    all.push_back({order, sign});
  } while (std::next_permutation(order.begin(), order.end()));
  return all;
}

// The derivative of the cofactors at diag(d) along k directions. By Leibniz's
// formula, each set of k + 1 indices adds the product of the other entries of d
// times a mixed minor of the directions on that set.
class DiagonalCofactors {
 public:
  DiagonalCofactors(const std::vector<double>& d,
                    const std::vector<Matrix<double>>& directions)
      : d_(d),
        directions_(directions),
        permutations_(AllPermutations(directions.size() + 1)),
        product_from_(d.size() + 1, 1),
        sum_(Matrix<double>::Zeros(std::ssize(d), std::ssize(d))) {
    for (size_t i = d.size(); i-- > 0;)
      product_from_[i] = ChainProduct(d[i], product_from_[i + 1]);
    ChooseFrom(0, 1);
  }

  const Matrix<double>& sum() const { return sum_; }

 private:
  // `skipped` is the product of the entries before `next` that are not chosen.
  void ChooseFrom(int64_t next, double skipped) {
    if (chosen_.size() > directions_.size())
      return AddMinor(ChainProduct(skipped, product_from_[next]));
    for (int64_t i = next; i < std::ssize(d_); ++i) {
      chosen_.push_back(i);
      ChooseFrom(i + 1, skipped);
      chosen_.pop_back();
      skipped = ChainProduct(skipped, d_[i]);
    }
  }

  void AddMinor(double weight) {
    for (const Permutation& rows : permutations_) {
      for (const Permutation& columns : permutations_) {
        double term = weight * rows.sign * columns.sign;
        for (size_t i = 0; i < directions_.size(); ++i) {
          term = ChainProduct(term, directions_[i](chosen_[rows.order[i]],
                                                   chosen_[columns.order[i]]));
        }
        sum_(chosen_[rows.order.back()], chosen_[columns.order.back()]) += term;
      }
    }
  }

  const std::vector<double>& d_;
  const std::vector<Matrix<double>>& directions_;
  std::vector<Permutation> permutations_;
  std::vector<double> product_from_;
  std::vector<int64_t> chosen_;
  Matrix<double> sum_;
};

// The cofactors as det(a) a⁻ᵀ. Gives false if `a` is nearly singular, or a
// factor is out of range.
template <class T>
bool CofactorsByInverse(const Block<T>& a, const Block<T>& cofactors) {
  const Matrix<T> packed(a.rows + 1, a.rows);
  const LuFactors<T> lu(a, packed);
  if (!lu.IsFinite() || lu.IsNearlySingular()) return false;
  int exponent = 0;
  const double fraction = lu.Determinant(exponent);
  SetIdentity(cofactors);
  lu.SolveInPlace(cofactors, /*transpose=*/true);
  if (!AllFinite(cofactors)) return false;
  LinalgLoopsOf<T>().scale(a.rows * a.rows, static_cast<T>(fraction),
                           cofactors.data, cofactors.data);
  ScaleByPowerOfTwo(cofactors, exponent);
  return true;
}

// Full pivoting gives p a q = l diag(d) u, where no entry of the unit triangles
// l and u exceeds 1, even if a is singular. With x = l⁻¹ p and y = q u⁻¹,
// det(a + e) = ±det(diag(d) + x e y).
struct FullyPivotedLu {
  explicit FullyPivotedLu(const Block<double>& a)
      : d(a.rows), x(Matrix<double>::Identity(a.rows, a.rows)), yt(x) {
    const LinalgLoops<double>& loops = LinalgLoopsOf<double>();
    const int64_t n = a.rows;
    const Matrix<double> lu(a);
    for (int64_t k = 0; k < n; ++k) {
      const auto [row, column] = LargestFrom(lu, k);
      if (lu(row, column) == 0) break;
      if ((row != k) != (column != k)) sign = -sign;
      loops.swap(n, lu.Row(k), lu.Row(row));
      loops.swap(n, x.Row(k), x.Row(row));
      for (int64_t i = 0; i < n; ++i) std::swap(lu(i, k), lu(i, column));
      loops.swap(n, yt.Row(k), yt.Row(column));
      d[k] = lu(k, k);
      for (int64_t i = k + 1; i < n; ++i) {
        const double factor = -(lu(i, k) /= d[k]);
        loops.add_rows(1, n - k - 1, &lu(k, k + 1), 0, &factor, &lu(i, k + 1));
      }
      for (int64_t j = k + 1; j < n; ++j) lu(k, j) /= d[k];
    }
    SubstituteInPlace(lu, {.lower = true, .unit_diagonal = true}, x);
    SubstituteInPlace(lu.Transposed(), {.lower = true, .unit_diagonal = true},
                      yt);
  }

  // The position of the largest entry from (k, k) on.
  static std::pair<int64_t, int64_t> LargestFrom(const Block<double>& a,
                                                 int64_t k) {
    std::pair best = {k, k};
    double largest = 0;
    for (int64_t i = k; i < a.rows; ++i) {
      for (int64_t j = k; j < a.rows; ++j) {
        if (!(std::abs(a(i, j)) > largest)) continue;
        largest = std::abs(a(i, j));
        best = {i, j};
      }
    }
    return best;
  }

  std::vector<double> d;
  Matrix<double> x;
  Matrix<double> yt;
  double sign = 1;
};

MatrixOutcome CofactorElement(const MatrixCall<double>& element) {
  const Block<double>& a = element.inputs.back();
  const Block<double>& out = element.outputs[0];
  if (HasZeroDirection(element) || std::ssize(element.inputs) > a.rows) {
    FillBlock(out, 0);
    return MatrixOutcome::kDone;
  }
  if (!AllFinite(a)) return MatrixOutcome::kNan;
  if (element.inputs.size() == 1 && CofactorsByInverse(a, out))
    return MatrixOutcome::kDone;

  const FullyPivotedLu lu(a);
  std::vector<Matrix<double>> directions;
  directions.reserve(element.inputs.size() - 1);
  for (size_t i = 0; i + 1 < element.inputs.size(); ++i)
    directions.push_back(
        ProductOf(ProductOf(lu.x, element.inputs[i]), lu.yt.Transposed()));
  MultiplyBlocks(
      ProductOf(lu.x.Transposed(), CofactorsOfDiagonal(lu.d, directions)),
      lu.yt, out, {.negate = lu.sign < 0});
  return MatrixOutcome::kDone;
}

MatrixOutcome Float32CofactorElement(const MatrixCall<float>& element) {
  return CofactorsByInverse(element.inputs[0], element.outputs[0])
             ? MatrixOutcome::kDone
             : MatrixOutcome::kNeedsFloat64;
}

}  // namespace

Matrix<double> CofactorsOfDiagonal(
    const std::vector<double>& d,
    const std::vector<Matrix<double>>& directions) {
  return DiagonalCofactors(d, directions).sum();
}

void AddCofactorKernels(KernelRegistry& kernels) {
  kernels.Add(
      kCofactor,
      MatrixKernel<Float32CofactorElement, CofactorElement, TinyOp::kCofactor>);
  kernels.Add(kCofactorDerivative, MatrixKernel<nullptr, CofactorElement>);
}

}  // namespace tapeflow::internal::cpu
