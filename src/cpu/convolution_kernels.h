// The boundary between convolution's driver and its loops in simd/. Sizes and
// offsets count elements.

#ifndef TAPEFLOW_SRC_CPU_CONVOLUTION_KERNELS_H_
#define TAPEFLOW_SRC_CPU_CONVOLUTION_KERNELS_H_

#include <cstdint>

namespace tapeflow::internal::cpu {

// A matrix product whose left factor is never stored. Element (i, k) of it is
// a[row_offsets[i] + depth_offsets[k]]: with a pixel's offset for one and a
// weight's for the other, that is the entry which the weight meets there.
template <class T>
struct PatchProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;  // At most a panel's width.
  const T* a;
  const int64_t* row_offsets;
  const int64_t* depth_offsets;
  const T* b;  // Dense, with rows padded to whole vectors.
  T* c;
  const int64_t* c_offsets;  // Where each row of c starts.
  bool accumulate;
};

// Each loop returns false only if it stored no NaN.
template <class T>
struct ConvolutionLoops {
  int64_t lanes;
  int64_t panel_width;
  bool (*multiply)(const PatchProduct<T>& product);
  // Column j reads a + j in place of a, in whole vectors.
  bool (*multiply_depthwise)(const PatchProduct<T>& product);
};

struct ConvolutionKernels {
  ConvolutionLoops<float> float32;
  ConvolutionLoops<double> float64;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_CPU_CONVOLUTION_KERNELS_H_
