// The cofactor matrix and its derivatives. They are polynomials, and nothing
// here divides by the determinant, so they are right at singular matrices.

#include "src/backends/cpu/kernels/linalg/matrix.h"

// The header above must come first, to silence a false warning in these.
#include <Eigen/LU>
#include <numeric>
#include <utility>
#include <vector>

#include "src/backends/cpu/kernels/kernels.h"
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
  DiagonalCofactors(const std::vector<double>& d, const Matrices& directions)
      : d_(d),
        directions_(directions),
        permutations_(AllPermutations(directions.size() + 1)),
        product_from_(d.size() + 1, 1),
        sum_(Matrix::Zero(std::ssize(d), std::ssize(d))) {
    for (size_t i = d.size(); i-- > 0;)
      product_from_[i] = ChainProduct(d[i], product_from_[i + 1]);
    ChooseFrom(0, 1);
  }

  const Matrix& sum() const { return sum_; }

 private:
  // `skipped` is the product of the entries before `next` that are not chosen.
  void ChooseFrom(Index next, double skipped) {
    if (chosen_.size() > directions_.size())
      return AddMinor(ChainProduct(skipped, product_from_[next]));
    for (Index i = next; i < std::ssize(d_); ++i) {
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
  const Matrices& directions_;
  std::vector<Permutation> permutations_;
  std::vector<double> product_from_;
  std::vector<Index> chosen_;
  Matrix sum_;
};

// Full pivoting gives p a q = l diag(d) u, where no entry of the unit triangles
// l and u exceeds 1, even if a is singular. With x = l⁻¹ p and y = q u⁻¹,
// det(a + e) = ±det(diag(d) + x e y).
Matrices CofactorElement(MatrixCall& element) {
  const Matrix& a = element.inputs.back();
  const Index n = a.rows();
  if (HasZeroDirection(element) || std::ssize(element.inputs) > n)
    return {Matrix::Zero(n, n)};
  if (!IsFinite(a)) return {};

  const Eigen::FullPivLU<Matrix> lu(a);
  Matrix triangles = lu.matrixLU();
  std::vector<double> d(n);
  for (Index i = 0; i < n; ++i) {
    d[i] = std::exchange(triangles(i, i), 1);
    for (Index j = i + 1; j < n && d[i] != 0; ++j) triangles(i, j) /= d[i];
  }
  const Matrix x = Substitute(triangles, /*lower=*/true, lu.permutationP());
  const Matrix y = lu.permutationQ() * Substitute(triangles, /*lower=*/false,
                                                  Matrix::Identity(n, n));
  Matrices directions;
  for (size_t i = 0; i + 1 < element.inputs.size(); ++i)
    directions.push_back(Product(Product(x, element.inputs[i]), y));
  Matrix cofactors = DiagonalCofactors(d, directions).sum();
  if (lu.permutationP().determinant() != lu.permutationQ().determinant())
    cofactors *= -1;
  return {Product(Product(x.transpose(), cofactors), y.transpose())};
}

}  // namespace

void AddCofactorKernels(KernelRegistry& kernels) {
  kernels.Add(kCofactor, MatrixKernel<CofactorElement>);
  kernels.Add(kCofactorDerivative, MatrixKernel<CofactorElement>);
}

}  // namespace tapeflow::internal::cpu
