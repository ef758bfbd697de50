// The Jacobian J of an ODE's first block, and its band, from values of the
// slope. Each block of lifted or adjoint equations has that same J on the
// diagonal.
//
// The slope of a derivative is linear in it, so there a difference is exact.
// Only a solve without derivatives, whose function may take nothing but
// doubles, has finite differences. Either way J steers Newton's method and does
// not enter the equations that it solves.

#ifndef TAPEFLOW_SOLVE_SLOPE_JACOBIAN_H_
#define TAPEFLOW_SOLVE_SLOPE_JACOBIAN_H_

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/solve/band_matrix.h"
#include "tapeflow/solve/error_scale.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/tolerance.h"

namespace tapeflow::internal {

// How the elements of a state are arranged. Any after the blocks are integrals,
// on which no slope depends.
struct BlockLayout {
  size_t block_size;
  size_t num_blocks;
  // These blocks each have the slope J x, plus terms that do not depend on x.
  size_t first_linear;
  size_t num_linear;
};

// All that decides a Jacobian.
struct JacobianPoint {
  bool operator==(const JacobianPoint&) const = default;

  double t = 0;
  Band band = {};
  Numbers y = {};           // The first block, unless that is linear.
  Numbers increments = {};  // Empty if any block is linear.
};

class SlopeJacobian {
 public:
  SlopeJacobian(const OdeStep& step, const BlockLayout& layout,
                const Tolerance& tolerance)
      : slope_(step.slope()),
        layout_(layout),
        tolerance_(tolerance),
        first_(layout.first_linear * layout.block_size),
        y_(step.size()),
        base_(step.size()),
        moved_(step.size()) {}

  // Sets all of `point` but its band. The solution was lately at `earlier`.
  void Choose(double t, const double* y, const double* earlier,
              const ScaleHistory& history, JacobianPoint& point) const {
    const size_t n = layout_.block_size;
    point.t = t;
    point.y.assign(y, y + (layout_.num_linear == 0 ? n : first_));
    if (layout_.num_linear > 0) return;
    // Increments longer than the usual √ε err alike in every term. Rounding
    // does not, and would spoil slow rates that are differences of fast ones.
    const double part = tolerance_.is_float() ? 4e-3 : 1e-5;
    const double largest = flat::MaxNorm(y, n);
    point.increments.resize(n);
    for (size_t i = 0; i < n; ++i) {
      double size = std::max(std::fabs(y[i]), std::fabs(earlier[i]));
      if (!history.noise.empty() && history.noise[i] > 0)
        size = std::max(size, part * history.peaks[i]);
      if (size == 0) size = part * (largest > 0 ? largest : 1);
      point.increments[i] = std::copysign(
          std::max(part * size, tolerance_.least / tolerance_.epsilon), y[i]);
    }
  }

  // A band that holds J at `point`. Moving a run of columns at once bounds the
  // band, and shorter runs then tighten it, so this takes O(log n) slopes.
  Band FindBand(const JacobianPoint& point) {
    const size_t n = layout_.block_size;
    Band band = Band::Dense(n);
    MoveTo(point);
    for (size_t run = n; run > 1;) {
      const size_t shorter = (band.width() + 15) / 16;
      if (2 * shorter > run) break;
      run = shorter;
      const size_t stride = (band.lower + band.upper + 2 * run - 1) / run * run;
      Band found = {n, 0, 0};
      for (size_t start = 0; start < std::min(stride, n); start += run) {
        for (size_t a = start; a < n; a += stride) {
          for (size_t j = a; j < std::min(a + run, n); ++j)
            y_[first_ + j] += Increment(point, j) * flat::Irregular(j);
        }
        slope_(point.t, y_.data(), moved_.data());
        Restore(point);
        for (size_t a = start; a < n; a += stride)
          Widen(band, a, std::min(a + run, n) - 1, found);
      }
      band = {n, std::min(band.lower, found.lower),
              std::min(band.upper, found.upper)};
    }
    return band;
  }

  // Columns that share no row move together, and so do the linear blocks. An
  // entry that is not finite counts as zero.
  void Compute(const JacobianPoint& point, BandMatrix<double>& jacobian) {
    const Band& band = point.band;
    const size_t n = band.size;
    const size_t width = band.width();
    jacobian.Reshape(band);
    MoveTo(point);
    const size_t most = std::max<size_t>(layout_.num_linear, 1);
    for (size_t group = 0; group < width; group += most) {
      const size_t lanes = std::min(most, width - group);
      for (size_t lane = 0; lane < lanes; ++lane) {
        for (size_t j = group + lane; j < n; j += width)
          y_[first_ + lane * n + j] += Increment(point, j);
      }
      slope_(point.t, y_.data(), moved_.data());
      for (size_t lane = 0; lane < lanes; ++lane) {
        const size_t block = first_ + lane * n;
        for (size_t j = group + lane; j < n; j += width) {
          const double old = point.increments.empty() ? 0 : point.y[j];
          const double inverse = 1 / (y_[block + j] - old);
          y_[block + j] = old;
          for (size_t i = band.FirstRow(j); i < band.EndRow(j); ++i) {
            const double entry =
                (moved_[block + i] - base_[block + i]) * inverse;
            jacobian.Row(i)[j] = ieee::IsFinite(entry) ? entry : 0;
          }
        }
      }
    }
  }

 private:
  // In a linear block it is so long that the other terms are lost beside it.
  double Increment(const JacobianPoint& point, size_t j) const {
    if (!point.increments.empty()) return point.increments[j];
    return tolerance_.is_float() ? 0x1p40 : 0x1p100;
  }

  void Restore(const JacobianPoint& point) {
    std::fill(std::ranges::copy(point.y, y_.begin()).out, y_.end(), 0);
  }

  void MoveTo(const JacobianPoint& point) {
    Restore(point);
    slope_(point.t, y_.data(), base_.data());
  }

  // Makes `found` cover the rows that the columns from `a` to `b` have changed.
  void Widen(const Band& bound, size_t a, size_t b, Band& found) const {
    for (size_t i = bound.FirstRow(a); i < bound.EndRow(b); ++i) {
      if (moved_[first_ + i] == base_[first_ + i]) continue;
      if (i > a) found.lower = std::max(found.lower, i - a);
      if (i < b) found.upper = std::max(found.upper, b - i);
    }
  }

  const OdeSlope& slope_;
  BlockLayout layout_;
  const Tolerance& tolerance_;
  size_t first_;  // The first element that is moved.
  Numbers y_, base_, moved_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_SLOPE_JACOBIAN_H_
