// Textbook algorithms on small matrices that are not empty. They use no op.

#ifndef TAPEFLOW_TESTS_OPS_LINALG_MATRIX_REFERENCE_H_
#define TAPEFLOW_TESTS_OPS_LINALG_MATRIX_REFERENCE_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "tests/ops/reference.h"

namespace tapeflow::testing::matrix {

using Matrix = std::vector<Numbers>;
using Matrices = std::vector<Matrix>;

inline Matrix ZeroMatrix(size_t rows, size_t columns) {
  return {rows, Numbers(columns)};
}

inline Matrix Identity(size_t n) {
  Matrix a = ZeroMatrix(n, n);
  for (size_t i = 0; i < n; ++i) a[i][i] = 1;
  return a;
}

inline Matrix Flipped(const Matrix& a) {
  Matrix t = ZeroMatrix(a[0].size(), a.size());
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < t.size(); ++j) t[j][i] = a[i][j];
  }
  return t;
}

inline Matrix Times(const Matrix& a, const Matrix& b) {
  Matrix c = ZeroMatrix(a.size(), b[0].size());
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b[0].size(); ++j) {
      for (size_t k = 0; k < b.size(); ++k) c[i][j] += a[i][k] * b[k][j];
    }
  }
  return c;
}

inline Matrix Mix(double x, Matrix a, double y, const Matrix& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < a[i].size(); ++j)
      a[i][j] = x * a[i][j] + y * b[i][j];
  }
  return a;
}

inline Matrix Symmetric(const Matrix& a) {
  return Mix(0.5, a, 0.5, Flipped(a));
}

// Gauss-Jordan. The rows' matrices have dominant diagonals, and need no pivots.
inline Matrix Solved(Matrix a, Matrix b) {
  for (size_t k = 0; k < a.size(); ++k) {
    for (size_t i = 0; i < a.size(); ++i) {
      const double factor = (a[i][k] - (i == k ? 1 : 0)) / a[k][k];
      for (Matrix* side : {&a, &b})
        (*side)[i] = Mix(1, {(*side)[i]}, -factor, {(*side)[k]})[0];
    }
  }
  return b;
}

// By expansion along the first row.
inline double Determinant(const Matrix& a) {
  double sum = a.empty() ? 1 : 0;
  for (size_t j = 0; j < a.size(); ++j) {
    Matrix minor(a.begin() + 1, a.end());
    for (Numbers& row : minor) row.erase(row.begin() + j);
    sum += (j % 2 == 0 ? 1 : -1) * a[0][j] * Determinant(minor);
  }
  return sum;
}

// The Taylor series.
inline Matrix Exponential(const Matrix& a) {
  Matrix sum = Identity(a.size());
  for (int k = 60; k > 0; --k)
    sum = Mix(1, Identity(a.size()), 1.0 / k, Times(a, sum));
  return sum;
}

inline Matrix CholeskyFactor(const Matrix& a) {
  Matrix l = ZeroMatrix(a.size(), a.size());
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) {
      double rest = a[i][j];
      for (size_t k = 0; k < j; ++k) rest -= l[i][k] * l[j][k];
      l[i][j] = i == j ? std::sqrt(rest) : rest / l[j][j];
    }
  }
  return l;
}

// r is the Cholesky factor of the leading columns' Gram matrix.
inline Matrix OrthonormalFactor(const Matrix& a) {
  Matrix rows = Flipped(a);
  rows.resize(std::min(a.size(), rows.size()));
  return Flipped(Solved(CholeskyFactor(Times(rows, Flipped(rows))), rows));
}

// Jacobi's method. The rotations are small, as the diagonal is dominant, so the
// vectors keep its order and their largest entries stay positive.
inline Matrix Eigenvectors(Matrix a) {
  Matrix v = Identity(a.size());
  for (int sweep = 0; sweep < 8; ++sweep) {
    for (size_t q = 0; q < a.size(); ++q) {
      for (size_t p = 0; p < q; ++p) {
        const double angle = std::atan(2 * a[p][q] / (a[q][q] - a[p][p])) / 2;
        Matrix g = Identity(a.size());
        g[p][p] = g[q][q] = std::cos(angle);
        g[q][p] = -(g[p][q] = std::sin(angle));
        a = Times(Flipped(g), Times(a, g));
        v = Times(v, g);
      }
    }
  }
  return v;
}

// The diagonal of vᵀ a v, as a row.
inline Matrix Eigenvalues(const Matrix& a) {
  const Matrix v = Eigenvectors(a);
  const Matrix d = Times(Flipped(v), Times(a, v));
  Matrix row = ZeroMatrix(1, a.size());
  for (size_t i = 0; i < a.size(); ++i) row[0][i] = d[i][i];
  return row;
}

// u, s as a row, and vt.
inline Matrices SingularFactors(const Matrix& a) {
  const size_t k = std::min(a.size(), a[0].size());
  const Matrix gram = Times(Flipped(a), a);
  Matrix vt = Flipped(Eigenvectors(gram));
  Matrix s = Eigenvalues(gram);
  vt.resize(k);
  s[0].resize(k);
  Matrix ut = Times(vt, Flipped(a));
  for (size_t i = 0; i < k; ++i) {
    s[0][i] = std::sqrt(s[0][i]);
    for (double& value : ut[i]) value /= s[0][i];
  }
  return {Flipped(ut), s, vt};
}

}  // namespace tapeflow::testing::matrix

#endif  // TAPEFLOW_TESTS_OPS_LINALG_MATRIX_REFERENCE_H_
