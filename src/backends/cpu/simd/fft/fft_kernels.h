// The boundary between the driver of Fourier transforms, which plans, allocates
// and uses threads, and their loops. A complex number is two Ts. Working memory
// is aligned for a vector, and its contents do not matter.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_FFT_FFT_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_FFT_FFT_KERNELS_H_

#include <cstdint>
#include <vector>

#include "tapeflow/fft/tables.h"
#include "tapeflow/fft/transform.h"

namespace tapeflow::internal::cpu {

// Transforms of neighbouring lines, one in each lane of a vector.
template <class T>
struct FftLines {
  const fft::Transform& transform;
  const fft::MixedRadixPlan<T>& plan;
  const fft::ComplexOf<T>* unpacking_twiddles;
  // The distance in elements along a line. If it is 1, lines follow each other.
  // Otherwise they start at neighbouring elements.
  int64_t stride;
};

// The four-step method fills the lanes with one long transform. It takes the
// signal as a matrix, transforms the columns, multiplies the element at row k
// and column j by UnitRoot(j k, n), and transforms the rows. The result is the
// spectrum, transposed.
template <class T>
struct FourStepPlan {
  int64_t rows() const { return of_columns.length(); }
  int64_t columns() const { return of_rows.length(); }

  fft::MixedRadixPlan<T> of_columns;
  fft::MixedRadixPlan<T> of_rows;
  // A group is as many columns, or rows, as there are lanes.
  int64_t column_groups = 0;
  int64_t row_groups = 0;
  // A twiddle is the product of two, which keeps the tables small. The first is
  // that of a group's first column, by group and row. The second is that of its
  // place in the group: for each row, a vector of each part.
  fft::Table<T> group_twiddles;
  std::vector<T> lane_twiddles;
};

template <class T>
struct FftLoops {
  int lanes;

  // Transforms `count` lines, from 1 to `lanes`. `work` has twice the WorkSize
  // in vectors.
  void (*lines)(const FftLines<T>& lines, int count, const T* in, T* out,
                T* work);

  // The first half of the four-step method, for one group of columns. `middle`
  // holds the matrix in whole groups both ways, and `work` one group of
  // columns.
  void (*column_step)(const FourStepPlan<T>& plan, bool inverse, int64_t group,
                      const T* in, T* middle, T* work);
  // The second half, for one group of rows.
  void (*row_step)(const FourStepPlan<T>& plan, bool inverse, int64_t group,
                   T scale, T* middle, T* out);

  // out[j] = scale x[j] y[j], for n complex numbers. `out` may be x.
  void (*multiply)(int64_t n, T scale, const T* x, const T* y, bool conjugate_y,
                   T* out);
  // fft::UnpackFrom, for all of one line. `out` may be `in`.
  void (*unpack)(const fft::Transform& transform,
                 const fft::ComplexOf<T>* twiddles, const T* in, T* out);
};

struct FftKernels {
  FftLoops<float> float32;
  FftLoops<double> float64;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_FFT_FFT_KERNELS_H_
