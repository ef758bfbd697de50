// The loops of layer and RMS normalisation, on dense rows that are not empty.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_NORMALIZATION_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_NORMALIZATION_KERNELS_H_

#include <cstdint>

namespace tapeflow::internal::cpu {

template <class T>
struct RowsToNormalize {
  int64_t rows;
  int64_t length;
  const T* x;
  const T* scale;
  double epsilon;
  bool centers;
};

template <class T>
struct NormalizationLoops {
  void (*forward)(const RowsToNormalize<T>& rows, const T* offset, T* y);
  // Sets dx, and adds these rows' terms to the other two gradients.
  void (*backward)(const RowsToNormalize<T>& rows, const T* g, T* dx,
                   T* d_scale, T* d_offset);
};

struct NormalizationKernels : NormalizationLoops<float>,
                              NormalizationLoops<double> {};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_NORMALIZATION_KERNELS_H_
