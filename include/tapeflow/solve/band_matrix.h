// Band matrices, of which dense ones are the widest, and the linear systems of
// an implicit step.

#ifndef TAPEFLOW_SOLVE_BAND_MATRIX_H_
#define TAPEFLOW_SOLVE_BAND_MATRIX_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

namespace tapeflow::internal {

// Which entries of a square matrix may differ from zero.
struct Band {
  static Band Dense(size_t size) { return {size, size - 1, size - 1}; }

  bool operator==(const Band&) const = default;

  bool Holds(const Band& other) const {
    return other.lower <= lower && other.upper <= upper;
  }

  // Columns that are this far apart share no row.
  size_t width() const { return std::min(size, lower + upper + 1); }
  size_t num_entries() const { return size * width(); }

  size_t FirstColumn(size_t row) const { return row - std::min(row, lower); }
  size_t EndColumn(size_t row) const { return std::min(size, row + upper + 1); }
  size_t FirstRow(size_t column) const {
    return column - std::min(column, upper);
  }
  size_t EndRow(size_t column) const {
    return std::min(size, column + lower + 1);
  }

  size_t size = 0;
  size_t lower = 0;  // The number of diagonals below the main one.
  size_t upper = 0;
};

template <class T>
class BandMatrix {
 public:
  // The entries are then unspecified.
  void Reshape(const Band& band) {
    band_ = band;
    const bool is_dense = band.width() == band.size;
    stride_ = is_dense ? band.size : band.width() - 1;
    offset_ = is_dense ? 0 : band.lower;
    entries_.resize(band.num_entries());
  }

  const Band& band() const { return band_; }
  // It is indexed by the columns within the band.
  T* Row(size_t i) { return entries_.data() + i * stride_ + offset_; }
  const T* Row(size_t i) const {
    return entries_.data() + i * stride_ + offset_;
  }

 private:
  Band band_;
  size_t stride_ = 0;
  size_t offset_ = 0;
  std::vector<T> entries_;
};

// Unlike std::complex it multiplies without a test for NaN, and its header is
// quick to compile.
struct ComplexPair {
  friend ComplexPair operator*(ComplexPair a, ComplexPair b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  friend ComplexPair operator-(ComplexPair a, ComplexPair b) {
    return {a.re - b.re, a.im - b.im};
  }

  double re;
  double im = 0;
};

// The LU factors of shift I - J, for a real or complex shift.
//
// Rows are not exchanged. That keeps the band, does not depend on the units of
// the equations, and leaves an element that is exactly zero so. A small pivot
// can only slow the Newton iteration that uses the factors, and the shorter
// step that follows has a larger shift.
template <class T>
class ShiftedLu {
 public:
  void Factor(const BandMatrix<double>& jacobian, T shift) {
    const Band band = jacobian.band();
    lu_.Reshape(band);
    for (size_t i = 0; i < band.size; ++i) {
      T* row = lu_.Row(i);
      for (size_t j = band.FirstColumn(i); j < band.EndColumn(i); ++j)
        row[j] = T{-jacobian.Row(i)[j]};
      row[i] = shift - T{jacobian.Row(i)[i]};
      for (size_t k = band.FirstColumn(i); k < i; ++k) {
        if (IsZero(row[k])) continue;
        const T* above = lu_.Row(k);
        const T factor = row[k] = row[k] * above[k];
        for (size_t j = k + 1, end = band.EndColumn(k); j < end; ++j)
          row[j] = row[j] - factor * above[j];
      }
      row[i] = Reciprocal(row[i]);
    }
  }

  // Solves in place for `count` right-hand sides, which lie end to end.
  void Solve(T* x, size_t count) const {
    const size_t n = lu_.band().size;
    for (; count >= 4; count -= 4, x += 4 * n) SolveTogether<4>(x);
    for (; count >= 2; count -= 2, x += 2 * n) SolveTogether<2>(x);
    if (count > 0) SolveTogether<1>(x);
  }

 private:
  // Each element waits for the one before, so several sides share the wait.
  template <size_t kCount>
  void SolveTogether(T* x) const {
    const Band band = lu_.band();
    const size_t n = band.size;
    std::array<T, kCount> sums;
    const auto for_each_side = [&](auto visit) {
#pragma GCC unroll 4
      for (size_t k = 0; k < kCount; ++k) visit(sums[k], x + k * n);
    };
    for (size_t i = 1; i < n; ++i) {
      const T* row = lu_.Row(i);
      for_each_side([&](T& sum, T* b) { sum = b[i]; });
      for (size_t j = band.FirstColumn(i); j < i; ++j)
        for_each_side([&](T& sum, T* b) { sum = sum - row[j] * b[j]; });
      for_each_side([&](T& sum, T* b) { b[i] = sum; });
    }
    for (size_t i = n; i-- > 0;) {
      const T* row = lu_.Row(i);
      for_each_side([&](T& sum, T* b) { sum = b[i]; });
      for (size_t j = band.EndColumn(i) - 1; j > i; --j)
        for_each_side([&](T& sum, T* b) { sum = sum - row[j] * b[j]; });
      for_each_side([&](T& sum, T* b) { b[i] = sum * row[i]; });
    }
  }

  static bool IsZero(double x) { return x == 0; }
  static bool IsZero(ComplexPair z) { return z.re == 0 && z.im == 0; }
  static double Reciprocal(double x) { return 1 / x; }
  static ComplexPair Reciprocal(ComplexPair z) {
    const double inverse = 1 / (z.re * z.re + z.im * z.im);
    return {z.re * inverse, -z.im * inverse};
  }

  BandMatrix<T> lu_;  // Its diagonal holds the reciprocals of the pivots.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_BAND_MATRIX_H_
