// Gaussian elimination with row pivoting, for code that may not use Eigen.

#ifndef TAPEFLOW_BASE_DENSE_LU_H_
#define TAPEFLOW_BASE_DENSE_LU_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"

namespace tapeflow::internal::flat {

class DenseLu {
 public:
  // `matrix` is by rows, and its entries have the relative error `epsilon`.
  DenseLu(Vector matrix, size_t size, double epsilon)
      : lu_(std::move(matrix)), size_(size), pivots_(size) {
    // Scaled partial pivoting: a candidate is measured relative to its row, so
    // that the unit of an equation does not matter.
    Vector units(size);
    for (size_t i = 0; i < size; ++i) units[i] = MaxNorm(Row(i), size);
    for (size_t k = 0; k < size; ++k) {
      size_t pivot = k;
      double best = 0;
      for (size_t i = k; i < size; ++i) {
        if (Row(i)[k] == 0) continue;
        const double merit = std::fabs(Row(i)[k]) / units[i];
        if (merit < best || (merit == best && best > 0)) continue;
        best = merit;
        pivot = i;
      }
      pivots_[k] = pivot;
      if (pivot != k) std::swap_ranges(Row(k), Row(k) + size, Row(pivot));
      std::swap(units[k], units[pivot]);
      // A pivot counts as zero if it is within the rounding error of the terms
      // that were subtracted from it.
      double taken = 0;
      for (size_t j = 0; j < k; ++j) taken += std::fabs(Row(k)[j] * Row(j)[k]);
      is_singular_ = !ieee::IsFinite(Row(k)[k]) || !ieee::IsFinite(taken) ||
                     std::fabs(Row(k)[k]) <= 4 * epsilon * taken;
      if (is_singular_) return;
      for (size_t i = k + 1; i < size; ++i) {
        const double factor = Row(i)[k] /= Row(k)[k];
        if (factor == 0) continue;
        for (size_t j = k + 1; j < size; ++j) Row(i)[j] -= factor * Row(k)[j];
      }
    }
  }

  bool is_singular() const { return is_singular_; }

  // x ← A⁻¹ x, which is NaN if A is singular.
  void Solve(double* x) const {
    if (is_singular_) {
      std::fill_n(x, size_, ieee::Nan());
      return;
    }
    for (size_t i = 0; i < size_; ++i) std::swap(x[i], x[pivots_[i]]);
    for (size_t i = 0; i < size_; ++i) x[i] -= Dot(Row(i), x, i);
    for (size_t i = size_; i-- > 0;) {
      x[i] -= Dot(Row(i) + i + 1, x + i + 1, size_ - i - 1);
      x[i] /= Row(i)[i];
    }
  }

  // A⁻¹ b.
  Vector Solved(Vector b) const {
    Solve(b.data());
    return b;
  }

  // x ← A⁻ᵀ x, for an A that is not singular.
  void SolveTransposed(double* x) const {
    for (size_t i = 0; i < size_; ++i) {
      x[i] /= Row(i)[i];
      for (size_t j = i + 1; j < size_; ++j) x[j] -= Row(i)[j] * x[i];
    }
    for (size_t i = size_; i-- > 0;) {
      for (size_t j = 0; j < i; ++j) x[j] -= Row(i)[j] * x[i];
      std::swap(x[i], x[pivots_[i]]);
    }
  }

 private:
  double* Row(size_t i) { return &lu_[i * size_]; }
  const double* Row(size_t i) const { return &lu_[i * size_]; }

  Vector lu_;
  size_t size_;
  std::vector<size_t> pivots_;
  bool is_singular_ = false;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_BASE_DENSE_LU_H_
