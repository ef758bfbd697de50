#ifndef TAPEFLOW_OPTIM_FLAT_DENSE_MODEL_H_
#define TAPEFLOW_OPTIM_FLAT_DENSE_MODEL_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/optim/flat/linear_model.h"

namespace tapeflow::internal::flat {

// The linear model for a dense Jacobian, from one QR factorisation of J. It
// never forms JᵀJ, which would square the condition number.
class DenseModel final : public LinearModel {
 public:
  // Householder's reflections. A column that is within rounding of a
  // combination of earlier ones adds no row, so R has full row rank.
  explicit DenseModel(const LinearProblem& problem)
      : n_(problem.jacobian.num_columns) {
    const size_t m = problem.r.size();
    const double tolerance =
        4 * problem.epsilon + kEpsilon * std::sqrt(static_cast<double>(m));
    std::vector<Vector> columns(n_ + 1, problem.r);
    for (size_t j = 0; j < n_; ++j) {
      const double scale = problem.scales[j];
      for (size_t i = 0; i < m; ++i)
        columns[j][i] =
            scale > 0 ? problem.jacobian.values[i * n_ + j] / scale : 0;
    }
    for (size_t j = 0; j < n_ && rows_.size() < m; ++j) {
      const size_t top = rows_.size();
      Vector v(columns[j].begin() + static_cast<ptrdiff_t>(top),
               columns[j].end());
      const double norm = std::copysign(Norm(v), v[0]);
      if (std::abs(norm) <= tolerance * Norm(columns[j])) continue;
      for (double& element : v) element /= norm;
      v[0] += 1;
      Vector& row = rows_.emplace_back(n_ + 1);
      row[j] = -norm;
      for (size_t k = j + 1; k <= n_; ++k) {
        double* tail = columns[k].data() + top;
        AddMultiple(-Dot(v.data(), tail, v.size()) / v[0], v.data(), tail,
                    v.size());
        row[k] = *tail;
      }
    }
  }

  size_t rank() const override { return rows_.size(); }

  // The shortest of the steps that minimise |J p + r|.
  Step Undamped() override { return Damped(kLeastDamping); }

  Step OfLength(double radius) override {
    Vector gradient(n_);
    for (const Vector& row : rows_)
      AddMultiple(row[n_], row.data(), gradient.data(), n_);
    return FindDamping([&](double lambda) { return Damped(lambda); }, radius,
                       /*slack=*/0.1, Norm(gradient), kLeastDamping, 0);
  }

 private:
  // This is so small that it only chooses among equally good steps.
  static constexpr double kLeastDamping = 1e-200;

  // Rotates the rows of R into √λ I, which leaves a triangle T with
  // TᵀT = JᵀJ + λI.
  Step Damped(double lambda) const {
    std::vector<Vector> t(n_, Vector(n_ + 1));
    for (size_t j = 0; j < n_; ++j) t[j][j] = std::sqrt(lambda);
    for (Vector row : rows_) {
      for (size_t j = 0; j < n_; ++j) {
        if (row[j] == 0) continue;
        const double norm = std::hypot(t[j][j], row[j]);
        const double cosine = t[j][j] / norm;
        const double sine = row[j] / norm;
        for (size_t k = j; k <= n_; ++k) {
          const double upper = t[j][k];
          t[j][k] = cosine * upper + sine * row[k];
          row[k] = cosine * row[k] - sine * upper;
        }
      }
    }
    Vector p(n_);
    for (size_t j = n_; j-- > 0;)
      p[j] =
          -(t[j][n_] + Dot(t[j].data() + j + 1, p.data() + j + 1, n_ - j - 1)) /
          t[j][j];
    const double length = Norm(p);

    double decrease = 2 * lambda * length * length;
    for (const Vector& row : rows_)
      decrease += std::pow(Dot(p.data(), row.data(), n_), 2);

    Vector q = p;  // T⁻ᵀ p
    for (size_t j = 0; j < n_; ++j) {
      q[j] /= t[j][j];
      AddMultiple(-q[j], t[j].data() + j + 1, q.data() + j + 1, n_ - j - 1);
    }
    return {std::move(p), length, decrease, std::pow(Norm(q) / length, 2)};
  }

  size_t n_;
  // The rows of R, each followed by its element of Qᵀr.
  std::vector<Vector> rows_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_DENSE_MODEL_H_
