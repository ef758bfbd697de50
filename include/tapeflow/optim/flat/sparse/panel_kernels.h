// The dense arithmetic of a supernodal factorisation, on SIMD vectors.

#ifndef TAPEFLOW_OPTIM_FLAT_SPARSE_PANEL_KERNELS_H_
#define TAPEFLOW_OPTIM_FLAT_SPARSE_PANEL_KERNELS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/lanes.h"

namespace tapeflow::internal::flat {

// A kernel may read this many numbers past the end of a panel.
inline constexpr size_t kPanelPadding = 16;

// The width of the vectors that the program is built for, as far as it pays.
inline constexpr int kPlainLanes = std::min(scalar::kVectorLanes, 4);

// A matrix by columns, which are `stride` apart.
struct PanelView {
  double* data;
  ptrdiff_t stride;
};

template <int kLanes>
struct PanelKernels {
  using Part = scalar::Pack<double, kLanes>;
  // A tile of two vectors by six columns fills the registers.
  static constexpr int kTileColumns = 6;

  TAPEFLOW_INLINE static Part& At(double* place) {
    return *reinterpret_cast<Part*>(place);
  }

  TAPEFLOW_INLINE static const Part& At(const double* place) {
    return *reinterpret_cast<const Part*>(place);
  }

  // y += factor x.
  TAPEFLOW_INLINE static void AddMultiple(double factor, const double* x,
                                          double* y, int size) {
    int i = 0;
    for (; i + kLanes <= size; i += kLanes)
      At(y + i).lanes += factor * At(x + i).lanes;
    for (; i < size; ++i) y[i] += factor * x[i];
  }

  // (x, y) becomes (cosine x + sine y, cosine y - sine x).
  TAPEFLOW_INLINE static void Rotate(double cosine, double sine, double* x,
                                     double* y, int size) {
    int i = 0;
    for (; i + kLanes <= size; i += kLanes) {
      const auto old = At(x + i).lanes;
      At(x + i).lanes = cosine * old + sine * At(y + i).lanes;
      At(y + i).lanes = cosine * At(y + i).lanes - sine * old;
    }
    for (; i < size; ++i) {
      const double old = x[i];
      x[i] = cosine * old + sine * y[i];
      y[i] = cosine * y[i] - sine * old;
    }
  }

  // Adds `sign` times the first `columns` columns of a aᵀ to `target`, where
  // row and column i go to places[i]. `a` is `rows` by `depth`. Some of the
  // sums above the diagonal are added too.
  TAPEFLOW_INLINE static void AddProducts(double sign, PanelView a, int rows,
                                          int columns, int depth,
                                          const int* places, PanelView target) {
    for (int j = 0; j < columns; j += kTileColumns) {
      const int width = std::min(kTileColumns, columns - j);
      double* to[kTileColumns] = {};
      for (int c = 0; c < width; ++c)
        to[c] = target.data + places[j + c] * target.stride;
      for (int i = j; i < rows; i += 2 * kLanes) {
        Part upper[kTileColumns];
        Part lower[kTileColumns];
#pragma GCC unroll 6
        for (int c = 0; c < kTileColumns; ++c)
          upper[c].lanes = lower[c].lanes = Part{}.lanes;
        double* left = a.data + i;
        const double* right = a.data + j;
        for (int k = 0; k < depth; ++k, left += a.stride, right += a.stride) {
          const auto first = At(left).lanes;
          const auto second = At(left + kLanes).lanes;
#pragma GCC unroll 6
          for (int c = 0; c < kTileColumns; ++c) {
            upper[c].lanes += right[c] * first;
            lower[c].lanes += right[c] * second;
          }
        }
        Scatter(sign, upper, places + i, rows - i, to, width);
        Scatter(sign, lower, places + i + kLanes, rows - i - kLanes, to, width);
      }
    }
  }

  // Replaces the panel [A; B], where A is symmetric, by [L; B L⁻ᵀ], where
  // A = L Lᵀ. Gives false unless A is positive definite. `identity` counts up
  // from 0.
  TAPEFLOW_INLINE static bool Factorize(PanelView a, int rows, int columns,
                                        const int* identity) {
    for (int first = 0; first < columns; first += kTileColumns) {
      const int last = std::min(first + kTileColumns, columns);
      if (first > 0) {
        AddProducts(-1, {a.data + first, a.stride}, rows - first, last - first,
                    first, identity,
                    {a.data + first * (a.stride + 1), a.stride});
      }
      for (int j = first; j < last; ++j) {
        double* const column = a.data + j * (a.stride + 1);
        for (int k = first; k < j; ++k) {
          double* const earlier = a.data + k * a.stride + j;
          AddMultiple(-*earlier, earlier, column, rows - j);
        }
        if (!ieee::IsFinite(*column) || *column <= 0) return false;
        Scale(1 / std::sqrt(*column), column, rows - j);
      }
    }
    return true;
  }

 private:
  TAPEFLOW_INLINE static void Scale(double factor, double* x, int size) {
    int i = 0;
    for (; i + kLanes <= size; i += kLanes) At(x + i).lanes *= factor;
    for (; i < size; ++i) x[i] *= factor;
  }

  // Adds up to `count` lanes of each of the first `width` sums.
  TAPEFLOW_INLINE static void Scatter(double sign, const Part* sums,
                                      const int* places, int count,
                                      double* const* to, int width) {
    if (count >= kLanes && places[kLanes - 1] - places[0] == kLanes - 1) {
      const int place = places[0];
#pragma GCC unroll 6
      for (int c = 0; c < kTileColumns; ++c) {
        if (c < width) At(to[c] + place).lanes += sign * sums[c].lanes;
      }
      return;
    }
#pragma GCC unroll 4
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane >= count) return;
      const int place = places[lane];
#pragma GCC unroll 6
      for (int c = 0; c < kTileColumns; ++c) {
        if (c < width) to[c][place] += sign * sums[c].lanes[lane];
      }
    }
  }
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_SPARSE_PANEL_KERNELS_H_
