// The inverse of JᵀJ, a block at a time, from a QR factorisation of J.

#ifndef TAPEFLOW_OPTIM_FLAT_COVARIANCE_H_
#define TAPEFLOW_OPTIM_FLAT_COVARIANCE_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/covariance.h"
#include "tapeflow/optim/flat/least_squares_evaluator.h"
#include "tapeflow/optim/flat/sparse/factor.h"
#include "tapeflow/optim/flat/sparse/qr.h"

namespace tapeflow::internal::flat {

class Covariance final : public CovarianceSource {
 public:
  static constexpr const char* kName = "Covariance";

  // It refers to `precision` only here.
  Covariance(LeastSquaresProblem problem, const Precision& precision,
             const Vector& point) {
    LeastSquaresEvaluator f(kName, std::move(problem), precision);
    const Evaluation at = f.Start(point);
    auto jacobian = at.is_finite() ? f.Differentiate(at) : std::nullopt;
    if (!jacobian) {
      ThrowError(ErrorCode::kInvalidArgument, kName,
                 "the residuals or their Jacobian are NaN or infinite");
    }
    const size_t n = at.x.size();
    inverse_norms_ = jacobian->ColumnNorms();
    Vector is_fixed(n);
    for (size_t j = 0; j < n; ++j) {
      is_fixed[j] = f.box().lower[j] == f.box().upper[j] ? 1 : 0;
      if (is_fixed[j] == 0 && inverse_norms_[j] < 1e-300) {
        ThrowError(ErrorCode::kFailedPrecondition, kName, kDeficient,
                   "no residual has a slope by unknown ", j, kAdvice);
      }
      inverse_norms_[j] = is_fixed[j] == 0 ? 1 / inverse_norms_[j] : 0;
    }
    jacobian->EnsurePattern();
    factor_ = std::make_unique<SparseFactor>(jacobian->pattern);
    factor_->Load(*jacobian, inverse_norms_);
    // The relative error of the result is about that of J times its condition
    // number, and is kept well below 1.
    const double tolerance = 25 * RankTolerance(*jacobian, precision.epsilon);
    if (SparseQr(*factor_, is_fixed, at.r.values, tolerance).num_dropped() >
            0 ||
        (n > 0 && factor_->LeastEigenvalue() < tolerance * tolerance)) {
      ThrowError(ErrorCode::kFailedPrecondition, kName, kDeficient,
                 "the residuals do not determine some combination of the "
                 "unknowns",
                 kAdvice);
    }
  }

  int64_t size() const override { return std::ssize(inverse_norms_); }

  Vector Block(int64_t row, int64_t column, int64_t rows,
               int64_t columns) const override {
    CheckRange("rows", row, rows);
    CheckRange("columns", column, columns);
    Vector block(static_cast<size_t>(rows * columns));
    // With JᵀJ = L Lᵀ, entry (i, j) is the product of the columns i and j of
    // L⁻¹. Those are far cheaper than whole solves, if few have to be kept.
    constexpr int64_t kFewRows = 32;
    std::vector<Vector> halves;
    for (int64_t i = 0; rows <= kFewRows && i < rows; ++i)
      halves.push_back(ColumnOfInverse(row + i));
    for (int64_t j = 0; j < columns; ++j) {
      Vector v = ColumnOfInverse(column + j);
      if (halves.empty()) v = factor_->SolveUpper(std::move(v));
      for (int64_t i = 0; i < rows; ++i) {
        block[i * columns + j] = halves.empty()
                                     ? v[row + i] * inverse_norms_[row + i]
                                     : Dot(halves[i], v);
      }
    }
    return block;
  }

 private:
  static constexpr const char* kDeficient = "the Jacobian is rank deficient: ";
  static constexpr const char* kAdvice =
      ". Fix such unknowns with equal bounds, or add a prior";

  void CheckRange(const char* what, int64_t first, int64_t count) const {
    if (first >= 0 && count >= 0 && first <= size() && count <= size() - first)
      return;
    ThrowError(ErrorCode::kOutOfRange, kName, "a block of ", count, " ", what,
               " from ", first, " on is not within the ", size(), " unknowns");
  }

  Vector ColumnOfInverse(int64_t j) const {
    Vector axis(inverse_norms_.size());
    axis[j] = inverse_norms_[j];
    return factor_->SolveLower(axis);
  }

  Vector inverse_norms_;  // Of J's columns, or zero for a fixed unknown.
  std::unique_ptr<SparseFactor> factor_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_COVARIANCE_H_
