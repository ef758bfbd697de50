#ifndef TAPEFLOW_OPTIM_FLAT_JACOBIAN_H_
#define TAPEFLOW_OPTIM_FLAT_JACOBIAN_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/sparse/pattern.h"

namespace tapeflow::internal::flat {

// A Jacobian, dense or sparse, one row after another.
struct JacobianRows {
  // A smaller problem is quick enough as a dense one.
  static constexpr size_t kLeastSparseColumns = 50;

  // Whether a Jacobian of this pattern is better kept sparse.
  static bool IsSparse(const scalar::Pattern& pattern) {
    return 4 * pattern.columns.size() <=
           static_cast<size_t>(pattern.num_rows()) * pattern.num_columns;
  }

  // Where row i begins in `values`.
  size_t start(size_t i) const {
    return pattern != nullptr ? pattern->starts[i] : i * num_columns;
  }

  // Calls `visit(j, value)` for each entry of row i.
  template <class Visit>
  void ForEachInRow(size_t i, Visit visit) const {
    if (pattern == nullptr) {
      const double* row = values.data() + i * num_columns;
      for (size_t j = 0; j < num_columns; ++j) visit(j, row[j]);
      return;
    }
    const double* value = values.data() + pattern->starts[i];
    for (const int j : pattern->row(static_cast<int>(i)))
      visit(static_cast<size_t>(j), *value++);
  }

  // Replaces each entry by `map(i, j, value)`.
  template <class Map>
  void Transform(Map map) {
    double* next = values.data();
    for (size_t i = 0; i < num_rows; ++i) {
      ForEachInRow(i,
                   [&](size_t j, double value) { *next++ = map(i, j, value); });
    }
  }

  bool IsZeroRow(size_t i) const {
    for (size_t k = start(i); k < start(i + 1); ++k) {
      if (values[k] != 0) return false;
    }
    return true;
  }

  // For each column, whether the pattern has no entry in it.
  std::vector<char> EmptyColumns() const {
    std::vector<char> is_empty(num_columns, pattern != nullptr ? 1 : 0);
    if (pattern == nullptr) return is_empty;
    for (const int j : pattern->columns) is_empty[j] = 0;
    return is_empty;
  }

  // Gives a dense one the pattern that has every entry.
  void EnsurePattern() {
    if (pattern != nullptr) return;
    scalar::Pattern full = {static_cast<int>(num_columns)};
    for (size_t i = 0; i < num_rows; ++i) {
      for (int j = 0; j < full.num_columns; ++j) full.columns.push_back(j);
      full.EndRow();
    }
    pattern = std::make_shared<const scalar::Pattern>(std::move(full));
  }

  double LargestInRow(size_t i) const {
    return MaxNorm(values.data() + start(i), start(i + 1) - start(i));
  }

  // J x.
  Vector Times(const Vector& x) const {
    Vector y(num_rows);
    for (size_t i = 0; i < num_rows; ++i) {
      double sum = 0;
      ForEachInRow(i, [&](size_t j, double value) { sum += value * x[j]; });
      y[i] = sum;
    }
    return y;
  }

  // Jᵀ y.
  Vector TransposeTimes(const Vector& y) const {
    Vector x(num_columns);
    for (size_t i = 0; i < num_rows; ++i)
      ForEachInRow(
          i, [&, y = y[i]](size_t j, double value) { x[j] += value * y; });
    return x;
  }

  // They are right even where the squares overflow or underflow.
  Vector ColumnNorms() const {
    Vector norms(num_columns);
    if (pattern == nullptr) {
      Vector column(num_rows);
      for (size_t j = 0; j < num_columns; ++j) {
        for (size_t i = 0; i < num_rows; ++i)
          column[i] = values[i * num_columns + j];
        norms[j] = Norm(column);
      }
      return norms;
    }
    for (size_t i = 0; i < num_rows; ++i)
      ForEachInRow(i,
                   [&](size_t j, double value) { norms[j] += value * value; });
    std::vector<char> is_extreme(num_columns);
    for (size_t j = 0; j < num_columns; ++j) {
      is_extreme[j] = !ieee::IsFinite(norms[j]) || norms[j] < 1e-280;
      norms[j] = is_extreme[j] ? 0 : std::sqrt(norms[j]);
    }
    if (std::ranges::count(is_extreme, 1) == 0) return norms;
    for (size_t i = 0; i < num_rows; ++i) {
      ForEachInRow(i, [&](size_t j, double value) {
        if (is_extreme[j]) norms[j] = std::hypot(norms[j], value);
      });
    }
    return norms;
  }

  size_t num_rows = 0;
  size_t num_columns = 0;
  // Null for a dense one. Jacobians that have one pattern share this object.
  std::shared_ptr<const scalar::Pattern> pattern = nullptr;
  Vector values = {};
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_JACOBIAN_H_
