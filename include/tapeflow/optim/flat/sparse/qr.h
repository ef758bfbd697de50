// The same factor L from a QR factorisation of [J; D], where R = Lᵀ. It takes
// several times as long as Cholesky's method, but does not square the condition
// number.
//
// It is multifrontal. Each supernode has a dense triangle, its *front*, over
// all its rows. The rows of J that begin in the supernode are rotated into
// that, and so is what its children have left. The front's first rows are then
// rows of R, and the others are left for its parent.

#ifndef TAPEFLOW_OPTIM_FLAT_SPARSE_QR_H_
#define TAPEFLOW_OPTIM_FLAT_SPARSE_QR_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/optim/flat/sparse/factor.h"

namespace tapeflow::internal::flat {

class SparseQr {
 public:
  // Sets L in `factor`, whose J must be loaded and have columns of norm 1 or 0.
  // A column within `tolerance` of a combination of earlier ones is dropped
  // (Heath, 1982): it becomes a column of the identity in L.
  SparseQr(SparseFactor& factor, const Vector& d, const Vector& r,
           double tolerance)
      : factor_(factor),
        layout_(factor.layout()),
        place_of_(layout_.size()),
        fronts_(layout_.factor.count()),
        projection_(layout_.size()) {
    const Vector diagonal = factor.Ordered(d);
    for (int s = 0; s < layout_.factor.count(); ++s) {
      Assemble(s, diagonal, r);
      Extract(s, tolerance);
    }
  }

  size_t num_dropped() const { return num_dropped_; }

  // The x that minimises |J x - r|² + |D x|², with zeros for dropped columns.
  Vector Solution() const { return factor_.SolveUpper(projection_); }

 private:
  // The rows of a triangle, each followed by its element of Qᵀr. Row i has as
  // many elements as there are rows, plus one, and is empty until it is set.
  using Front = std::vector<Vector>;

  void Assemble(int s, const Vector& diagonal, const Vector& r) {
    const std::span<const int> rows = layout_.factor.rows.row(s);
    Front& front = fronts_[s];
    front.resize(rows.size());
    for (int i = 0; i < std::ssize(rows); ++i) place_of_[rows[i]] = i;
    const auto add = [&](std::span<const int> columns, const double* values,
                         double right) {
      row_.assign(rows.size() + 1, 0);
      for (const int j : columns) row_[place_of_[j]] = *values++;
      row_.back() = right;
      RotateIn(front, place_of_[columns[0]]);
    };
    for (const auto [child, first, last] : layout_.factor.OverlapsWith(s)) {
      const std::span<const int> columns = layout_.factor.rows.row(child);
      const Front left = std::exchange(fronts_[child], {});
      for (size_t i = first; i < left.size(); ++i) {
        if (!left[i].empty())
          add(columns.subspan(i), &left[i][i], left[i].back());
      }
    }
    for (const auto [g, first, last] : layout_.jacobian.OverlapsWith(s)) {
      const PanelView group = factor_.group(g);
      for (int i = 0; first == 0 && i < layout_.jacobian.widths[g]; ++i) {
        add(layout_.jacobian.rows.row(g), group.data + i * group.stride,
            r[layout_.first_rows[g] + i]);
      }
    }
    for (int j = 0; j < layout_.factor.widths[s]; ++j) {
      if (diagonal[rows[j]] != 0)
        add(rows.subspan(j, 1), &diagonal[rows[j]], 0);
    }
  }

  // Givens rotations take row_, from its element `first` on, into `front`.
  void RotateIn(Front& front, size_t first) {
    using Kernels = PanelKernels<kPlainLanes>;
    // The square of a smaller number would underflow.
    constexpr double kNegligible = 1e-150;
    for (size_t j = first; j < front.size(); ++j) {
      if (std::abs(row_[j]) < kNegligible) continue;
      if (front[j].empty()) {
        front[j] = std::move(row_);
        return;
      }
      double* const kept = &front[j][j];
      const double norm = std::sqrt(*kept * *kept + row_[j] * row_[j]);
      Kernels::Rotate(*kept / norm, row_[j] / norm, kept, &row_[j],
                      static_cast<int>(row_.size() - j));
    }
  }

  void Extract(int s, double tolerance) {
    const PanelView panel = factor_.supernode(s);
    Front& front = fronts_[s];
    for (int j = 0; j < layout_.factor.widths[s]; ++j) {
      double* const column = panel.data + j * panel.stride;
      row_ = std::exchange(front[j], {});
      if (!row_.empty() && std::abs(row_[j]) > tolerance) {
        std::copy(row_.begin() + j, row_.end() - 1, column + j);
        projection_[layout_.factor.rows.row(s)[j]] = row_.back();
        continue;
      }
      std::fill_n(column, panel.stride, 0.0);
      column[j] = 1;
      ++num_dropped_;
      if (!row_.empty()) RotateIn(front, j + 1);
    }
  }

  SparseFactor& factor_;
  const Supernodes& layout_;
  std::vector<int> place_of_;  // Of each row of L in the current front.
  std::vector<Front> fronts_;
  Vector row_;
  Vector projection_;  // Qᵀr
  size_t num_dropped_ = 0;
};

// The distance from a combination of other columns that rounding can give a
// column of norm 1, if the entries of `jacobian` are good to `epsilon`.
inline double RankTolerance(const JacobianRows& jacobian, double epsilon) {
  return 4 * (epsilon + kEpsilon * static_cast<double>(jacobian.num_rows +
                                                       jacobian.num_columns));
}

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_SPARSE_QR_H_
