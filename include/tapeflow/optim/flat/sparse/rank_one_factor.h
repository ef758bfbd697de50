// The Cholesky factor M of I + p pᵀ, held in three vectors.
//
// A row a of J adds a aᵀ to JᵀJ, which fills the factor if the row is long. But
// L Lᵀ + a aᵀ = (L M) (L M)ᵀ for p = L⁻¹ a, so L may leave that row out. Unlike
// Woodbury's formula, this product stays accurate where L is nearly singular
// (Goldfarb and Scheinberg, 2004), as it is if only the long row fixes a level.

#ifndef TAPEFLOW_OPTIM_FLAT_SPARSE_RANK_ONE_FACTOR_H_
#define TAPEFLOW_OPTIM_FLAT_SPARSE_RANK_ONE_FACTOR_H_

#include <cmath>
#include <cstddef>
#include <utility>

#include "tapeflow/base/flat_vector.h"

namespace tapeflow::internal::flat {

class RankOneFactor {
 public:
  explicit RankOneFactor(Vector p)
      : p_(std::move(p)), q_(p_.size()), inverse_diagonal_(p_.size()) {
    double squares = 1;
    double norm = 1;  // Of a 1 and the elements of p so far.
    for (size_t j = 0; j < p_.size(); ++j) {
      squares += p_[j] * p_[j];
      const double before = std::exchange(norm, std::sqrt(squares));
      inverse_diagonal_[j] = before / norm;
      q_[j] = p_[j] / (before * norm);
    }
  }

  // y becomes M⁻¹ y.
  void SolveLower(Vector& y) const {
    double sum = 0;
    for (size_t j = 0; j < y.size(); ++j) {
      y[j] = (y[j] - p_[j] * sum) * inverse_diagonal_[j];
      sum += q_[j] * y[j];
    }
  }

  // y becomes M⁻ᵀ y.
  void SolveUpper(Vector& y) const {
    double sum = 0;
    for (size_t j = y.size(); j-- > 0;) {
      y[j] = (y[j] - q_[j] * sum) * inverse_diagonal_[j];
      sum += p_[j] * y[j];
    }
  }

 private:
  // Below its diagonal, M is p qᵀ.
  Vector p_;
  Vector q_;
  Vector inverse_diagonal_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_SPARSE_RANK_ONE_FACTOR_H_
