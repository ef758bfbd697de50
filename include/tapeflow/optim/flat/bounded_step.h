// The step of L-BFGS-B (Byrd, Lu, Nocedal and Zhu, 1995, with the projection of
// Morales and Nocedal, 2011). It follows the gradient, bending along the
// bounds, to the model's first minimum, and then minimises over what is still
// free.

#ifndef TAPEFLOW_OPTIM_FLAT_BOUNDED_STEP_H_
#define TAPEFLOW_OPTIM_FLAT_BOUNDED_STEP_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "tapeflow/optim/flat/box.h"
#include "tapeflow/optim/flat/curvature.h"
#include "tapeflow/optim/flat/vectors.h"

namespace tapeflow::internal::flat {

// The factors of a small matrix, with row pivoting. A singular one gives
// solutions that are not finite.
class SmallLu {
 public:
  explicit SmallLu(std::vector<Vector> rows)
      : rows_(std::move(rows)), pivots_(rows_.size()) {
    const size_t n = rows_.size();
    for (size_t k = 0; k < n; ++k) {
      size_t& pivot = pivots_[k] = k;
      for (size_t i = k + 1; i < n; ++i) {
        if (std::abs(rows_[i][k]) > std::abs(rows_[pivot][k])) pivot = i;
      }
      rows_[k].swap(rows_[pivot]);
      for (size_t i = k + 1; i < n; ++i) {
        const double factor = rows_[i][k] /= rows_[k][k];
        for (size_t j = k + 1; j < n; ++j) rows_[i][j] -= factor * rows_[k][j];
      }
    }
  }

  Vector Solve(Vector b) const {
    const size_t n = b.size();
    for (size_t i = 0; i < n; ++i) std::swap(b[i], b[pivots_[i]]);
    for (size_t i = 0; i < n; ++i) b[i] -= Dot(rows_[i].data(), b.data(), i);
    for (size_t i = n; i-- > 0;) {
      b[i] -= Dot(rows_[i].data() + i + 1, b.data() + i + 1, n - i - 1);
      b[i] /= rows_[i][i];
    }
    return b;
  }

 private:
  std::vector<Vector> rows_;
  std::vector<size_t> pivots_;
};

// Works on the model divided by θ, whose gradient is g and whose Hessian is
//   I - W K⁻¹ Wᵀ,   W = [Y / √θ, S √θ],   K = [-I, Lᵀ; L, θ SᵀS],
// where L is the part of SᵀY beneath the diagonal.
class BoundedStep {
 public:
  BoundedStep(const Curvature& model, const Box& box, const Vector& x,
              Vector gradient)
      : model_(model),
        box_(box),
        x_(x),
        g_(std::move(gradient)),
        width_(2 * model.size()),
        root_theta_(std::sqrt(model.theta())),
        k_(Middle()),
        k_factors_(k_) {
    for (double& element : g_) element /= model.theta();
  }

  Vector Find() const {
    const Vector corner = CauchyPoint();
    const Vector onward = FreeStep(corner);
    Vector step = FromStart(box_.Move(corner, 1, onward));
    if (Dot(step, g_) < 0) return step;
    return FromStart(
        box_.Move(corner, std::min(1.0, box_.Room(corner, onward)), onward));
  }

 private:
  std::vector<Vector> Middle() const {
    const size_t m = model_.size();
    std::vector<Vector> k(width_, Vector(width_));
    for (size_t i = 0; i < m; ++i) {
      k[i][i] = -1;
      for (size_t j = 0; j <= i; ++j) {
        if (j < i) k[m + i][j] = k[j][m + i] = Dot(model_.s(i), model_.y(j));
        k[m + i][m + j] = k[m + j][m + i] =
            model_.theta() * Dot(model_.s(i), model_.s(j));
      }
    }
    return k;
  }

  // Column j of W is Factor(j) Column(j).
  const Vector& Column(size_t j) const {
    return j < model_.size() ? model_.y(j) : model_.s(j - model_.size());
  }
  double Factor(size_t j) const {
    return j < model_.size() ? 1 / root_theta_ : root_theta_;
  }

  Vector Row(size_t i) const {
    Vector row(width_);
    for (size_t j = 0; j < width_; ++j) row[j] = Factor(j) * Column(j)[i];
    return row;
  }

  // Wᵀ v.
  Vector Reduce(const Vector& v) const {
    Vector product(width_);
    for (size_t j = 0; j < width_; ++j)
      product[j] = Factor(j) * Dot(Column(j), v);
    return product;
  }

  // v += W weights.
  void AddColumns(const Vector& weights, Vector& v) const {
    for (size_t j = 0; j < width_; ++j)
      AddMultiple(Factor(j) * weights[j], Column(j), v);
  }

  Vector FromStart(Vector point) const {
    AddMultiple(-1, x_, point);
    return point;
  }

  // The first minimum along the projection of x - t g. On each straight piece d
  // of that path the model is a parabola in t.
  Vector CauchyPoint() const {
    const Vector d = box_.Downhill(x_, g_);
    // The times at which unknowns meet bounds. Each has d·d for the piece that
    // ends there, summed from the last so that nothing cancels.
    std::vector<std::pair<double, size_t>> bends;
    double endless = 0;
    for (size_t i = 0; i < d.size(); ++i) {
      const double time = box_.Room(i, x_[i], d[i]);
      if (time < kInfinity) {
        bends.emplace_back(time, i);
      } else {
        endless += d[i] * d[i];
      }
    }
    std::sort(bends.begin(), bends.end());
    Vector squares(bends.size() + 1, endless);
    for (size_t b = bends.size(); b-- > 0;)
      squares[b] = squares[b + 1] + d[bends[b].second] * d[bends[b].second];

    Vector along = Reduce(d);  // Wᵀ d
    Vector travelled(width_);  // Wᵀ (point - x)
    double t = 0;
    for (size_t b = 0; squares[b] > 0; ++b) {
      const Vector solved = k_factors_.Solve(along);
      const double slope = (t - 1) * squares[b] - Dot(solved, travelled);
      if (!(slope < 0)) break;
      const double second =
          std::max(squares[b] - Dot(solved, along), kEpsilon * squares[b]);
      const double minimum = t - slope / second;
      if (b == bends.size() || minimum < bends[b].first) {
        t = minimum;
        break;
      }
      const auto [time, i] = bends[b];
      AddMultiple(time - t, along, travelled);
      AddMultiple(-d[i], Row(i), along);
      t = time;
    }
    return box_.Move(x_, t, d);
  }

  // From `corner` to the model's minimum over the unknowns F that are off their
  // bounds. By Woodbury's identity the inverse Hessian on those is
  //   I + W_F (K - W_Fᵀ W_F)⁻¹ W_Fᵀ.
  Vector FreeStep(const Vector& corner) const {
    const auto keep_free = [&](Vector& v) {
      for (size_t i = 0; i < v.size(); ++i) {
        if (corner[i] == box_.lower[i] || corner[i] == box_.upper[i]) v[i] = 0;
      }
    };
    const Vector moved = FromStart(corner);
    Vector step(x_.size());
    AddColumns(k_factors_.Solve(Reduce(moved)), step);
    AddMultiple(-1, moved, step);
    AddMultiple(-1, g_, step);
    keep_free(step);

    std::vector<Vector> reduced = k_;
    Vector column;
    for (size_t i = 0; i < width_; ++i) {
      column = Column(i);
      keep_free(column);
      for (size_t j = 0; j <= i; ++j)
        reduced[j][i] = reduced[i][j] -=
            Factor(i) * Factor(j) * Dot(column, Column(j));
    }
    AddColumns(SmallLu(std::move(reduced)).Solve(Reduce(step)), step);
    keep_free(step);
    return step;
  }

  const Curvature& model_;
  const Box& box_;
  const Vector& x_;
  Vector g_;
  size_t width_;
  double root_theta_;
  std::vector<Vector> k_;
  SmallLu k_factors_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_BOUNDED_STEP_H_
