#ifndef TAPEFLOW_OPTIM_FLAT_LINEARIZATION_H_
#define TAPEFLOW_OPTIM_FLAT_LINEARIZATION_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/optim/flat/jacobian.h"
#include "tapeflow/optim/flat/least_squares_problem.h"

namespace tapeflow::internal::flat {

// The residuals of a least-squares problem at a place, and their Jacobian.
struct Linearization : Evaluation {
  Linearization() = default;
  Linearization(Evaluation evaluation, JacobianRows rows)
      : Evaluation(std::move(evaluation)),
        jacobian(std::move(rows)),
        live(r.Weighted()),
        norms(jacobian.ColumnNorms()) {
    Vector terms = r.values;
    for (size_t i = 0; i < live.size(); ++i) {
      if (jacobian.IsZeroRow(i)) live[i] = terms[i] = 0;
    }
    const double largest = MaxNorm(terms);
    if (largest > 0)
      unit = std::ldexp(1.0, std::max(std::ilogb(largest), -1000));
    for (double& element : live) element /= unit;
    for (double& element : terms) element /= unit;
    squares = Dot(terms, terms);
    gradient = jacobian.TransposeTimes(live);
  }

  bool is_sparse() const { return jacobian.pattern != nullptr; }

  // How much lower the value is at `other`, in the square of `unit`. A residual
  // that stays the same adds no rounding, however large it is.
  std::optional<double> Decrease(const Evaluation& other) const {
    if (!other.is_finite()) return std::nullopt;
    const Vector& here = r.values;
    const Vector& there = other.r.values;
    double sum = 0;
    for (size_t i = 0; i < here.size(); ++i) {
      if (there[i] == here[i]) continue;
      // As a volatile, the quotient is formed first even under -ffast-math.
      const volatile double change = (here[i] - there[i]) / unit;
      const volatile double total = (here[i] + there[i]) / unit;
      sum += change * total;
    }
    if (!ieee::IsFinite(sum)) return std::nullopt;
    return sum;
  }

  // J (to - x) / unit.
  Vector ChangeAt(Vector to) const {
    for (size_t j = 0; j < to.size(); ++j) to[j] = (to[j] - x[j]) / unit;
    return jacobian.Times(to);
  }

  // How far residual i moves if each unknown changes by its own size.
  double Reach(size_t i) const {
    double reach = 0;
    jacobian.ForEachInRow(
        i, [&](size_t j, double value) { reach += std::abs(value * x[j]); });
    return reach;
  }

  // Whether the way to `to` moves no residual by more than `fraction` of its
  // size and reach, even if no terms cancel.
  bool IsNear(const Vector& to, double fraction) const {
    for (size_t i = 0; i < live.size(); ++i) {
      double change = 0;
      jacobian.ForEachInRow(i, [&](size_t j, double value) {
        change += std::abs(value * (to[j] - x[j]));
      });
      if (change > fraction * (std::abs(r.values[i]) + Reach(i))) return false;
    }
    return true;
  }

  // Whether, on the way to `there`, the curvature of the value that the model
  // leaves out is more than `fraction` of the model's own, summed over the rows
  // of any unknown that moves.
  bool BendsToward(const Evaluation& there, double fraction) const {
    if (!there.is_finite()) return true;
    const Vector change = ChangeAt(there.x);
    Vector excess(x.size());
    for (size_t i = 0; i < live.size(); ++i) {
      const double weight = r.weights.empty() ? 1 : r.weights[i];
      const double actual = weight * (there.r.raw()[i] - r.raw()[i]) / unit;
      const double term =
          std::abs(weight * r.raw()[i] / unit * (actual - change[i])) -
          fraction * change[i] * change[i];
      jacobian.ForEachInRow(i, [&](size_t j, double /*value*/) {
        if (there.x[j] != x[j]) excess[j] += term;
      });
    }
    return std::ranges::any_of(excess, [](double sum) { return sum > 0; });
  }

  // Whether the last digits of the unknowns account for every residual.
  bool ResidualsAreRounding(double epsilon) const {
    for (size_t i = 0; i < live.size(); ++i) {
      if (std::abs(r.values[i]) > 2 * epsilon * Reach(i)) return false;
    }
    return true;
  }

  // How much those digits change the value, in the square of `unit`.
  double RoundingOfValue(double epsilon) const {
    double shifts = 0;
    double products = 0;
    for (size_t i = 0; i < live.size(); ++i) {
      const double error = epsilon * Reach(i) / unit;
      shifts += error * error;
      products += std::pow(live[i] * error, 2);
    }
    return shifts + 2 * std::sqrt(products);
  }

  JacobianRows jacobian;
  // The residuals of the model that depend on the unknowns here, with zeros for
  // the rest. They are divided by `unit`, a power of two, so that the sum of
  // their squares neither overflows nor underflows.
  Vector live;
  double unit = 1;
  // The part of the value that those rows have, over unit².
  double squares = 0;
  Vector gradient;  // Jᵀ live
  Vector norms;     // Of the Jacobian's columns.
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_LINEARIZATION_H_
