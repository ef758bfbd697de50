// The boundary between convolution's driver and its loops in simd/. Sizes and
// offsets count elements.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_CONVOLUTION_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_CONVOLUTION_KERNELS_H_

#include <cstdint>

namespace tapeflow::internal::cpu {

// What the lanes of a vector hold.
enum class PatchForm : uint8_t {
  // Columns of b and c. An element of a is broadcast.
  kOuter,
  // Columns of all three: column j reads a + j in place of a.
  kDepthwise,
  // Neighbours along the depth, for a c with few columns. A step reads a vector
  // of a, and one of b for each column.
  kDot,
  // Columns of a and c, a vector of them at most. An element of b is broadcast.
  kScaled,
};

// A matrix product whose left factor is never stored. Element (i, k) of it is
// a[row_offsets[i] + depth_offsets[k]]: with a pixel's offset for one and a
// weight's for the other, that is the entry which the weight meets there.
template <class T>
struct PatchProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;  // They take at most max_vectors of b.
  const T* a;
  const int64_t* row_offsets;
  const int64_t* depth_offsets;
  const T* b;  // Its rows are read in whole vectors.
  int64_t b_stride;
  T* c;
  const int64_t* c_offsets;  // Where each row of c starts.
  bool accumulate;
  // So many elements after the last row of b are to be fetched meanwhile.
  int64_t lookahead = 0;
};

template <class T>
struct ConvolutionLoops {
  int64_t lanes;
  int64_t max_vectors;
  // By PatchForm. Each returns false only if it stored no NaN.
  bool (*multiply[4])(const PatchProduct<T>& product);
};

struct ConvolutionKernels : ConvolutionLoops<float>,
                            ConvolutionLoops<double> {};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_CONVOLUTION_KERNELS_H_
