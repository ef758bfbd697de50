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

#include "tapeflow/base/dense_lu.h"
#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/optim/flat/box.h"

namespace tapeflow::internal::flat {

// The model B of the Hessian: θI after a BFGS update for each remembered step s
// and its change of gradient y. An update ignores a common factor of s and y,
// so each pair is scaled to s·y = 1.
class Curvature {
 public:
  explicit Curvature(size_t memory) : memory_(memory) {}

  size_t size() const { return s_.size(); }
  double theta() const { return theta_; }
  // The oldest is first.
  const Vector& s(size_t i) const { return s_[i]; }
  const Vector& y(size_t i) const { return y_[i]; }

  void Reset(double theta) {
    s_.clear();
    y_.clear();
    theta_ = theta;
  }

  // The pair must have s·y > 0.
  void Remember(Vector s, Vector y) {
    const double factor = 1 / std::sqrt(Dot(s, y));
    for (double& element : s) element *= factor;
    for (double& element : y) element *= factor;
    theta_ = Dot(y, y);
    if (size() == memory_) {
      s_.erase(s_.begin());
      y_.erase(y_.begin());
    }
    s_.push_back(std::move(s));
    y_.push_back(std::move(y));
  }

  // -B⁻¹ gradient, by the two-loop recursion.
  Vector NewtonStep(Vector gradient) const {
    Vector step = std::move(gradient);
    Vector weights(size());
    for (size_t i = size(); i-- > 0;) {
      weights[i] = Dot(s_[i], step);
      AddMultiple(-weights[i], y_[i], step);
    }
    for (double& element : step) element /= -theta_;
    for (size_t i = 0; i < size(); ++i)
      AddMultiple(-weights[i] - Dot(y_[i], step), s_[i], step);
    return step;
  }

 private:
  size_t memory_;
  double theta_ = 1;
  std::vector<Vector> s_;
  std::vector<Vector> y_;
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
        k_factors_(Factored(k_)) {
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
  // A singular matrix gives a step of NaNs, which the search then refuses.
  static DenseLu Factored(const std::vector<Vector>& rows) {
    Vector matrix;
    matrix.reserve(rows.size() * rows.size());
    for (const Vector& row : rows)
      matrix.insert(matrix.end(), row.begin(), row.end());
    return {std::move(matrix), rows.size(), /*epsilon=*/0};
  }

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
    const Vector downhill = box_.Downhill(x_, g_);
    // The times at which unknowns meet bounds, as a heap: few are ever reached.
    std::vector<std::pair<double, size_t>> bends;
    for (size_t i = 0; i < x_.size(); ++i) {
      const double time = box_.Room(i, x_[i], downhill[i]);
      if (time < kHuge) bends.emplace_back(time, i);
    }
    std::make_heap(bends.begin(), bends.end(), std::greater<>());

    Vector d = downhill;
    double squares = Dot(d, d);
    double last_summed = squares;
    Vector along = Reduce(d);  // Wᵀ d
    Vector travelled(width_);  // Wᵀ (point - x)
    double t = 0;
    while (squares > 0) {
      const Vector solved = k_factors_.Solved(along);
      const double slope = (t - 1) * squares - Dot(solved, travelled);
      if (!ieee::IsFinite(slope) || slope >= 0) break;
      const double second =
          std::max(squares - Dot(solved, along), kEpsilon * squares);
      const double minimum = t - slope / second;
      if (bends.empty() || minimum < bends.front().first) {
        t = minimum;
        break;
      }
      std::pop_heap(bends.begin(), bends.end(), std::greater<>());
      const auto [time, i] = bends.back();
      bends.pop_back();
      AddMultiple(time - t, along, travelled);
      t = time;
      AddMultiple(-d[i], Row(i), along);
      squares -= d[i] * d[i];
      d[i] = 0;
      // Sum afresh before the subtractions have cancelled too many digits.
      if (squares < 1e-6 * last_summed) {
        last_summed = squares = Dot(d, d);
        along = Reduce(d);
      }
    }
    return box_.Move(x_, t, downhill);
  }

  // From `corner` to the model's minimum over the unknowns F that are off their
  // bounds. By Woodbury's identity the inverse Hessian on those is
  //   I + W_F (K - W_Fᵀ W_F)⁻¹ W_Fᵀ.
  Vector FreeStep(const Vector& corner) const {
    std::vector<size_t> free;
    for (size_t i = 0; i < corner.size(); ++i) {
      if (corner[i] != box_.lower[i] && corner[i] != box_.upper[i])
        free.push_back(i);
    }
    const auto keep_free = [&](const Vector& v) {
      Vector kept(v.size());
      for (const size_t i : free) kept[i] = v[i];
      return kept;
    };
    const Vector moved = FromStart(corner);
    Vector step(x_.size());
    AddColumns(k_factors_.Solved(Reduce(moved)), step);
    AddMultiple(-1, moved, step);
    AddMultiple(-1, g_, step);
    step = keep_free(step);
    AddColumns(Factored(ReducedMiddle(free)).Solved(Reduce(step)), step);
    return keep_free(step);
  }

  // K - W_Fᵀ W_F, from blocks of rows that stay in the cache.
  std::vector<Vector> ReducedMiddle(const std::vector<size_t>& free) const {
    constexpr size_t kBlock = 128;
    std::vector<Vector> reduced = k_;
    std::vector<Vector> block(width_, Vector(kBlock));
    for (size_t first = 0; first < free.size(); first += kBlock) {
      const size_t count = std::min(kBlock, free.size() - first);
      for (size_t i = 0; i < width_; ++i) {
        const Vector& column = Column(i);
        const double factor = Factor(i);
        for (size_t r = 0; r < count; ++r)
          block[i][r] = factor * column[free[first + r]];
        for (size_t j = 0; j <= i; ++j)
          reduced[j][i] = reduced[i][j] -=
              Dot(block[i].data(), block[j].data(), count);
      }
    }
    return reduced;
  }

  const Curvature& model_;
  const Box& box_;
  const Vector& x_;
  Vector g_;
  size_t width_;
  double root_theta_;
  std::vector<Vector> k_;
  DenseLu k_factors_;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_BOUNDED_STEP_H_
